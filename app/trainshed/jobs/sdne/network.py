"""The auto-encoder, its batches of sparse adjacency rows, and its pretraining.

`decoder{n}` mirrors `encoder{n}`, with weights of its own. Under `--zeros` a step rebuilds its
rows' edges, and only a sample of their zeros. The two layers that have a row for each node are then
tables, so a step's cost does not grow with the graph. Each sampled term is weighted so that its
mean is the whole one.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.contract import Array, Batch, Model, Options, Param, Tensor, Tensors, Term, Terms
from trainshed.contract.options import widths
from trainshed.data import portable
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graphs.graph import Graph
from trainshed.data.randomness import generator
from trainshed.jobs.sdne.options import SdneOptions
from trainshed.nn.dropout import random_bits
from trainshed.nn.initializers import constant, glorot, uniform, zeros
from trainshed.nn.layers import dense, dense_parameters
from trainshed.nn.sparse import Sparse, entries, gather

_ACTIVATIONS = {
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "leaky_relu": tf.nn.leaky_relu,
}
_ENCODER, _DECODER, _BIAS = "encoder0.weight", "decoder0.table", "decoder0.bias"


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
            log_odds = float(portable.log(self._density / (1 - self._density)))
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


class Rows:
    def __init__(self, graph: Graph):
        # With an empty last row and column, PADDING picks a node that has no edge.
        self._weights = graph.matrix().copy()
        self._weights.resize((graph.nodes + 1,) * 2)
        self._weights.data /= self._weights.data.mean(dtype=np.float64)
        self._binary = scipy.sparse.csr_array(self._weights > 0, dtype=np.float32)
        self._degrees = np.diff(self._binary.indptr)

    def of(self, nodes: Array, name: str = "rows", room: int | None = None) -> Batch:
        return entries(name, self._binary[nodes], room or self._room([nodes]))

    def to_encode(self, nodes: Array) -> Batch:
        return self.of(nodes)

    def alone(self, epochs: Epochs, options: Options, step: int, shard: int) -> Batch:
        """The shard's `rows`, and their `mask`."""
        return self._own(_nodes_by_shard(epochs, options, step), shard)

    def with_pairs(self, epochs: Epochs, options: Options, step: int, shard: int) -> Batch:
        """Also the whole step's rows, the shard's own first, and the edges from its own to those.

        Each pair thus belongs to one shard, and the loss is the same for any number of shards.
        """
        shards = _nodes_by_shard(epochs, options, step)
        everyone = np.concatenate(shards[shard:] + shards[:shard])
        pairs = {"pairs": self._block(shards[shard], everyone)}
        return self._own(shards, shard) | self.of(everyone, "all_rows") | pairs

    def _block(self, nodes: Array, others: Array) -> Array:
        """The weights between them. SciPy would take a pass over all nodes to pick the columns."""
        edges, order = self._weights[nodes].tocoo(), np.argsort(others)
        places = order[np.minimum(others[order].searchsorted(edges.col), len(others) - 1)]
        found, block = others[places] == edges.col, np.zeros((len(nodes), len(others)), np.float32)
        block[edges.row[found], places[found]] = edges.data[found]
        return block

    def _own(self, shards: list[Array], shard: int) -> Batch:
        mask = (shards[shard] != PADDING).astype(np.float32)
        return self.of(shards[shard], room=self._room(shards)) | {"mask": mask}

    def _room(self, groups: list[Array]) -> int:
        """Twice the usual number of entries, or a power of four times that, for few shapes."""
        usual = 2 * math.ceil(len(groups[0]) * self._degrees.mean())
        needed = max(usual, *(int(self._degrees[nodes].sum()) for nodes in groups))
        doublings = (math.ceil(needed / usual) - 1).bit_length()
        return int(usual << (doublings + doublings % 2))


def _nodes_by_shard(epochs: Epochs, options: Options, step: int) -> list[Array]:
    return [epochs.examples(step, shard) for shard in range(options.shards)]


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


def sample(logits: Tensor, key: Tensor, name: str) -> Tensor:
    """Binary states, through which no gradient flows."""
    bits = tf.bitwise.right_shift(random_bits(list(logits.shape), key, name), 8)
    return tf.cast(tf.cast(bits, tf.float32) < tf.sigmoid(logits) * 2**24, tf.float32)


@dataclass(frozen=True)
class Rbm:
    """A restricted Boltzmann machine, as which each encoder layer is pretrained, lowest first.

    Its weights and hidden bias are the encoder layer's; its visible bias is the mirror's.
    """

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
