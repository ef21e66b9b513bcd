"""Trades time for memory: the backward pass computes a function again, so none of it is kept."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from trainshed.contract import Tensor, Tensors
from trainshed.kernels.frozen import is_frozen


def recomputed(function: Callable[[Tensors, Tensor], Tensor], params: Tensors, x: Tensor) -> Tensor:
    """`function(params, x)`. Gradients reach those two, and nothing else that it may refer to."""
    fixed = {name: value for name, value in params.items() if is_frozen(value)}

    def forward(params: Tensors, x: Tensor) -> Any:
        def backward(upstream: Tensor) -> list[Tensor]:
            # Or XLA would see that it has computed all this before, and keep that.
            again, upstream = xla.optimization_barrier(x, upstream)
            with tf.GradientTape() as tape:
                tape.watch((params, again))
                found = function({**fixed, **params}, again)
            return list(tf.nest.flatten(tape.gradient(found, (params, again), upstream)))

        return function({**fixed, **params}, x), backward

    return tf.custom_gradient(forward)({k: v for k, v in params.items() if k not in fixed}, x)
