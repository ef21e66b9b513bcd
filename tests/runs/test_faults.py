"""Real processes under signals, a full disk and a damaged cache."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import COMMAND, ROOT, at_step, flags, manifest, result, trainshed
from trainshed.runs.checkpoints import Checkpoints

CHANGES_IN_A_SAVE = 14


@pytest.fixture
def options(graph, tmp_path):
    return graph | {"out": tmp_path / "run", "threads": 2}


@pytest.mark.thorough
def test_the_campaign_in_short():
    short = ["--jobs", "line", "--kills", "7", "--parts", "kills", "damage"]
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/faults.py", *short], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert sum(map(int, re.findall(r"^\| SIGKILL .* (\d+) \|", done.stdout, re.M))) == 7
    assert "| A bit-flipped checkpoint | 1 |" in done.stdout


@pytest.mark.thorough
def test_a_kill_before_and_after_each_change_of_a_save(options, unbroken):
    moments = itertools.product(("before", "after"), range(1, CHANGES_IN_A_SAVE + 1))
    options |= {"checkpoint_every": 1, "keep": 2}
    trainshed("train", "deepwalk", **options, fault=at_step("SIGINT", 6), code=130)
    for moment in moments:
        trainshed("train", "deepwalk", **options, fault=("SIGKILL", *moment), code=-9)
        checkpoints = Checkpoints(options["out"] / "checkpoints")
        assert len([checkpoints.open(step) for step in checkpoints.steps()]) >= 2
    trainshed("train", "deepwalk", **options)
    assert result(options["out"]) == result(unbroken)
    assert not list(options["out"].rglob(".trainshed-partial*"))


@pytest.mark.thorough
def test_sigterm_at_start_up_and_a_damaged_cache(options, unbroken, tmp_path):
    options["cache_dir"] = tmp_path / "cache"
    trainshed("train", "deepwalk", **options, fault=("SIGTERM", "log", "^Read "), code=143)
    trainshed("train", "deepwalk", **options, fault=("SIGTERM", "before", 2), code=143)
    assert result(options["out"])["status"] == "interrupted"
    kinds = {".pb", ".nbi", ".nbc"}
    entries = [path for path in options["cache_dir"].rglob("*") if path.suffix in kinds]
    assert {path.suffix for path in entries} == kinds
    for path in entries:
        path.write_bytes(path.read_bytes()[:40])
    trainshed("resume", options["out"], cache_dir=options["cache_dir"])
    assert result(options["out"]) == result(unbroken)


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(options, unbroken, tmp_path):
    private_mounts = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if (
        not Path("/usr/bin/unshare").exists()
        or subprocess.run([*private_mounts, "true"]).returncode
    ):
        pytest.skip("this user cannot mount a small disk")
    disk, rescued = tmp_path / "disk", tmp_path / "rescued"
    disk.mkdir()
    train = shlex.join([*COMMAND, "train", "deepwalk", *flags(options | {"checkpoint_dir": disk})])
    # The stamp takes one page, and a checkpoint two.
    script = f'mount -t tmpfs -o size=24k none "$0"; {train}; code=$?; cp -a "$0" "$1"; exit $code'
    full = subprocess.run(
        [*private_mounts, "sh", "-c", script, disk, rescued], capture_output=True, text=True
    )
    assert full.returncode == 1
    assert f"Cannot save step 30 in {disk}: No space left on device" in full.stderr
    assert sorted(path.name for path in rescued.iterdir()) == [
        ".trainshed-run",
        "step-000010",
        "step-000020",
    ]
    trainshed("resume", options["out"], checkpoint_dir=rescued)
    assert manifest(options["out"])["restarts"][-1]["from_step"] == 20
    assert result(options["out"]) == result(unbroken)
