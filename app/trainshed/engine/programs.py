"""The two kinds of function that the engine builds.

All arithmetic happens in `compiled` programs, whose boundaries are the same on any hardware.
`wiring` only moves tensors between them. Outside XLA, even a sum has no fixed order.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def wiring(function: Callable[..., Any]) -> Any:
    return tf.function(function, autograph=False)


def wiring_any_shape(function: Callable[..., Any]) -> Any:
    return tf.function(function, autograph=False, reduce_retracing=True)
