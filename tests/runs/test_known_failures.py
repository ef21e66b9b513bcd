"""What users of other trainers report, where no other test rules it out."""

import hashlib
import itertools
import json
import os
import subprocess
from contextlib import suppress

import pytest

from support import small
from support.commands import COMMAND, flags, result
from trainshed import files
from trainshed.api.starting.launch import Launch, recorded_options
from trainshed.contract import Interval, Role
from trainshed.contract.options import flag
from trainshed.errors import Interrupted, TrainshedError, UsageError
from trainshed.jobs import find_job
from trainshed.kernels import library
from trainshed.runs.checkpoints import Checkpoints
from trainshed.runs.folder import RunFolder


def stopped(run, options, step, **more):
    with pytest.raises(Interrupted):
        small.train(run, options, small.At(stop=step), **more)
    return run


@pytest.mark.thorough
def test_a_resume_seeks_to_the_right_batch_of_several_files(tmp_path, monkeypatch, placement):
    """On an epoch's end and inside the third, without asking for any earlier batch."""
    from trainshed.jobs.gpt_lm.job import GptLm

    asked, batch = [], GptLm.batch

    def noted(job, step, shard):
        made = batch(job, step, shard)
        asked.append((step, hashlib.sha256(made["tokens"].tobytes()).hexdigest()))
        return made

    monkeypatch.setattr(GptLm, "batch", noted)
    options = small.small_text(tmp_path) | {"steps": 40, "select_every": "never"}
    (tmp_path / "more.txt").write_text("a mat sat on the cat. " * 4)
    options["data"] = [options["data"], str(tmp_path / "more.txt")]
    small.train(tmp_path / "unbroken", options, job="gpt-lm")
    expected = dict(asked)
    assert len(set(expected.values())) == len(expected)

    run = stopped(tmp_path / "run", options, 24, job="gpt-lm")
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["epoch"] == 2
    for start, stop in ((24, 29), (29, None)):
        asked.clear()
        with suppress(Interrupted):
            small.resume(run, small.At(stop=stop))
        assert {pair for pair in asked if pair[0] < 40} <= set(expected.items())
        assert min(step for step, _ in asked if step) == start  # step 0's draws the graph
    assert result(run) == result(tmp_path / "unbroken")


def test_a_checkpoint_that_lacks_a_slot_is_refused(graph, tmp_path, placement):
    run = stopped(tmp_path / "run", graph, 10, optimizer="adam")
    path = run / "checkpoints/step-000010/manifest.json"
    record = json.loads(path.read_text())
    del record["checksum"], record["shapes"]["train:squares:vectors"]
    path.write_text(json.dumps(record | {"checksum": files.digest(record)}))
    with pytest.raises(TrainshedError, match=r"train:squares:vectors should be \[20, 8\].*missing"):
        small.resume(run)


def test_each_option_that_differs_at_a_restart_is_applied_or_refused_by_name(unbroken):
    spec, run = find_job("deepwalk"), RunFolder(unbroken)
    recorded = recorded_options(spec, run)
    words = {"optimizer": "adam", "schedule": "cosine", "format": "adjlist", "precision": "bf16"}
    tried = 0
    for name, value in recorded:
        if isinstance(value, bool):
            other = not value
        elif isinstance(value, int | float | Interval):
            other = {Interval: "7", float: 0.25}.get(type(value)) or value + 3
        elif not (other := words.get(name)):
            continue
        tried += 1
        if recorded.role_of(name) is Role.IDENTITY:
            with pytest.raises(UsageError, match=flag(name)):
                Launch.later(spec, run, {name: other})
        elif recorded.role_of(name) is not Role.LIVE:  # those are in test_live_control.py
            assert getattr(Launch.later(spec, run, {name: other}).options, name) != value
    assert tried > 40


@pytest.mark.thorough
def test_another_cpu_allowance_gives_the_same_bytes(graph, tmp_path, unbroken):
    run, one_core = stopped(tmp_path / "run", graph, 25), {min(os.sched_getaffinity(0))}
    done = subprocess.run(
        [*COMMAND, "train", "deepwalk", *flags(graph | {"out": run})],
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
        capture_output=True,
        text=True,
    )
    assert f"--threads {1 if library.is_available() else 2}" in done.stderr
    assert result(run) == result(unbroken)


@pytest.mark.slow
def test_pruning_spares_a_checkpoint_that_holds_a_file_of_the_users(graph, tmp_path, placement):
    run = stopped(tmp_path / "run", graph, 20)
    (notes := run / "checkpoints/step-000010/notes.txt").write_text("this one was good")
    small.resume(run)
    assert Checkpoints(run / "checkpoints").steps() == [10, 40, 50, 60]
    assert notes.exists()


def test_a_checkpoint_cannot_name_a_file_outside_its_folder(graph, tmp_path, placement):
    run = stopped(tmp_path / "run", graph, 10)
    path = run / "checkpoints/step-000010/manifest.json"
    record = json.loads(path.read_text())
    del record["checksum"]
    record["files"]["../../run.toml"] = files.sha256(run / "run.toml")
    path.write_text(json.dumps(record | {"checksum": files.digest(record)}))
    with pytest.raises(TrainshedError, match="lies outside"):
        Checkpoints(path.parents[1]).open(10)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [2, 3, 10])
def test_a_tiny_graph_does_not_diverge_at_the_defaults(nodes, tmp_path, placement):
    pairs = itertools.combinations(range(nodes), 2)
    (edges := tmp_path / "edges.txt").write_text("".join(f"{a} {b}\n" for a, b in pairs))
    small.train(tmp_path / "run", {"data": str(edges), "dim": 16})
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])["loss"] < 3.5
