"""`verify --replay` and `diff`."""

import shutil

import pytest

from support import small
from support.commands import contents, trainshed
from trainshed.api import run_status
from trainshed.api.tools.diff import compare
from trainshed.api.tools.replay import replay
from trainshed.engine.hooks import Hooks
from trainshed.errors import Interrupted, TrainshedError, UsageError
from trainshed.jobs import find_job
from trainshed.runs.folder import RunFolder


@pytest.fixture
def changed(graph, tmp_path, placement):
    """Stopped at step 25, then resumed with another rate and, once finished, made longer."""
    run = tmp_path / "changed"
    with pytest.raises(Interrupted):
        small.train(run, graph, small.At(stop=25), keep=10)
    run_status.change(RunFolder(run), {"lr": 0.01})
    small.resume(run)
    small.resume(run, steps=70)
    return run


def replayed(run, scratch, steps=(0, None)):
    scratch.mkdir()
    return list(replay(find_job("deepwalk"), RunFolder(run), small.HERE, steps, scratch, Hooks()))


@pytest.mark.slow
def test_a_replay_makes_the_live_changes_and_leaves_the_run_alone(changed):
    before = contents(changed)
    told = trainshed("verify", changed, "--replay").stdout
    assert told.count("are equal.") == 8  # every tenth step, and the stop
    assert RunFolder(changed).result().fingerprint in told
    assert contents(changed) == before


@pytest.mark.thorough
def test_a_replay_between_two_checkpoints(changed, tmp_path):
    shown = replayed(changed, tmp_path / "scratch", (20, 40))
    assert [line.partition(":")[0] for line in shown] == ["Step 25", "Step 30", "Step 40"]
    with pytest.raises(UsageError, match=r"no checkpoint of step 21\. Choose from 0, 10, 20, 25"):
        replayed(changed, tmp_path / "other", (21, 40))


def test_a_replay_says_where_the_bytes_first_differ(changed, tmp_path):
    record = changed / "changes.jsonl"
    record.write_text(record.read_text().replace('"step": 25', '"step": 26'))
    where = "at step 30, contexts has other bytes. They first part at step 26, where lr is"
    with pytest.raises(TrainshedError, match=where):
        replayed(changed, tmp_path / "scratch", (20, None))


def test_so_does_that_of_a_run_that_was_never_restarted(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "changes.jsonl").write_text('{"step": 55, "values": {"lr": 0.5}}\n')
    with pytest.raises(TrainshedError, match="The replay differs: at step 60"):
        replayed(run, tmp_path / "scratch", (50, None))


@pytest.mark.thorough
def test_flags_that_change_the_arithmetic_are_ignored_and_dumps_are_not(tmp_path):
    flags = f"--xla_cpu_enable_fast_math=true --xla_cpu_max_isa=AVX2 --xla_dump_to={tmp_path}/dump"
    env = {"XLA_FLAGS": flags, "TF_XLA_FLAGS": "--tf_xla_auto_jit=2", "NUMBA_OPT": "0"}
    options = small.small_text(tmp_path) | {"steps": 3}
    told = trainshed("train", "gpt-lm", **options, out=tmp_path / "flagged", env=env).stderr
    assert told.count("is ignored, since it could change the result") == 3
    assert list(tmp_path.glob("dump/*"))
    plain = small.train(tmp_path / "plain", options, job="gpt-lm")
    assert RunFolder(tmp_path / "flagged").result().fingerprint == plain.fingerprint


def test_verify_names_each_damaged_file(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    damaged = ["assets/ids.json", "export/vectors.txt", "checkpoints/step-000050/0000.safetensors"]
    for name in damaged:
        (run / name).write_bytes((run / name).read_bytes()[:-1])
    told = trainshed("verify", run, code=1).stderr
    assert [name for name in damaged if name not in told] == []


def test_diff_names_each_cause_and_the_first_step(changed, unbroken, graph, tmp_path):
    def told(other):
        return "\n".join(compare(RunFolder(unbroken), RunFolder(other)))

    assert "live change of lr at step 25: none and 0.01" in told(changed)
    assert "They part at step 26, where lr is" in told(changed)
    assert "agree.\nTheir losses agree at the 60 steps" in told(unbroken)

    with open(graph["data"], "a") as edges:  # noqa: PTH123
        edges.write("n0 n9\n")
    small.train(other := tmp_path / "other", graph, window=3)
    RunFolder(other).update_manifest(processor="Z80", kernels="twins", versions={"numpy": "0.1"})
    causes = [line.partition(":")[0] for line in told(other).splitlines()]
    assert {"option --window", "input --data", "processor", "version of numpy"} < set(causes)
    assert "Their fingerprints differ." in trainshed("diff", unbroken, other).stdout
