"""Rotary positions (Su et al. 2021). A head's first half is paired with its second."""

import functools
import math

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Tensor
from trainshed.contract.architecture import Llama
from trainshed.data import portable
from trainshed.kernels import calls

Turns = tuple[Tensor, Tensor]  # cosines and sines: [batch, time, pairs]


@functools.cache
def _tables(llama: Llama, context: int) -> tuple[Array, Array]:
    """The angles are rounded to float32, as they were when published models trained."""
    frequencies = (llama.unscaled_frequencies / llama.frequency_divisors).astype(np.float32)
    angles = np.arange(context, dtype=np.float32)[:, None] * frequencies
    cosines, sines = (portable.each(f, angles).astype(np.float32) for f in (math.cos, math.sin))
    return cosines, sines


def turns_at(positions: Tensor, llama: Llama, context: int) -> Turns:
    cosines, sines = (tf.gather(table, positions) for table in _tables(llama, context))
    return cosines, sines


def rotate(x: Tensor, turns: Turns, heads: int) -> Tensor:
    """Turns the first `heads` heads of [batch, time, width], and leaves the rest alone."""
    if calls.active():

        def turned(direction: int, x: Tensor) -> Tensor:
            return calls.call("rotary", [x, *turns], [x.shape], heads=heads, direction=direction)[0]

        return tf.custom_gradient(lambda x: (turned(1, x), functools.partial(turned, -1)))(x)
    cosines, sines = (part[:, :, None] for part in turns)
    width = 2 * heads * cosines.shape[-1]
    a, b = tf.unstack(tf.reshape(x[..., :width], [*x.shape[:2], heads, 2, -1]), axis=3)
    pairs = tf.stack([a * cosines - b * sines, b * cosines + a * sines], axis=3)
    return tf.concat([tf.reshape(pairs, [*x.shape[:2], width]), x[..., width:]], axis=2)
