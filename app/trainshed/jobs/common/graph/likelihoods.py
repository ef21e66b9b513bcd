"""How a model's outputs, [nodes, columns], stand for one class, several classes or a number."""

from typing import Protocol

import numpy as np

from trainshed.contract import Array
from trainshed.data import portable

_RAREST = 1e-3  # so that no one source can rule a class out


class Likelihood(Protocol):
    def expected(self, outputs: Array) -> Array:
        """The mean of the targets that these outputs stand for."""

    def outputs_for(self, expected: Array) -> Array:
        """The inverse of `expected`."""

    def losses(self, outputs: Array, targets: Array) -> Array:
        """Their gradient is `expected(outputs) - targets`."""

    def slope(self, expected: Array, direction: Array) -> Array:
        """How `expected` changes as the outputs move in a direction."""


class OneClass:
    def expected(self, outputs: Array) -> Array:
        return portable.exp(portable.log_softmax(outputs))

    def outputs_for(self, expected: Array) -> Array:
        return portable.log(expected + _RAREST)

    def losses(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(-portable.log_softmax(outputs) * targets)

    def slope(self, expected: Array, direction: Array) -> Array:
        return np.asarray(expected * (direction - (expected * direction).sum(1, keepdims=True)))


class SeveralClasses:
    def expected(self, outputs: Array) -> Array:
        return portable.sigmoid(outputs)

    def outputs_for(self, expected: Array) -> Array:
        return portable.log((expected + _RAREST) / (1 - expected + _RAREST))

    def losses(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(portable.softplus(outputs) - targets * outputs)

    def slope(self, expected: Array, direction: Array) -> Array:
        return np.asarray(expected * (1 - expected) * direction)


class OneNumber:
    """Standardised."""

    def expected(self, outputs: Array) -> Array:
        return outputs

    def outputs_for(self, expected: Array) -> Array:
        return expected

    def losses(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(np.square(outputs - targets) / 2)

    def slope(self, expected: Array, direction: Array) -> Array:
        return direction
