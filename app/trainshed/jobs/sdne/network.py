"""The auto-encoder and its losses. `decoder{n}` mirrors `encoder{n}`, with weights of its own."""

import itertools
import math

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Model, Param, Tensor, Tensors, Term, Terms
from trainshed.contract.layer_options import widths
from trainshed.jobs.sdne.options import SdneOptions
from trainshed.nn.initializers import constant, glorot
from trainshed.nn.layers import dense, dense_parameters
from trainshed.nn.sparse import Sparse

_ACTIVATIONS = {
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "leaky_relu": tf.nn.leaky_relu,
}


def _glorot_for_sigmoid(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """A sigmoid's slope is a quarter. Without this, little passes through a second layer."""
    return 4 * glorot(random, shape)


class AutoEncoder:
    def __init__(self, options: SdneOptions, nodes: int, density: float):
        self._options, self._activate = options, _ACTIVATIONS[options.activation]
        self.widths = [nodes, *widths(options.hidden), options.dim]
        self._density = density
        self.layers = range(len(self.widths) - 1)

    def parameters(self) -> dict[str, Param]:
        o, params = self._options, dict[str, Param]()
        for n, (below, above) in enumerate(itertools.pairwise(self.widths)):
            init = _glorot_for_sigmoid if n and o.activation == "sigmoid" else glorot
            params |= dense_parameters(f"encoder{n}", below, above, init)
            params |= dense_parameters(f"decoder{n}", above, below, init)
        if o.pretrain_epochs:  # or the first RBM spends its hidden units on how rare edges are
            log_odds = math.log(self._density / (1 - self._density))
            params["decoder0.bias"] = Param((self.widths[0],), constant(log_odds))
        return params

    def encode(self, params: Tensors, h: Sparse | Tensor) -> Tensor:
        for n in self.layers:
            h = self._activate(h @ params[f"encoder{n}.weight"] + params[f"encoder{n}.bias"])
        return h

    def _decode(self, params: Tensors, h: Tensor) -> Tensor:
        """All but the last layer."""
        for n in reversed(self.layers[1:]):
            h = self._activate(dense(params, f"decoder{n}", h))
        return h

    def last_hidden(self, params: Tensors, codes: Tensor) -> Tensor:
        """With a column of ones, for `last_layer`'s biases."""
        return tf.pad(self._decode(params, codes), [[0, 0], [0, 1]], constant_values=1)

    def last_layer(self, model: Model) -> Array:
        return np.column_stack([model.read("decoder0.weight").T, model.read("decoder0.bias")])

    def _second_order(self, params: Tensors, batch: Tensors, hidden: Tensor) -> Tensor:
        rows = Sparse.of(batch, "rows", hidden.shape[0]).to_dense(self.widths[0])
        rebuilt = self._activate(dense(params, "decoder0", hidden))
        errors = (rebuilt - rows) * (1 + (self._options.beta - 1) * rows)
        return tf.reduce_sum(batch["mask"][:, None] * tf.square(errors))

    def _size(self, params: Tensors, batch: Tensors) -> Tensor:
        dense_names = (name for name, param in self.parameters().items() if not param.table)
        return sum(tf.nn.l2_loss(params[name]) for name in dense_names)

    def loss(self, params: Tensors, batch: Tensors) -> Terms:
        """The paper's sums, each divided by the number of nodes in the batch."""
        o, (own, everyone) = self._options, batch["pairs"].shape
        codes = self.encode(params, Sparse.of(batch, "all_rows", everyone))
        second_order = self._second_order(params, batch, self._decode(params, codes[:own]))

        lengths = tf.reduce_sum(tf.square(codes), axis=1)
        products = tf.matmul(codes[:own], codes, transpose_b=True)
        first_order = tf.reduce_sum(batch["pairs"] * (lengths[:own, None] + lengths - 2 * products))

        count = tf.reduce_sum(batch["mask"])
        return {
            "second_order": Term(second_order, count, o.gamma),
            "first_order": Term(first_order, count, o.alpha),
            "penalty": Term(
                self._size(params, batch), 1, o.reg / min(o.batch_size, self.widths[0])
            ),
        }
