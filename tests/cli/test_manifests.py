"""What `trainshed manifests` prints. tests/containers holds it to kustomize, and applies it."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support.commands import trainshed
from trainshed.api.manifests.options import ClusterOptions
from trainshed.api.manifests.resources import as_yaml
from trainshed.errors import UsageError
from trainshed.jobs import find_job


def printed(job="deepwalk", **options):
    own = {name: options.pop(name) for name in ClusterOptions.model_fields if name in options}
    cluster = ClusterOptions.parse({"image": "team/shed:1"} | own)
    return as_yaml(find_job(job), job, {"data": "example"} | options, cluster)


def by_name(text):
    return {item["metadata"]["name"]: item for item in yaml.safe_load_all(text)}


def pod(resource):
    return resource["spec"]["template"]["spec"]


def chief_arguments(text):
    """As Kubernetes passes them on. Any $ that is not doubled could start a reference."""
    [job] = (item for item in yaml.safe_load_all(text) if item["kind"] == "Job")
    words = pod(job)["containers"][0]["args"]
    assert not any("$" in word.replace("$$", "") for word in words)
    return [word.replace("$$", "$") for word in words]


def test_a_laptops_command_line_becomes_the_chiefs(tmp_path):
    (config := tmp_path / "run.toml").write_text("dim = 16\nlr = 0.5\n")
    env = {"TRAINSHED_SEED": "3", "TRAINSHED_DEVICE": "cpu", "AWS_SECRET_ACCESS_KEY": "made-up"}
    words = "deepwalk", "--data", "a:b=edges.txt", "--preset=paper", "--lr=0.1", "--no-fuse"
    flags = {"image": "shed:1", "gpus": 2, "worker_tasks": 3, "out": "runs/edges", "config": config}
    done = trainshed("manifests", *words, **flags, env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    train, job, *arguments = chief_arguments(done.stdout)
    assert (train, job) == ("train", "deepwalk")
    assert sorted(arguments) == [
        *("--data=a:b=/data/edges.txt", "--dim=16", "--lr=0.1", "--no-fuse", "--out=/runs/edges"),
        *("--refine=0", "--seed=3", "--shards=6", "--summary-dir=/summaries/edges"),
        *("--walk-length=40", "--walks=80"),
    ]
    assert "made-up" not in done.stdout
    assert "is read from /data/edges.txt" in done.stderr
    assert "tensorflow" not in done.stderr


def test_nothing_is_printed_for_a_bad_option():
    done = trainshed("manifests", "deepwalk", data="example", image="shed:1", gpu=1, code=2)
    assert not done.stdout
    assert "Did you mean --gpus" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "--dim cannot be"),
        ({"image": "a b"}, "--image cannot be"),
        ({"namespace": "Team\n"}, "--namespace cannot be"),
        ({"memory": "4m"}, "--memory cannot be"),
        ({"gpus": 8, "worker_tasks": 1000}, "the most shards"),
        ({"out": "/home/me/run"}, "would be lost with its pod"),
        ({"out": "../run"}, "would be lost with its pod"),
        ({"out": "."}, "would be lost with its pod"),
        ({"out": "s3://key:secret@bucket/run"}, "holds a port, a query or credentials"),
        ({"out": "s3://bucket/run", "data": "edges.txt"}, "has no claim"),
        ({"out": "s3://bucket/run", "summaries": "shared"}, "has none"),
        ({"data": "https://example.com/edges.txt"}, "not supported"),
        ({"data": "../edges.txt"}, "leads out of /data"),
        ({"data": "/data/\udcff"}, "not UTF-8"),
        ({"job": "gpt-lm", "init": "runs/base"}, "is on this machine"),
        ({"cache_dir": "/var/cache"}, "cannot be written in the pod"),
        ({"local_cluster": "ps=1"}, "--ps-tasks"),
        ({"cluster_key_file": "cluster.key"}, "from the Secret cluster-key"),
        ({"pod_label": "team"}, "expected KEY=VALUE"),
        ({"pod_label": "team=a b"}, "expected KEY=VALUE"),
        ({"pod_label": "trainshed/task=false"}, "choose another key"),
        ({"device": "gpu"}, "does not fit --gpus 0"),
    ],
)
def test_what_could_not_work_in_a_pod_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        printed(**options)


@given(st.lists(st.sampled_from([*"$()\"'#:{}\\ \t\n\x85\u2028é😀", "$(RUN)", "\n---\n"])))
def test_a_users_text_stays_text(pieces):
    name = "x" + "".join(pieces) + "x"
    text = printed(labels=f"/data/{name}", out=name)
    assert {f"--labels=/data/{name}", f"--out=/runs/{name}"} <= {*chief_arguments(text)}
    [job] = by_name(text).keys() - {"trainshed", "data", "runs", "tensorboard"}
    assert re.fullmatch("train-[a-z0-9-]{0,50}[a-z0-9]", job)


def test_runs_whose_names_differ_get_jobs_of_their_own():
    outs = "a-b", "a_b", "A-B", "x/a-b"
    assert len({name for out in outs for name in by_name(printed(out=out)) if "a-b" in name}) == 4


def test_a_bucket_needs_no_claim_and_ps_tasks_alone_leave_the_gpus_to_the_chief():
    found = by_name(
        printed(out="gs://b/runs/a", data="gs://b/e.txt", ps_tasks=2, gpus=1, threads=3)
    )
    assert [*found] == ["trainshed", "train-a", "ps", "worker", "tasks"]
    chief, ps = pod(found["train-a"]), pod(found["ps"])
    assert (chief["volumes"], "affinity" in chief) == ([{"name": "tmp", "emptyDir": {}}], False)
    assert chief["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert [found[name]["spec"]["replicas"] for name in ("ps", "worker")] == [2, 0]
    assert {"name": "TRAINSHED_THREADS", "value": "3"} in ps["containers"][0]["env"]


@pytest.mark.parametrize("more", [{}, {"ps_tasks": 1, "worker_tasks": 2}, {"out": "s3://b/a"}])
def test_only_with_gpus_does_every_pod_ask_for_an_amd64_node(more):
    for gpus, wanted in ((0, None), (1, {"kubernetes.io/arch": "amd64"})):
        found = by_name(printed(gpus=gpus, **more)).values()
        pods = [pod(item) for item in found if "template" in item.get("spec", {})]
        assert pods
        assert [each.get("nodeSelector") for each in pods] == [wanted] * len(pods)


def test_every_task_gets_the_key_from_a_secret_and_none_is_printed(monkeypatch, messages):
    monkeypatch.setenv("TRAINSHED_CLUSTER_KEY", "this-machines-key")
    text = printed(ps_tasks=1, worker_tasks=2, namespace="team")
    from_secret = {"secretKeyRef": {"name": "cluster-key", "key": "key"}}
    for name in ("train-deepwalk", "ps", "worker"):
        variables = pod(by_name(text)[name])["containers"][0]["env"]
        assert {"name": "TRAINSHED_CLUSTER_KEY", "valueFrom": from_secret} in variables
    for shown in (text, messages.text):
        assert "kubectl --namespace team create secret generic cluster-key" in shown
        assert "this-machines-key" not in shown
    assert "cluster-key" not in printed()


def test_labels_reach_every_pod_as_text():
    words = "--pod-label", "azure.workload.identity/use=true", "--pod-label=cost=1e3,empty="
    done = trainshed("manifests", "deepwalk", *words, data="example", image="shed:1", ps_tasks=1)
    wanted = {"azure.workload.identity/use": "true", "cost": "1e3", "empty": ""}
    for name in ("train-deepwalk", "tensorboard", "ps", "worker"):
        labels = by_name(done.stdout)[name]["spec"]["template"]["metadata"]["labels"]
        assert labels.items() > wanted.items()


def test_only_shared_summaries_need_read_write_many():
    assert "ReadWriteMany" not in printed()
    assert by_name(printed(summaries="shared"))["summaries"]["spec"]["accessModes"] == [
        "ReadWriteMany"
    ]
