"""TensorFlow's sums, in an order that does not follow the processor.

XLA lets LLVM reorder a reduction whose step is one operation, and LLVM then deals the terms out to
as many lanes as suit the processor. A step of two operations keeps its order, and compiles to the
same single addition.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from trainshed.contract import Tensor

_STEP_NAME = "add_in_order"


def in_order(op: Any) -> list[Tensor] | None:
    """The outputs of one of `OPS`, unless it has no floats to add."""
    if not op.inputs[0].dtype.is_floating:
        return None
    wide = (
        tf.cast(x, tf.float32) if x.dtype.is_floating and x.dtype.size < 4 else x for x in op.inputs
    )
    if (found := OPS[op.type](op, *wide)) is None:
        return None
    for ours, theirs in zip(found, op.outputs, strict=True):
        ours.set_shape(theirs.shape)
    return [tf.cast(x, op.inputs[0].dtype) for x in found]


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = sorted({axis % len(x.shape) for axis in axes})
    found = gen_xla_ops.xla_reduce(x, tf.zeros([], x.dtype), axes, _step(x.dtype))
    found.set_shape([size for axis, size in enumerate(x.shape) if axis not in axes])
    return found


@functools.cache
def _step(dtype: Any) -> Any:
    def add(a: Tensor, b: Tensor) -> Tensor:
        return a - b * -1.0  # which TensorFlow and XLA leave alone, unlike a - -b

    add.__name__, scalar = _STEP_NAME, tf.TensorSpec([], dtype)
    with tf.init_scope():
        return tf.function(add, autograph=False).get_concrete_function(scalar, scalar)


@tf.RegisterGradient("XlaReduce")  # type: ignore[untyped-decorator]
def _total_gradient(op: Any, upstream: Tensor) -> list[Tensor | None]:
    """A tape uses the gradient of the op that was replaced. Loops and branches use this."""
    if _STEP_NAME not in op.get_attr("reducer").name:
        raise LookupError("XlaReduce has no gradient.")
    for axis in op.get_attr("dimensions_to_reduce"):
        upstream = tf.expand_dims(upstream, axis)
    return [tf.broadcast_to(upstream, tf.shape(op.inputs[0])), None]


def _reduction(op: Any, x: Tensor, axes: Tensor) -> list[Tensor] | None:
    [result], known = op.outputs, tf.get_static_value(axes)
    if known is None or not x.shape.is_fully_defined():  # until XLA compiles it
        axes = tf.reshape(tf.cast(axes, tf.int32), [-1]) % tf.maximum(tf.rank(x), 1)
        kept = tf.raw_ops.ListDiff(x=tf.range(tf.rank(x)), y=axes).out
        count = tf.reduce_prod(tf.gather(tf.shape(x), axes))
        rows = tf.reshape(tf.transpose(x, tf.concat([kept, axes], 0)), [tf.size(result), count])
        found = tf.reshape(total(rows, [1]), tf.shape(result))
    elif (count := math.prod(x.shape[n] for n in np.ravel(known))) < 3:  # so in any order
        return None
    else:
        found = total(x, np.ravel(known).tolist())
        found = tf.reshape(found, result.shape) if op.get_attr("keep_dims") else found
    return [found / tf.cast(count, x.dtype) if op.type == "Mean" else found]


def _bias_gradient(op: Any, x: Tensor) -> list[Tensor]:
    rank = len(x.shape)
    channels = 1 if op.get_attr("data_format") == b"NCHW" else rank - 1
    return [total(x, [axis for axis in range(rank) if axis != channels])]


def _softmaxes(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and their logarithms."""
    shifted = logits - tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    whole = tf.expand_dims(total(odds := tf.exp(shifted), [-1]), -1)
    return odds / whole, shifted - tf.math.log(whole)


def _cross_entropy(op: Any, logits: Tensor, labels: Tensor) -> list[Tensor]:
    """The losses and their gradient. A label that is out of range gives NaN, as XLA's own does."""
    if labels.dtype.is_integer:
        labels = tf.one_hot(labels, tf.shape(logits)[1], dtype=logits.dtype)
        labels /= tf.reduce_max(labels, 1, keepdims=True)
    shares, logs = _softmaxes(logits)
    return [total(tf.math.multiply_no_nan(-logs, labels), [-1]), shares - labels]


OPS: dict[str, Callable[..., list[Tensor] | None]] = {
    "Sum": _reduction,
    "Mean": _reduction,
    "BiasAddGrad": _bias_gradient,
    "L2Loss": lambda _, x: [total(x * x, range(len(x.shape))) / 2],
    "Softmax": lambda _, x: [_softmaxes(x)[0]],
    "LogSoftmax": lambda _, x: [_softmaxes(x)[1]],
    "SoftmaxCrossEntropyWithLogits": _cross_entropy,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
}
