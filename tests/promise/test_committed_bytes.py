"""Every job gives the bytes in tests/fixtures/fingerprints.json, on whatever runs this."""

import itertools
import os

import numpy as np
import pytest

from support import recorded, small
from support.commands import at_step, logged, manifest, result, trainshed
from support.jobs import build_job
from trainshed.engine.devices import code_cache
from trainshed.jobs import NAMES
from trainshed.kernels import library, sums

FIRST_STEPS = recorded.committed("first-steps.json")
needs_kernels = pytest.mark.skipif(
    not library.is_available(), reason="the promise is narrower here"
)
SKIPGRAM_JOBS = ("deepwalk", "line", "hetero-walk")
# Their inputs repeat some rows, which 0.2.0 could put on both sides of its split.
AS_RELEASED = {
    "gpt-finetune": "83c216abd69aca27ef0ae4f98f5c40bd0d5a38acdec8feb875082400370303a6",
    "gpt-finetune:lora": "68299c48856367a02a87476d0fb7c01083c3fb7aafba580f789d68e28cf36cda",
    "gpt-lm:chat": "781a9e7d6e6ada93c9556e2b6be661bbe9a0c0c322ad439846a0b5cb36ef4a28",
}
CASES = (*NAMES, *recorded.VARIANTS)
# CI reaches every job's bytes: these after a kill, and the others in one go, which is quicker.
ALWAYS_KILLED = ("gpt-lm", "deepwalk")
UNBROKEN_IN_CI = {(name, 3) for name in (*NAMES, "gpt-lm:dpo") if name not in ALWAYS_KILLED}


def assert_committed(job, run):
    assert recorded.bytes_of(result(run)) == recorded.committed("fingerprints.json")[job]


def assert_first_losses(job, run):
    losses = [entry["loss"] for entry in logged(run)]
    np.testing.assert_allclose(losses, FIRST_STEPS[job]["losses"], rtol=2e-5)


@pytest.mark.parametrize("job", NAMES)
def test_the_first_batches_are_those_of_the_jobs_first_release(job, tmp_path):
    built = build_job(job, tmp_path, **recorded.options(job, tmp_path), reading=2)
    found = [recorded.batch_hash(built.batch(step, 0)) for step in range(4)]
    assert found == FIRST_STEPS[job]["batches"]


@pytest.mark.thorough
@pytest.mark.parametrize("job", SKIPGRAM_JOBS)
def test_with_no_limit_on_a_row_the_first_losses_are_too(job, tmp_path):
    small.train(tmp_path / "run", recorded.options(job, tmp_path), job=job, clip_row=0)
    assert_first_losses(job, tmp_path / "run")


@pytest.mark.thorough
@needs_kernels
@pytest.mark.parametrize("name", AS_RELEASED)
def test_the_earlier_reading_gives_the_released_bytes(name, tmp_path, monkeypatch):
    if name == "gpt-lm:chat":  # 0.2.0 let XLA add up Muon's norm in an order that suits x86
        if library.instruction_set() == "neon":
            pytest.skip("0.2.0 had no kernels for Arm")
        monkeypatch.delitem(sums.OPS, "Sum")
    options = recorded.options(name, tmp_path)
    found = small.train(tmp_path / "run", options, job=recorded.job_of(name), reading=2)
    assert found.fingerprint == AS_RELEASED[name]
    if name in FIRST_STEPS:
        assert_first_losses(name, tmp_path / "run")


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.thorough] * (n not in ALWAYS_KILLED)) for n in CASES],
)
def test_a_run_that_is_killed_and_resumed_on_other_threads(name, tmp_path):
    job, run = recorded.job_of(name), tmp_path / "run"
    options = recorded.options(name, tmp_path) | {"out": run, "device": "cpu"}
    first, second = (1, 3) if library.is_available() else (2, 2)
    options |= {"checkpoint_every": 2}
    trainshed("train", job, **options, threads=first, fault=at_step("SIGKILL", 7), code=-9)
    told = trainshed("train", job, **options, threads=second).stderr
    assert "exactness" not in told
    assert "The job has a" not in told  # such as a function from the C library
    assert [restart["from_step"] for restart in manifest(run)["restarts"]] in ([4], [6])
    if name in FIRST_STEPS and job not in (*SKIPGRAM_JOBS, *AS_RELEASED):
        assert_first_losses(job, run)
    if library.is_available():
        assert_committed(name, run)
    else:
        trainshed("train", job, **options | {"out": tmp_path / "unbroken"}, threads=first)
        assert result(run) == result(tmp_path / "unbroken")


@pytest.mark.slow
@needs_kernels
@pytest.mark.parametrize(
    ("name", "threads"),
    [
        pytest.param(
            *case,
            id="{}-threads{}".format(*case),
            marks=[pytest.mark.thorough] * (case not in UNBROKEN_IN_CI),
        )
        for case in itertools.product(CASES, (1, 2, 3))
    ],
)
def test_an_unbroken_run(name, threads, tmp_path):
    options = recorded.options(name, tmp_path)
    small.train(tmp_path / "run", options, job=recorded.job_of(name), threads=threads)
    assert_committed(name, tmp_path / "run")


@pytest.mark.thorough
def test_the_twins_give_the_same_losses_and_say_that_the_promise_is_narrower(tmp_path):
    twins, run = {library.VARIABLE: "twins"}, tmp_path / "run"
    options = recorded.options("hetero-walk", tmp_path) | {"clip_row": 0, "out": run}
    stop = {"fault": at_step("SIGTERM", 5), "code": 143}
    told = trainshed("train", "hetero-walk", **options, threads=3, env=twins, **stop).stderr
    assert "repeat only on this model of processor, with the same --threads" in told
    told = trainshed("resume", run, env=twins).stderr
    assert "--threads 3" in told
    assert "exactness" not in told
    assert manifest(run)["kernels"] == "twins"
    assert_first_losses("hetero-walk", run)


def test_the_twins_compiled_programs_are_kept_apart(tmp_path, monkeypatch):
    """A program with no kernel in it looks the same to XLA's cache, whatever the flags."""

    def folder(kernels, threads):
        monkeypatch.setattr(code_cache, "_in_use", [])
        monkeypatch.setattr(library, "is_available", lambda: kernels)
        return code_cache.activate(tmp_path, "model", threads)

    monkeypatch.setenv("NUMBA_CACHE_DIR", os.environ["NUMBA_CACHE_DIR"])  # to be put back
    assert len({folder(kernels, threads) for kernels in (True, False) for threads in (1, 2)}) == 3


@pytest.mark.thorough
@pytest.mark.parametrize("job", NAMES)
def test_every_job_trains_on_the_twins(job, tmp_path):
    options = recorded.options(job, tmp_path) | {"clip_row": 0, "out": tmp_path / "run"}
    trainshed("train", job, **options, env={library.VARIABLE: "twins"})
    assert_first_losses(job, tmp_path / "run")
