"""The graph and the features as a run keeps them, and the new nodes that a file joins to them."""

import logging
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
from safetensors.numpy import load_file

from trainshed.contract import Array, Workspace
from trainshed.contract.graph_options import type_numbers
from trainshed.data.epochs import PADDING
from trainshed.data.graphs.graph import (
    GRAPH_FILE,
    Graph,
    Log,
    among,
    load_graph,
    overlaid,
    picking,
    save_arrays,
    save_graph,
    unite_ids,
)
from trainshed.data.graphs.read.euler import EulerGraph, euler_input, is_euler, read_euler
from trainshed.data.graphs.read.graph_files import read_graph, read_named
from trainshed.data.graphs.read.periods import training_inputs
from trainshed.data.graphs.schema import Schema
from trainshed.data.nodes.features import Features, read_features, read_user_features
from trainshed.data.nodes.labels import Labels, read_labels
from trainshed.data.nodes.node_ids import load_ids, save_ids
from trainshed.data.nodes.node_inputs import NodeInputs, Surroundings
from trainshed.data.nodes.numbers import Numbers, read_numbers, task_of
from trainshed.data.readers.inputs import input_of
from trainshed.errors import InputError, UsageError
from trainshed.formats.vectors import IDS_FILE
from trainshed.jobs.common.graph.graph_lineage import with_inherited_dislikes
from trainshed.jobs.common.graph.node_search import Askers, report_lone
from trainshed.jobs.graphsage.options import GraphsageOptions, SagePredictOptions

log = logging.getLogger(__name__)


class Nodes:
    """`graph` has the edges of every type; `training_graph`, those of `--edge-types`."""

    def __init__(self, options: GraphsageOptions, workspace: Workspace):
        self._options, asset = options, workspace.asset
        self.ids = load_ids(asset(IDS_FILE, lambda path: save_ids(path, self._read_graph.ids)))
        path = asset(
            GRAPH_FILE,
            lambda path: save_graph(path, with_inherited_dislikes(self._read_graph, options)),
        )
        self.graph = self.training_graph = load_graph(path, self.ids)
        if options.edge_types:
            path = asset(
                f"training-{GRAPH_FILE}", lambda path: save_graph(path, self._typed_graph())
            )
            self.training_graph = load_graph(path, self.ids)
        self.task = options.task
        if workspace.is_new and options.learns_labels and options.labels and not options.task:
            self.task = task_of(input_of(options, "labels"), self.ids)
        path = asset("roots.safetensors", lambda path: save_arrays(path, weights=self._weights()))
        self.root_weights = load_file(path)["weights"]
        path = asset("inputs", lambda path: NodeInputs.save(path, self._fields()))
        self.inputs = NodeInputs.load(path, len(self.ids))
        self.whole = Surroundings([self.graph], self.inputs)

    @cached_property
    def euler(self) -> EulerGraph | None:
        return euler_input(self._options, ("feature_slot", "label_slot", "valid_types"))

    @cached_property
    def labels(self) -> Labels | None:
        o = self._options
        if o.labels:
            return read_labels(input_of(o, "labels"), self.ids)
        if o.label_slot is None:
            return None
        assert self.euler
        return _slot_labels(self.euler, o.label_slot)

    @cached_property
    def numbers(self) -> Numbers:
        o = self._options
        if o.labels or o.label_slot is None:
            return read_numbers(input_of(o, "labels"), self.ids)
        assert self.euler
        return _slot_numbers(self.euler, o.label_slot)

    @property
    def learnt(self) -> Labels | Numbers | None:
        return self.numbers if self.task == "regression" else self.labels

    def read_log(self) -> Log | None:
        return self._read_graph.log

    @cached_property
    def _read_graph(self) -> Graph:
        if not self.euler:
            o = self._options
            return read_graph(training_inputs(o), o.format, o.directed)
        graph = self.euler.graph()
        if not graph.edges:
            remedy = "List each node's edges under neighbor"
            raise InputError(self.euler.path, "it holds no edge between two nodes", remedy)
        message = "Read %s as an Euler graph: %s nodes, %s edges."
        log.info(message, self.euler.path, f"{graph.nodes:,}", f"{graph.edges:,}")
        return graph

    def _typed_graph(self) -> Graph:
        assert self.euler
        return self.euler.graph(type_numbers(self._options.edge_types))

    def _weights(self) -> Array:
        if self.euler:
            return self.euler.root_weights(type_numbers(self._options.node_types))
        return np.ones(len(self.ids), np.float32)

    def _fields(self) -> list[Features]:
        o = self._options
        if o.features:
            learnt = self.learnt if o.labels and self.task else None
            return [read_user_features(input_of(o, "features"), self.ids, learnt)]
        if self.euler and o.feature_slot is not None:
            return [self.euler.floats(o.feature_slot)]
        flag = "--feature-slot" if self.euler else "--features"
        log.info("No %s: each node gets an embedding of its id.", flag)
        return []


def _slot_labels(euler: EulerGraph, slot: int) -> Labels:
    """The slot holds a class's number, or 0 or 1 for each class."""
    values = euler.floats(slot)
    nodes = np.flatnonzero(np.diff(euler.float_slots[slot].offsets))
    values = values[nodes]
    is_label = (values == np.round(values)) if values.shape[1] == 1 else np.isin(values, (0, 1))
    if not is_label.all():
        node = euler.ids[nodes[is_label.all(axis=1).argmin()]]
        remedy = "Name a --label-slot that holds a class's number, or 0 or 1 for each class"
        raise InputError(euler.path, f"node {node} has no label in float slot {slot}", remedy)
    if values.shape[1] > 1:
        return Labels(nodes, [str(n) for n in range(values.shape[1])], values == 1)
    classes = np.unique(values)
    if len(classes) < 2:
        problem = f"every node is of class {classes[0]:.0f} in float slot {slot}"
        raise InputError(euler.path, problem, "Give two classes or more")
    return Labels(nodes, [f"{number:.0f}" for number in classes], values == classes)


def _slot_numbers(euler: EulerGraph, slot: int) -> Numbers:
    values = euler.floats(slot)
    if values.shape[1] != 1:
        problem = f"float slot {slot} has {values.shape[1]} numbers for each node"
        raise InputError(euler.path, problem, "For regression, name a --label-slot that has one")
    nodes = np.flatnonzero(np.diff(euler.float_slots[slot].offsets))
    return Numbers(nodes, values[nodes, 0].astype(np.float32))


class Unseen(NamedTuple):
    askers: Askers  # the nodes that the file names, in its order
    rows: Array  # theirs in `around`
    around: Surroundings

    @classmethod
    def read(
        cls, request: SagePredictOptions, options: GraphsageOptions, run: Nodes, schema: Schema
    ) -> "Unseen":
        source = schema.tagged(input_of(request, "data"))
        paths, euler = source.paths, None
        if request.format == "euler" or (request.format == "auto" and is_euler(paths[0])):
            euler = read_euler(paths)
            graph, order = euler.graph(), np.arange(len(euler.ids))
        else:
            graph, order = read_named(source, request.format, run.graph)
        ids, (old, rows) = unite_ids([] if request.alone else run.ids, graph.ids)
        if not request.alone:
            graph = overlaid(among(run.graph, ids, old), among(graph, ids, rows))
        id_rows = np.full(len(ids), PADDING, np.int32)
        id_rows[old] = np.arange(len(old))
        is_new = id_rows == PADDING
        log.info("%s: %d nodes, %d of them new to the run.", request.data, len(rows), is_new.sum())

        fields = []
        for known in run.inputs.fields:
            given = _given_features(request, options, euler, ids, rows, known.shape[1])
            if given is None and is_new.any():
                problem = f"node {ids[is_new.argmax()]!r} is new, and the run needs its features"
                raise InputError(request.data, problem, "Pass --features")
            fields.append(_merged(known, old, given, ids, is_new))
        if request.features and not fields:
            raise UsageError("The run was trained without features. Leave --features out.")
        is_lone = (
            np.zeros_like(is_new) if fields else _lone(request, graph, is_new, len(options.hops))
        )
        around, rows = Surroundings([graph], NodeInputs(fields, id_rows)), rows[order]
        return cls(Askers.within(around, rows, [graph], schema, is_lone[rows]), rows, around)


def _lone(request: SagePredictOptions, graph: Graph, is_new: Array, hops: int) -> Array:
    """Without features, all that tells a new node from another is the run's nodes around it."""
    is_known, edges = ~is_new, graph.matrix()
    for _ in range(hops):
        is_known = is_known | (edges @ is_known > 0)
    if is_new.any() and not is_known[is_new].any():
        problem = "the run has no features, and no new node is near one that it knows"
        remedy = "Leave --alone out" if request.alone else "Link them to the run's nodes"
        raise InputError(request.data, problem, f"{remedy}, or train with --features")
    report_lone(graph.ids, ~is_known)
    return ~is_known


def _given_features(
    request: SagePredictOptions,
    options: GraphsageOptions,
    euler: EulerGraph | None,
    ids: list[str],
    rows: Array,
    width: int,
) -> Features | None:
    if request.features:
        return read_features(input_of(request, "features"), ids, width, partial=True)
    if not euler or options.feature_slot is None:
        return None
    slot = euler.floats(options.feature_slot)
    if slot.shape[1] != width:
        problem = f"float slot {options.feature_slot} has {slot.shape[1]} numbers"
        raise InputError(euler.path, problem, f"The run has {width}")
    return picking(rows, len(ids)).T @ slot


def _merged(
    known: Features, old: Array, given: Features | None, ids: list[str], is_new: Array
) -> Features:
    """A node keeps the run's features unless it is given some. Sparse if the run's are."""
    given = scipy.sparse.csr_array(
        (len(ids), known.shape[1]) if given is None else given, dtype=np.float32
    )
    lacking = np.diff(given.indptr) == 0
    if count := (lacking & is_new).sum():
        example = ids[(lacking & is_new).argmax()]
        log.warning("%d new nodes, such as %r, have no features other than 0.", count, example)
    kept = picking(np.where(lacking[old], old, -1), len(ids)).T @ known[: len(old)]
    return (kept + given).tocsr() if scipy.sparse.issparse(known) else kept + given.toarray()
