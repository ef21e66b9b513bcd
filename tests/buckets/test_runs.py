"""Runs and inputs in a real S3 server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pytest

import trainshed as python
from support import small
from support.commands import ROOT, at_step, contents, logged, manifest, result, trainshed
from support.services import KEY_ID, SECRET
from trainshed.errors import InputError, Interrupted, UsageError
from trainshed.storage.bucket import Bucket, ConflictError
from trainshed.storage.urls import place

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("buckets")]
OWN_JOBS = ROOT / "docs/guides/own-jobs.md"


def downloads(proxy):
    """The objects that were read since the last call, without their run's prefix."""
    paths = [r.path for r in proxy.seen if r.method == "GET" and "list-type" not in r.path]
    proxy.seen.clear()
    return {unquote(path).split("/", 3)[3] for path in paths}


@pytest.mark.long
def test_sigterm_uploads_and_an_empty_disk_resumes(folder, graph, unbroken, new_disk, tmp_path):
    data = folder.put("edges.txt", Path(graph["data"]).read_bytes())
    out = f"{folder.url}/a run é%41"
    options = graph | {"data": data, "out": out, "checkpoint_every": "never", "threads": 2}
    first = trainshed("train", "deepwalk", **options, fault=at_step("SIGTERM", 25), code=143)
    assert f"Read {data} as" in first.stderr
    new_disk()
    second = trainshed("train", "deepwalk", **options)
    assert "Resuming from step 25" in second.stderr
    assert "leased" not in second.stderr
    assert f"{out}/export" in second.stdout

    run = folder.copy_to(tmp_path / "copy") / "a run é%41"
    assert result(run) == result(unbroken)
    assert contents(run / "export") == contents(unbroken / "export")
    assert [entry["step"] for entry in logged(run)] == list(range(1, 61))
    assert len(list(run.glob("summaries/events.*"))) == 1
    assert manifest(run)["inputs"]["data"][0]["path"] == data
    written = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    everything = written + (first.stderr + second.stderr).encode()
    assert not re.search(f"{SECRET}|{KEY_ID}|/buckets/".encode(), everything)
    assert small.resume(run, data=graph["data"], steps=61).step == 61  # a copy is a run folder


@pytest.mark.thorough
def test_a_chain_of_updates_in_a_bucket_has_the_bytes_of_one_on_a_disk(folder, graph, tmp_path):
    found = []
    for root in (folder.url, tmp_path):
        for night in range(3):
            init = {"init": f"{root}/{night - 1}"} if night else {}
            last = small.train(f"{root}/{night}", graph, steps=4, **init)
        found.append((last, python.load(f"{root}/2").recommend("n3")))
    assert found[0] == found[1]


@pytest.mark.thorough
def test_a_laptop_fetches_only_what_it_needs(folder, proxy, graph, unbroken, new_disk):
    small.train(folder.url, graph)
    kept = {name.split("/")[1] for name in folder.tags() if name.startswith("checkpoints/")}
    assert kept == {"step-000040", "step-000050", "step-000060"}
    new_disk()
    proxy.seen.clear()

    def bulk():
        return {name for name in downloads(proxy) if not name.endswith((".json", ".toml", "lease"))}

    status = trainshed("status", folder.url, "--json").stdout
    assert json.loads(status) == json.loads(trainshed("status", unbroken, "--json").stdout)
    assert bulk() == {"changes.jsonl"}
    assert python.load(folder.url).neighbors("n3") == python.load(unbroken).neighbors("n3")
    assert bulk() == {"export/vectors.npy"}
    trainshed("report", folder.url)
    assert bulk() == {"metrics.jsonl"}
    assert f"--config {folder.url}/run.toml" in folder.get("report.html").decode()

    # Neither half of a checkpoint counts: a killed writer leaves one, and a frozen one the other.
    folder.put("checkpoints/step-000070/0000.safetensors", b"")
    folder.put("checkpoints/step-000010/manifest.json", b"{}")
    assert "3 checkpoints" in trainshed("verify", folder.url).stdout
    assert not any(name.startswith("summaries") for name in bulk())
    folder.put("checkpoints/step-000060/0000.safetensors", b"damaged")
    damaged = f"{folder.url}/checkpoints/step-000060/0000.safetensors does not match"
    assert damaged in trainshed("verify", folder.url, code=1).stderr


def test_set_reaches_a_live_run(folder, graph):
    def change():
        assert python.load(folder.url).status()["status"] == "running"
        trainshed("set", folder.url, "steps=20")

    class Changing(small.At):
        def progressed(self, step, last_step, values):
            if "manifest.json" in folder.tags() and not self.pause_at:
                change()
                self.pause_at = 10**8

    ended = small.train(folder.url, graph, Changing(), steps=10**7, peer_timeout=6)
    assert (ended.status, ended.step < 10**7) == ("finished", True)
    assert json.loads(folder.get("changes.jsonl"))["values"] == {"steps": 20}


def test_going_back_sets_later_checkpoints_aside(folder, graph, unbroken, new_disk):
    small.train(folder.url, graph)
    new_disk()
    with pytest.raises(Interrupted):
        small.resume(folder.url, small.At(stop=45), from_step=40)
    manifests = {name for name in folder.tags() if name.endswith("/manifest.json")}
    assert {name.split("/", 1)[1].rpartition("/")[0] for name in manifests} == {
        *("step-000040", "step-000045", "set-aside/step-000050.1", "set-aside/step-000060.1")
    }
    folder.put("checkpoints/step-000045/0000.safetensors", b"damaged")
    new_disk()
    assert small.resume(folder.url).fingerprint == result(unbroken)["fingerprint"]


def test_what_is_in_a_bucket_is_safe(folder, graph):
    folder.put("assets/mine.txt", b"mine")
    with pytest.raises(UsageError, match=r"already holds assets/mine\.txt"):
        small.train(folder.url, graph)
    with pytest.raises(UsageError, match="is a file"):
        small.train(f"{folder.url}/assets/mine.txt", graph)
    with pytest.raises(UsageError, match="keeps its own checkpoints"):
        small.train(f"{folder.url}/run", graph, checkpoint_dir="elsewhere")
    with pytest.raises(InputError, match=f"{folder.url}/absent.txt: no such object"):
        small.train(f"{folder.url}/run", graph, data=f"{folder.url}/absent.txt")
    assert list(folder.tags()) == ["assets/mine.txt"]


def test_inputs_may_be_prefixes_and_globs(folder, proxy):
    for name in ("edges/1.txt", "edges/2.txt", "edges/3.csv", "edges-old/4.txt"):
        folder.put(name, f"a {name}\n".encode())

    def edges(pattern):
        found = trainshed("inspect", "line", "--json", data=f"{folder.url}/{pattern}")
        return json.loads(found.stdout)["edges"]

    assert edges("edges/*.txt") == 2
    assert downloads(proxy) == {"edges/1.txt", "edges/2.txt"}
    folder.put("edges/2.txt", b"a b\nb c\n")
    assert edges("edges/*.txt") == 3
    assert downloads(proxy) == {"edges/2.txt"}
    assert edges("edges-old/") == 1


def test_the_server_lets_one_of_many_conditional_writes_win(folder):
    bucket = Bucket(place(folder.url), 30)

    def wins(number):
        try:
            return bool(bucket.replace("contested", b"%d" % number, None))
        except ConflictError:
            return False

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(wins, range(3))) == 1


@pytest.mark.thorough
def test_the_other_commands_take_urls(folder, new_disk, tmp_path):
    text = small.small_text(tmp_path) | {"steps": 10, "threads": 2}
    parent, local = f"{folder.url}/parent", tmp_path / "parent"
    for out in (parent, local):
        trainshed("train", "gpt-lm", **text, out=out)
    for command, *more in (["sample"], ["eval"], ["verify", "--replay"]):
        new_disk()
        assert trainshed(command, parent, *more).stdout == trainshed(command, local, *more).stdout
    assert "Both have the fingerprint" in trainshed("diff", parent, local).stdout
    trainshed("export", parent, "--out", f"{folder.url}/exported")
    trainshed("export", parent, "--out", f"{folder.url}/exported", code=2)
    assert folder.get("exported/model.safetensors") == folder.get("parent/export/model.safetensors")

    child = {name: text[name] for name in ("data", "steps", "threads", "log_every")}
    trainshed("train", "gpt-lm", **child, init=local, out=tmp_path / "child")
    child |= {"init": f"{parent}/", "out": f"{folder.url}/child"}
    trainshed("train", "gpt-lm", **child, fault=at_step("SIGTERM", 5), code=143)
    new_disk()
    trainshed("train", "gpt-lm", **child)
    assert json.loads(folder.get("child/result.json")) == result(tmp_path / "child")
    new_disk()
    trainshed("verify", child["out"], "--replay")
    assert len(json.loads(trainshed("status", folder.url, "--json").stdout)) == 2


@pytest.mark.thorough
def test_a_job_in_a_bucket_runs_only_once_it_is_named(folder, new_disk):
    [listing] = re.findall(r"^```python\n(.*?)^```", OWN_JOBS.read_text(), re.M | re.S)
    job, run = folder.put("job.py", listing.encode()), f"{folder.url}/run"
    trainshed("train", job, data="example", steps=5, out=run)
    new_disk()
    assert f"trust {run}/assets/job.py" in trainshed("resume", run, code=2).stderr
    trainshed("resume", run, job=f"{run}/assets/job.py", steps=6)
    assert json.loads(folder.get("run/result.json"))["step"] == 6


@pytest.mark.thorough
def test_a_sweep_in_a_bucket(folder, graph):
    del graph["lr"]
    done = trainshed("sweep", "deepwalk", "--json", **graph, grid="lr=0.01,0.02", out=folder.url)
    runs = [run for setting in json.loads(done.stdout) for run in setting["runs"]]
    assert len({python.load(run).fingerprint for run in runs}) == len(runs) >= 2
    trainshed("report", folder.url)
    assert "lr=0.02" in folder.get("report.html").decode()


@pytest.mark.thorough
def test_a_profile_supplies_the_keys(folder, tmp_path, monkeypatch):
    settings = f"aws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n"
    (tmp_path / "config").write_text(f"[profile team]\n{settings}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    data = folder.put("edges.txt", b"a b\n")
    assert "Found no AWS credentials" in trainshed("inspect", "line", data=data, code=2).stderr
    trainshed("inspect", "line", data=data, env={"AWS_PROFILE": "team"})
