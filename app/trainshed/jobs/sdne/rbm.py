"""Pretraining: each encoder layer, lowest first, is trained as a restricted Boltzmann machine."""

from dataclasses import dataclass

import tensorflow as tf

from trainshed.contract import Array, Model, Tensor, Tensors, Term, Terms
from trainshed.nn.dropout import random_bits
from trainshed.nn.sparse import Sparse


def sample(logits: Tensor, key: Tensor, name: str) -> Tensor:
    """Binary states, through which no gradient flows."""
    bits = tf.bitwise.right_shift(random_bits(list(logits.shape), key, name), 8)
    return tf.cast(tf.cast(bits, tf.float32) < tf.sigmoid(logits) * 2**24, tf.float32)


@dataclass(frozen=True)
class Rbm:
    """Its weights and hidden bias are the encoder layer's; its visible bias is the mirror's."""

    layer: int
    nodes: int

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        """CD-1 is the gradient of the data's free energy less that of its reconstruction."""
        mask = batch["mask"]
        below = Sparse.of(batch, "rows", mask.shape[0])
        for n in range(self.layer):
            below = sample(_upward(params, n, below), key, f"below{n}")
        data = below.to_dense(self.nodes) if isinstance(below, Sparse) else below
        weight, bias = params[f"encoder{self.layer}.weight"], params[f"decoder{self.layer}.bias"]

        data_up = _upward(params, self.layer, below)
        hidden = sample(data_up, key, "hidden")
        echo = sample(tf.matmul(hidden, weight, transpose_b=True) + bias, key, "visible")
        echo_up = _upward(params, self.layer, echo)

        gap = _free_energy(data, bias, data_up) - _free_energy(echo, bias, echo_up)
        errors = tf.reduce_sum(tf.square(data - echo), axis=1)
        return {
            "free_energy_gap": Term(tf.reduce_sum(mask * gap), tf.reduce_sum(mask)),
            "reconstruction": Term(tf.reduce_sum(mask * errors), tf.reduce_sum(mask), scale=0),
        }

    def unroll(self, model: Model) -> dict[str, Array]:
        return {f"decoder{self.layer}.weight": model.read(f"encoder{self.layer}.weight").T}


def _upward(params: Tensors, layer: int, visible: Sparse | Tensor) -> Tensor:
    return visible @ params[f"encoder{layer}.weight"] + params[f"encoder{layer}.bias"]


def _free_energy(visible: Tensor, bias: Tensor, upward: Tensor) -> Tensor:
    return -tf.reduce_sum(visible * bias, axis=1) - tf.reduce_sum(tf.nn.softplus(upward), axis=1)
