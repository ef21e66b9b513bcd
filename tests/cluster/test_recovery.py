"""The promise while tasks die and freeze, for every registered job."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import trainshed as ts
from support import small
from support.commands import logged, manifest, result, trainshed, wait_until
from support.trials import on_clusters
from trainshed.contract.options import overlay
from trainshed.errors import PeerLostError

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("spec", "trial"), on_clusters())
def test_killed_and_frozen_tasks_leave_the_result_alone(spec, trial, tasks, tmp_path):
    fixed = {"data": "example", "shards": 4, "threads": 2, "steps": 120}
    options = overlay(trial.options, fixed, {"log_every": 1, "checkpoint_every": 4})
    trainshed("train", spec.name, out=tmp_path / "alone", **options)

    run = tmp_path / "spread"
    chief = tasks.start("train", spec.name, out=run, peer_timeout=15, **options, **tasks.flags)
    chief.expect(r"Waiting for ps 0 .*, worker 0 .*, worker 1 ")
    ps, first, second = map(tasks.serve, ("ps0", "worker0", "worker1"))

    def after_some_steps():
        for _ in range(10):
            chief.expect(r"step \d+/")

    for victim, name in ((second, "worker 1"), (ps, "ps 0")):
        after_some_steps()
        victim.kill()
        chief.expect(rf"Lost {name} .* Recovering")
        victim.start()
        chief.expect("Resuming from step")

    after_some_steps()
    chief.kill()
    chief.start()
    chief.expect("Resuming from step")

    after_some_steps()
    first.process.send_signal(signal.SIGSTOP)
    chief.expect(r"Lost worker 0 .* Recovering")
    first.process.send_signal(signal.SIGCONT)

    for task in (chief, ps, first, second):
        task.ends_with(0)
    assert result(run) == result(tmp_path / "alone")
    resumed_from = [restart["from_step"] for restart in manifest(run)["restarts"]]
    assert len(resumed_from) >= 4
    assert min(resumed_from) > 0
    assert ps.output.count("Serving as") >= 5  # a new process for each chief, so nothing piles up


@pytest.mark.thorough
def test_async_learns_as_well_overlaps_steps_and_outlives_a_worker(tasks, tmp_path):
    shape = {"layers": 1, "heads": 2, "width": 32, "context": 32, "batch_size": 32}
    options = {"data": "example", "threads": 2, "shards": 1, "steps": 400, "lr": 0.003, **shape}
    options |= {"warmup": 50, "log_every": 32, "checkpoint_every": 64}
    trainshed("train", "gpt-lm", out=tmp_path / "sync", **options)

    run = tmp_path / "async"
    ps, first, second = map(tasks.serve, ("ps0", "worker0", "worker1"))
    chief = tasks.start("train", "gpt-lm", out=run, async_=True, **options, **tasks.flags)
    chief.expect("step 320/")
    second.kill()
    chief.expect("Going on without worker 1")
    for task in (chief, ps, first):
        task.ends_with(0)

    assert not manifest(run)["repeatable"]
    assert max(entry["steps_in_flight"] for entry in logged(run)[1:]) > 1.5
    expected = result(tmp_path / "sync")["metrics"]["val_loss"]
    assert result(run)["metrics"]["val_loss"] == pytest.approx(expected, rel=0.05)


@pytest.mark.thorough
def test_recovery_does_not_go_back_to_from_step_again(tasks, graph, tmp_path):
    options = graph | {"threads": 2, "keep": 99, "device": "cpu"}
    small.train(run := tmp_path / "run", options)
    worker, place = tasks.serve("worker0"), {"workers": tasks.address["worker0"]}
    place |= {"chief": tasks.address["chief"], "threads": 2, "peer_timeout": 15}
    chief = tasks.start("resume", run, "--from-step", "10", steps=100_000, **place)
    chief.expect("step 45/")
    worker.kill()
    chief.expect("Lost worker 0 .* Recovering")
    worker.start()
    chief.expect("Resuming from step")
    first, second = (restart["from_step"] for restart in manifest(run)["restarts"])
    assert (first, second >= 30) == (10, True)


@pytest.mark.thorough
def test_a_python_caller_gets_an_exception_when_a_task_stays_lost(tasks, graph, tmp_path):
    worker, run = tasks.serve("worker0"), tmp_path / "run"
    place = {"chief": tasks.address["chief"], "workers": tasks.address["worker0"]}
    worker.expect("Serving as")
    with ThreadPoolExecutor(1) as caller:
        options = graph | place | {"steps": 100_000, "threads": 2, "peer_timeout": 10, "wait": 8}
        call = caller.submit(ts.train, "deepwalk", out=run, **options)
        wait_until(lambda: call.done() or len(logged(run)) > 25, "some steps")
        worker.process.send_signal(signal.SIGSTOP)
        with pytest.raises(PeerLostError, match="Gave up on worker 0"):
            call.result()
    assert result(run)["status"] == "interrupted"
    assert result(run)["step"] >= 10


FREEZES_A_WORKER_AND_TRACES = """
import os, pathlib, signal, sys
from trainshed.api import trainer
from trainshed.engine.hooks import Hooks
from trainshed.jobs import find_job

class Freeze(Hooks):
    def progressed(self, *_):
        os.kill({worker}, signal.SIGSTOP)
        sys.modules["tensorflow"].function(lambda: 1, autograph=False).get_concrete_function()

trainer.train(find_job("deepwalk"), pathlib.Path({out!r}), {options!r}, Freeze())
"""


@pytest.mark.thorough
def test_a_worker_that_freezes_while_it_is_sent_a_function_hangs_nothing(tasks, graph, tmp_path):
    worker = tasks.serve("worker0")
    place = {"chief": tasks.address["chief"], "workers": tasks.address["worker0"]}
    script = FREEZES_A_WORKER_AND_TRACES.format(
        worker=worker.process.pid,
        out=str(tmp_path / "run"),
        options=graph | place | {"threads": 2, "peer_timeout": 10},
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 140, done.stderr
    assert f"Stuck on one of worker 0 ({place['workers']})" in done.stderr
