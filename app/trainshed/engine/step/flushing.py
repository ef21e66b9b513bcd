"""Keeps an optimizer's numbers away from 2^-126, under which processors flush results to zero.

x86 asks whether a result is under it after rounding, and Arm before. Whatever decays would pass
through there, so it is flushed earlier, by a comparison that is the same on both. adam.cc does
the same.
"""

import tensorflow as tf

from trainshed.contract import Tensor

LEAST = 2.0**-64
LEAST_SQUARE = 2.0**-120  # its root is far too small to change any usual epsilon


def flushed(x: Tensor, least: float = LEAST) -> Tensor:
    """A NaN comes through."""
    return tf.where(tf.abs(x) < least, 0.0, x)
