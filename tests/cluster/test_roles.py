"""Who is who, and what the chief refuses."""

import itertools
import json
import signal
import socket

import pytest

from support.commands import FUSES_MULTIPLY_AND_ADD, result, trainshed
from trainshed.contract import Param
from trainshed.engine.cluster.topology import Task, addresses, from_tf_config
from trainshed.engine.devices.placement import Partition, Placement
from trainshed.errors import UsageError
from trainshed.kernels import library


@pytest.mark.thorough
def test_tf_config_makes_train_serve_and_servers_exit_with_the_run(
    tasks, graph, tmp_path, unbroken
):
    cluster = {
        "ps": [tasks.address["ps0"]],
        "worker": [tasks.address["worker0"], tasks.address["worker1"]],
    }

    def start(role, index):
        config = {
            "cluster": cluster,
            "task": {"type": role, "index": index},
            "environment": "cloud",
        }
        options = graph | {"out": tmp_path / "run", "threads": 2, "shards": 1}
        return tasks.start("train", "deepwalk", env={"TF_CONFIG": json.dumps(config)}, **options)

    everyone = [start("worker", 1), start("worker", 0), start("ps", 0)]
    for task in everyone:
        task.ends_with(0)
    assert result(tmp_path / "run") == result(unbroken)  # which took the fused path

    for task in everyone:
        task.start()
    for task in everyone:
        task.ends_with(0)
    assert "already finished" in everyone[1].output


@pytest.mark.thorough
@pytest.mark.skipif(not library.is_available(), reason="every task here runs on the twins")
def test_the_chief_names_a_worker_that_would_change_the_result(tasks, graph, tmp_path):
    def refusal(**more):
        options = {"data": graph["data"], "dim": 8, "hidden": 8} | tasks.flags | more
        done = trainshed("train", "sdne", out=tmp_path / "run", code=2, **options)
        return done.stderr

    ps, first = tasks.serve("ps0", stay=True), tasks.serve("worker0", stay=True, threads=3)
    odd = tasks.serve("worker1", env={library.VARIABLE: "twins"})
    assert f"worker 1 ({tasks.address['worker1']}) computes with twins" in refusal(threads=2)
    odd.ends_with(0)

    (tmp_path / "sitecustomize.py").write_text(FUSES_MULTIPLY_AND_ADD)
    tasks.serve("worker1", env={"PYTHONPATH": str(tmp_path), "XLA_FLAGS": ""})
    assert "/job:worker/replica:0/task:1/device:CPU:0 computes other bytes" in refusal(threads=2)
    assert (ps.process.poll(), first.process.poll()) == (None, None)


def test_on_the_twins_the_chief_names_a_worker_with_other_threads(tasks, graph, tmp_path):
    twins = {library.VARIABLE: "twins"}
    odd = tasks.serve("worker0", threads=3, env=twins)
    place = {"chief": tasks.address["chief"], "workers": tasks.address["worker0"], "threads": 2}
    done = trainshed("train", "deepwalk", out=tmp_path / "run", code=2, env=twins, **graph, **place)
    assert f"worker 0 ({tasks.address['worker0']}) has 3 threads" in done.stderr
    assert "Start it with --threads 2" in done.stderr
    odd.ends_with(0)


def test_the_chief_gives_up_at_its_deadline(tasks, graph, tmp_path):
    done = trainshed(
        "train", "deepwalk", out=tmp_path / "run", wait=1, code=140, **graph, **tasks.flags
    )
    assert f"Gave up on ps 0 ({tasks.address['ps0']})" in done.stderr


@pytest.mark.thorough
def test_a_server_does_not_wait_for_a_frozen_chief_for_good(tasks, graph, tmp_path):
    ps = tasks.serve("ps0", wait=15)
    options = graph | {"steps": 10**6, "log_every": 1000, "heartbeat_file": tmp_path / "alive"}
    place = {"ps": tasks.address["ps0"], "chief": tasks.address["chief"], "threads": 2}
    chief = tasks.start("train", "deepwalk", out=tmp_path / "run", **options, **place)
    chief.expect("parameters;")
    chief.process.send_signal(signal.SIGSTOP)
    ps.ends_with(140)
    assert "Lost the chief" in ps.output
    assert (tmp_path / "alive").exists()


def test_a_busy_port_is_named(tasks):
    with socket.create_server(("", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Cannot listen on port {port}"
            in trainshed("serve", role="ps", port=port, code=2).stderr
        )


def test_tf_config_as_operators_write_it(monkeypatch):
    def read(cluster, role="master", index=0):
        monkeypatch.setenv(
            "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        )
        return from_tf_config()

    topology, own = read({"master": ["m:1"], "worker": {"3": "w:2"}, "evaluator": ["e:3"]})
    assert own == topology.leader == Task("chief", 0, "m:1")
    assert topology.servers == (Task("worker", 3, "w:2"),)
    assert read({"master": ["m:1"]}) is None
    with pytest.raises(UsageError, match="ps 4 is not in the cluster"):
        read({"chief": ["m:1"], "ps": ["p:1"]}, "ps", 4)


def test_addresses():
    assert addresses("a:1, b-{0..1}.x,c{0..<1}:9,d{0..<0}") == [
        "a:1",
        "b-0.x:2222",
        "b-1.x:2222",
        "c0:9",
    ]
    with pytest.raises(UsageError, match="not an address"):
        addresses("a:b")


def test_parameters_are_spread_by_size_and_big_tables_split():
    shapes = {"a": (50, 4), "b": (30, 4), "c": (25, 4)}
    params = {name: Param(shape, None) for name, shape in shapes.items()}
    params["table"] = Param((10_001, 64), None, table=True)
    parts = Placement((("w",),), ("p", "q"), "", remote=True).spread(params)
    assert parts["table"] == [Partition("p", 0, 5000), Partition("q", 5000, 5001)]
    assert [parts[name][0].device for name in "abc"] == ["p", "q", "q"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "order", list(itertools.permutations(["chief", "ps0", "worker0"])), ids="-".join
)
def test_tasks_may_start_in_any_order(order, tasks, graph, tmp_path, unbroken):
    place = tasks.flags | {"workers": tasks.address["worker0"], "threads": 2}
    started = []
    for name in order:
        if name == "chief":
            started.append(tasks.start("train", "deepwalk", out=tmp_path / "run", **graph, **place))
        else:
            started.append(tasks.serve(name))
        started[-1].expect("Serving as|Waiting for|parameters;")
    for task in started:
        task.ends_with(0)
    assert result(tmp_path / "run") == result(unbroken)
