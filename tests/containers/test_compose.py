import json
import os

import pytest

from support.commands import ROOT, flags, result, wait_until
from support.containers import CLUSTER_RUN, shell

pytestmark = [pytest.mark.container, pytest.mark.xdist_group("containers")]
SHOW_RUNS = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:6006/data/runs').read())"


@pytest.fixture
def compose(image, volumes):
    env = {
        "IMAGE": image,
        "RUNS_DIR": str(volumes / "runs"),
        "DATA_DIR": str(volumes / "data"),
        "JOB": "deepwalk",
        "DATA": "example",
        "RUN": "composed",
        "TENSORBOARD_PORT": "0",
        "FLAGS": " ".join(flags({k: v for k, v in CLUSTER_RUN.items() if k != "data"})),
    }

    def run(*arguments, code=0):
        project = ["-p", f"trainshed-test-{os.getpid()}", "-f", ROOT / "compose.yaml"]
        return shell("docker", "compose", *project, *arguments, env=env, code=code).stdout

    yield run
    run("--profile=*", "down", "--volumes", "--timeout=1")


def test_the_cluster_finishes_and_every_training_container_exits(compose, volumes, docker_result):
    compose("--profile=cluster", "up", "--detach", "--no-build", "--pull=never")

    def exit_codes():
        listed = map(
            json.loads, compose("--profile=cluster", "ps", "--all", "--format=json").splitlines()
        )
        ended = {c["Service"]: c["ExitCode"] for c in listed if c["State"] == "exited"}
        return ended if len(ended) == 4 or ended.get("chief") else None

    codes = wait_until(exit_codes, "the containers to exit", pause=2)
    assert codes == dict.fromkeys(("chief", "ps-0", "worker-0", "worker-1"), 0), compose(
        "logs", "chief"
    )
    assert result(volumes / "runs/composed") == docker_result
    show = ("exec", "-T", "tensorboard", "python", "-c", SHOW_RUNS)
    wait_until(lambda: "composed/summaries" in compose(*show, code=None), "TensorBoard", pause=2)
    assert docker_result["fingerprint"] in compose("run", "--rm", "train")


def test_no_server_can_be_reached_from_outside(compose):
    config = json.loads(compose("--profile=*", "config", "--format=json"))
    assert config["networks"]["cluster"]["internal"]
    assert [name for name, service in config["services"].items() if service.get("ports")] == [
        "tensorboard"
    ]
    for name in ("chief", "ps-0", "worker-0", "worker-1"):
        assert list(config["services"][name]["networks"]) == ["cluster"]
