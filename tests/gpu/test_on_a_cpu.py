"""The code that a GPU runs, on a CPU, where its numbers can be held to the kernels' and NumPy's."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support import gpt_reference, recorded
from support.jobs import build_job, initialised
from support.twins import KEY, assert_like_twin, floats, integers
from trainshed.contract import Abilities
from trainshed.contract.precision import products_in
from trainshed.engine.devices import runtime
from trainshed.engine.step import transfers, variable
from trainshed.engine.step.programs import compiled
from trainshed.engine.step.runners import FusedGpuRunner, GpuRunner, Runner
from trainshed.engine.step.state import TrainState
from trainshed.engine.step.train_step import TrainStep
from trainshed.engine.timeline import phases
from trainshed.jobs import NAMES
from trainshed.kernels import library, segments
from trainshed.nn import attention
from trainshed.nn.gpt import GptNetwork

QUICK_JOBS = ("hetero-walk",)


@pytest.fixture
def use_twins(monkeypatch):
    return lambda: monkeypatch.setattr(runtime, "_kernels", library.TWINS)


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 2, 15, 16, 17, 33, 1100]), min_size=1, max_size=8))
def test_sums_over_runs_of_any_length(lengths):
    ids = np.repeat(np.arange(len(lengths) + 1, dtype=np.int32), [*lengths, 1])
    terms = integers(-99, 99, len(ids), 3).astype(np.float32)  # whose sums are exact
    expected = np.zeros((len(lengths) + 3, 3))
    np.add.at(expected, ids, terms)
    found = segments.sum_by_id(lambda at: tf.gather(terms, at), tf.constant(ids), len(expected))
    np.testing.assert_array_equal(found, expected)


def test_attention_in_blocks_that_do_not_divide_the_context(monkeypatch):
    monkeypatch.setattr(attention, "_SCORES_IN_BLOCK", 3 * 2 * 37 * 8)
    assert_like_twin(
        lambda x: attention.attend(x, 2, 0.2, KEY, "a"),
        floats(3, 37, 3 * 2 * 5),
        kernel="attention",
        twin_needs_xla=True,
    )


def transformer_gradients(precision="float32", **changes):
    net = replace(GptNetwork(23, 8, 2, 2, 12, pre_norm=True, dropout=0.1), **changes)

    def gradients(weights):
        with products_in(precision), tf.GradientTape() as tape:
            tape.watch(weights)
            hidden = net.hidden(weights, tf.constant(integers(0, 23, 3, 8)), KEY)
            total = tf.reduce_sum(hidden * floats(*hidden.shape))
        return tf.concat([tf.reshape(g, [-1]) for g in tape.gradient(total, weights).values()], 0)

    weights = gpt_reference.random_weights(23, 8, 2, 12, pre_norm=True)
    return np.asarray(compiled(gradients)(weights))


def test_recomputing_and_bf16_activations_keep_the_gradient(use_twins):
    def error(found):
        return np.linalg.norm(found - expected) / np.linalg.norm(expected)

    expected = transformer_gradients()
    assert error(transformer_gradients(recompute=True)) < 1e-6
    use_twins()
    assert 1e-3 < error(transformer_gradients("bf16", recompute=True)) < 3e-2


def test_integers_come_back_as_the_job_gave_them(use_twins):
    use_twins()
    arrays = {kind: np.array([7, -1]).astype(kind) for kind in ("int32", "uint32", "int64")}
    on_the_way = transfers.on_host(transfers.packed(arrays))
    assert tf.int32 not in [tensor.dtype for tensor in on_the_way.values()]
    found = {name: x.numpy() for name, x in transfers.unpacked(on_the_way).items()}
    assert repr(found) == repr(arrays)


def test_a_slice_is_written_in_its_place():
    table = tf.Variable(expected := floats(9, 2, 3))
    variable._write_in_place(table, rows := floats(4, 2, 3), np.array(5, np.uint32))
    np.testing.assert_array_equal(table, np.r_[expected[:5], rows])


def trained(job, placement, runner_of, cuts):
    """The last step's result, and the parameters."""
    params, model = initialised(job, placement)
    state = TrainState.at_start(params, phases(job))
    runner = runner_of(TrainStep(phases(job)[-1], state, "float32"))
    scalars = runner.step.update.scalars([job.options.lr] * cuts[-1], 0)
    blocks = [runner.run(a, scalars[a:b]) for a, b in zip([0, *cuts], cuts, strict=False)]
    runner.stop_prefetching()
    values = np.concatenate([model.read(name).ravel() for name in job.parameters()])
    return np.hstack([field[-1] for field in blocks[-1]]), values


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.thorough] * (name not in QUICK_JOBS))
        for name in (*NAMES, *recorded.VARIANTS)
    ],
)
def test_three_steps_in_two_shards(name, placement, use_twins, tmp_path):
    job = build_job(recorded.job_of(name), tmp_path, **recorded.options(name, tmp_path), shards=2)
    expected_result, expected = trained(job, placement, Runner, [3])
    use_twins()
    result, values = trained(job, placement, GpuRunner, [1, 3])
    np.testing.assert_allclose(result, expected_result, rtol=1e-3)
    assert np.linalg.norm(values - expected) < 1e-4 * np.linalg.norm(expected)


def test_the_fused_loop_gives_the_same_bytes_wherever_it_is_cut(placement, use_twins, tmp_path):
    def fused(step):
        return FusedGpuRunner(step, Abilities(job))

    job = build_job("deepwalk", tmp_path, **recorded.options("deepwalk", tmp_path))
    _, on_kernels = trained(job, placement, Runner, [21])
    use_twins()
    plain_result, plain = trained(job, placement, GpuRunner, [21])
    result, values = trained(job, placement, fused, [3, 21])
    assert values.tobytes() == plain.tobytes()
    np.testing.assert_allclose(result, plain_result, rtol=1e-5)
    np.testing.assert_allclose(values, on_kernels, atol=1e-4)
