"""Reads the log as weighted pairs, and the items' attributes. Items with no link are nodes too."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse

from trainshed.contract import Array, Workspace
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph, among, picking, unite_ids
from trainshed.data.graphs.read.edge_files import read_edges
from trainshed.data.graphs.read.graph_files import described_graph
from trainshed.data.graphs.schema import Schema
from trainshed.data.nodes.categories import Field, named_nodes, read_categories
from trainshed.data.nodes.node_ids import find_rows, number_ids
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.table import strings
from trainshed.data.readers.tables import each_table
from trainshed.errors import InputError, UsageError
from trainshed.jobs.common.graph.trend import faded
from trainshed.jobs.common.inspection import Counts, describe_test, graph_counts, node_counts
from trainshed.jobs.lightgcn.options import LightgcnOptions

log = logging.getLogger(__name__)
_FAINTEST = 1 / 64  # so that a user who has been away for long keeps their taste


def read_inputs(options: LightgcnOptions) -> tuple[Graph, Any]:
    """The graph, and a CSR array of its nodes by their attributes, or None."""
    graph = described_graph(options)
    if options.counts:
        graph = _weighted(graph, options.half_life_seconds)
    if not options.has_attributes:
        return graph, None
    user, item = options.types
    tables = [replace(source, tag=source.tag or item) for source in inputs_of(options, "features")]
    if tables and tables[0].tag != item:
        raise UsageError(f"lightgcn takes the attributes of {item} alone: --features {tables[0]}")
    others = [own for own in inputs_of(options, "data") if own.tag != f"{user}:{item}"]
    pairs = [_read_pairs(source, item) for source in each_table(others)]
    named = [named_nodes(source, graph.ids) for source in tables] + [own for own, _ in pairs]
    typed = [f"{item}:{id_}" for own in named for id_ in pc.unique(own).to_pylist()]
    ids, (rows, _) = unite_ids(graph.ids, typed, by_type=True)
    graph = among(graph, ids, rows)

    items = Schema(ids, (options.types,)).types.rows(item)
    fields = [field for source in tables for field in read_categories(source, ids[items])]
    fields += [_field_of_pairs(ids[items], item, *own) for own in pairs]
    attributes = _unit_rows(scipy.sparse.hstack(list(map(_columns, fields)), format="csr"))
    if not attributes.nnz:
        source, remedy = str([*tables, *others][0]), "Give such as genres or brands, and not titles"
        raise InputError(source, "no attribute in it is shared by some items and not all", remedy)
    is_new = (np.diff(attributes.indptr) > 0) & (graph.degrees[items] == 0)
    log.info("%s items have attributes and no link.", f"{np.count_nonzero(is_new):,}")
    places = np.arange(graph.nodes) - items.start
    places[(places < 0) | (places >= len(is_new))] = -1
    return graph, (picking(places, len(is_new)) @ attributes).sorted_indices()


def inspect(options: LightgcnOptions, workspace: Workspace) -> Counts:
    graph, attributes = read_inputs(options)
    describe_test(options.of_links(), graph)
    counts = graph_counts(graph) | node_counts(options.replace(features=None), graph.ids)
    return counts if attributes is None else counts | {"features": attributes.shape[1]}


def _weighted(graph: Graph, half_life: float | None) -> Graph:
    """A pair weighs log2(1 + its count), times the mean of how far its rows have faded."""
    rows = graph.log
    assert rows
    assert rows.weights is not None

    def sums(weights: Array) -> Any:
        entries = weights.astype(float), (rows.sources, rows.targets)
        return scipy.sparse.csr_array(entries, (graph.nodes,) * 2).tocoo()

    counts = sums(rows.weights)
    weights = portable.log1p(counts.data) / portable.log(2)
    if half_life and rows.times is not None:
        left = sums(rows.weights * faded(rows.times, half_life)).data
        weights *= np.maximum(_FAINTEST, left / np.maximum(counts.data, 1e-300))
    weighted = Graph.from_edges(graph.ids, counts.row, counts.col, weights, directed=False)
    if not weighted.edges:
        raise UsageError("--event-weights gives every row the weight 0. Give some event more.")
    return replace(weighted, disliked=graph.disliked, min_ratings=graph.min_ratings, log=rows)


def _read_pairs(source: Input, item: str) -> tuple[Any, Any]:
    """The items and the attributes of a second relation, which may run either way."""
    one, other = source.tag.split(":")
    edges = read_edges(replace(source, columns=()), "edgelist", (one, other))
    ends = strings(edges.sources), strings(edges.targets)
    return ends if one == item else ends[::-1]


def _field_of_pairs(ids: list[str], item: str, items: Any, values: Any) -> Field:
    rows = find_rows([id_.removeprefix(f"{item}:") for id_ in ids], items)
    names, [columns] = number_ids(values)
    counts = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(ids), len(names)))
    return Field(counts > 0, names)


def _columns(field: Field) -> Any:
    """Measurements are standardised. A category weighs more the rarer it is, as in TF-IDF."""
    values = field.values
    if not scipy.sparse.issparse(values):
        is_given = values.any(axis=1)
        given = values[is_given].astype(float)
        standard = (values - given.mean(axis=0)) / np.maximum(given.std(axis=0), 1e-30)
        return scipy.sparse.csr_array(standard * is_given[:, None])
    values = scipy.sparse.csr_array(values, dtype=float)
    if any("|" in name for name in field.names):  # several in a cell, as in Action|Comedy
        parts = [(n, own.strip()) for n, name in enumerate(field.names) for own in name.split("|")]
        _, columns = np.unique([part for _, part in parts], return_inverse=True)
        split = scipy.sparse.csr_array((np.ones(len(parts)), ([n for n, _ in parts], columns)))
        values = (values @ split).minimum(1)
    holders = (values != 0).sum(axis=0)
    shared = np.flatnonzero(holders > 1)  # a title says nothing about any other item
    rarity = portable.log((1 + values.shape[0]) / (1 + holders[shared]))
    return scipy.sparse.csr_array(values[:, shared] * rarity)


def _unit_rows(matrix: Any) -> Any:
    lengths = np.sqrt((matrix * matrix).sum(axis=1))
    unit = scipy.sparse.csr_array(matrix / np.maximum(lengths, 1e-30)[:, None], dtype=np.float32)
    unit.eliminate_zeros()
    return unit
