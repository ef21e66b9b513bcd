"""--track mlflow, against a real server."""

import json
import os
import urllib.parse
import urllib.request
import uuid

import pytest

from support import services, small
from support.commands import at_step, logged, manifest, result, trainshed, wait_until
from trainshed.api import tracking
from trainshed.api.tracking import mlflow_run
from trainshed.api.tracking.mlflow_run import MlflowRun
from trainshed.errors import Interrupted, UsageError
from trainshed.runs.folder import RunFolder

pytestmark = pytest.mark.xdist_group("tracking")


class Experiment:
    """Read through the server's REST interface, and not through the proxy."""

    def __init__(self, port):
        self._server, self.name = f"http://127.0.0.1:{port}", uuid.uuid4().hex

    def _ask(self, what, **query):
        url = f"{self._server}/api/2.0/mlflow/{what}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)

    def tell(self, what, **body):
        url, kind = f"{self._server}/api/2.0/mlflow/{what}", {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), kind)
        ) as r:
            return json.load(r)

    def the_run(self):
        found = self._ask("experiments/get-by-name", experiment_name=self.name)["experiment"]
        [run] = self.tell("runs/search", experiment_ids=[found["experiment_id"]])["runs"]
        return run["info"] | {
            part: {entry["key"]: entry["value"] for entry in entries}
            for part, entries in run["data"].items()
        }

    def curve(self, name):
        asked = {"run_id": self.the_run()["run_id"], "metric_key": name, "max_results": 1000}
        points = self._ask("metrics/get-history", **asked)["metrics"]
        return [(p["step"], p["value"]) for p in sorted(points, key=lambda p: p["timestamp"])]

    def report(self):
        query = f"path=report.html&run_id={self.the_run()['run_id']}"
        with urllib.request.urlopen(f"{self._server}/get-artifact?{query}") as answer:
            return answer.read().decode()


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with services.mlflow_server(tmp_path_factory.mktemp("mlflow")) as port:
        yield port


@pytest.fixture(autouse=True)
def _no_other_tracker(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def proxy(port, monkeypatch):
    with services.Proxy(port) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        yield proxy


@pytest.fixture
def experiment(port, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", (experiment := Experiment(port)).name)
    return experiment


def losses(run):
    return [(entry["step"], entry["loss"]) for entry in logged(run)]


@pytest.mark.parametrize(
    ("address", "says"),
    [
        ("", "Set MLFLOW_TRACKING_URI"),
        ("sqlite:///mlflow.db", "cannot open a sqlite: store by itself. Start `mlflow server`"),
        ("databricks", "Set MLFLOW_EXPERIMENT_NAME to one like /Users/YOU"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(address, says, graph, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=says):
        small.train(tmp_path / "run", graph, track="mlflow")
    assert [path.name for path in tmp_path.iterdir()] == ["edges.txt"]


@pytest.mark.services
def test_a_deleted_experiment_does_not_end_tracking(experiment, unbroken, monkeypatch, messages):
    first = experiment.tell("experiments/create", name=experiment.name)
    tracked = MlflowRun(RunFolder(unbroken))
    tracked.update(is_last=False)
    experiment.tell("experiments/delete", **first)
    monkeypatch.setattr(mlflow_run, "write_report", lambda runs, out: unbroken / "result.json")
    tracked.update(is_last=True)
    experiment.name += "-2"
    assert f"so this run goes into {experiment.name}" in messages.text
    assert experiment.curve("train/loss") == losses(unbroken)

    experiment.tell("runs/delete", run_id=experiment.the_run()["run_id"])
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", first["experiment_id"])
    with tracking.following(RunFolder(unbroken)):
        pass
    assert f"behind this run. Experiment {first['experiment_id']} is deleted" in messages.text


@pytest.mark.services
def test_a_run_is_found_on_a_later_page_of_experiments(experiment, unbroken, monkeypatch):
    monkeypatch.setattr(mlflow_run, "_EXPERIMENTS_A_PAGE", 2)
    for _ in range(2):
        MlflowRun(RunFolder(unbroken)).update(is_last=False)
        for _ in range(3):  # the newest are listed first
            experiment.tell("experiments/create", name=uuid.uuid4().hex)
    experiment.tell("runs/delete", run_id=experiment.the_run()["run_id"])  # the only one


@pytest.mark.services
def test_the_report_reaches_an_artifact_root_in_a_bucket(experiment, unbroken, monkeypatch):
    def store(request):
        request.answer = (200 if request.method == "PUT" else 404), ""

    experiment.tell("experiments/create", name=experiment.name, artifact_location="s3://shed/kept")
    monkeypatch.setattr(mlflow_run, "write_report", lambda runs, out: unbroken / "result.json")
    with services.Proxy(None) as bucket:
        bucket.rule = store
        closed = services.environment("")["AWS_METADATA_ENDPOINT"]
        for name, value in services.environment(closed).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", bucket.url)
        MlflowRun(RunFolder(unbroken)).update(is_last=True)
    run_id, put = experiment.the_run()["run_id"], bucket.seen[-1]
    assert (put.method, put.path) == ("PUT", f"/shed/kept/{run_id}/artifacts/result.json")
    assert json.loads(put.body) == result(unbroken)
    experiment.tell("runs/delete", run_id=run_id)


def test_a_tracker_that_is_down_changes_no_byte(graph, unbroken, tmp_path, monkeypatch):
    with services.Proxy(None) as down:
        down.down_for(1000)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", down.url.replace("//", "//me:hunter2@"))
        done = trainshed("train", "deepwalk", **graph, out=tmp_path / "run", track="mlflow")
    assert result(tmp_path / "run") == result(unbroken)
    assert down.seen
    assert done.stderr.count("Cannot report to MLflow") == 1
    assert "MLflow is behind this run" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr + json.dumps(manifest(tmp_path / "run"))


@pytest.mark.thorough
@pytest.mark.long
@pytest.mark.services
def test_one_run_is_one_mlflow_run_whose_curves_never_double_back(experiment, proxy, tmp_path):
    run, text = tmp_path / "run", small.small_text(tmp_path) | {"checkpoint_every": 10}
    with pytest.raises(Interrupted):
        small.train(run, text, small.At(stop=25), "gpt-lm", track="mlflow")
    wait_until(lambda: experiment.the_run()["status"] == "KILLED", "the last report", 60)
    assert experiment.curve("train/loss") == losses(run)

    proxy.down_for(1000)
    ended = small.resume(run, from_step=10)
    assert experiment.curve("train/loss")[-1][0] == 25
    proxy.at("log-batch", lambda request: setattr(request, "is_answer_dropped", True))
    for _ in range(2):
        small.resume(run)

    tracked = experiment.the_run()
    assert experiment.curve("train/loss") == losses(run)
    assert (tracked["status"], tracked["run_name"]) == ("FINISHED", "run")
    assert tracked["tags"]["trainshed.fingerprint"] == ended.fingerprint
    assert tracked["metrics"]["val_loss"] == ended.metrics["val_loss"]
    stated = {"job": "gpt-lm", "lr": "0.02", "data": text["data"]}
    assert stated.items() <= tracked["params"].items()
    assert ended.fingerprint in experiment.report()

    shorter = small.resume(run, from_step=0, steps=3)
    assert experiment.the_run()["metrics"]["val_loss"] == shorter.metrics["val_loss"]
    assert shorter.metrics != ended.metrics


@pytest.mark.thorough
@pytest.mark.services
def test_a_live_run_catches_up_after_an_outage_and_a_kill(experiment, proxy, graph, tmp_path):
    options = graph | {"out": tmp_path / "run", "track": "mlflow", "steps": 10**7, "log_every": 50}
    options["checkpoint_every"] = 100
    trainshed("train", "deepwalk", **options, fault=at_step("SIGKILL", 150), code=-9)
    proxy.down_for(1000)

    class UntilItCatchesUp(small.At):
        def progressed(self, step, last_step, values):
            if step == 200:
                proxy.down_for(0)
                proxy.seen.clear()
                wait_until(lambda: any(r.matches("log-batch") for r in proxy.seen), "a report")
                wait_until(lambda: "metrics" in experiment.the_run(), "its arrival")
                wait_until(lambda: experiment.curve("train/loss")[-1][0] == 200, "its arrival")
                assert experiment.the_run()["status"] == "RUNNING"
                self.stop_requested = True

    with pytest.raises(Interrupted):
        small.resume(tmp_path / "run", UntilItCatchesUp())
    assert experiment.curve("train/loss") == losses(tmp_path / "run")
