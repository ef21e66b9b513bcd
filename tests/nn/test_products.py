import itertools

import numpy as np
import pytest

from trainshed.contract.precision import products_in


def rounded(values):
    """To the nearest bfloat16, ties to even, as float64."""
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(float)


@pytest.mark.parametrize(("turn_a", "turn_b"), list(itertools.product([False, True], repeat=2)))
def test_bf16_rounds_the_factors_of_both_passes_and_no_sum(turn_a, turn_b, placement):
    import tensorflow as tf

    from trainshed.nn.products import product

    random = np.random.default_rng(0)
    a, b, d = (random.standard_normal(shape, np.float32) for shape in [(5, 300), (300, 7), (5, 7)])

    @tf.function(jit_compile=True)
    def both_passes(a, b):
        with products_in("bf16"), tf.GradientTape() as tape:
            tape.watch([a, b])
            found = product(a, b, transpose_a=turn_a, transpose_b=turn_b)
        return found, *tape.gradient(found, [a, b], tf.constant(d))

    found, d_a, d_b = map(np.array, both_passes(a.T if turn_a else a, b.T if turn_b else b))
    assert np.abs(found - a @ b).max() > 0.01
    a, b, d = map(rounded, (a, b, d))
    np.testing.assert_allclose(found, a @ b, atol=1e-4)
    np.testing.assert_allclose(d_a.T if turn_a else d_a, d @ b.T, atol=1e-4)
    np.testing.assert_allclose(d_b.T if turn_b else d_b, a.T @ d, atol=1e-4)
