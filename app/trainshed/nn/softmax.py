"""The loss of an output layer over a large vocabulary, a block of logits at a time."""

import math
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from trainshed.contract import Tensor
from trainshed.kernels import calls, frozen
from trainshed.nn.products import can_fuse_products, product

_LOGITS_IN_BLOCK = 1 << 25  # all those of a batch could take gigabytes


def output_loss(
    hidden: Tensor,
    table: Tensor,
    targets: Tensor,
    token_weights: Tensor,
    *,
    transposed: bool = False,
) -> tuple[Tensor, Tensor]:
    """The cross-entropy of `hidden @ table`: its weighted sum, and its value at each place.

    A place of weight 0 has the value 0, and costs the kernel nothing. Only the sum has a gradient.
    """
    token_weights = tf.cast(token_weights, tf.float32)

    def forward(*variables: Tensor) -> Any:
        def run(with_gradients: bool) -> list[Tensor]:
            if not can_fuse_products():
                return _in_blocks(hidden, table, targets, token_weights, transposed)[
                    : 1 + len(variables)
                ]
            inputs = [hidden, frozen.stored(table), targets, token_weights]
            shapes = [targets.shape, *(x.shape for x in variables if with_gradients)]
            return calls.call("cross_entropy", inputs, shapes, transposed=transposed)

        # The logits are not kept, so the gradients are taken now if they are likely to be wanted.
        each, *gradients = run(is_recording)

        def backward(d_total: Tensor, _: Tensor) -> list[Tensor]:
            return [d_total * gradient for gradient in gradients or run(True)[1:]]

        return (tf.reduce_sum(token_weights * each), each), backward

    is_recording = could_possibly_record()
    total, each = tf.custom_gradient(forward)(hidden, *[table] * (not frozen.is_frozen(table)))
    return total, tf.stop_gradient(each)


def _in_blocks(
    hidden: Tensor, table: Tensor, targets: Tensor, token_weights: Tensor, transposed: bool
) -> list[Tensor]:
    count, classes = math.prod(targets.shape), table.shape[0 if transposed else 1]
    blocks = min(count, -(-count * classes // _LOGITS_IN_BLOCK))

    def cut(x: Tensor) -> Tensor:
        padded = tf.pad(tf.reshape(x, [count, -1]), [[0, -count % blocks], [0, 0]])
        return tf.reshape(padded, [blocks, -1, padded.shape[1]])

    def add_block(n: Tensor, each: Any, d_hidden: Any, d_table: Tensor) -> Any:
        x, wanted, weight = (tf.gather(part, n) for part in parts)
        log_probs = tf.nn.log_softmax(product(x, table, transpose_b=transposed))
        losses = tf.where(weight != 0, -tf.gather(log_probs, wanted, batch_dims=1), 0.0)
        d_logits = weight * (tf.exp(log_probs) - tf.one_hot(wanted[:, 0], classes))
        d_x = product(d_logits, table, transpose_b=not transposed)
        d_table += product(*((d_logits, x) if transposed else (x, d_logits)), transpose_a=True)
        return n + 1, each.write(n, losses), d_hidden.write(n, d_x), d_table

    def joined(pieces: Any, like: Tensor) -> Tensor:
        flat = tf.reshape(pieces.stack(), [-1, pieces.element_shape[1]])
        return tf.reshape(flat[:count], like.shape)

    parts = [cut(x) for x in (hidden, targets, token_weights)]
    logs = (tf.TensorArray(tf.float32, blocks, element_shape=parts[n].shape[1:]) for n in (1, 0))
    start = (0, *logs, tf.zeros_like(table))
    _, each, d_hidden, d_table = tf.while_loop(lambda n, *_: n < blocks, add_block, start)
    return [joined(each, targets), joined(d_hidden, hidden), d_table]
