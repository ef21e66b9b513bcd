"""Marks frozen parameters in a trace, so that kernels read them as stored and skip their gradient.

A float32 copy of bfloat16 weights would otherwise live from the forward pass to the backward one.
"""

import tensorflow as tf

from trainshed.contract import Tensor


def widened(value: Tensor) -> Tensor:
    return tf.stop_gradient(tf.cast(value, tf.float32))


def is_frozen(x: Tensor) -> bool:
    return bool(tf.is_symbolic_tensor(x) and x.op.type == "StopGradient")


def stored(x: Tensor) -> Tensor:
    """The bfloat16 tensor that `x` was `widened` from, or else `x`."""
    if is_frozen(x) and (cast := x.op.inputs[0].op).type == "Cast":
        return cast.inputs[0] if cast.inputs[0].dtype == tf.bfloat16 else x
    return x
