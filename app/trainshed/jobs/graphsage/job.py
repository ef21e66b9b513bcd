"""GraphSAGE, with labels and without."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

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
    Terms,
    Workspace,
)
from trainshed.contract.graph_options import type_numbers
from trainshed.contract.options import flag
from trainshed.data.graphs.graph import Graph, Log
from trainshed.data.graphs.sample.fanout import Roots
from trainshed.data.graphs.sample.link_split import without_pairs
from trainshed.data.lineage import TEST, VALID
from trainshed.data.nodes.labels import Labels
from trainshed.data.nodes.node_ids import find_rows
from trainshed.data.nodes.node_inputs import Surroundings
from trainshed.data.nodes.numbers import Numbers
from trainshed.data.nodes.splits import Split
from trainshed.data.randomness import generator, key
from trainshed.data.readers.table import strings
from trainshed.errors import UsageError
from trainshed.jobs.common.graph.graph_job import GraphJob
from trainshed.jobs.common.graph.label_blend import OutputsOf
from trainshed.jobs.common.graph.node_classes import NodeClasses
from trainshed.jobs.common.graph.node_numbers import NodeNumbers
from trainshed.jobs.common.graph.node_search import (
    Askers,
    LinkFunction,
)
from trainshed.jobs.common.graph.node_targets import LabelFiles
from trainshed.jobs.common.graph.sage import LinkModel, SageEncoder, ranking_of
from trainshed.jobs.graphsage.nodes import Nodes, Unseen
from trainshed.jobs.graphsage.options import GraphsageOptions, SagePredictOptions
from trainshed.nn.layers import dense, dense_parameters
from trainshed.scoring.links import Ranking, by_popularity, link_counts, mrr
from trainshed.scoring.top import unit_length

_FEWEST_STEPS_ON_LABELS = 200
_FEW_LABELS = 1000
_PRIOR = 1.5  # the weight decay, against the loss summed over all labels
_FEWEST_STEPS_ON_LINKS = 300
_FOR_LINKS = (
    "hold_out",
    "test",
    "by_time",
    "negatives",
    "shared_negatives",
    "loss",
    "context_encoder",
)


class Sage(GraphJob):
    """With labels or without. It keeps the whole graph, since its exports use every edge."""

    options: GraphsageOptions
    encoder: SageEncoder
    refreshes_export = False

    def __init__(self, options: GraphsageOptions, workspace: Workspace):
        self.nodes = Nodes(options, workspace)
        self.features = next(iter(self.nodes.inputs.fields), None)
        super().__init__(options, workspace)

    def read_graph(self) -> Graph:
        return self.nodes.graph

    def read_log(self) -> Log | None:
        return self.nodes.read_log()

    def read_labels(self) -> Labels | None:
        return self.nodes.labels

    @cached_property
    def graph(self) -> Graph:
        return without_pairs(self.nodes.graph, self.held["test"])

    def vectors(self, model: Model) -> Iterator[Array]:
        return self.encoder.vectors(model, self.nodes.whole, np.arange(len(self.ids)))

    def _named(self, files: SagePredictOptions | None) -> Unseen:
        """The nodes that a request's files name, or else the run's."""
        if files:
            return Unseen.read(files, self.options, self.nodes, self.schema)
        around, rows = self.nodes.whole, np.arange(len(self.ids))
        return Unseen(
            Askers.within(around, rows, around.graphs, self.schema, rows < 0), rows, around
        )

    def asking(self, model: Model, files: Any, for_links: bool) -> tuple[Askers, Iterable[Array]]:
        askers, rows, around = self._named(files)
        return askers, self.encoder.vectors(model, around, rows)


class EulerLabels(LabelFiles):
    """In an Euler graph, a slot may hold the labels, and the node types may be the split."""

    options: GraphsageOptions

    def __init__(self, job: Sage):
        super().__init__(job.options, job.ids, job.ancestors)
        self._nodes = job.nodes

    @cached_property
    def labels(self) -> Labels:
        assert self._nodes.labels
        return self._nodes.labels

    @cached_property
    def numbers(self) -> Numbers:
        return self._nodes.numbers

    def split(self, labelled: Array) -> Split | None:
        o = self.options
        if o.split or not o.node_types:
            return super().split(labelled)
        assert self._nodes.euler
        types = self._nodes.euler.node_types[labelled]
        trained = np.isin(types, type_numbers(o.node_types) or [])
        if o.valid_types:
            validated = np.isin(types, type_numbers(o.valid_types) or [])
        else:
            drawn = generator(o.seed, "split").random(len(self._nodes.ids))[labelled] < 0.5
            validated = self.ancestors.node_roles(labelled, np.where(drawn, VALID, TEST)) == VALID
        parts = trained, ~trained & validated, ~trained & ~validated
        return Split(*(labelled[part] for part in parts))


class SupervisedSage(Sage):
    """A dense layer on each root's vector gives its classes, or its number."""

    def __init__(self, options: GraphsageOptions, workspace: Workspace):
        super().__init__(options, workspace)
        kind = NodeNumbers if self.nodes.task == "regression" else NodeClasses
        self.targets = kind(EulerLabels(self), self.features, workspace)
        blends = self.targets.blends(options.blend, self.nodes.graph)
        self._blend = self.targets.blend(self.nodes.graph) if blends else None
        if workspace.is_new:
            self.options = self._fitted(workspace.unset).replace(task=self.nodes.task, blend=blends)
        self.fit_to_parent()
        self.encoder = SageEncoder("encoder", self.options, self.nodes.inputs)

    def _fitted(self, unset: frozenset[str]) -> GraphsageOptions:
        """The fewer the labels, the more the model is held back from learning them by heart."""
        labels = len(self._roots)
        suited = {"weight_decay": float(f"{_PRIOR / max(100, labels):.2g}")}
        suited |= (
            {"dropout": 0.5} if labels < _FEW_LABELS and self.nodes.task != "regression" else {}
        )
        options = self.options.replace(**{k: v for k, v in suited.items() if k in unset})
        return options.long_enough(unset, labels, _FEWEST_STEPS_ON_LABELS)

    @cached_property
    def _roots(self) -> Roots:
        train, weights = self.targets.train, np.zeros_like(self.nodes.root_weights)
        weights[train] = self.nodes.root_weights[train]
        if not weights.any():
            raise UsageError("No node to train on is of --node-types and has a weight above 0.")
        return Roots(weights, self.options)

    def parameters(self) -> dict[str, Param]:
        head = dense_parameters("classes", self.options.dim, self.targets.width)
        return self.encoder.parameters() | head

    def epoch_size(self) -> int:
        return len(self._roots)

    def batch(self, step: int, shard: int) -> Batch:
        roots, stream = (
            self._roots.of_step(step, shard),
            key(self.options.seed, "hops", step, shard),
        )
        around = Surroundings([self.nodes.training_graph], self.nodes.inputs)
        return self.encoder.batch(around, roots, stream) | self.targets.batch(roots)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        logits = dense(params, "classes", self.encoder(params, batch, key))
        return {"loss": self.targets.loss(logits, batch)}

    def forward(self, params: Tensors, batch: Tensors) -> Tensors:
        return {"vectors": dense(params, "classes", self.encoder(params, batch))}

    def _logits(self, model: Model, around: Surroundings, nodes: Array) -> Array:
        return np.concatenate(list(self.encoder.vectors(model, around, nodes, self.forward)))

    def _own_logits(self, model: Model, nodes: Array) -> Array:
        return self._logits(model, self.nodes.whole, nodes)

    def _answers(self, model: Model) -> OutputsOf:
        logits_of = partial(self._own_logits, model)
        return self._blend.of_some(logits_of) if self._blend else logits_of

    def _all_answers(self, model: Model) -> Array:
        return self._answers(model)(np.arange(len(self.ids)))

    def selection(self) -> Selection | None:
        return self.targets.selection(self._own_logits if self._blend else None)

    def evaluate(self, model: Model) -> dict[str, float]:
        scores = self.targets.scores(self._answers(model))
        return scores | self.drift(partial(self.vectors, model))

    def baselines(self) -> dict[str, Baseline]:
        return self.targets.baselines(self.nodes.graph)

    def link_function(self, model: Model) -> LinkFunction:
        """It has learnt no links, so it goes by cosine."""
        return LinkFunction(*[lambda: map(unit_length, self.vectors(model))] * 2)

    def asking(self, model: Model, files: Any, for_links: bool) -> tuple[Askers, Iterable[Array]]:
        askers, slices = super().asking(model, files, for_links)
        return askers, map(unit_length, slices) if for_links else slices

    def figures(self, model: Model) -> Figures:
        return self.targets.figures(lambda nodes: self._answers(model)(nodes))

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        def as_saved_model(model: Model, folder: Path) -> None:
            self.targets.write_saved_model(self._all_answers(model), folder)

        return {"savedmodel": as_saved_model}

    def predict(self, model: Model, request: SagePredictOptions) -> Iterator[str]:
        if request.vectors:
            return super().predict(model, request)
        askers, rows, around = self._named(request)
        logits = self._logits(model, around, rows)
        if self._blend and not request.alone:
            weights = self._blend.weights(partial(self._own_logits, model))
            places = find_rows(around.graphs[0].ids, strings(self.ids))
            logits = self._blend.within(around.graphs[0], places).blended(rows, logits, weights)
        logits[askers.is_lone] = np.nan
        return self.targets.lines(askers.ids, logits, request)


class UnsupervisedSage(Sage):
    """Each root is to rank one of its neighbours above random nodes."""

    link_metrics = ("mrr", *GraphJob.link_metrics)

    def __init__(self, options: GraphsageOptions, workspace: Workspace):
        super().__init__(options, workspace)
        self.link = LinkModel("encoder", options, self.nodes.inputs)
        self.encoder = self.link.target
        if unset := workspace.unset - {"select_every"}:
            options = options.sparing(unset, self._training.graphs[0].edges)
            self.options = options.long_enough(unset, self.epoch_size(), _FEWEST_STEPS_ON_LINKS)
        self.fit_to_parent()

    @cached_property
    def _training(self) -> Surroundings:
        graph = without_pairs(self.nodes.training_graph, self.held["test"])
        return Surroundings([graph], self.nodes.inputs)

    @cached_property
    def _weights(self) -> Array:
        weights = self.nodes.root_weights * (self._training.graphs[0].degrees > 0)
        if not weights.any():
            raise UsageError("No root has an edge to train on. Check the types and --hold-out.")
        return np.asarray(weights)

    @cached_property
    def _roots(self) -> Roots:
        return Roots(self._weights, self.options)

    @cached_property
    def _ranking(self) -> Ranking | None:
        graph, links = self.nodes.graph, self.links
        linked = np.flatnonzero(graph.degrees + graph.in_weights)
        return ranking_of(links.held.pairs, graph, linked, self.options.seed) if links else None

    def parameters(self) -> dict[str, Param]:
        return self.link.parameters()

    def epoch_size(self) -> int:
        self.check_scored_inputs()
        return int(np.count_nonzero(self._weights))

    def batch(self, step: int, shard: int) -> Batch:
        roots, stream = (
            self._roots.of_step(step, shard),
            key(self.options.seed, "hops", step, shard),
        )
        pairs = self.link.pairs(self._training.graphs[0], roots, stream)
        return self.link.batch(self._training, pairs, self._roots, stream, hidden=pairs)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        loss, rank = self.link.terms(batch, *self.link.encode(params, batch, key))
        return {"loss": loss, "mrr": rank}

    def evaluate(self, model: Model) -> dict[str, float]:
        around, scores = Surroundings([self.graph], self.nodes.inputs), {}
        if ranking := self._ranking:
            query_nodes = np.concatenate(
                list(self.link.target.vectors(model, around, ranking.query_nodes))
            )
            shares = self.link.shares_ahead(model, around, ranking, query_nodes)
            scores["mrr"] = mrr(shares, self.options.negatives)
        function = self._encoded(model, around)
        return scores | self.scores_of(function.queries, function)

    def baselines(self) -> dict[str, Baseline]:
        found = super().baselines()
        if self._ranking:
            shares = self._ranking.shares_ahead(by_popularity(link_counts(self.graph)))
            found["mrr"] = Baseline("popularity", mrr(shares, self.options.negatives))
        return found

    def link_function(self, model: Model) -> LinkFunction:
        return self._encoded(model, self.nodes.whole)

    def _encoded(self, model: Model, around: Surroundings) -> LinkFunction:
        encoders, everyone = (self.link.target, self.link.context), np.arange(len(self.ids))
        return LinkFunction(*(partial(own.vectors, model, around, everyone) for own in encoders))

    def predict(self, model: Model, request: SagePredictOptions) -> Iterator[str]:
        if request.probabilities:
            raise UsageError("This run learnt no classes. Leave --probabilities out.")
        return super().predict(model, request)


def graphsage(options: GraphsageOptions, workspace: Workspace) -> SupervisedSage | UnsupervisedSage:
    """The mode is recorded, so that labels given later, to score by, do not change it."""
    has_labels = options.labels is not None or options.label_slot is not None
    if options.task and not has_labels:
        raise UsageError(f"--task {options.task} needs --labels or --label-slot.")
    if "unsupervised" in workspace.unset:
        options = options.replace(unsupervised=not has_labels)
    if options.unsupervised:
        if options.split or options.valid_types:
            raise UsageError("--split and --valid-types are for training on --labels.")
        if "hold_out" in workspace.unset and not options.test:
            options = options.replace(hold_out=0.1)
        return UnsupervisedSage(options, workspace)
    if not has_labels:
        raise UsageError("--no-unsupervised needs --labels or --label-slot.")
    for name in _FOR_LINKS:
        if getattr(options, name) != GraphsageOptions.model_fields[name].default:
            raise UsageError(f"{flag(name)} is for training on links. Add --unsupervised.")
    return SupervisedSage(options, workspace)
