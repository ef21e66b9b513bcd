"""What the kernels refuse, how they share the machine, and what they assume of XLA."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support.commands import FUSES_MULTIPLY_AND_ADD, trainshed, wait_until
from support.twins import floats
from trainshed.engine.devices import rounding
from trainshed.engine.step.programs import compiled
from trainshed.errors import TrainshedError, UsageError
from trainshed.kernels import build, calls, library, sums
from trainshed.nn import layers, softmax

X, IDS, ONES = floats(4, 3), np.arange(4, dtype=np.int32), np.ones(4, np.float32)
PLAIN = {"transpose_a": 0, "transpose_b": 0}
WALK = {"window": 1, "negatives": 1}
REFUSED = [
    ("product", [X, X], [(4, 3)], PLAIN, "the shapes do not agree"),
    ("product", [X, X.T], [(4, 5)], PLAIN, "the shapes do not agree"),
    ("product", [X, X.T], [(4, 4)], {}, "a number is missing"),
    ("product", [X], [(4, 4)], PLAIN, "there are too few buffers"),
    ("gelu", [X, X], [(4, 3)], {}, "there are too many buffers"),
    ("gelu", [IDS], [(4,)], {}, "a buffer has another type or rank"),
    ("gulu", [X], [(4, 3)], {}, "there is none of this name"),
    (
        "attention",
        [X[None], IDS[:2], np.zeros((1, 4), "i")],
        [(1, 4, 1)],
        {"heads": 2, "kv_heads": 2, "rate": 0},
        "the width does not",
    ),
    ("dropout", [X, IDS], [(4, 3)], {"rate": 0.5}, "dropout's key or rate is wrong"),
    ("sparse_product", [IDS, IDS, ONES, X], [(3, 3)], {}, "an index is out of range"),
    ("sparse_product", [IDS, IDS - 1, ONES, X], [(4, 3)], {}, "an index is out of range"),
    ("cross_entropy", [X, X, IDS + 1, ONES], [(4,)], {"transposed": 1}, "an index is out of"),
    ("lstm", [ONES[None, None], ONES[None], 2], [(1, 1, 1)] * 2 + [(1, 1, 4)], {}, "an index is"),
    ("add_rows", [X, IDS + 1, X, 1.0], [(4, 3), (4,)], {"limit": 0, "in_place": 1}, "an index is"),
    ("add_rows", [X, IDS, X, 1.0], [(4, 3), (4,)], {"limit": 0}, "an output does not share"),
    ("walk_loss", [X, IDS[None, :2], X, IDS[None] + 1, ONES[None, :2]], [(1,)], WALK, "an index"),
]


@pytest.mark.parametrize(("kernel", "inputs", "outputs", "numbers", "cause"), REFUSED)
def test_a_wrong_call_is_an_error(kernel, inputs, outputs, numbers, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"kernel {kernel}: {cause}"):
        compiled(lambda *given: calls.call(kernel, given, outputs, **numbers))(*inputs)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_comes_through(bad):
    def losses(x):
        return layers.gelu(x)[1], softmax.output_loss(x, X.T, IDS, ONES)[0]

    spoilt = X.copy()
    spoilt[1, 2] = bad
    assert not any(np.isfinite(found).all() for found in compiled(losses)(spoilt))


def test_several_programs_can_call_at_once():
    library.set_threads(3)
    program, x = compiled(lambda x: layers.gelu(x @ x) @ x), tf.constant(floats(150, 150))
    with ThreadPoolExecutor(4) as callers:
        assert len(set(callers.map(lambda _: program(x).numpy().tobytes(), range(200)))) == 1


def test_idle_threads_sleep():
    def wakes_and_states():
        own = (
            t for t in Path("/proc/self/task").iterdir() if (t / "comm").read_text() == "kernels\n"
        )
        lines = (line for task in own for line in (task / "status").read_text().splitlines())
        return [line for line in lines if line.startswith(("State", "voluntary", "nonvoluntary"))]

    def asleep():
        found = wakes_and_states()
        return all("sleeping" in line for line in found[::3]) and found

    library.set_threads(5)
    compiled(lambda x: x @ x)(floats(300, 300))
    wait_until(lambda: len(wakes_and_states()) >= 4 * 3, "the threads to start", 60)
    before = wait_until(asleep, "the threads to sleep", 60)
    time.sleep(0.2)
    assert wakes_and_states() == before


def test_the_declared_interface_is_tensorflows(tmp_path):
    headers = [f"-I{build.SOURCES}", f"-isystem{tf.sysconfig.get_include()}"]
    source = Path(__file__).with_name("abi.cc")
    command = [sys.executable, "-m", "ziglang", "c++", *headers, "-c", source]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_tensorflow_that_hides_its_interface_is_named(monkeypatch):
    monkeypatch.setattr(library, "_GET_API", "moved")
    with pytest.raises(TrainshedError, match="does not take Trainshed's kernels"):
        library._registered.__wrapped__(
            library._path(library.instruction_set()), Path(tf.__file__).parent
        )


@pytest.mark.slow
def test_a_tensorflow_that_fuses_is_refused(graph, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FUSES_MULTIPLY_AND_ADD)
    env = {"PYTHONPATH": str(tmp_path), "XLA_FLAGS": ""}
    told = trainshed("train", "deepwalk", **graph, out=tmp_path / "run", env=env, code=1).stderr
    assert "This TensorFlow fuses multiplications with additions" in told


def test_so_is_one_that_reorders_sums(placement, monkeypatch):
    monkeypatch.setattr(sums, "total", tf.reduce_sum)
    monkeypatch.setattr(
        rounding,
        "_probe",
        tf.function(rounding._probe.python_function, jit_compile=True, autograph=False),
    )
    with pytest.raises(TrainshedError, match="This TensorFlow reorders sums"):
        rounding.require_portable(placement)


def test_the_variable_takes_only_what_runs_here(monkeypatch):
    monkeypatch.setenv(library.VARIABLE, "sse")
    with pytest.raises(UsageError, match=r"cannot be 'sse' here. Use auto, .*(avx2|neon) or twins"):
        library.instruction_set()
