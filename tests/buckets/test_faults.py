"""Trouble between a run and a real S3 server. scripts/faults.py has the longer cases."""

import json
import signal
import subprocess
import threading

import pytest

from support import small
from support.commands import COMMAND, flags, result, trainshed, wait_until
from support.services import Folder
from trainshed.api import places, run_status
from trainshed.errors import BucketDownError, RunBusyError
from trainshed.runs.lease import LEASE, Lease
from trainshed.storage.bucket import PART_BYTES, Bucket
from trainshed.storage.urls import place

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("buckets")]
A_WRITE = rf"^(PUT|POST|DELETE) (?!.*{LEASE})"


@pytest.fixture
def start():
    started = []

    def process(**options):
        command = [*COMMAND, "train", "deepwalk", *flags(options | {"threads": 2})]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield process
    for each in started:
        each.kill()
        each.wait()


def problems(folder):
    run = places.run_at(folder.url)
    return run_status.verify(run)[1] if run.exists() else []


@pytest.mark.thorough
def test_lost_requests_lost_answers_and_an_outage_lose_nothing(folder, proxy, graph, unbroken):
    proxy.dropping(requests=7, answers=5)
    small.train(f"{folder.url}/flaky", graph)
    proxy.at("^PUT .*/export/", lambda _: proxy.down_for(2))
    small.train(f"{folder.url}/away", graph)
    for name in ("flaky", "away"):
        assert json.loads(folder.get(f"{name}/result.json")) == result(unbroken)
        assert run_status.verify(places.open_run(f"{folder.url}/{name}")) == (3, [])


@pytest.mark.thorough
def test_a_run_is_not_finished_without_its_exports(folder, proxy, graph, unbroken, new_disk):
    proxy.rule = lambda request: setattr(request, "is_dropped", request.matches("vectors.txt"))
    with pytest.raises(BucketDownError):
        small.train(folder.url, graph, wait=0.1)
    assert json.loads(folder.get("result.json"))["status"] == "running"
    assert "lease" not in [thread.name for thread in threading.enumerate()]
    proxy.rule = lambda request: None
    assert small.train(folder.url, graph).model_dump() == result(unbroken)  # with no wait
    assert problems(folder) == []


@pytest.mark.thorough
def test_a_store_that_goes_away_at_any_write(s3_port, proxy, graph, unbroken, new_disk):
    for count in range(1, 1000):
        folder = Folder(s3_port)
        proxy.at(A_WRITE, lambda _: proxy.down_for(1000), count)
        try:
            small.train(folder.url, graph, wait=0.01, peer_timeout=0.3)
            break
        except BucketDownError:
            proxy.down_for(0)
        new_disk()
        assert problems(folder) == []
        assert small.train(folder.url, graph).model_dump() == result(unbroken)
    assert count > 20


@pytest.mark.thorough
def test_a_kill_between_the_parts_of_an_upload(folder, proxy, graph, start, new_disk, tmp_path):
    ring = "".join(f"{n} {(n + 1) % 5000}\n" for n in range(5000))
    (tmp_path / "edges.txt").write_text(ring)
    graph |= {"dim": 256, "steps": 20}
    expected = small.train(tmp_path / "local", graph)
    proxy.at("^PUT .*step-000010.*partNumber=2", lambda _: doomed.kill())
    doomed = start(**graph, out=folder.url, peer_timeout=1)
    assert doomed.wait() == -signal.SIGKILL, doomed.stderr.read()
    assert "checkpoints/step-000010/manifest.json" not in folder.tags()
    assert problems(folder) == []
    new_disk()
    assert small.train(folder.url, graph) == expected
    assert len(folder.get("checkpoints/step-000020/0000.safetensors")) > PART_BYTES
    new_disk()
    assert problems(folder) == []


def test_a_writer_that_wakes_past_its_lease_changes_nothing(folder, proxy, graph, start):
    """It is frozen with a write on its way, which arrives once its successor has finished."""
    is_frozen, may_arrive = threading.Event(), threading.Event()

    def freeze(request):
        sleeper.send_signal(signal.SIGSTOP)
        is_frozen.set()
        may_arrive.wait()

    graph |= {"steps": 10**7, "checkpoint_every": "never"}
    proxy.at("^PUT .*/metrics.jsonl", freeze, 2)
    sleeper = start(**graph, out=folder.url, peer_timeout=2)
    wait_until(lambda: is_frozen.is_set() or sleeper.poll(), "an upload")
    assert small.train(folder.url, graph, steps=5).step == 5
    before = folder.tags()
    may_arrive.set()
    sleeper.send_signal(signal.SIGCONT)
    assert f"has taken {folder.url}" in sleeper.communicate()[1]
    assert (sleeper.returncode, folder.tags()) == (140, before)
    trainshed("verify", folder.url)


def test_a_lease_that_is_renewed_keeps_a_second_writer_out(folder, graph, tmp_path):
    run = places.run_at(folder.url)
    with run.held(places.access({"peer_timeout": 6})), pytest.raises(RunBusyError, match="holds"):
        small.train(folder.url, graph)
    Lease(Bucket(place(folder.url), 30), 600, tmp_path / "holder").take()  # it was released
    assert run.is_held()
