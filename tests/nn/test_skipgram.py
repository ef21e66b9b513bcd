import numpy as np
import pytest
import tensorflow as tf

from trainshed.nn.skipgram import safe_batch_size, softplus, walk_loss

pytestmark = pytest.mark.usefixtures("placement")


def test_a_walks_loss_and_gradients_are_word2vecs_pair_by_pair():
    length, shared, window, negatives, sizes = 6, 4, 3, 5, [6, 3, 1, 0]
    random = np.random.default_rng(0)
    centres = random.normal(size=(4, length, 3)).astype(np.float32)
    contexts = random.normal(size=(4, length + shared, 3)).astype(np.float32)

    total, pairs, gradients = 0.0, 0.0, [np.zeros_like(centres), np.zeros_like(contexts)]
    for walk, size in enumerate(sizes):
        for reach in range(1, window + 1):  # word2vec draws one of these for each centre
            near = [(i, j) for i in range(size) for j in range(size) if 0 < abs(i - j) <= reach]
            for centre, context in near:
                pairs += 1 / window
                noise = [(length + n, -1, negatives / shared) for n in range(shared)]
                for other, sign, share in [(context, 1, 1), *noise]:
                    u, v = centres[walk, centre], contexts[walk, other]
                    chance, weight = 1 / (1 + np.exp(-sign * u @ v)), share / window
                    total -= weight * np.log(chance)
                    gradients[0][walk, centre] -= weight * sign * (1 - chance) * v
                    gradients[1][walk, other] -= weight * sign * (1 - chance) * u

    inputs = [tf.constant(centres), tf.constant(contexts)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        term = walk_loss(*inputs, np.arange(length) < np.c_[sizes], window, negatives)
    assert [float(term.total), float(term.weight)] == pytest.approx([total, pairs], rel=1e-5)
    for found, expected in zip(tape.gradient(term.total, inputs), gradients, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_softplus_and_its_gradient_stay_finite_far_out():
    x = tf.constant([-1e4, 0, 1e4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = softplus(x)
    np.testing.assert_allclose(y, [0, np.log(2), 1e4], rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(y, x), [0, 0.5, 1])


def test_a_hub_shrinks_the_batch():
    assert safe_batch_size(np.ones(10_000), 40, most=16) == 16
    assert safe_batch_size(np.array([100] + [1] * 100), 40, most=16) == 1
