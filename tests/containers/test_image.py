import json
import shutil

import pytest

import trainshed
from support import recorded
from support.commands import ROOT, contents, logged, manifest, result, wait_until
from support.containers import docker_run, shell
from support.small import small_graph, small_text

pytestmark = [pytest.mark.container, pytest.mark.xdist_group("containers")]


def test_labels(image):
    [described] = json.loads(shell("docker", "image", "inspect", image).stdout)
    labels = described["Config"]["Labels"]
    assert labels["org.opencontainers.image.version"] == trainshed.__version__
    head = shell("git", "rev-parse", "HEAD").stdout.strip()
    assert labels["org.opencontainers.image.revision"].startswith(head)
    assert described["Config"]["User"] == "10001:10001"


def test_it_holds_the_kernels_and_no_compiler(image, volumes):
    options = recorded.options("gpt-lm", volumes / "data")
    inside = {name: str(value).replace(str(volumes), "") for name, value in options.items()}
    docker_run(image, volumes, "train", "gpt-lm", out="/runs/a", **inside)
    found = recorded.bytes_of(result(volumes / "runs/a"))
    assert found == recorded.committed("fingerprints.json")["gpt-lm"]
    names = "( -name zig* -o -name gcc -o -name cc -o -name clang* ) -type f -perm -u+x"
    search = ["--entrypoint=find", "--user=0", image, "/", "-xdev", *names.split()]
    assert not shell("docker", "run", "--rm", *search).stdout


def test_it_prints_manifests(image, volumes):
    printed = docker_run(image, volumes, "manifests", "deepwalk", "--image=shed", data="example")
    assert "name: train-deepwalk" in printed.stdout


def test_trimming_left_what_the_jobs_import(image):
    script = (
        "import importlib, pkgutil, trainshed, sklearn.linear_model, pyarrow.parquet\n"
        "for module in pkgutil.walk_packages(trainshed.__path__, 'trainshed.'):\n"
        "    if not module.name.endswith('__main__'): print(importlib.import_module(module.name))"
    )
    assert (
        "seq2seq.job"
        in shell("docker", "run", "--rm", "--entrypoint=python", image, "-c", script).stdout
    )


@pytest.mark.parametrize(
    ("job", "write"),
    [pytest.param("gpt-lm", small_text, marks=pytest.mark.thorough), ("deepwalk", small_graph)],
)
def test_stop_kill_and_resume(job, write, image, volumes):
    """The run has no end until it has been stopped twice, so it cannot outrun the test."""
    options = {k: str(v).replace(str(volumes), "") for k, v in write(volumes / "data").items()}
    options |= {"schedule": "constant", "checkpoint_every": 20, "select_every": 50, "threads": 2}
    options |= {"cache_dir": "/runs/cache"}
    run = volumes / "runs/broken"
    endless = options | {"steps": 10**9, "out": "/runs/broken", "summary_dir": "/summaries/broken"}
    for command, code in (("stop", 143), ("kill", 137)):
        reached = len(logged(run))
        container = docker_run(
            image, volumes, "train", job, docker=["-d"], **endless
        ).stdout.strip()
        try:
            wait_until(lambda reached=reached: len(logged(run)) > reached + 50, "some steps")
            shell("docker", command, container)
            assert int(shell("docker", "wait", container).stdout) == code
        finally:
            shell("docker", "rm", "--force", "--volumes", container)
    steps = len(logged(run)) + 30
    docker_run(image, volumes, "resume", "/runs/broken", steps=steps, cache_dir="/runs/cache")
    docker_run(image, volumes, "train", job, out="/runs/unbroken", **options | {"steps": steps})

    assert result(run) == result(volumes / "runs/unbroken")
    told = {"README.md": ""}  # only one card has a live change
    assert contents(run / "export") | told == contents(volumes / "runs/unbroken/export") | told
    first, second = (restart["from_step"] for restart in manifest(run)["restarts"])
    assert 0 < first < second
    assert manifest(run)["image"].startswith(f"{trainshed.__version__}-cpu@")
    assert list(volumes.glob("summaries/broken/events.out.tfevents.*"))
    assert {path.stat().st_uid for path in run.rglob("*")} == {4321}


def test_the_examples_dockerfile_adds_a_job(image, volumes):
    context = shutil.copytree(ROOT / "examples", volumes / "data/examples")
    recipe = (context / "Dockerfile").read_text()
    (context / "Dockerfile").write_text(
        recipe.replace(f"trainshed:{trainshed.__version__}-cpu", image)
    )
    shell("docker", "build", "--network=none", "--tag", own := f"{image}-own", context)
    docker_run(
        own,
        volumes,
        "train",
        "/job.py",
        docker=["--rm", "--cpus=1"],
        data="example",
        out="/runs/own",
        epochs=3,
    )
    assert manifest(volumes / "runs/own")["threads"] == 1
    assert result(volumes / "runs/own")["metrics"]["val_accuracy"] > 0.8
    assert "val_accuracy" in docker_run(own, volumes, "eval", "/runs/own").stdout


def test_a_quota_and_an_unwritable_volume_are_noticed(image, volumes):
    (volumes / "runs").chmod(0o555)
    refusal = docker_run(image, volumes, "train", "deepwalk", data="example", out="/runs/a", code=2)
    assert "cannot be written by user 4321" in refusal.stderr
    report = docker_run(image, volumes, "doctor", docker=["--rm", "--cpus=1"], code=1).stdout
    assert "CPU allowance  1\n" in report
    assert "NOT writable by user 4321" in report


def test_a_model_too_large_for_the_container_is_refused_and_not_killed(image, volumes):
    large = {"data": "example", "dim": 200_000, "out": "/runs/a", "code": 2}
    told = docker_run(image, volumes, "train", "deepwalk", docker=["--rm", "--memory=1g"], **large)
    assert "needs at least 2.9 GB, and this process may use 1.1" in told.stderr
