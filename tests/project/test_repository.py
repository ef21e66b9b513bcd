"""Files that repeat a fact are held to its source."""

import re

import trainshed
from support.commands import ROOT
from support.containers import shell


def test_the_cuda_image_is_built_as_the_tested_one_is():
    cpu, gpu = (
        re.findall(
            r"^(?:FROM|COPY|RUN) (?:.*\\\n)*.*", (ROOT / f"Dockerfile.{kind}").read_text(), re.M
        )
        for kind in ("cpu", "gpu")
    )
    assert cpu
    assert gpu == [line.replace("cpu.txt", "gpu.txt") for line in cpu]


def test_every_image_tag_is_the_packages_version():
    """The changelog and the tests speak of earlier releases."""
    pattern = r"[0-9]+\.[0-9]+\.[0-9]+-([cg]pu|py3)|VERSION=[0-9][0-9.]*"
    search = ["git", "grep", "-IoE", pattern, "--", ":!CHANGELOG.md", ":!tests"]
    found = shell(*search, cwd=ROOT).stdout.splitlines()
    assert len(found) > 10
    assert [line for line in found if trainshed.__version__ not in re.split("[:=-]", line)] == []


def test_the_changelogs_newest_release_is_the_packages_version():
    releases = re.findall(r"^## (\d[\d.]*)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert releases[0] == trainshed.__version__


def test_locks_have_hashes_and_name_no_index():
    for kind in ("cpu", "gpu", "dev"):
        text = (ROOT / f"requirements/{kind}.txt").read_text()
        assert "://" not in text
        packages = re.findall(r"^\w.*", text, re.M)
        assert packages
        assert re.findall(r"^(\w.*==.*)\n +--hash", text, re.M) == packages
