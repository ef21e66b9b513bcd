"""Runs docker and kubectl."""

import os
import subprocess

from support.commands import flags

CLUSTER_RUN = {
    "data": "example",
    "shards": 4,
    "threads": 2,
    "walk_length": 20,
    "lr": 0.1,
    "steps": 700,
    "log_every": 20,
    "checkpoint_every": 40,
}


def shell(*command, code=0, env=None, cwd=None):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=1200,
    )
    assert code is None or done.returncode == code, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def docker_run(image, volumes, *arguments, docker=("--rm",), code=0, **options):
    """As locked down as a user might: an unknown user, a read-only root, no network."""
    locked = ["--user=4321:4321", "--read-only", "--network=none", "--cap-drop=ALL"]
    mounts = [f"-v={volumes}/data:/data:ro", f"-v={volumes}/runs:/runs"]
    mounts.append(f"-v={volumes}/summaries:/summaries")
    return shell(
        "docker", "run", *locked, *mounts, *docker, image, *arguments, *flags(options), code=code
    )
