"""The promise across hardware, for every registered job: where it runs does not matter."""

import pytest

from support.commands import at_step, contents, manifest, result, trainshed
from support.trials import on_clusters
from trainshed.contract.options import overlay

STEPS = 24


@pytest.mark.parametrize(("spec", "trial"), on_clusters(variants=True))
def test_any_hardware_gives_one_result(spec, trial, tmp_path):
    """The moving run goes from four devices to one cluster to another, a third on each."""
    fixed = {"data": "example", "shards": 4, "threads": 2, "steps": STEPS, "log_every": 1}
    options = overlay(trial.options, fixed)
    alone, moving = tmp_path / "alone", tmp_path / "moving"
    trainshed("train", spec.name, out=alone, **options)
    last = result(alone)["step"]

    def go_on(until=None, **hardware):
        stop = {"trip": at_step("SIGTERM", until), "code": 143} if until else {}
        trainshed("train", spec.name, out=moving, device="cpu", **options, **hardware, **stop)

    go_on(until=last // 3, devices=4)
    go_on(until=2 * last // 3, local_cluster="ps=1,worker=2", devices=2)
    go_on(local_cluster="ps=2,worker=3")
    assert [restart["from_step"] for restart in manifest(moving)["restarts"]] == [
        last // 3,
        2 * last // 3,
    ]
    assert result(moving) == result(alone)
    assert contents(moving / "export") == contents(alone / "export")
