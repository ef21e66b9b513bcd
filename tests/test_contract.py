"""The promise, for every job: `trainshed check`'s tests, on real processes."""

import os

import pytest

from support.trials import on_clusters, trials
from trainshed.api.tools.check import Check

pytestmark = pytest.mark.long


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "trial"), trials(lambda spec, n: (spec.name, n) == ("deepwalk", 0))
)
def test_one_identity_gives_one_result(spec, trial, tmp_path, messages):
    shown = list(Check(spec, trial, {}, tmp_path).on_one_process())
    assert [line.split()[1] for line in shown] == ["second", "seed", "moves", "at", "moved"]
    assert "no kill crosses" not in messages.text


@pytest.mark.parametrize(("spec", "trial"), on_clusters())
def test_any_hardware_gives_one_result(spec, trial, tmp_path):
    [shown] = Check(
        spec, trial, {"cache_dir": os.environ["TRAINSHED_CACHE_DIR"]}, tmp_path
    ).on_any_hardware()
    assert "give one process's bytes" in shown
