import json
import statistics
import subprocess

import pytest

from support.commands import COMMAND, flags, logged, manifest, result, trainshed, wait_until
from trainshed.api.tools.sweep import parse_grid
from trainshed.errors import UsageError
from trainshed.jobs import find_job


@pytest.mark.thorough
def test_a_killed_sweep_resumes_and_gives_mean_and_spread(graph, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("".join(f"n{n} {n // 5}\n" for n in range(20)))
    out = tmp_path / "sweep"
    options = graph | {"labels": labels, "steps": 600, "checkpoint_every": 20, "out": out}
    options |= {"grid": "lr=0.002,0.02", "seeds": 2, "parallel": 2}
    with subprocess.Popen([*COMMAND, "sweep", "deepwalk", *flags(options)]) as first:
        wait_until(lambda: logged(out / "lr=0.002/seed-0"), "a step", pause=0.002)
        first.kill()
    assert not (out / "lr=0.02").exists()

    settings = json.loads(trainshed("sweep", "deepwalk", "--json", **options).stdout)
    assert manifest(out / "lr=0.002/seed-0")["restarts"]
    for setting, rate in zip(settings, ("0.002", "0.02"), strict=True):
        scores = [result(out / f"lr={rate}/seed-{n}")["metrics"]["micro_f1"] for n in (0, 1)]
        assert setting["options"] == {"lr": rate}
        assert setting["scores"]["micro_f1"] == [statistics.mean(scores), statistics.stdev(scores)]
    assert " ± " in trainshed("sweep", "deepwalk", **options).stdout
    header, *rows = trainshed("status", out).stdout.splitlines()
    assert header.split()[:3] == ["run", "job", "status"]
    assert [row.split()[1:4] for row in rows] == [["deepwalk", "finished", "600"]] * 4


def test_a_bad_value_stops_the_sweep_before_any_run(graph, tmp_path):
    done = trainshed("sweep", "deepwalk", grid="lr=0.1,-1", out=tmp_path / "out", code=2, **graph)
    assert "--lr cannot be '-1'" in done.stderr
    assert not (tmp_path / "out").exists()


def test_grids():
    spec = find_job("graphsage")
    assert parse_grid(spec, ["fanouts=5,5;10", "Batch-Size=8"]) == [
        {"fanouts": "5,5", "batch_size": "8"},
        {"fanouts": "10", "batch_size": "8"},
    ]
    with pytest.raises(UsageError, match="--seeds"):
        parse_grid(spec, ["seed=1,2"])
