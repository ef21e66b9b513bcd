"""What scripts/build-images asks of Docker. tests/containers builds the image itself."""

import os
import re

import pytest

from support.commands import ROOT
from support.containers import shell

AMD64, ARM64, BOTH = "linux/amd64", "linux/arm64", "linux/amd64,linux/arm64"


@pytest.fixture
def on_a_laptop(tmp_path):
    """Runs the script with a `docker` that says it is on Arm, and prints what else it is told."""
    docker = tmp_path / "docker"
    docker.write_text('#!/bin/sh\nif [ "$1" = version ]; then echo arm64; else echo "$@"; fi\n')
    docker.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return lambda line, code=0: shell(
        ROOT / "scripts/build-images", *line.split(), env=env, code=code
    )


@pytest.mark.parametrize(
    ("line", "built"),
    [
        ("", {"cpu": ARM64, "gpu": AMD64}),
        ("--publish", {"cpu": BOTH, "gpu": AMD64}),
        (f"--publish --platform {AMD64} cpu", {"cpu": AMD64}),
        (f"--platform={ARM64}", {"cpu": ARM64}),
        (f"--platform {BOTH}", {"cpu": BOTH, "gpu": AMD64}),
        (f"cpu --platform {AMD64} --platform {ARM64}", {"cpu": BOTH}),
    ],
)
def test_the_platforms_of_each_image(line, built, on_a_laptop):
    asked = re.findall(r"--file Dockerfile\.(\w+) .* --platform (\S+)", on_a_laptop(line).stdout)
    assert asked == [*built.items()]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"--platform {ARM64} cpu gpu", "only for linux/amd64"),
        ("--platform arm", "Use linux/amd64, linux/arm64 or"),
        ("--platform=", "cannot be ''"),
        ("cpu --platform", "[--platform LIST]"),
    ],
)
def test_a_platform_that_cannot_be_built_is_refused(line, message, on_a_laptop):
    done = on_a_laptop(line, code=2)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_no_command_of_a_build_needs_an_emulator(kind):
    stages = re.split("^FROM ", (ROOT / f"Dockerfile.{kind}").read_text(), flags=re.M)
    running = [stage for stage in stages if "\nRUN " in stage]
    assert running
    assert [stage for stage in running if not stage.startswith("--platform=$BUILDPLATFORM ")] == []
