"""A run that blew up or learnt nothing says so, and a question with no answer is refused."""

import shutil

import numpy as np
import pytest
import scipy.sparse

import trainshed as ts
from support import small
from support.commands import result, trainshed
from trainshed.api.report import write_report
from trainshed.api.tools import sweep
from trainshed.data.graphs.graph import Graph
from trainshed.engine.divergence import DivergenceCheck
from trainshed.engine.step.train_step import StepResult
from trainshed.errors import TrainshedError, UsageError
from trainshed.runs.checkpoints import Checkpoints, Progress
from trainshed.runs.folder import RunFolder
from trainshed.scoring.classes import LabelPropagation


def test_a_loss_that_stays_far_above_its_start_has_diverged_and_a_spike_has_not():
    def check(losses, ends=False):
        ones = np.ones(len(losses))
        block = StepResult(ones, ones, np.array(losses, float)[:, None], ones[:, None])
        DivergenceCheck().check(Progress(), block, {"loss": 1}, ends)

    check([2, *[500] * 30, *[19] * 30, 500], ends=True)
    for losses, ends in (
        ([2, *[21] * 40, 0, *[21] * 20], False),
        ([2, *[21] * 5], True),
        ([2, 1e9], True),
    ):
        with pytest.raises(TrainshedError, match="the loss began at 2, and is"):
            check(losses, ends)


@pytest.mark.thorough
def test_a_finite_blow_up_keeps_the_last_sound_checkpoint(tmp_path):
    run, options = tmp_path / "run", small.small_text(tmp_path)
    options |= {"schedule": "constant", "select_every": "never", "checkpoint_every": 2, "keep": 2}
    with pytest.raises(TrainshedError, match="Stopped"):
        small.train(run, options, small.At(stop=10), job="gpt-lm")
    with pytest.raises(TrainshedError, match="Training diverged: the loss began at") as raised:
        small.resume(run, lr=30.0)
    assert (raised.value.exit_code, result(run)["status"]) == (1, "failed")
    assert Checkpoints(run / "checkpoints").steps()[-1] == 10
    assert small.resume(run, lr=0.02).status == "finished"


@pytest.mark.slow
def test_a_model_that_does_not_beat_its_baseline_says_so_everywhere(tmp_path):
    run, options = tmp_path / "run", small.small_text(tmp_path) | {"lr": 0, "steps": 2}
    summary = trainshed("train", "gpt-lm", out=run, **options).stdout
    [warning] = result(run)["warnings"]
    assert "does not beat the baseline (unigram) in val_loss" in warning
    assert "ended within its warm-up of 4 steps" in warning
    page = write_report([RunFolder(run)], tmp_path / "page.html").read_text()
    assert all(warning in text for text in (summary, trainshed("status", run).stdout, page))
    assert "--norm pre" in small.resume(run, steps=4).warnings[0]


def test_label_propagation_matches_its_series():
    sources, targets = np.array([[0, 1, 2, 3, 3], [1, 2, 3, 4, 5]])
    graph = Graph.from_edges(list("abcdefg"), sources, targets, None, False)
    edges, seeds = graph.matrix().toarray()[:6, :6], np.zeros((6, 2))
    step, seeds[[0, 5], [0, 1]] = 0.9 * edges / np.sqrt(np.outer(*[edges.sum(1)] * 2)), 1
    spread = sum(np.linalg.matrix_power(step, n) for n in range(11)) @ seeds
    shares = LabelPropagation(graph).shares(np.array([0, 5]), np.eye(2, dtype=bool), np.arange(7))
    np.testing.assert_allclose(shares[:6], spread / spread.sum(1, keepdims=True), atol=1e-5)
    assert shares[6].tolist() == [0.5, 0.5]  # which nothing reaches


@pytest.fixture
def halves(tmp_path):
    """Two rings, whose nodes are labelled by ring, and have features that say nothing."""
    edges = [f"{n} {n // 30 * 30 + (n + hop) % 30}\n" for n in range(60) for hop in (1, 2)]
    (tmp_path / "edges").write_text("".join(edges))
    (tmp_path / "labels").write_text("".join(f"{n} {'ab'[n // 30]}\n" for n in range(60)))
    noise = scipy.sparse.csr_array(np.random.default_rng(0).random((60, 3)))
    scipy.sparse.save_npz(tmp_path / "features.npz", noise)
    return {"data": tmp_path / "edges", "labels": tmp_path / "labels", "steps": 2, **small.HERE}


def test_a_node_classifier_meets_the_strongest_baseline_and_lays_out_predictions(halves, tmp_path):
    features = tmp_path / "features.npz"
    run = ts.train("gcn", out=tmp_path / "run", features=features, blend=False, **halves)
    assert run.status()["baselines"]["test_accuracy"] == {"name": "label propagation", "value": 1}
    assert "(label propagation)" in run.status()["warnings"][0]
    (asked := tmp_path / "asked.csv").write_text("note,node\nx,3\n")
    [[node, label, probability]] = (line.split("\t") for line in run.predict(asked))
    titles, row = (line.split("\t") for line in run.predict(asked, probabilities=True))
    assert (titles, row[:2]) == (["id", "prediction", "p_a", "p_b"], [node, label])
    assert row[titles.index(f"p_{label}")] == probability
    assert run.predict(asked, header=True)[0] == "id\tprediction\tprobability"
    with pytest.raises(UsageError, match="these are the run's edges, not labels"):
        run.evaluate(labels=halves["data"])
    with pytest.raises(UsageError, match="--features is part of the trained model"):
        run.evaluate(features=halves["labels"])


@pytest.mark.slow
def test_nodes_that_a_run_knows_nothing_about_get_no_prediction(halves, tmp_path):
    run = ts.train("graphsage", out=tmp_path / "run", fanouts="2", dim=4, **halves)
    (new := tmp_path / "new").write_text("x y\ny 3\n")
    with pytest.raises(UsageError, match=r"no features.*Leave --alone out"):
        run.predict(new, alone=True)
    lone, *others = (line.split("\t") for line in run.predict(new))
    assert (lone, [row[1] in ("a", "b") for row in others]) == (["x", "", "nan"], [True, True])


@pytest.mark.thorough
def test_several_labels_a_row_are_learnt_and_predicted_beside_an_id(tmp_path):
    colors = ["red", "blue", "green"]
    chosen = [[c for bit, c in enumerate(colors) if n >> bit & 1] for n in range(160)]
    rows = [f'r{n},a {" ".join(own)} hat{n // 8},"{own}"' for n, own in enumerate(chosen)]
    (data := tmp_path / "table.csv").write_text("\n".join(["key,text,labels", *rows]))
    size = {"layers": 1, "heads": 1, "width": 32, "context": 8, "buckets": 1, "dropout": 0}
    options = size | {"tokenizer": "word", "lr": 0.01, "epochs": 25, "lm_coef": 0, **small.HERE}
    run = ts.train("gpt-finetune", out=tmp_path / "run", data=data, **options)
    assert run.status()["baselines"]["val_f1"] == {"name": "TF-IDF", "value": 1}
    titles, *found = (line.split("\t") for line in run.predict(data, id_column="key"))
    assert titles == ["key", "prediction", "p_blue", "p_green", "p_red"]
    assert [row[:2] for row in found] == [
        [f"r{n}", ",".join(sorted(c))] for n, c in enumerate(chosen)
    ]
    held = run._trained.job.data.valid
    numbers = {f"a {' '.join(own)} hat{n // 8}": n for n, own in enumerate(chosen)}
    chances = np.array([found[numbers[text]][2:] for [text] in held.texts], float)
    expected = -np.log(np.where(held.labels, chances, 1 - chances)).sum(axis=1).mean()
    assert run.metrics["val_loss"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_fifty_runs_are_ranked_by_validation_in_a_short_report(graph, tmp_path):
    small.train(first := tmp_path / "first", graph, steps=1)
    runs = []
    for number in range(50):
        run = RunFolder(shutil.copytree(first, tmp_path / "sweep" / str(number)))
        run.write_options("deepwalk", run.options() | {"lr": number // 5, "seed": number % 5})
        metrics = {"test_f1": number / 100, "val_loss": abs(number // 5 - 3) + number % 5 / 10}
        run.mark("finished", metrics=metrics, baselines={"val_loss": {"name": "x", "value": 1}})
        runs.append(run)
    titles, best, second, *_ = sweep.ranking_table(sweep.settings_of(runs))
    assert titles == ["lr", "runs", "val_loss", "baseline", "test_f1"]
    assert best[:4] == ["3", 5, "0.2000 ± 0.1581", "1.0000 (x)"]
    assert second[3] == "1.0000 (x, not beaten)"
    page = write_report(runs, tmp_path / "page.html").read_text()
    assert ("0.2000 ± 0.1581" in page, page.count("trainshed train deepwalk")) == (True, 4)


def test_the_advice_fits_how_much_room_is_left():
    baseline = ts.Baseline("cheap", 0.99)
    assert "nearly perfect" in baseline.advice("accuracy", 0.98)
    assert baseline.advice("accuracy", 0.5) == baseline.advice("loss", 0.98) == baseline.remedy
