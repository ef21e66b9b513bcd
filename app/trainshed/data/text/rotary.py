"""The frequencies of rotary positions, which models compute with and GGUF files record."""

import numpy as np

from trainshed.contract import Array
from trainshed.contract.architecture import Llama
from trainshed.data import portable


def unscaled_frequencies(llama: Llama) -> Array:
    return portable.power(llama.rope_base, -np.arange(0, llama.head_size, 2) / llama.head_size)


def frequency_divisors(llama: Llama) -> Array:
    plain = unscaled_frequencies(llama)
    return llama.rope_scaling.divisors(plain) if llama.rope_scaling else np.ones_like(plain)
