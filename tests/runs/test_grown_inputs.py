"""A run whose log has grown goes on with the rows that it began with."""

import hashlib
from pathlib import Path

import pytest

import trainshed as ts
from support import old_runs, small
from support.commands import manifest, result
from trainshed.api import trainer
from trainshed.errors import Interrupted, UsageError


def append(path, text="new n1\nnew n2\n"):
    with Path(path).open("a") as file:
        file.write(text)


def stopped(run, options, step=20, **more):
    with pytest.raises(Interrupted):
        small.train(run, options, small.At(stop=step), **more)


def test_rows_that_were_added_are_left_out_and_other_edits_refused(
    graph, unbroken, tmp_path, messages
):
    stopped(run := tmp_path / "run", graph)
    append(log := Path(graph["data"]))
    small.train(run, graph)
    assert result(run) == result(unbroken)
    assert f"{log} has grown by 14 bytes" in messages.text
    assert str(log) in (run / "run.toml").read_text()
    assert small.train(run, graph).status == "finished"
    log.write_text(log.read_text().replace("n3 ", "n4 ", 1))
    with pytest.raises(UsageError, match="is not the file that the run began with"):
        small.train(run, graph)


def test_a_folder_of_logs_may_gain_files(graph, unbroken, tmp_path):
    lines = Path(graph["data"]).read_text().splitlines(keepends=True)
    (logs := tmp_path / "logs").mkdir()
    (logs / "b.txt").write_text("".join(lines[:20]))
    (logs / "d.txt").write_text("".join(lines[20:]))
    stopped(run := tmp_path / "run", graph, data=str(logs))
    for name in ("a.txt", "d.txt", "e.txt"):
        append(logs / name)
    assert small.resume(run).fingerprint == result(unbroken)["fingerprint"]


def test_a_run_of_an_earlier_release_finds_where_its_log_ended(tmp_path):
    runs = [old_runs.copy("format-2/deepwalk", tmp_path / name) for name in ("same", "grown")]
    original = runs[0][1]["data"]
    (grown := tmp_path / "log.txt").write_text(Path(original).read_text() + "98 99\n")
    expected = small.resume(runs[0][0], **runs[0][1]).fingerprint
    assert small.resume(runs[1][0], data=str(grown)).fingerprint == expected


def test_a_log_that_grows_while_it_is_read_is_taken_up_to_a_whole_line(
    graph, unbroken, tmp_path, monkeypatch
):
    log, build = Path(graph["data"]), trainer._build
    whole = log.read_text()
    log.write_text(whole[: whole.index("n19 ")])
    writes = iter([whole[whole.index("n19 ") :] + "half", " of a line\n"])

    def build_beside_a_writer(*arguments):
        append(log, next(writes))
        return build(*arguments)

    monkeypatch.setattr(trainer, "_build", build_beside_a_writer)
    small.train(run := tmp_path / "run", graph)
    assert result(run) == result(unbroken)
    [recorded] = manifest(run)["inputs"]["data"]
    assert recorded["sha256"] == hashlib.sha256(whole.encode()).hexdigest()


@pytest.mark.thorough
@pytest.mark.parametrize("job", ["lightgcn", "deepwalk"])
def test_rows_that_arrive_during_training_reach_no_score(job, tmp_path):
    rows = [f"u{n % 23},i{n * n % 97},{n}\n" for n in range(200)]
    options = {"steps": 4, "log_every": 1, "dim": 4, "hold_out": 0.2, "by_time": True}
    for name in ("still", "growing"):
        (log := tmp_path / f"{name}.csv").write_text("user_id,item_id,timestamp\n" + "".join(rows))
        later = "".join(f"u{n % 11},i{n % 13},{n}\n" for n in range(200, 260)) * (name == "growing")
        hooks = small.At({1: lambda log=log, later=later: append(log, later)})
        small.train(tmp_path / name, options, hooks, job, data=str(log))
    assert result(tmp_path / "growing") == result(tmp_path / "still")
    assert (
        ts.load(tmp_path / "growing", **small.HERE).evaluate()
        == result(tmp_path / "still")["metrics"]
    )
