"""Frozen parameters are stored once for a run, in the type that they declare."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import trainshed as ts
from support import small
from support.commands import ROOT, manifest, result, trainshed
from trainshed.api import catalog, run_status, trainer
from trainshed.errors import Interrupted
from trainshed.runs.folder import FROZEN_FILE, RunFolder

JOB = ROOT / "tests/support/adapter_job.py"
OPTIONS = {"data": "example", "steps": 12, "shards": 2, "checkpoint_every": 4, "log_every": 1}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, placement):
    return ts.train(JOB, out=tmp_path_factory.mktemp("frozen") / "run", **OPTIONS, **small.HERE)


def test_checkpoints_hold_only_what_trains(unbroken):
    saved = load_file(unbroken.path / "checkpoints/step-000012/0000.safetensors")
    trained = {"down", "up"}
    assert {key.removesuffix("@0").rpartition(":")[2] for key in saved} == trained
    once = load_file(unbroken.path / "assets" / FROZEN_FILE)
    assert {k: v.dtype.name for k, v in once.items()} == {"base": "bfloat16", "words": "float16"}
    exported = load_file(unbroken.path / "export/model.safetensors")
    assert exported.keys() == trained | once.keys()
    for name, values in once.items():
        assert exported[name].tobytes() == values.tobytes()
        assert unbroken.parameter(name).dtype == np.float32
        np.testing.assert_array_equal(unbroken.parameter(name), values.astype(np.float32))
    losses = [entry["loss"] for entry in unbroken.history if entry["kind"] == "train"]
    assert losses[-1] < 0.6 * losses[0]


def test_the_loss_sees_the_stored_values(unbroken):
    p = {name: unbroken.parameter(name) for name in ("words", "base", "down", "up")}
    outputs = p["words"][:16] @ (p["base"] + p["down"] @ p["up"])
    assert unbroken.metrics["val_loss"] == pytest.approx(np.mean((outputs - 1) ** 2), rel=1e-4)


def test_a_stopped_run_resumes_exports_and_notices_damage(unbroken, tmp_path):
    run, options = tmp_path / "run", OPTIONS | small.HERE
    with pytest.raises(Interrupted):
        trainer.train(catalog.find(JOB), run, options, small.At(stop=5))
    np.testing.assert_array_equal(ts.load(run).parameter("base"), unbroken.parameter("base"))
    assert small.resume(run).fingerprint == unbroken.fingerprint
    assert small.resume(run, from_step=0).fingerprint == unbroken.fingerprint
    assert manifest(run)["format"] >= 2
    (run / "assets" / FROZEN_FILE).write_bytes(b"cut short")
    assert FROZEN_FILE in run_status.verify(RunFolder(run))[1][0]
    with pytest.raises(ts.TrainshedError, match="does not match its checksum"):
        small.resume(run, steps=20)


@pytest.mark.thorough
def test_a_cluster_gives_the_same_bytes(unbroken, tmp_path):
    place = {"local_cluster": "ps=2,worker=2", "threads": 2, "log_placement": True}
    done = trainshed("train", JOB, out=tmp_path / "run", **OPTIONS, **place)
    assert "words[0:" in done.stderr
    assert result(tmp_path / "run") == result(unbroken.path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"dtype": "bfloat16"}, "Only a frozen Param"), ({"dtype": "int8", "frozen": True}, "one of")],
)
def test_a_type_that_cannot_work_is_refused(fields, message):
    with pytest.raises(ts.UsageError, match=message):
        ts.Param((2,), None, **fields)
