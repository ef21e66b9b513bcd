import json
import os

import pytest

from support.commands import ROOT, flags, result, wait_until
from support.containers import CLUSTER_RUN, shell
from support.services import INSTALLED

pytestmark = [pytest.mark.container, pytest.mark.xdist_group("containers")]
SHOW_RUNS = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:6006/data/runs').read())"
SHOW_TRACKED = """import mlflow
mlflow.set_tracking_uri("http://localhost:5000")
print(mlflow.search_runs(experiment_names=["trainshed"], output_format="list"))"""


@pytest.fixture
def compose(image, volumes):
    env = {
        "IMAGE": image,
        "RUNS_DIR": str(volumes / "runs"),
        "DATA_DIR": str(volumes / "data"),
        "JOB": "deepwalk",
        "DATA": "example",
        "RUN": "composed",
        **dict.fromkeys(("TENSORBOARD_PORT", "S3_PORT", "MLFLOW_PORT"), "0"),
        "FLAGS": " ".join(flags({k: v for k, v in CLUSTER_RUN.items() if k != "data"})),
    }

    def run(*arguments, code=0):
        project = ["-p", f"trainshed-test-{os.getpid()}", "-f", ROOT / "compose.yaml"]
        return shell("docker", "compose", *project, *arguments, env=env, code=code).stdout

    yield run
    run("--profile=*", "down", "--volumes", "--timeout=1")


@pytest.mark.thorough
def test_the_cluster_finishes_and_every_training_container_exits(compose, volumes, docker_result):
    compose("--profile=cluster", "up", "--detach", "--no-build", "--pull=never")

    def exit_codes():
        listed = map(
            json.loads, compose("--profile=cluster", "ps", "--all", "--format=json").splitlines()
        )
        ended = {c["Service"]: c["ExitCode"] for c in listed if c["State"] == "exited"}
        return ended if len(ended) == 5 or ended.get("chief") or ended.get("key") else None

    codes = wait_until(exit_codes, "the containers to exit", pause=2)
    services = "key", "chief", "ps-0", "worker-0", "worker-1"
    logs = compose("--profile=cluster", "logs")
    assert codes == dict.fromkeys(services, 0), logs
    key = compose("run", "--rm", "--entrypoint=sh", "ps-0", "-c", "cat /key/*").strip()
    assert len(key) == 64
    assert key not in logs
    assert "Other users" not in logs
    assert result(volumes / "runs/composed") == docker_result
    show = ("exec", "-T", "tensorboard", "python", "-c", SHOW_RUNS)
    wait_until(lambda: "composed/summaries" in compose(*show, code=None), "TensorBoard", pause=2)


def test_one_container_trains_as_under_docker_run(compose, docker_result):
    assert docker_result["fingerprint"] in compose("run", "--rm", "train")


@pytest.mark.thorough
@pytest.mark.services
def test_the_tracked_profile_uses_both_servers(compose, image, docker_result, tmp_path):
    """Their own images would have to be pulled, so ours stands in, with the programs mounted."""
    stand_in = {
        "image": image,
        "user": "0",
        "volumes": [f"{INSTALLED}:{INSTALLED}:ro"],
        "environment": {"PATH": f"{INSTALLED}/bin:/usr/bin:/bin"},
    }
    services = {"s3": stand_in, "mlflow": stand_in}
    (override := tmp_path / "stand-ins.yaml").write_text(json.dumps({"services": services}))

    def tracked(*arguments):
        return compose("-f", override, "--profile=tracked", *arguments)

    fingerprint = docker_result["fingerprint"]
    assert fingerprint in tracked("run", "--rm", "train-tracked")
    assert fingerprint in tracked("exec", "-T", "mlflow", "python", "-c", SHOW_TRACKED)
    tracked("down", "--timeout=20")  # which keeps the volumes
    assert fingerprint in tracked("run", "--rm", "train-tracked", "status", "s3://runs/composed")


def test_no_server_can_be_reached_from_outside(compose):
    config = json.loads(compose("--profile=*", "config", "--format=json"))
    assert config["networks"]["cluster"]["internal"]
    published = {
        name: [port["host_ip"] for port in service["ports"]]
        for name, service in config["services"].items()
        if service.get("ports")
    }
    assert published == {name: ["127.0.0.1"] for name in ("mlflow", "s3", "tensorboard")}
    for name in ("chief", "ps-0", "worker-0", "worker-1"):
        assert list(config["services"][name]["networks"]) == ["cluster"]
