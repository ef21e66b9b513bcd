"""Muon's direction (Jordan et al. 2024): a matrix's momentum, made nearly orthogonal."""

import math

import tensorflow as tf

from trainshed.contract import Options, Tensor, Tensors
from trainshed.engine.step.flushing import flushed

MOMENTUM = 0.95
_ROUNDS, _QUINTIC = 5, (3.4445, -4.775, 2.0315)
_ADAM_RMS = 0.2  # of a typical update, so that one rate serves both (Liu et al. 2025)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz rounds that bring every singular value near 1."""
    is_tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], _QUINTIC
    x = matrix / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(matrix))), 1e-7)
    identity = tf.eye(min(matrix.shape))
    for _ in range(_ROUNDS):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        factor = a * identity + b * gram + c * tf.matmul(gram, gram)
        x = tf.matmul(x, factor) if is_tall else tf.matmul(factor, x)
    return x


def direction(
    o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """With Nesterov's momentum."""
    velocity = flushed(MOMENTUM * slots["velocity"] + gradient)
    scale = _ADAM_RMS * math.sqrt(max(gradient.shape))
    return scale * orthogonalised(gradient + MOMENTUM * velocity), {"velocity": velocity}
