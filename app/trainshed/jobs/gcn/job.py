"""The job, its two tasks, the network, and what the network reads."""

import itertools
import logging
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Figures,
    Model,
    Param,
    Selection,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.contract.file_options import NodePredictOptions
from trainshed.contract.options import widths
from trainshed.data import portable
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.features import (
    FEATURES_FILE,
    Features,
    load_features,
    read_user_features,
    save_features,
)
from trainshed.data.nodes.node_index import read_node_list
from trainshed.data.nodes.numbers import task_of
from trainshed.data.randomness import generator, key, streams
from trainshed.data.readers.inputs import input_of
from trainshed.jobs.common.graph.graph_job import GraphJob
from trainshed.jobs.common.graph.label_blend import LabelBlend, OutputsOf
from trainshed.jobs.common.graph.node_classes import NodeClasses
from trainshed.jobs.common.graph.node_numbers import NodeNumbers
from trainshed.jobs.common.graph.node_targets import LabelFiles, NodeTargets
from trainshed.jobs.gcn.options import GcnOptions
from trainshed.jobs.gcn.subgraphs import FixedNeighborhood, Neighborhoods, Operands, WholeGraph
from trainshed.nn.dropout import dropout
from trainshed.nn.layers import dense, dense_parameters
from trainshed.nn.sparse import Sparse, gather

log = logging.getLogger(__name__)
_RANDOM_WIDTH = 128


class Gcn(GraphJob):
    options: GcnOptions
    refreshes_export = False

    def __init__(self, options: GcnOptions, workspace: Workspace):
        o = options.suited_to_task(workspace.unset)
        super().__init__(o, workspace)
        if options.task is None and o.labels:
            task = task_of(input_of(o, "labels"), self.ids)
            o = options.replace(task=task).suited_to_task(workspace.unset)
        self.node_axes = {"layer0.weight": 0} if feature_type(o) == "adjacency" else {}
        files = LabelFiles(o, self.ids, self.ancestors)
        features = saved_features(o, self.graph, files, workspace)
        adjacency = normalized_adjacency(self.graph)
        self._widths = [features.shape[1], *widths(o.hidden), o.dim]

        given = self.features = features if feature_type(o) == "attribute" else None
        self.targets: NodeTargets | None = None
        self.task: Supervised | Reconstruct = Reconstruct(adjacency, o.seed)
        self._blend: LabelBlend | None = None
        if o.learns_labels:
            self.labels = None  # a probe of labels that were trained on would flatter
            kind = NodeNumbers if o.task == "regression" else NodeClasses
            self.targets = kind(files, given, workspace)
            self.task = Supervised(self.targets, o.dim)
            o = o.replace(blend=self.targets.blends(o.blend, self.graph))
            self._blend = self.targets.blend(self.graph, given) if o.blend else None
        counted = workspace.asset("examples.txt", lambda path: path.write_text(str(len(self.task))))
        self._examples = int(counted.read_text())
        self.options = o.suited_to_size(self._examples, workspace.unset)
        self.fit_to_parent(ignored=["features"] if given is None else [])

        graph = adjacency, features, len(self._widths) - 1
        is_full_batch = self.options.batch_size >= self._examples
        self.subgraphs = WholeGraph(*graph) if is_full_batch else Neighborhoods(*graph)
        self._training_subgraphs: WholeGraph | Neighborhoods | FixedNeighborhood = self.subgraphs
        if is_full_batch and (targets := self.targets):
            roots = workspace.asset("roots.npy", lambda path: np.save(path, targets.train))
            self._training_subgraphs = FixedNeighborhood(*graph, np.load(roots))
        self._step = lru_cache(maxsize=4)(self._all_shards)

    def parameters(self) -> dict[str, Param]:
        return layer_parameters(self._widths) | self.task.parameters()

    def constants(self) -> Batch:
        return self.subgraphs.constants() | self._training_subgraphs.constants()

    def epoch_size(self) -> int:
        self.check_scored_inputs()
        return len(self.task)

    def batch(self, step: int, shard: int) -> Batch:
        return self._step(step)[shard]

    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(self._examples, self.options)

    def _all_shards(self, step: int) -> list[Batch]:
        """They are made together because they must be padded alike."""
        shards = [
            self.task.batch(self._epochs.examples(step, n), self._epochs.serials(step, 1, n)[0])
            for n in range(self.options.shards)
        ]
        subgraphs = self._training_subgraphs.batches([roots for roots, _ in shards])
        return [graph | targets for graph, (_, targets) in zip(subgraphs, shards, strict=True)]

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        operands = self._training_subgraphs.operands(params, batch)
        return self.task.loss(params, embed(params, operands, self.options.dropout, key), batch)

    def forward(self, params: Tensors, batch: Tensors) -> Tensors:
        vectors = embed(params, self.subgraphs.operands(params, batch), 0, None)
        if isinstance(self.task, Supervised):
            return {"vectors": vectors, "logits": self.task.logits(params, vectors)}
        return {"vectors": vectors}

    def outputs(self, model: Model, name: str, nodes: Array | None = None) -> Iterator[Array]:
        """One of `forward`'s, for some nodes or all, in slices."""
        nodes = np.arange(len(self.ids)) if nodes is None else nodes
        size = self.subgraphs.roots_at_once
        # With one shape for any set of nodes, the whole graph's program is compiled once.
        pieces = [nodes[first : first + size] for first in range(0, len(nodes), size)]
        padded = (np.pad(piece, (0, size - len(piece)), "edge") for piece in pieces)
        results = model.run(self.forward, (self.subgraphs.batches([roots])[0] for roots in padded))
        for piece, result in zip(pieces, results, strict=True):
            yield result[name][: len(piece)]

    def vectors(self, model: Model) -> Iterator[Array]:
        return self.outputs(model, "vectors")

    def _logits(self, model: Model, nodes: Array | None = None) -> Array:
        return np.concatenate(list(self.outputs(model, "logits", nodes)))

    def _answers(self, model: Model) -> OutputsOf:
        if self._blend:
            return self._blend.of_all(self._logits(model))
        return partial(self._logits, model)

    def _all_answers(self, model: Model) -> Array:
        return self._answers(model)(np.arange(len(self.ids)))

    def selection(self) -> Selection | None:
        return (
            self.targets.selection(self._logits if self._blend else None) if self.targets else None
        )

    def evaluate(self, model: Model) -> dict[str, float]:
        scores = self.targets.scores(self._answers(model)) if self.targets else {}
        return scores | super().evaluate(model)

    def baselines(self) -> dict[str, Baseline]:
        return super().baselines() | (self.targets.baselines(self.graph) if self.targets else {})

    def export(self, model: Model, folder: Path) -> None:
        super().export(model, folder)
        if self.targets:
            self.targets.write_predictions(self._all_answers(model), folder)

    def figures(self, model: Model) -> Figures:
        if self.targets:
            return self.targets.figures(lambda nodes: self._answers(model)(nodes))
        return super().figures(model)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        if not (targets := self.targets):
            return {}

        def as_saved_model(model: Model, folder: Path) -> None:
            targets.write_saved_model(self._all_answers(model), folder)

        return {"savedmodel": as_saved_model}

    def predict(self, model: Model, request: NodePredictOptions) -> Iterator[str]:
        if not self.targets:
            return super().predict(model, request)
        rows = read_node_list(input_of(request, "data"), self.ids)
        ids = [self.ids[n] for n in rows]
        return self.targets.lines(ids, self._answers(model)(rows), request)


class Supervised:
    """An example is a labelled node of the training split."""

    def __init__(self, targets: NodeTargets, dim: int):
        self.targets, self._dim = targets, dim

    def __len__(self) -> int:
        return len(self.targets.train)

    def parameters(self) -> dict[str, Param]:
        return dense_parameters("classifier", self._dim, self.targets.width)

    def batch(self, examples: Array, serials: Array) -> tuple[Array, Batch]:
        nodes = self.targets.train[examples]
        return nodes, self.targets.batch(np.where(examples == PADDING, PADDING, nodes))

    def logits(self, params: Tensors, vectors: Tensor) -> Tensor:
        return dense(params, "classifier", vectors)

    def loss(self, params: Tensors, vectors: Tensor, batch: Tensors) -> Terms:
        return {"loss": self.targets.loss(self.logits(params, vectors), batch)}


class Reconstruct:
    """An example is an edge and a random pair. Both weigh the same, however rare edges are."""

    def __init__(self, adjacency: Any, seed: int):
        self._adjacency, self._stream = adjacency, key(seed, "pairs")

    @cached_property
    def _linked(self) -> Any:
        """Either way, since a dot product has no direction. Each node is linked to itself."""
        return scipy.sparse.csr_array((self._adjacency + self._adjacency.T) > 0)

    @cached_property
    def _edges(self) -> Array:
        return np.stack(scipy.sparse.triu(self._linked, 1).nonzero())

    def __len__(self) -> int:
        return int(self._edges.shape[1])

    def parameters(self) -> dict[str, Param]:
        return {}

    def batch(self, examples: Array, serials: Array) -> tuple[Array, Batch]:
        keys = streams(self._stream, np.stack([2 * serials, 2 * serials + 1]))
        pairs = (keys % np.uint64(self._adjacency.shape[0])).astype(np.int32)
        real = examples != PADDING
        masks = {"is_edge": real, "is_non_edge": real & ~self._linked[pairs[0], pairs[1]]}
        roots = np.concatenate([self._edges[:, examples], pairs]).ravel()
        return roots, {name: mask.astype(np.float32) for name, mask in masks.items()}

    def loss(self, params: Tensors, vectors: Tensor, batch: Tensors) -> Terms:
        source, target, one, other = tf.split(vectors, 4)
        return {
            "edges": _term(tf.reduce_sum(source * target, -1), batch["is_edge"]),
            "non_edges": _term(-tf.reduce_sum(one * other, -1), batch["is_non_edge"]),
        }


def _term(logits: Tensor, mask: Tensor) -> Term:
    """Sigmoid cross-entropy, for logits that should be high."""
    return Term(tf.reduce_sum(mask * tf.nn.softplus(-logits)), tf.reduce_sum(mask))


def layer_parameters(widths: list[int]) -> dict[str, Param]:
    """`widths` run from the features' to the vectors'."""
    params: dict[str, Param] = {}
    for n, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        params |= dense_parameters(f"layer{n}", inputs, outputs)
    return params


def embed(params: Tensors, operands: Operands, rate: float, key: Tensor | None) -> Tensor:
    """The roots' vectors, by H' = ReLU(Â dropout(H) W + b).

    The last layer has no ReLU, or no product of two vectors could be negative.
    """
    h = operands.features
    for n, adjacency in enumerate(operands.adjacencies):
        name = f"layer{n}"
        weight = params[f"{name}.weight"]
        roots = operands.roots if n == len(operands.adjacencies) - 1 else None
        if isinstance(h, Sparse):
            h = _rows(adjacency @ (h.dropout(rate, key, name) @ weight), roots)
        else:
            h = dropout(tf.nn.relu(h) if n else h, rate, key, name)
            # Edges outnumber nodes, so the narrower side is the one to send along them.
            if weight.shape[0] > weight.shape[1]:
                h = _rows(adjacency @ (h @ weight), roots)
            elif roots is not None and roots.shape[0] < adjacency.height:
                h = _rows(adjacency @ h, roots) @ weight
            else:
                h = _rows((adjacency @ h) @ weight, roots)
        h += params[f"{name}.bias"]
    return h


def _rows(h: Tensor, roots: Tensor | None) -> Tensor:
    return h if roots is None else gather(h, roots)


def saved_features(
    options: GcnOptions, graph: Graph, files: LabelFiles, workspace: Workspace
) -> Features:
    """They are kept with the run: vectors are computed from them, not stored in parameters."""

    def write(path: Path) -> None:
        save_features(path, make_features(options, graph, files))

    return load_features(workspace.asset(FEATURES_FILE, write))


def feature_type(options: GcnOptions) -> str:
    return options.feature_type or ("attribute" if options.features else "adjacency")


def normalized_adjacency(graph: Graph) -> Any:
    """D^-1/2 (A + I) D^-1/2, where D holds the row sums of A + I."""
    looped = graph.matrix().astype(np.float64) + scipy.sparse.eye_array(graph.nodes)
    scale = scipy.sparse.diags_array(portable.power(looped.sum(axis=1), -0.5))
    return scipy.sparse.csr_array(scale @ looped @ scale, dtype=np.float32).sorted_indices()


def make_features(options: GcnOptions, graph: Graph, files: LabelFiles) -> Features:
    kind = feature_type(options)
    if kind == "attribute":
        learnt = files.of_task(options.task)
        features = read_user_features(input_of(options, "features"), graph.ids, learnt)
    else:
        level = logging.WARNING if options.features else logging.INFO
        log.log(level, "Using %s features, not a file of --features.", kind)
        features = _from_the_graph(kind, graph, options.seed)
    return normalized(features) if options.normalize else features


def _from_the_graph(kind: str, graph: Graph, seed: int) -> Features:
    if kind == "random":
        return generator(seed, "features").random((graph.nodes, _RANDOM_WIDTH), np.float32)
    if kind == "degree":
        return graph.degrees.astype(np.float32)[:, None]
    return graph.matrix()


def normalized(features: Features) -> Features:
    """Sparse rows get length 1. Dense columns are standardised, then scaled to match that."""
    exact = features.astype(np.float64)
    if scipy.sparse.issparse(exact):
        exact.data /= np.repeat(_or_one(np.sqrt((exact**2).sum(axis=1))), np.diff(exact.indptr))
    else:
        exact -= exact.mean(axis=0)
        exact /= _or_one(exact.std(axis=0)) * np.sqrt(exact.shape[1])
    return exact.astype(np.float32)


def _or_one(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)
