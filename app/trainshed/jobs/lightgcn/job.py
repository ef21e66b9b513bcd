import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Model,
    Param,
    Selection,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.read.held_links import HeldLinks
from trainshed.data.graphs.sample.link_split import without_pairs
from trainshed.data.nodes.features import FEATURES_FILE, load_features, save_features
from trainshed.data.randomness import generator, key, streams
from trainshed.errors import UsageError
from trainshed.jobs.common.graph.added_rules import (
    best_weight,
    covariance,
    graph_filter,
    spreads,
    with_rule,
)
from trainshed.jobs.common.graph.graph_job import GraphJob
from trainshed.jobs.common.graph.link_scores import LinkScores, ranked
from trainshed.jobs.common.graph.node_search import LinkFunction
from trainshed.jobs.common.graph.priors import Priors
from trainshed.jobs.lightgcn.cold_items import COLD_METRICS, ColdItems, links_to
from trainshed.jobs.lightgcn.inputs import read_inputs
from trainshed.jobs.lightgcn.options import LightgcnOptions
from trainshed.jobs.lightgcn.temperature import suited_temperature
from trainshed.kernels import host
from trainshed.nn.initializers import normal
from trainshed.nn.skipgram import softplus
from trainshed.nn.softmax import output_loss
from trainshed.nn.sparse import Sparse, entries, lookup
from trainshed.scoring.links import TOP_METRICS, TopRanking, top_baselines
from trainshed.scoring.top import unit_length

log = logging.getLogger(__name__)
_STEPS_AN_EPOCH = 20  # each passes over the whole graph, so their number must not grow with it
_MOST_GROUPS = 16
_RULE_WEIGHTS = (
    1 / 8,
    0,
    1 / 16,
    1 / 4,
    1 / 2,
    2,
    8,
)  # against the model's. The first is the usual one
_SAMPLED = 10_000


class Lightgcn(GraphJob):
    options: LightgcnOptions
    link_metrics = (*GraphJob.link_metrics, *COLD_METRICS)

    def __init__(self, options: LightgcnOptions, workspace: Workspace):
        share = options.valid_share if options.select_every else 0
        super().__init__(options, workspace, share)
        self.node_axes = {"embeddings": 0}
        self._graph = without_pairs(self.graph, self.held["val"])
        if "batch_size" in workspace.unset:
            size = max(options.batch_size, math.ceil(self._graph.edges / _STEPS_AN_EPOCH))
            self.options = options.replace(batch_size=size)
        if workspace.is_new and "temperature" in workspace.unset and not options.init:
            given = options.temperature, self._graph, self._pairs[0][:, 0], options.seed
            self.options = self.options.replace(temperature=suited_temperature(*given))
        self.fit_to_parent(ignored=["features"] if options.counts else ["features", "weights"])
        self._epochs = Epochs(self._graph.edges, self.options)
        groups = self._epochs.shard_size / (options.group_size or math.inf)
        self._groups = min(_MOST_GROUPS, max(1, round(groups)))
        self._chosen: dict[bytes, float] = {}  # the rule's weight, for the last vectors that asked

    def read_graph(self) -> Graph:
        graph, attributes = read_inputs(self.options)
        if attributes is not None:
            self._workspace.asset(FEATURES_FILE, lambda path: save_features(path, attributes))
        return graph

    def draw_test_pairs(self) -> Array:
        o, graph = self.options, self._read
        if not o.hold_out_items:
            return super().draw_test_pairs()
        items = np.flatnonzero(np.diff(self._attributes.indptr) * graph.degrees)
        if (count := max(1, round(o.hold_out_items * len(items)))) >= len(items):
            raise UsageError("--hold-out-items leaves no item that has attributes to train on.")
        held = generator(o.seed, "items").permutation(items)[:count]
        pairs = links_to(held, graph)
        log.info("Held out %s items, with all their %s links.", f"{count:,}", f"{len(pairs):,}")
        return pairs

    @cached_property
    def links(self) -> LinkScores | None:
        """Items that are held out whole are ranked by `_cold_ranking` alone."""
        o = self.options
        return None if o.hold_out_items and not (o.test or o.by_time) else super().links

    @cached_property
    def _attributes(self) -> Any:
        return load_features(self._workspace.assets / FEATURES_FILE)

    @cached_property
    def _cold(self) -> ColdItems | None:
        is_kept = (self._workspace.assets / FEATURES_FILE).exists()
        return ColdItems(self._attributes, self.graph, self.schema) if is_kept else None

    def parameters(self) -> dict[str, Param]:
        return {"embeddings": Param((self._graph.nodes, self.options.dim), normal(0.1))}

    def constants(self) -> Batch:
        graphs = {"training": self._graph, "whole": self.graph}
        return {k: v for name, g in graphs.items() for k, v in entries(name, self._step(g)).items()}

    def _links(self, graph: Graph) -> Any:
        return (graph if self.options.counts else replace(graph, weights=None)).matrix()

    def _step(self, graph: Graph) -> Any:
        """D^-1/2 A D^-1/2."""
        links, sources = self._links(graph), graph.sources()
        degrees = np.bincount(sources, links.data, graph.nodes)
        scale = 1 / np.sqrt(np.where(degrees > 0, degrees, 1))
        weights = (scale[sources] * scale[graph.neighbors] * links.data).astype(np.float32)
        return replace(graph, weights=weights).matrix()

    def epoch_size(self) -> int:
        self.check_scored_inputs()
        return self._graph.edges

    @cached_property
    def _pairs(self) -> tuple[Array, Array | None]:
        """And their weights, if those differ."""
        edges = np.column_stack([self._graph.sources(), self._graph.neighbors])
        is_forward, weights = self.schema.is_forward(edges), self._graph.weights
        if weights is None or not self.options.counts:
            return edges[is_forward], None
        return edges[is_forward], weights[is_forward] / weights.max()

    @cached_property
    def _negatives(self) -> Array:
        """What they are drawn from: no item that is only in the catalogue."""
        items = np.r_[self.schema.types.rows(self.options.types[1])]
        return np.asarray(items[~self._cold.is_cold[items]] if self._cold else items)

    def batch(self, step: int, shard: int) -> Batch:
        numbers, (pairs, weights) = self._epochs.examples(step, shard), self._pairs
        users, items = pairs[numbers].T
        count = self._groups * self.options.negatives
        draws = streams(key(self.options.seed, "noise", step, shard), np.arange(count))
        negatives = self._negatives[draws % np.uint64(len(self._negatives))]
        candidates = np.concatenate([np.where(numbers == PADDING, PADDING, items), negatives])
        batch = {"users": users, "candidates": candidates.astype(np.int32)}
        return batch if weights is None else batch | {"weights": weights[numbers]}

    def _propagated(self, params: Tensors, graph: str) -> Tensor:
        adjacency = Sparse.of(params, graph, self._graph.nodes)
        total = layer = params["embeddings"]
        for _ in range(self.options.layers):
            layer = adjacency @ layer
            total += layer
        return total * (1 / (1 + self.options.layers))

    def _scaled(self, vectors: Tensor) -> Tensor:
        if self.options.loss == "pairwise":
            return vectors
        return vectors / tf.sqrt(tf.reduce_sum(tf.square(vectors), 1, keepdims=True) + 1e-12)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        o, count = self.options, batch["users"].shape[0]
        rows = tf.concat([batch["users"], tf.maximum(batch["candidates"], 0)], 0)
        vectors = self._scaled(lookup(self._propagated(params, "training"), rows))
        users, items, noise = tf.split(vectors, [count, count, self._groups * o.negatives])
        real = tf.cast(batch["candidates"][:count] != PADDING, tf.float32)
        real = real * batch["weights"] if "weights" in batch else real
        sizes = [len(own) for own in np.array_split(range(count), self._groups)]
        groups = zip(
            *(tf.split(own, sizes) for own in (users, items, real)),
            tf.split(noise, self._groups),
            strict=True,
        )
        summed = self._softmax_loss if o.loss == "softmax" else _pairwise_loss
        terms = {
            "loss": Term(reduce(tf.add, [summed(*own) for own in groups]), tf.reduce_sum(real))
        }
        if o.loss == "softmax":
            return terms
        squares = tf.reduce_sum(tf.square(lookup(params["embeddings"], rows)), 1) / 2
        each = squares[:count] + squares[count : 2 * count] + tf.reduce_mean(squares[2 * count :])
        return terms | {"penalty": Term(tf.reduce_sum(real * each), tf.reduce_sum(real), o.penalty)}

    def _softmax_loss(self, users: Tensor, items: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
        users *= 1 / self.options.temperature
        # The kernel's loss is the log of the negatives' sum, less the first one's score.
        sums, _ = output_loss(
            users, noise, tf.zeros(users.shape[0], tf.int32), weights, transposed=True
        )
        return tf.reduce_sum(weights * tf.reduce_sum(users * (noise[0] - items), 1)) + sums

    def forward(self, params: Tensors, batch: Tensors) -> Tensors:
        return {
            name: self._scaled(self._propagated(params, name)) for name in ("training", "whole")
        }

    def vectors(self, model: Model) -> Iterator[Array]:
        return (self._placed(outputs["whole"]) for outputs in model.run(self.forward, [{}]))

    def _placed(self, rows: Array) -> Array:
        return self._cold.placed(rows) if self._cold else rows

    def _rule_of(self, graph: Graph) -> tuple[Array, Array]:
        """The filter's query and candidate for every node. A user's follow from their items'."""
        is_user = np.isin(
            np.arange(graph.nodes), np.r_[self.schema.types.rows(self.options.types[0])]
        )
        links = scipy.sparse.csr_array(self._links(graph) * is_user[:, None])
        links.eliminate_zeros()
        queries, candidates = graph_filter(links, self.options.dim, self.options.seed)
        means = scipy.sparse.csr_array(links / np.maximum(links.sum(axis=1), 1e-30)[:, None])
        of_users = host.sparse_product(means, queries)
        # So that a basket's mean query is about as long as a user's.
        usual = np.linalg.norm(of_users[np.diff(links.indptr) > 0], axis=1).mean()
        return (
            unit_length(of_users) + queries / usual,
            host.sparse_product(means, candidates) + candidates,
        )

    @cached_property
    def _rules(self) -> dict[str, tuple[Array, Array]]:
        whole = self._rule_of(self.graph)
        training = whole if self._graph is self.graph else self._rule_of(self._graph)
        return {"training": training, "whole": whole}

    def _by_weight(self, vectors: Array, graph: str) -> Callable[[float], LinkFunction]:
        """The link function for each weight of the rule."""
        own = LinkFunction.of(vectors, vectors)
        if not self.options.rule:
            return lambda _: own
        pairs = self._pairs[0]
        users, items = (np.unique(ends) for ends in pairs[:: 1 + len(pairs) // _SAMPLED].T)
        spread = spreads(vectors[users], covariance(vectors[items])).mean()
        return lambda weight: with_rule(own, weight * spread, *self._rules[graph])

    def _validated(self, outputs: Batch) -> Callable[[float], LinkFunction]:
        function = self._by_weight(outputs["training"], "training")
        return lambda weight: self._validation_priors.added_to(function(weight))

    def _rule_weight(self, outputs: Batch) -> float:
        if not (self.options.rule and self.selection()):
            return _RULE_WEIGHTS[0]
        if (name := hashlib.sha256(outputs["training"].tobytes()).digest()) not in self._chosen:
            given = self._validated(outputs), self._validation.ranking, self.options.threads or 1
            self._chosen = {name: best_weight(_RULE_WEIGHTS, *given)}
        return self._chosen[name]

    def link_function(self, model: Model) -> LinkFunction:
        [outputs] = model.run(self.forward, [{}])
        chosen = self._by_weight(outputs["whole"], "whole")(self._rule_weight(outputs))
        return self._cold.completed(chosen, self.options) if self._cold else chosen

    @cached_property
    def _validation(self) -> LinkScores:
        held = HeldLinks.of_pairs(self.held["val"], self._graph, self.schema)
        return LinkScores(held, self._graph, self.schema, self.options)

    @cached_property
    def _validation_priors(self) -> Priors:
        """Without the trend, which has counted the validation pairs."""
        return Priors(self.graph, self.schema)

    def selection(self) -> Selection | None:
        """The best of many noisy scores is mostly luck, and the last steps have settled."""
        if not (pairs := len(self.held["val"])):
            return None
        noise = 0.5 / math.sqrt(pairs)  # the most that the standard error of a share can be
        return Selection("val_recall_20", True, self._validate, self.options.reading >= 3, noise)

    def _validate(self, model: Model, *, is_final: bool = False) -> dict[str, float]:
        """Steps are compared at the rule's usual weight, which saves a search at each."""
        [outputs] = model.run(self.forward, [{}])
        weight = self._rule_weight(outputs) if is_final else _RULE_WEIGHTS[0]
        scores = self._validation.of_top(self._validated(outputs)(weight))
        return {f"val_{name}": scores[name] for name in TOP_METRICS}

    @cached_property
    def _cold_ranking(self) -> TopRanking | None:
        asked = self.links.held.asked if self.links else self.held["test"]
        return self._cold.ranking(asked, self.options.seed) if self._cold else None

    def evaluate(self, model: Model) -> dict[str, float]:
        scores = super().evaluate(model)
        if ranking := self._cold_ranking:
            # Without the priors, which put a held-out item last if anyone has disliked it.
            top = ranked(self.link_function(model), ranking, self.options.threads or 1)
            cold = ranking.scores(top)
            scores |= {f"cold_{name}": cold[name] for name in TOP_METRICS}
        return scores | (self._validate(model, is_final=True) if self.selection() else {})

    def baselines(self) -> dict[str, Baseline]:
        found = super().baselines()
        if self._cold and self._cold_ranking:
            found |= self._cold.baselines(self._cold_ranking)
        if self.selection():
            validated = top_baselines([self._validation.of_rules()])
            found |= {f"val_{name}": validated[name] for name in TOP_METRICS}
        return found


def _pairwise_loss(users: Tensor, items: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
    positive = tf.reduce_sum(users * items, 1, keepdims=True)
    losses = softplus(tf.matmul(users, noise, transpose_b=True) - positive)
    return tf.reduce_sum(weights * tf.reduce_mean(losses, 1))
