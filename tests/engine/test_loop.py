"""Selection, early stopping, divergence and summaries."""

import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.commands import contents, logged, manifest, result
from support.small import At, resume, small_text, train
from trainshed.contract import Param, Selection
from trainshed.engine.evaluator import Evaluator
from trainshed.engine.step.parameters import Parameters
from trainshed.errors import Interrupted, TrainshedError, UsageError
from trainshed.jobs import find_job
from trainshed.jobs.gpt_lm.job import GptLm
from trainshed.kernels import library
from trainshed.runs.checkpoints import Checkpoints, Progress

pytestmark = pytest.mark.usefixtures("placement")


def test_the_best_model_is_kept_and_exported_and_patience_stops_the_run(tmp_path):
    options, run = (
        small_text(tmp_path) | {"patience": 3, "keep": 2, "checkpoint_every": 2},
        tmp_path / "run",
    )
    outcome = train(run, options, job="gpt-lm")
    losses = {entry["step"]: entry["val_loss"] for entry in logged(run, "eval")}
    best = min(losses, key=losses.get)
    assert (outcome.best_step, outcome.step) == (best, best + 15)
    assert outcome.step < 60
    assert outcome.metrics["val_loss"] == losses[best]
    checkpoints = Checkpoints(run / "checkpoints")
    assert len(checkpoints.steps()) == 3
    saved = load_file(checkpoints.path(best) / "0000.safetensors")
    for name, values in load_file(run / "export/model.safetensors").items():
        assert (values == saved[f"{name}@0"]).all()

    # Reporting at every step finds better models, and must not choose one. Nor may a stop.
    watched = tmp_path / "watched"
    with pytest.raises(Interrupted):
        train(watched, options, At(stop=best + 6), job="gpt-lm", eval_every=1)
    assert resume(watched) == outcome


def test_only_the_exported_step_gets_the_scores_that_select_nothing(tmp_path, monkeypatch):
    whole = []
    cheap = Selection("val_loss", higher_is_better=False, scores=lambda model: {"val_loss": 1.0})
    monkeypatch.setattr(GptLm, "selection", lambda job: cheap)
    monkeypatch.setattr(GptLm, "evaluate", lambda job, model: whole.append(model) or {"more": 2})
    outcome = train(tmp_path / "run", small_text(tmp_path), job="gpt-lm", steps=10)
    assert (outcome.best_step, outcome.metrics, len(whole)) == (5, {"more": 2}, 1)


def test_async_on_one_worker_takes_the_same_steps_and_says_it_need_not(graph, tmp_path, unbroken):
    outcome = train(tmp_path / "run", graph, async_=True, log_every=20)
    assert outcome.fingerprint == result(unbroken)["fingerprint"]
    assert not manifest(tmp_path / "run")["repeatable"]


def test_divergence_names_the_step_and_saves_nothing_of_it(graph, tmp_path, unbroken):
    run = tmp_path / "run"
    with pytest.raises(Interrupted):
        train(run, graph, At(stop=20))
    with pytest.raises(TrainshedError, match=r"not finite at step 2[1-9]\b") as failure:
        resume(run, lr=1e30, log_every=100)
    assert failure.value.exit_code == 1
    assert (result(run)["status"], result(run)["step"]) == ("failed", 20)
    assert Checkpoints(run / "checkpoints").steps() == [10, 20]
    assert resume(run, lr=0.025).fingerprint == result(unbroken)["fingerprint"]


def test_tensorboard_has_one_point_a_step_a_graph_and_a_profile(graph, tmp_path, unbroken):
    run, summaries = tmp_path / "run", tmp_path / "summaries"
    train(run, graph, summary_dir=str(summaries))
    watching = EventAccumulator(str(summaries)).Reload()
    resume(run, from_step=40, profile="42:45")
    for reader in (watching.Reload(), EventAccumulator(str(summaries)).Reload()):
        points = [(point.step, point.value) for point in reader.Scalars("train/loss")]
        assert points == [(e["step"], pytest.approx(e["loss"])) for e in logged(unbroken)]
    names = ("loss", "lr", "grad_norm", "step_norm", "examples_per_second")
    assert {f"train/{name}" for name in names} <= set(reader.Tags()["scalars"])
    scoring = "walk_loss" if library.is_available() else "BatchMatMul"
    assert any(scoring in str(function) for function in reader.Graph().library.function)
    assert list(summaries.rglob("*.xplane.pb"))
    options, sample = (
        reader.Tensors(tag)[0].tensor_proto.string_val[0] for tag in ("options", "sample")
    )
    assert b"\n    walk_length = 8\n" in options
    assert sample.startswith(b"    nearest to n")
    assert contents(summaries).items() >= contents(run / "export/projector").items()
    assert contents(run / "export") == contents(unbroken / "export")


def test_vectors_are_refreshed_while_it_trains(graph, tmp_path):
    run, seen = tmp_path / "run", []

    def look():
        seen.append((run / "export/vectors.txt").read_text())

    train(run, graph, At({10: look, 15: look, 20: look}))
    assert seen[0] == seen[1] != seen[2]
    assert all(text.count("\n") == 21 for text in seen)


def test_too_large_a_model_is_refused_before_it_is_made(placement):
    class Huge:
        options = find_job("gcn").resolve({"data": "x"})

        def parameters(self):
            return {"small": Param((2,), None), "wide": Param((10**6, 10**6), None)}

    with pytest.raises(UsageError, match=r"at least 16,000.0 GB.* wide, \[1000000, 1000000\]"):
        Parameters(Huge(), placement)


@pytest.mark.parametrize(
    ("ties", "best_step"), [((False,), 2), ((False, 0.15), 2), ((True,), 4), ((True, 0.15), 5)]
)
def test_a_tie_may_move_the_best_step_but_never_renews_patience(ties, best_step):
    accuracies = iter([0.5, 1, 1, 1, 0.9, 0.8])

    class Job:
        options = find_job("gcn").resolve({"data": "x"})

        def selection(self):
            def scores(model):
                return {"val_accuracy": next(accuracies)}

            return Selection("val_accuracy", True, scores, *ties)

    evaluator, progress = Evaluator(Job(), None), Progress()
    for progress.step in range(1, 7):
        evaluator.update_best(progress)
    assert (progress.best_step, progress.evaluations_since_best) == (best_step, 4)
