"""The loss of an output layer over a large vocabulary, with no work spent on padding."""

from typing import Any

import tensorflow as tf

from trainshed.contract import Tensor
from trainshed.nn.products import product

_BLOCK = 128  # rows; all the logits of a batch would take gigabytes


def summed_cross_entropy(hidden: Tensor, weight: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """The cross-entropy of `hidden @ weight`, summed over the places where `mask` is true.

    Those are moved to the front, and only the blocks that hold them are projected.
    """
    mask, targets = tf.reshape(mask, [-1]), tf.reshape(targets, [-1])
    blocks = -(-mask.shape[0] // _BLOCK)
    count = tf.math.count_nonzero(mask, dtype=tf.int32)
    order = tf.argsort(tf.cast(~mask, tf.int32), stable=True)
    order = tf.reshape(tf.pad(order, [[0, blocks * _BLOCK - mask.shape[0]]]), [blocks, _BLOCK])
    ranks = tf.cumsum(tf.cast(mask, tf.int32), exclusive=True)

    def total(rows: Tensor, weight: Tensor) -> Any:
        def add_block(n: Tensor, loss: Tensor, d_rows: Any, d_weight: Tensor) -> Any:
            places = tf.gather(order, n)
            real = tf.cast(n * _BLOCK + tf.range(_BLOCK) < count, tf.float32)
            x, wanted = tf.gather(rows, places), tf.gather(targets, places)
            logits = product(x, weight)
            shifted = logits - tf.reduce_max(logits, 1, keepdims=True)
            odds = tf.exp(shifted)
            sums = tf.reduce_sum(odds, 1)
            losses = tf.math.log(sums) - tf.gather(shifted, wanted, batch_dims=1)
            d_logits = (odds / sums[:, None] - tf.one_hot(wanted, weight.shape[1])) * real[:, None]
            return (
                n + 1,
                loss + tf.reduce_sum(losses * real),
                d_rows.write(n, product(d_logits, weight, transpose_b=True)),
                d_weight + product(x, d_logits, transpose_a=True),
            )

        d_rows = tf.TensorArray(tf.float32, blocks, element_shape=[_BLOCK, rows.shape[1]])
        start = (0, 0.0, d_rows, tf.zeros_like(weight))
        _, loss, d_rows, d_weight = tf.while_loop(
            lambda n, *_: n * _BLOCK < count, add_block, start
        )

        def gradient(d_loss: Tensor) -> Any:
            in_place = tf.gather(tf.reshape(d_rows.stack(), [-1, rows.shape[1]]), ranks)
            return d_loss * tf.where(mask[:, None], in_place, 0.0), d_loss * d_weight

        return loss, gradient

    return tf.custom_gradient(total)(tf.reshape(hidden, [-1, hidden.shape[-1]]), weight)
