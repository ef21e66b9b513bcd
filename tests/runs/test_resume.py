"""A later start is held to the run's record, and nothing of anyone else's is touched."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.commands import contents, manifest, result
from support.small import At, resume, small_graph, train
from trainshed.api import run_status
from trainshed.api.starting.settings import gather
from trainshed.errors import InputError, Interrupted, RunBusyError, TrainshedError, UsageError
from trainshed.jobs import find_job
from trainshed.runs.folder import RunFolder
from trainshed.runs.lock import locked
from trainshed.runs.records import Platform


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, placement):
    folder = tmp_path_factory.mktemp("stopped")
    with pytest.raises(Interrupted):
        train(folder / "run", small_graph(folder), At(stop=30))
    return folder / "run"


@pytest.fixture
def run(stopped, tmp_path):
    """A copy, so every test also shows that a run can be moved."""
    return Path(shutil.copytree(stopped, tmp_path / "run"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_fixed_option_that_differs_is_refused_by_name(graph, run):
    before = contents(run)
    for name, value in {
        "seed": 1,
        "dim": 9,
        "shards": 2,
        "clip_row": 3,
        "optimizer": "adam",
    }.items():
        with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} is .*, and the run has"):
            train(run, graph, **{name: value})
    with pytest.raises(UsageError, match="is a deepwalk run"):
        train(run, {"data": "example"}, job="gpt-lm")
    assert contents(run) == before
    edit(run / "run.toml", "seed = 0", "seed = 1")
    with pytest.raises(UsageError, match=r"run\.toml was edited: seed was 0"):
        resume(run)


def test_inputs_may_move_but_not_change(graph, run, tmp_path, unbroken):
    (tmp_path / "other.txt").write_text("n1 n7\n" + Path(graph["data"]).read_text())
    with pytest.raises(UsageError, match=r"other\.txt is not the file that the run began with"):
        resume(run, data=str(tmp_path / "other.txt"))
    assert resume(run, data=graph["data"]).fingerprint == result(unbroken)["fingerprint"]
    assert RunFolder(run).options()["data"] == [graph["data"]]


def test_run_toml_repeats_the_run(unbroken, tmp_path):
    given = gather(find_job("deepwalk"), {"config": unbroken / "run.toml"})
    assert train(tmp_path / "again", given).fingerprint == result(unbroken)["fingerprint"]


def test_damage_is_named_and_the_checkpoint_before_is_used(run, unbroken, messages):
    cut, flipped = (run / f"checkpoints/step-0000{step}/0000.safetensors" for step in (30, 20))
    cut.write_bytes(cut.read_bytes()[:-9])
    content = bytearray(flipped.read_bytes())
    content[-1] ^= 1
    flipped.write_bytes(content)
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 31, "ki')
    assert len(run_status.verify(RunFolder(run))[1]) == 2
    assert resume(run).fingerprint == result(unbroken)["fingerprint"]
    assert "step-000030 is damaged" in messages.text
    assert manifest(run)["restarts"][-1]["from_step"] == 10
    assert run_status.verify(RunFolder(run)) == (3, [])


def test_with_no_sound_checkpoint_it_never_starts_over_unasked(run, unbroken):
    for path in run.glob("checkpoints/step-*/manifest.json"):
        edit(path, '"rate_scale": 1.0', '"rate_scale": 3.0')
    with pytest.raises(TrainshedError, match=r"No checkpoint .* is sound"):
        resume(run)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(TrainshedError, match="had reached step 30"):
        resume(run)
    assert resume(run, from_step=0).fingerprint == result(unbroken)["fingerprint"]


@pytest.mark.parametrize(
    ("began", "now", "told"),
    [
        ("avx512", "avx2", []),
        ("twins", "avx2", ["arithmetic on twins to avx2"]),
        ("twins", "twins", ["A to B", "--threads 2 to 3"]),
    ],
)
def test_another_processor_or_allowance_matters_only_to_the_twins(began, now, told):
    first = Platform(versions={}, image=None, processor="A", threads=2, kernels=began)
    later = Platform(versions={}, image=None, processor="B", threads=3, kernels=now)
    assert first.differences(later) == told


def test_a_change_that_the_promise_does_not_cover_gets_a_warning(run, messages):
    elsewhere = {"processor": "Another CPU", "kernels": "twins"}
    (run / "manifest.json").write_text(json.dumps(manifest(run) | elsewhere))
    resume(run)
    assert re.search("moved from (Another CPU|arithmetic on twins) to", messages.text)
    assert "exactness no longer holds" in messages.text


def test_a_newer_format_is_refused(run):
    (run / "manifest.json").write_text(json.dumps(manifest(run) | {"format": 99}))
    with pytest.raises(UsageError, match="is of format 99"):
        resume(run)


def test_one_writer_at_a_time_and_status_asks_the_lock(run):
    edit(run / "result.json", "interrupted", "running")
    assert run_status.status(RunFolder(run))["status"] == "interrupted"
    with locked(run):
        assert run_status.status(RunFolder(run))["status"] == "running"
        with pytest.raises(RunBusyError):
            resume(run)


def test_a_folder_elsewhere_refuses_another_run(graph, run, tmp_path, unbroken):
    moved = (run / "checkpoints").rename(tmp_path / "volume")
    with pytest.raises(UsageError, match="belongs to another run"):
        train(tmp_path / "second", graph, checkpoint_dir=str(moved))
    with pytest.raises(UsageError, match="belongs to another run"):
        resume(run, checkpoint_dir=str(unbroken / "checkpoints"))
    assert resume(run, checkpoint_dir=str(moved)).fingerprint == result(unbroken)["fingerprint"]
    assert not (run / "checkpoints").exists()


def test_a_folder_of_the_users_is_never_written_to(graph, tmp_path):
    before = contents(tmp_path)
    for where in ({"out": tmp_path}, {"out": tmp_path / "new", "summary_dir": str(tmp_path)}):
        with pytest.raises(UsageError, match=r"already holds .*edges\.txt"):
            train(where.pop("out"), graph, **where)
    with pytest.raises(UsageError, match="is a file"):
        train(tmp_path / "edges.txt", graph)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("job", "content", "message"),
    [
        ("deepwalk", None, "no such file"),
        ("deepwalk", b"", "it is empty"),
        ("deepwalk", b"a b 1\nb c x\n", "line 2: the weight 'x'"),
        ("gpt-lm", b" \n", "it is empty"),
        ("gpt-lm", b"fine\ncaf\xe9\n", "line 2: byte 0xE9"),
        ("gpt-lm", b"too short\n", "fewer than one window"),
    ],
)
def test_bad_input_leaves_nothing_in_out(job, content, message, tmp_path, placement):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        train(tmp_path / "run", {"data": str(tmp_path / "input")}, job=job)
    assert refusal.value.exit_code == 2
    assert not (tmp_path / "run").exists()
