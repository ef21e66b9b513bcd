"""These tests never skip: they run only when asked for, and then Docker must answer."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from support.commands import ROOT, result
from support.containers import CLUSTER_RUN, docker_run, shell


@pytest.fixture(scope="session")
def image():
    build = [ROOT / "scripts/build-images", *shlex.split(os.environ.get("BUILD_FLAGS", "")), "cpu"]
    return shell(*build, env={"IMAGE_NAME": "localhost/trainshed-test"}).stdout.split()[-1]


def _folder_for_any_user(image):
    folder = Path(tempfile.mkdtemp(prefix="trainshed-test-"))
    for path in (folder, folder / "data", folder / "runs", folder / "summaries"):
        path.mkdir(exist_ok=True)
        path.chmod(0o777)
    yield folder
    # What the containers wrote belongs to their users.
    shell(
        "docker",
        "run",
        "--rm",
        "--user=0",
        f"-v={folder}:/v",
        "--entrypoint=find",
        image,
        "/v",
        "-mindepth",
        "1",
        "-delete",
    )
    shutil.rmtree(folder)


volumes = pytest.fixture(_folder_for_any_user, name="volumes")
reference_volumes = pytest.fixture(_folder_for_any_user, name="reference_volumes", scope="session")


@pytest.fixture(scope="session")
def docker_result(image, reference_volumes):
    """What one plain container makes of the run that Compose and Kubernetes spread."""
    docker_run(image, reference_volumes, "train", "deepwalk", out="/runs/alone", **CLUSTER_RUN)
    return result(reference_volumes / "runs/alone")
