"""The edges of one input: a table, an adjacency list, a matrix or another program's graph."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from trainshed.data.graphs.edge_columns import ROLES, EdgeColumns, Types, edge_columns, header_names
from trainshed.data.graphs.edge_list import EdgeList
from trainshed.data.graphs.edge_times import read_times
from trainshed.data.graphs.euler_meta import is_euler
from trainshed.data.graphs.network_files import network_format, read_network
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.limits import require_honest_size
from trainshed.data.readers.matrix_files import matrix_format, read_matrix
from trainshed.data.readers.records import has_records
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import read_ids
from trainshed.data.spelling import is_respelt, plain_numbers
from trainshed.errors import InputError

log = logging.getLogger(__name__)


def read_edges(source: Input, layout: str = "auto", types: Types = None) -> EdgeList:
    path = source.path
    if layout in ("mat", "npz") or matrix_format(path):
        return _from_matrix(source, square=types is None)
    if kind := network_format(source):
        return read_network(source, kind, weighted=layout != "edgelist")
    if layout == "euler" or (is_euler(path) and not source.columns):
        raise InputError(path, "an Euler graph cannot be used here", "Give a list of edges")
    table = read_ids(source, sum(header_names(types), ()))
    if not table.header and _starts_with_counts(table):
        log.info("%s: took it for the numbers of nodes and edges.", table.place(0))
        table = table.pick(slice(1, None))
    layout = layout_by_suffix(source, layout)
    if layout == "adjlist" or (layout == "auto" and _is_adjacency_list(table)):
        table.use(node=[0], neighbor=range(1, table.width))
        nodes, (rows, neighbors) = table.required(0, "node"), table.after_first()
        return EdgeList(nodes.take(rows), neighbors, None, "an adjacency list", nodes)
    columns = edge_columns(table, layout, types)
    edges = edges_in_columns(table, columns)
    columns.announce(table)
    return edges


def layout_by_suffix(source: Input, layout: str) -> str:
    if layout not in ("auto", "parquet"):
        return layout
    return next((n for n in ("cites", "adjlist") if f".{n}" in source.path.suffixes), "auto")


def _starts_with_counts(table: Table) -> bool:
    if len(table) < 20 or table.row(0)[1:] != [str(len(table) - 1)]:
        return False
    nodes = pc.count_distinct(pa.chunked_array([table.cells(0)[1:], table.cells(1)[1:]]))
    return table.row(0)[0] == str(nodes.as_py()) != table.row(0)[1]


def _is_adjacency_list(table: Table) -> bool:
    """It gives each node one line, and most of its nodes have one. Other uneven rows are errors."""
    counts = table.counts
    if table.width <= 2 or table.source.columns or np.isin(counts, (1, 3)).all():
        return False
    if table.header and len(table.header) >= table.width:
        return False
    usual = int(np.bincount(counts[counts > 1]).argmax())
    odd = (counts > 1) & (counts != usual)
    repeats = 2 * len({*table.row(0)}) < counts[0]  # as a row of features or of a matrix does
    if table.distinct(0) == len(table) and not repeats and (usual > 3 or odd.mean() > 1 / 3):
        everyone = pa.chunked_array([table.cells(0), table.after_first()[1]])
        if 2 * len(table) > pc.count_distinct(everyone).as_py():
            return True
    if odd.any():
        row = int(odd.argmax())
        remedy = f"Mend the line, or pass --format adjlist or {table.source.columns_flag(ROLES)}"
        raise table.error(row, f"{counts[row]} fields where other lines have {usual}", remedy)
    return False


def edges_in_columns(table: Table, columns: EdgeColumns) -> EdgeList:
    source, target, weight, time = columns
    ends = [cell for column in (source, target) for cell in table.pick(slice(1)).column(column)]
    if any(cell[:1] + cell[-1:] == "[]" for cell in ends) and has_records(table.source.path):
        raise table.error(0, "a column does not hold ids, but lists", "Write a row for each edge")
    listed = [cell.split(",") for cell in table.sample(target)[:50] if "," in cell]
    if len(listed) > 10 and all(part.strip().isdecimal() for parts in listed for part in parts):
        remedy = "Divide the neighbours as the node is from them, and pass --format adjlist"
        raise InputError(table.path, "its targets are lists between commas", remedy)
    lone = table.pick(is_lone := (table.counts == 1) & (source == 0))  # nodes with no edge
    if len(lone):
        log.info("%s: took this and %d more lone ids for nodes.", lone.place(0), len(lone) - 1)
    edges, weights = table.pick(~is_lone) if len(lone) else table, None
    if weight is not None and len(edges):
        weights = edges.numbers([weight], "weight")[:, 0]
        if (weights < 0).any():
            remedy = "Make it positive, or pass --format edgelist to ignore weights"
            raise edges.error(int((weights < 0).argmax()), "the weight is negative", remedy)
    sources, targets = _alike(edges.required(source, "source"), edges.required(target, "target"))
    layout = "an edge list" if weights is None else "a weighted edge list"
    found = EdgeList(sources, targets, weights, layout, lone.required(0, "node"))
    if time is None or not len(edges):
        return found
    times = read_times(edges, time)
    return replace(found, times=times).pick(times < (table.source.before or 0))


def _alike(sources: Any, targets: Any) -> tuple[Any, Any]:
    """A spreadsheet may write one whole column as 7.0, and the other as 7."""
    if len(sources) < 2 or is_respelt(sources) == is_respelt(targets):
        return sources, targets
    return plain_numbers(sources), plain_numbers(targets)


def _from_matrix(source: Input, square: bool) -> EdgeList:
    path = source.only_path()
    matrix = scipy.sparse.coo_array(read_matrix(path, ("network", "adj", "adjacency", "A")))
    if square and matrix.shape[0] != matrix.shape[1]:
        remedy = f"An adjacency matrix is square. For two kinds of node, write user:item={path}"
        raise InputError(path, f"the matrix is {matrix.shape}", remedy)
    require_honest_size(path, max(matrix.shape), matrix.nnz)
    if (matrix.data < 0).any():
        row = matrix.row[(matrix.data < 0).argmax()]
        raise InputError(path, f"row {row} holds a negative weight", "Make it positive")
    first = int(matrix_format(path) == "mtx")  # so that ids are the numbers in the file
    rows, columns = (strings(np.arange(size) + first) for size in matrix.shape)
    sources, targets = rows.take(matrix.row), columns.take(matrix.col)
    layout = f"a matrix with nodes from {first}"
    return EdgeList(sources, targets, matrix.data.astype(np.float32), layout, rows, columns)
