"""Initial values, drawn on the host so that they do not depend on the device."""

import math

import numpy as np

from trainshed.contract import Array, Initializer
from trainshed.kernels import host


def constant(value: float) -> Initializer:
    return lambda _, shape: np.full(shape, value, np.float32)


def normal(deviation: float) -> Initializer:
    return lambda random, shape: deviation * host.standard_normal(random, shape)


def uniform(limit: float) -> Initializer:
    return lambda random, shape: limit * (2 * random.random(shape, np.float32) - 1)


def glorot(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return uniform(math.sqrt(6 / (shape[-2] + shape[-1])))(random, shape)


zeros = constant(0)
ones = constant(1)
