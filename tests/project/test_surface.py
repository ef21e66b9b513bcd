"""What was released keeps working, and the manual's commands are real."""

import itertools
import re
import runpy
import shlex
import subprocess

import pytest

from support.commands import ROOT, trainshed
from trainshed.api import catalog
from trainshed.contract.options import flag

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
KEPT = set((ROOT / "tests/project/surface.txt").read_text().splitlines())


def blocks(page, language="bash"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def test_no_command_flag_or_public_name_has_gone(placement):
    now = set(runpy.run_path(str(ROOT / "scripts/surface.py"))["surface"]())
    assert sorted(KEPT - now) == []
    assert sorted(now - KEPT) == [], "add these lines to tests/project/surface.txt"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_manual_has_real_flags_and_values(page, placement, monkeypatch):
    monkeypatch.chdir(ROOT)
    script = re.sub(r" #.*", "", "".join(blocks(page))).replace("\\\n", " ")
    for line in re.findall(r"(?:^trainshed|^scripts/run|:[\d.]+-[cg]pu) +([a-z].*)", script, re.M):
        command, *words = shlex.split(line, comments=True)
        assert f"trainshed {command}" in KEPT
        own = [known for known in KEPT if known.startswith(f"trainshed {command} ")]
        allowed = {word for known in own for word in known.split()} | {"--help", "--out", "--job"}
        if command in ("train", "inspect", "sweep", "check", "manifests") and words[0] != "JOB":
            spec = catalog.find(words[0])
            allowed = {*map(flag, spec.options.model_fields), "--config", "--preset", "--out"} | (
                set() if command == "train" else allowed | {"--trial"}
            )
            for key, value in itertools.pairwise(words):
                name = key[2:].replace("-", "_")
                if name in spec.options.model_fields and not value.startswith("-"):
                    spec.options.require_valid(name, value)
        elif command in ("resume", "eval", "verify"):
            allowed |= {"--from-step", *(known.split()[3] for known in KEPT if " train " in known)}
        used = {re.sub("^--no-", "--", w.partition("=")[0]) for w in words if w.startswith("--")}
        assert used <= allowed, line


@pytest.mark.thorough
def test_the_tutorial_runs_as_written(tmp_path):
    (tmp_path / "k8s").symlink_to(ROOT / "k8s")
    (command := tmp_path / "trainshed").write_text(f'#!/bin/sh\nexec {ROOT}/scripts/run "$@"\n')
    command.chmod(0o755)
    prelude = f"set -e\nPATH={tmp_path}:$PATH\n"
    script = prelude + "".join(blocks(ROOT / "docs/tutorial.md"))
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in blocks(ROOT / "docs/tutorial.md", "text"):
        for line in shown.splitlines():  # figures differ by processor
            assert re.sub(r"\s+[\d.]+", "", line) in re.sub(r"[ \t]+[\d.]+", "", done.stdout)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("trainshed sw", "sweep"),
        ("trainshed train gpt-", "gpt-finetune gpt-lm"),
        ("trainshed train deepwalk --walk", "--walks --walk-length"),
    ],
)
def test_the_shell_completes_commands_jobs_and_flags(line, offered):
    asked = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = trainshed(env={"_TRAINSHED_COMPLETE": "complete_bash", **asked})
    assert done.stdout.split() == offered.split()


def test_the_listing_in_the_manual_is_a_job_that_keeps_the_promise(tmp_path):
    [listing] = blocks(ROOT / "docs/own-jobs.md", "python")
    (job := tmp_path / "job.py").write_text(listing)
    assert "line_fit keeps the promise" in trainshed("check", job).stdout
