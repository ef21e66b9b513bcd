"""`--zeros`: a step rebuilds its rows' edges, and only a sample of their zeros.

The two layers that have a row for each node are then tables, so a step's cost does not grow with
the graph. Each sampled term is weighted so that its mean is the whole one.
"""

import math

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Batch, Model, Options, Param, Tensor, Tensors
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graphs.graph import Graph
from trainshed.data.randomness import generator
from trainshed.jobs.sdne.network import AutoEncoder
from trainshed.jobs.sdne.options import SdneOptions
from trainshed.jobs.sdne.rows import Rows
from trainshed.nn.initializers import uniform, zeros
from trainshed.nn.sparse import gather

_ENCODER, _DECODER, _BIAS = "encoder0.weight", "decoder0.table", "decoder0.bias"


class SampledRows(Rows):
    def __init__(self, graph: Graph):
        super().__init__(graph)
        self._uses = np.maximum(1, np.bincount(graph.neighbors, minlength=graph.nodes))

    def to_encode(self, nodes: Array) -> Batch:
        return _by_table(self.of(nodes), "rows")

    def with_pairs(self, epochs: Epochs, options: Options, step: int, shard: int) -> Batch:
        assert isinstance(options, SdneOptions)
        batch = _by_table(super().with_pairs(epochs, options, step, shard), "all_rows")
        nodes, count = len(self._uses), min(options.zeros, len(self._uses))
        sampled = generator(options.seed, "zeros", step, shard).choice(nodes, count, replace=False)
        decoded = np.concatenate([_columns(batch, "rows"), sampled]).astype(np.int32)
        is_zero = self._block(epochs.examples(step, shard), sampled) == 0
        shares = batch["all_rows.values"] * epochs.steps / self._uses[batch[_ENCODER]]
        return batch | {
            _DECODER: decoded,
            _BIAS: decoded,
            "zeros": (is_zero * batch["mask"][:, None] * (nodes / count)).astype(np.float32),
            "encoder_shares": shares.astype(np.float32),
        }


def _columns(batch: Batch, name: str) -> Array:
    return np.where(batch[f"{name}.values"] != 0, batch[f"{name}.columns"], PADDING)


def _by_table(batch: Batch, name: str) -> Batch:
    """Each entry reads a row of its own, of those that the engine gathers."""
    rows = _columns(batch, name).astype(np.int32)
    return batch | {_ENCODER: rows, f"{name}.columns": np.arange(len(rows), dtype=np.int32)}


class SampledAutoEncoder(AutoEncoder):
    def parameters(self) -> dict[str, Param]:
        shape = nodes, width = self.widths[0], self.widths[1]
        table = Param(shape, uniform(math.sqrt(6 / (nodes + width))), table=True)
        params = {k: v for k, v in super().parameters().items() if k != "decoder0.weight"}
        return params | {
            _ENCODER: table,
            _DECODER: table,
            _BIAS: Param((nodes,), zeros, table=True),
        }

    def last_layer(self, model: Model) -> Array:
        return np.column_stack([model.read(_DECODER), model.read(_BIAS)])

    def _second_order(self, params: Tensors, batch: Tensors, hidden: Tensor) -> Tensor:
        table, bias, edges = params[_DECODER], params[_BIAS], batch["rows.values"].shape[0]
        ones = tf.reduce_sum(gather(hidden, batch["rows.rows"]) * table[:edges], 1) + bias[:edges]
        missed = batch["rows.values"] * self._options.beta * (self._activate(ones) - 1)
        made_up = self._activate(tf.matmul(hidden, table[edges:], transpose_b=True) + bias[edges:])
        return tf.reduce_sum(tf.square(missed)) + tf.reduce_sum(batch["zeros"] * tf.square(made_up))

    def _size(self, params: Tensors, batch: Tensors) -> Tensor:
        count = batch["zeros"].shape[1]
        decoder = sum(tf.nn.l2_loss(params[name][-count:]) for name in (_DECODER, _BIAS))
        encoder = tf.reduce_sum(batch["encoder_shares"][:, None] * tf.square(params[_ENCODER])) / 2
        return super()._size(params, batch) + encoder + decoder * (self.widths[0] / count)
