"""The cosines and sines of rotary positions."""

import functools

import numpy as np

from trainshed.contract import Array
from trainshed.contract.architecture import Llama
from trainshed.data import portable
from trainshed.data.text.rotary import frequency_divisors, unscaled_frequencies


@functools.cache
def turn_tables(llama: Llama, context: int) -> tuple[Array, Array]:
    """The angles are rounded to float32, as they were when published models trained."""
    frequencies = (unscaled_frequencies(llama) / frequency_divisors(llama)).astype(np.float32)
    angles = np.arange(context, dtype=np.float32)[:, None] * frequencies
    return portable.cos(angles).astype(np.float32), portable.sin(angles).astype(np.float32)
