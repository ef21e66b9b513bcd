"""The manifests on a real, throw-away cluster, applied as docs/guides/kubernetes.md says."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from support import clicks, services
from support.commands import ROOT, at_step, logged, manifest, result, trainshed, wait_until
from support.containers import CLUSTER_RUN, shell

pytestmark = [pytest.mark.kubernetes, pytest.mark.xdist_group("containers")]
NAMESPACE = "trainshed-test"
# The node is small and has no provisioner.
SMALL = [
    {
        "op": "replace",
        "path": "/spec/template/spec/containers/0/resources/requests",
        "value": {"cpu": "10m", "memory": "64Mi"},
    }
]
STATIC = [{"op": "add", "path": "/spec/storageClassName", "value": ""}]


def kubectl(*arguments, code=0):
    return shell("kubectl", f"--namespace={NAMESPACE}", *arguments, code=code).stdout


def create(*items, namespace=NAMESPACE):
    command = ["kubectl", f"--namespace={namespace}", "apply", "--filename=-"]
    subprocess.run(command, input=yaml.safe_dump_all(items), text=True, check=True)


def get(*what):
    return json.loads(kubectl("get", *what, "-o=json"))


def make_key(advice):
    """Pastes the line that the comments of a manifest show."""
    line = re.search(r"^# +(openssl .*)", advice, re.MULTILINE)[1]
    shell("bash", "-c", line.replace("--namespace trainshed ", f"--namespace {NAMESPACE} "))


def edit_yaml(path, change):
    content = yaml.safe_load(path.read_text())
    change(content)
    path.write_text(yaml.safe_dump(content))


@pytest.fixture
def manifests(image, tmp_path):
    assert "LOAD_IMAGE" in os.environ, "Point kubectl at a test cluster, and set LOAD_IMAGE."
    folder = shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    name, tag = image.split(":")

    def settle(settings):
        settings["namespace"] = NAMESPACE
        settings["images"][0] |= {"newName": name, "newTag": tag}
        settings["patches"] += [
            {"target": {"kind": "Job|StatefulSet|Deployment"}, "patch": json.dumps(SMALL)},
            {"target": {"kind": "PersistentVolumeClaim"}, "patch": json.dumps(STATIC)},
        ]

    edit_yaml(folder / "settings/kustomization.yaml", settle)
    return folder


@pytest.fixture
def apply(manifests, image, volumes):
    shell(*shlex.split(os.environ["LOAD_IMAGE"]), image)
    claims = yaml.safe_load_all((manifests / "storage/claims.yaml").read_text())
    held = [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"{NAMESPACE}-{(name := claim['metadata']['name'])}"},
            "spec": {
                "accessModes": claim["spec"]["accessModes"],
                "capacity": claim["spec"]["resources"]["requests"],
                "claimRef": {"namespace": NAMESPACE, "name": name},
                "hostPath": {"path": str(volumes / name)},
            },
        }
        for claim in claims
    ]
    (manifests / "volumes.yaml").write_text(yaml.safe_dump_all(held))
    kubectl("apply", "-f", manifests / "volumes.yaml")

    def run(overlay, name="none", runs="", **options):
        lines = [
            f"RUN={name}",
            f"RUNS={runs}",
            *(f"TRAINSHED_{k.upper()}={v}" for k, v in ({"threads": 2} | options).items()),
        ]
        (manifests / "settings/options.env").write_text("\n".join(lines) + "\n")
        kubectl("apply", "-k", manifests / "overlays" / overlay)

    yield run
    kubectl("delete", "jobs,statefulsets,deployments,pods", "--all", "--grace-period=1")
    kubectl("delete", "namespace", NAMESPACE)
    kubectl("delete", "-f", manifests / "volumes.yaml")


def ending(job):
    def condition():
        conditions = get("job", job)["status"].get("conditions", [])
        return next((c for c in conditions if c["type"] in ("Complete", "Failed")), None)

    return wait_until(condition, f"{job} to end", pause=1)


def test_a_run_outlives_each_of_its_pods(apply, manifests, volumes, docker_result):
    apply("ps-worker", "first", job="deepwalk", peer_timeout=10, **CLUSTER_RUN)
    make_key((ROOT / "k8s/overlays/ps-worker/kustomization.yaml").read_text())
    run, reached = volumes / "runs/first", 0
    for restarts, victim in enumerate(["worker-1", "ps-0", "--selector=job-name=train-first"]):

        def has_gone_on(restarts=restarts, reached=reached):
            steps = [entry["step"] for entry in logged(run)]
            return steps and steps[-1] > reached + 60 and len(manifest(run)["restarts"]) >= restarts

        wait_until(has_gone_on, f"steps after {restarts} restarts", pause=0.1)
        kubectl("delete", "pod", victim)
        reached = logged(run)[-1]["step"]
    assert ending("train-first")["type"] == "Complete", kubectl("logs", "job/train-first")
    assert result(run) == docker_result
    assert len([restart for restart in manifest(run)["restarts"] if restart["from_step"]]) >= 3
    for server in ("ps-0", "worker-0"):  # the probes pass, and are not taken for strangers
        kubectl("wait", "--for=condition=Ready", f"pod/{server}", "--timeout=180s")
        assert "Turned away" not in kubectl("logs", server)
    assert list(volumes.glob("runs/.summaries/first/events.out.tfevents.*"))
    kubectl("rollout", "status", "deployment/tensorboard", "--timeout=120s")

    for overlay in ("gpu", "ps-worker-gpu", "bucket", "nightly"):
        (manifests / "settings/options.env").write_text("RUN=dry\nTRAINSHED_THREADS=2\n")
        path = manifests / "overlays" / overlay
        kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-k", path)


@pytest.mark.thorough
def test_runs_follow_each_other_on_one_cluster(apply, tmp_path):
    apply("ps-worker", "first", job="deepwalk", data="example", steps=8)
    make_key((ROOT / "k8s/overlays/ps-worker/kustomization.yaml").read_text())
    assert ending("train-first")["type"] == "Complete", kubectl("logs", "job/train-first")

    # A user's files go in.
    apply("files")
    kubectl("rollout", "status", "deployment/files", "--timeout=120s")
    [pod] = get("pods", "--selector=app.kubernetes.io/component=files")["items"]
    files = pod["metadata"]["name"]
    for name, text in {"good.txt": "a b\nb c\nc a\n", "bad.txt": "a b 1\nb c -1\n"}.items():
        (tmp_path / name).write_text(text)
        kubectl("cp", tmp_path / name, f"{files}:/data/{name}")

    # A second run, with other options, finds the same servers waiting. Its results come out.
    servers = [get("pod", name)["metadata"]["uid"] for name in ("ps-0", "worker-0")]
    # It began on a laptop, whose paths mean nothing here.
    laptop = {"data": tmp_path / "good.txt", "out": tmp_path / "laptop", "log_every": 1}
    options = {"dim": 4, "steps": 8, "threads": 2}
    trainshed("train", "deepwalk", **laptop, **options, fault=at_step("SIGINT", 3), code=130)
    kubectl("cp", tmp_path / "laptop", f"{files}:/runs/second")
    apply("ps-worker", "second", job="deepwalk", data="/data/good.txt")
    assert ending("train-second")["type"] == "Complete", kubectl("logs", "job/train-second")
    assert [get("pod", name)["metadata"]["uid"] for name in ("ps-0", "worker-0")] == servers
    kubectl("cp", f"{files}:/runs/second", tmp_path / "second")
    assert (tmp_path / "second/export/vectors.txt").read_text().startswith("3 4\n")
    assert [restart["from_step"] for restart in manifest(tmp_path / "second")["restarts"]] == [3]

    # Bad input is not retried.
    apply("cpu", "third", job="deepwalk", data="/data/bad.txt")
    assert ending("train-third")["reason"] == "PodFailurePolicy"
    [pod] = get("pods", "--selector=job-name=train-third")["items"]
    ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]
    assert ended["exitCode"] == 2
    assert ended["message"].startswith("/data/bad.txt, line 2: the weight is negative")


def test_counts_images_and_gpus_reach_the_right_pods(manifests):
    edit_yaml(
        manifests / "components/cluster/kustomization.yaml",
        lambda k: k["replicas"][1].update(count=5),
    )
    built = yaml.safe_load_all(kubectl("kustomize", manifests / "overlays/ps-worker-gpu"))
    specs = {item["metadata"]["name"] + item["kind"]: item.get("spec") for item in built}
    chief, ps, worker = (
        specs[name]["template"] for name in ("train-firstJob", "psStatefulSet", "workerStatefulSet")
    )
    containers = [pod["spec"]["containers"][0] for pod in (chief, ps, worker)]
    assert {"name": "WORKER_COUNT", "value": "5"} in containers[0]["env"]
    assert [c["resources"]["limits"].get("nvidia.com/gpu") for c in containers] == [None, None, 2]
    assert [c["image"][-3:] for c in containers] == ["cpu", "cpu", "gpu"]
    policy = specs["tasksNetworkPolicy"]
    for selector in (policy["podSelector"], policy["ingress"][0]["from"][0]["podSelector"]):
        for pod in (chief, ps, worker):
            assert selector["matchLabels"].items() <= pod["metadata"]["labels"].items()


SETTINGS = {
    "accounts.yaml": {
        "imagePullSecrets": "[{name: registry}]",
        "serviceAccountName": '"y"',
        "azure.workload.identity/use": '"true"',
    },
    "nodes.yaml": {"runtimeClassName": "nvidia"},
    "queue.yaml": {"kueue.x-k8s.io/queue-name": '"1e3"'},
}
SETTING_FLAGS = {
    "pull_secret": "registry",
    "service_account": "y",
    "runtime_class": "nvidia",
    "queue": "1e3",
    "pod_label": "azure.workload.identity/use=true",
}
TASKS = {"ps_tasks": 1, "worker_tasks": 2}
AMD64 = {"kubernetes.io/arch": "amd64"}


@pytest.mark.parametrize(
    ("overlay", "components", "flags"),
    [
        ("cpu", [], {}),
        ("gpu", ["shared-volumes"], {"gpus": 2, "summaries": "shared"}),
        ("ps-worker-gpu", [], TASKS | {"gpus": 2}),
        ("bucket", ["cluster"], TASKS | {"out": "s3://shed/first"}),
    ],
)
def test_the_command_prints_what_kustomize_builds(overlay, components, flags, tmp_path):
    folder = shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    for name, values in SETTINGS.items():
        text = (path := folder / "settings" / name).read_text()
        for key, value in values.items():
            text = text.replace(f"{key}: null", f"{key}: {value}")
        path.write_text(text)
    one_image = {"newName": "shed", "newTag": "one"}
    edit_yaml(
        folder / "settings/kustomization.yaml",
        lambda settings: [image.update(one_image) for image in settings["images"]],
    )
    edit_yaml(
        path := folder / "overlays" / overlay / "kustomization.yaml",
        lambda k: [k["components"].insert(-2, f"../../components/{name}") for name in components],
    )
    flags = {"data": "example", "out": "first", "image": "shed:one", "threads": 2} | flags
    ours = trainshed("manifests", "gpt-lm", **flags, **SETTING_FLAGS).stdout
    # As kubectl reads it, which is not quite as PyYAML does.
    (tmp_path / "ours.yaml").write_text(ours)
    (tmp_path / "kustomization.yaml").write_text("resources: [ours.yaml]")
    ours, theirs = (_but_for_options(kubectl("kustomize", at)) for at in (tmp_path, path.parent))
    assert ours == theirs
    job = ours["Job", "train-first"]
    assert job["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "1e3"}
    pods = {
        n: i["spec"]["template"]["spec"] for (_, n), i in ours.items() if "template" in i["spec"]
    }
    with_runtime = [name for name, pod in pods.items() if "runtimeClassName" in pod]
    assert with_runtime == ["worker" if "ps" in pods else "train-first"]
    for pod in pods.values():
        assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == ("y", [{"name": "registry"}])
        assert pod["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"
        assert pod.get("nodeSelector") == (AMD64 if "gpus" in flags else None)


def _but_for_options(text):
    """An overlay passes them in a ConfigMap, and the command as flags."""
    items = {(i["kind"], i["metadata"]["name"]): {"spec": {}} | i for i in yaml.safe_load_all(text)}
    [chief] = items["Job", "train-first"]["spec"]["template"]["spec"]["containers"]
    chief["envFrom"] = [source for source in chief["envFrom"] if "configMapRef" not in source]
    chief["env"] = {v["name"]: v for v in chief["env"] if v["name"] != "RUNS"}
    del chief["args"]
    return {key: item for key, item in items.items() if key[0] != "ConfigMap"}


@pytest.mark.thorough
def test_one_command_trains_from_a_file_with_an_odd_name(apply, image, volumes):
    apply("files")  # for the namespace, and claims that bind here
    name = "$(HOME) 'a\": #b$$.txt"
    (volumes / "data" / name).write_text("a b\nb c\nc a\n")
    options = {"dim": 4, "steps": 8, "shards": 2}
    flags = {"image": image, "namespace": NAMESPACE, "memory": "2Gi", "cpus": 0.3, **TASKS}
    printed = trainshed("manifests", "deepwalk", data=name, **options, **flags).stdout
    (path := volumes / "printed.yaml").write_text(printed)
    kubectl("apply", "--server-side", "--warnings-as-errors", "--filename", path)
    make_key(printed)
    assert ending("train-deepwalk")["type"] == "Complete", kubectl("logs", "job/train-deepwalk")
    trainshed("train", "deepwalk", data=volumes / "data" / name, out=volumes / "alone", **options)
    assert result(volumes / "runs/deepwalk") == result(volumes / "alone")


@pytest.mark.thorough
def test_the_cron_job_updates_the_last_nights_run_and_recommends(apply, volumes):
    log = clicks.write(volumes / "data/log.csv", clicks.clicks())
    last = volumes / "runs/shop/2001-01-01"
    trainshed("train", "lightgcn", data=log, out=last, dim=8, epochs=5)
    trainshed("recommend", last, "--all", out=last / "top-20.tsv")
    last.parent.chmod(0o777)
    clicks.write(log, [*clicks.clicks(), (99, 1)])
    apply("nightly", "shop", job="lightgcn", data="user:item=/data/log.csv")
    kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    assert ending("tonight")["type"] == "Complete", kubectl("logs", "job/tonight")
    _, tonight = sorted(last.parent.iterdir())
    assert manifest(tonight)["identity"]["init_fingerprint"] == result(last)["fingerprint"]
    assert (tonight / "top-20.tsv").read_text().count("\nuser:99\t") == 20


def _idle_node(name):
    """The scheduler believes in it for a minute, and then finds it dead."""
    room = {"cpu": "64", "memory": "64Gi", "pods": "9", "nvidia.com/gpu": "2"}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
        "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


@pytest.mark.thorough
def test_a_claims_pods_share_a_node_and_leave_it_when_it_is_dead(apply):
    def placed(count):
        pods = [p for p in get("pods")["items"] if "deletionTimestamp" not in p["metadata"]]
        nodes = [pod["spec"].get("nodeName") for pod in pods]
        return len(nodes) == count and all(nodes) and set(nodes)

    names = ["idle-a", "idle-b", "idle-c"]
    create(*map(_idle_node, names))
    try:
        apply("gpu", "first")
        wait_until(lambda: placed(2), "the chief and TensorBoard", 40, 0.5)
        apply("files")
        [node] = wait_until(lambda: placed(3), "the idle pod", 40, 0.5)
        assert node in names

        # What docs/guides/kubernetes.md says to do.
        kubectl("wait", f"node/{node}", "--for=condition=Ready=Unknown", "--timeout=180s")
        create(*map(_idle_node, spare := ["idle-d", "idle-e"]))
        names += spare
        kubectl("taint", "node", node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
        on_it = f"--field-selector=spec.nodeName={node}"
        wait_until(lambda: not get("pods", on_it)["items"], "its pods to go", 120, 1)
        assert get("job", "train-first")["status"].get("failed", 0) == 0
    finally:
        kubectl("delete", "jobs,deployments", "--all")
        kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
        kubectl("delete", "nodes", *names)


@pytest.fixture
def in_store(apply, image, volumes):
    """An S3 server in a pod. Yields a function that runs a command beside it."""
    shutil.copy(services.INSTALLED / "bin/weed", volumes / "data")
    space, ports = f"{NAMESPACE}-store", range(8000, 8008)
    env = services.environment(f"http://s3.{space}:{ports[0]}")
    server = {
        "name": "weed",
        "image": image,
        "command": ["/store/weed", *services.seaweedfs_flags("/tmp", ports), "-s3.ip.bind=0.0.0.0"],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "readinessProbe": {"tcpSocket": {"port": ports[0]}, "periodSeconds": 1},
        "volumeMounts": [{"name": "store", "mountPath": "/store"}],
    }
    held = [{"name": "store", "hostPath": {"path": str(volumes / "data")}}]
    named = {"apiVersion": "v1", "metadata": {"name": "s3", "labels": {"app": "s3"}}}
    kubectl("create", "namespace", space)
    try:
        kubectl("wait", "--for=create", "serviceaccount/default", f"--namespace={space}")
        create(
            named | {"kind": "Pod", "spec": {"containers": [server], "volumes": held}},
            named | {"kind": "Service", "spec": {"clusterIP": "None", "selector": {"app": "s3"}}},
            namespace=space,
        )
        kubectl("wait", "--for=condition=Ready", "pod/s3", "--timeout=180s", f"--namespace={space}")

        def run(*command, code=0):
            return kubectl(f"--namespace={space}", "exec", "s3", "--", *command, code=code)

        request = (
            f"r.Request('http://127.0.0.1:{ports[6]}/buckets/{services.BUCKET}/', method='POST')"
        )
        run("python", "-c", f"import urllib.request as r; r.urlopen({request})")
        kubectl("create", "namespace", NAMESPACE)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "credentials"}}
        create(secret | {"stringData": env})
        yield run
    finally:
        kubectl("delete", "pod", "--all", "--grace-period=1", f"--namespace={space}")
        kubectl("delete", "namespace", space)


@pytest.mark.thorough
def test_a_deleted_chief_goes_on_from_the_bucket(apply, in_store, tmp_path):
    runs = f"s3://{services.BUCKET}/runs"
    options = CLUSTER_RUN | {"steps": 30_000, "log_every": 100, "checkpoint_every": "2s"}
    apply("bucket", "first", runs, job="deepwalk", fuse=False, **options)
    assert get("persistentvolumeclaims")["items"] == []

    def has_trained():
        for pod in get("pods", "--field-selector=status.phase=Running")["items"]:
            steps = re.findall(r"^step ", kubectl("logs", pod["metadata"]["name"]), re.MULTILINE)
            if len(steps) > 20:
                return pod["metadata"]["name"]
        return None

    kubectl("delete", "pod", wait_until(has_trained, "steps in the first pod", pause=0.2))
    assert ending("train-first")["type"] == "Complete", kubectl("logs", "job/train-first")
    resumed = re.search(r"Resuming from step (\d+)", kubectl("logs", "job/train-first"))
    assert 2000 < int(resumed[1]) < options["steps"]
    trainshed("train", "deepwalk", out=tmp_path / "alone", **options)
    status = json.loads(in_store("trainshed", "status", f"{runs}/first", "--json"))
    assert status["fingerprint"] == result(tmp_path / "alone")["fingerprint"]
    in_store("trainshed", "verify", f"{runs}/first")
