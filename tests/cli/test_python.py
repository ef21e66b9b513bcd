"""`trainshed.train` and `trainshed.load`."""

import subprocess
import sys

import numpy as np
import pytest

import trainshed as ts
from support import small
from support.commands import contents, result, trainshed


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.thorough
def test_python_gives_the_command_lines_bytes_and_samples(tmp_path):
    options = small.small_text(tmp_path) | {"steps": 12, "threads": 2}
    trainshed("train", "gpt-lm", out=tmp_path / "command", **options)
    sample = python(
        "import numpy, tensorflow, trainshed\n"  # as a notebook would, before Trainshed is set up
        f"run = trainshed.train('gpt-lm', out={str(tmp_path / 'python')!r}, **{options!r})\n"
        "print(run.sample('the', length=30))"
    )
    assert result(tmp_path / "python") == result(tmp_path / "command")
    assert contents(tmp_path / "python/export") == contents(tmp_path / "command/export")
    assert sample == trainshed("sample", tmp_path / "command", prompt="the", length=30).stdout


def test_vectors_need_no_tensorflow(unbroken):
    shown = python(
        f"import sys, trainshed; run = trainshed.load({str(unbroken)!r})\n"
        "print(run.vectors.shape, len(run.neighbors('n3', top=4)), 'tensorflow' in sys.modules)"
    )
    assert shown == "(20, 8) 4 False\n"
    run = ts.load(unbroken)
    assert run.vectors.shape == run.parameter("vectors").shape
    np.testing.assert_array_equal(run.vectors, np.load(run.path / "export/vectors.npy"))
    assert run.ids[:2] == ["n0", "n1"]


@pytest.mark.thorough
def test_a_tensorflow_that_has_already_run_is_named(graph, tmp_path, placement):
    told = python(
        "import tensorflow as tf, trainshed\n"
        "tf.config.threading.set_intra_op_parallelism_threads(2); tf.ones(1) + 1\n"
        f"try: trainshed.train('deepwalk', out={str(tmp_path / 'run')!r}, threads=2, **{graph!r})\n"
        "except trainshed.UsageError as error: print(error)"
    )
    assert "TensorFlow has already started here, with other settings" in told
    with pytest.raises(ts.UsageError, match=r"with {.*'CPU': 1.* needs {.*'CPU': 3"):
        ts.train("deepwalk", out=tmp_path / "run", device="cpu", devices=3, **graph)
    assert not (tmp_path / "run").exists()
