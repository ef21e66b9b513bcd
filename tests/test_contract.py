"""The promise, for every registered job: the same run gives the same bytes."""

import itertools
import shutil

import pytest

from support.commands import at_step, contents, logged, manifest, result, trainshed
from support.trials import trials
from trainshed.contract.options import overlay


def kill_plan(history):
    """Where to stop a run: inside every phase, and just past an epoch's end in the last."""
    starts = [0] + [
        b["step"] - 1 for a, b in itertools.pairwise(history) if b["epoch"] <= a["epoch"]
    ]
    bounds = list(itertools.pairwise([*starts, history[-1]["step"]]))
    start, end = bounds[-1]
    epoch_ends = [e["step"] for e in history[start : end - 2] if float(e["epoch"]).is_integer()]
    assert epoch_ends, "a trial must run for more than one epoch"
    late = min(epoch_ends, key=lambda step: abs(step - (start + 0.7 * (end - start))))
    plan = [("SIGKILL", (first + last) // 2) for first, last in bounds[:-1]]
    plan += [("SIGTERM", (start + late) // 2), ("SIGKILL", late + 1)]
    gaps = [b - a for a, b in itertools.pairwise([0, *(step for _, step in plan)])]
    return plan, max(1, min(gaps) // 3)  # two saves fall between any two stops


def without_clock(history):
    return [
        {k: v for k, v in e.items() if k not in ("time", "examples_per_second")} for e in history
    ]


@pytest.mark.parametrize(("spec", "trial"), trials(lambda spec, position: position == 0))
def test_one_identity_gives_one_result(spec, trial, tmp_path):
    def train(out, **more):
        options = overlay({"data": "example"}, trial.options, more)
        return trainshed("train", spec.name, out=tmp_path / out, **options)

    reference, busy, killed = tmp_path / "reference", tmp_path / "busy", tmp_path / "killed"
    train("reference", log_every=1, eval_at_start=True)
    expected, history = result(reference), logged(reference)
    gain = expected["metrics"][trial.metric] - logged(reference, "eval")[0][trial.metric]
    assert gain / trial.gain >= 1, f"training moved {trial.metric} by only {gain}"

    train("reseeded", seed=1)
    assert result(tmp_path / "reseeded")["fingerprint"] != expected["fingerprint"]

    often = {"eval_every": max(1, len(history) // 3), "checkpoint_every": max(1, len(history) // 7)}
    train("busy", cache_dir=tmp_path / "cold-cache", **often)
    assert result(busy) == expected

    # From files of its own, so that the run can be shown to do without them afterwards.
    (tmp_path / "inputs").mkdir()
    own = overlay(spec.example.options, spec.example.write(tmp_path / "inputs"), trial.options)
    plan, save_every = kill_plan(history)
    own |= {"log_every": 1, "checkpoint_every": save_every}
    for name, step in plan:
        train("killed", **own, trip=at_step(name, step), code=143 if name == "SIGTERM" else -9)
    train("killed", **own)
    assert result(killed) == expected
    assert contents(killed / "export") == contents(reference / "export")
    assert without_clock(logged(killed)) == without_clock(history)
    resumed_from = [restart["from_step"] for restart in manifest(killed)["restarts"]]
    for (name, step), start in zip(plan, resumed_from, strict=True):
        assert (
            start == step if name == "SIGTERM" else max(1, step - 2 * save_every) <= start <= step
        )

    shutil.rmtree(tmp_path / "inputs")
    trainshed("export", killed.rename(tmp_path / "moved"), out=tmp_path / "exported")
    assert contents(tmp_path / "exported").items() >= contents(reference / "export").items()
