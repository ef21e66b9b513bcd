"""The graph reader of every graph job: edge lists, adjacency lists and matrices."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from trainshed.contract import Array
from trainshed.contract.graph_options import GraphOptions, type_numbers
from trainshed.contract.options import flag
from trainshed.data.euler import read_euler
from trainshed.data.euler_meta import is_euler
from trainshed.data.fields import Fields, read_fields
from trainshed.data.graph import Graph
from trainshed.data.matrix_files import matrix_format, read_matrix
from trainshed.data.node_ids import number_ids
from trainshed.data.text_files import expand, one_file
from trainshed.errors import InputError, UsageError

log = logging.getLogger(__name__)
_SOURCE = ("source", "src", "from", "sourceid", "fromnodeid", "node1", "id1")
_TARGET = ("target", "dst", "to", "targetid", "tonodeid", "node2", "id2", "destination")
_WEIGHT = ("weight", "weights")
_NAME_THE_FORMAT = (
    "Mend the line, add a header (source, target, weight), or pass --format edgelist (two columns "
    "count), weighted or adjlist"
)


@dataclass(frozen=True)
class EdgeList:
    """Edges as a file names them. The ids are Arrow string arrays."""

    sources: Any
    targets: Any
    weights: Array | None
    layout: str
    other_nodes: Any = field(default_factory=lambda: pa.array([], pa.large_string()))


def load_graph(options: GraphOptions) -> Graph:
    """The graph that a job's options describe."""
    o, paths = options, _files(options.data)
    if _in_euler_format(paths, o.format):
        meta = one_file(o.meta) if o.meta else None
        return _from_euler(paths, meta, type_numbers(o.node_types), type_numbers(o.edge_types))
    for name in ("meta", "node_types", "edge_types"):
        if getattr(o, name):
            raise UsageError(f"{flag(name)} is for Euler's JSON graph, and {paths[0]} is not one.")
    return read_graph(o.data, o.format, o.directed)


def _files(patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in expand(pattern)]


def _in_euler_format(paths: list[Path], layout: str) -> bool:
    return layout == "euler" or (layout == "auto" and is_euler(paths[0]))


def _from_euler(
    paths: list[Path], meta: Path | None, node_types: list[int] | None, edge_types: list[int] | None
) -> Graph:
    euler = read_euler(paths, meta)
    graph, roots = euler.graph(edge_types), euler.root_weights(node_types)
    if not graph.degrees[roots > 0].any():
        raise InputError(euler.path, "no root has an edge", "Check --node-types and --edge-types")
    log.info(
        "Read %s as an Euler graph: %s nodes, %s of them roots; %s %s edges.",
        *(euler.path, f"{graph.nodes:,}", f"{np.count_nonzero(roots):,}", f"{graph.edges:,}"),
        "directed" if graph.directed else "undirected",
    )
    return replace(graph, root_weights=roots)


def read_graph(patterns: list[str], layout: str = "auto", directed: bool = False) -> Graph:
    paths = _files(patterns)
    if _in_euler_format(paths, layout):
        return _from_euler(paths, None, None, None)
    parts = [read_edges(path, layout) for path in paths]
    ids, rows = number_ids(*(ids for p in parts for ids in (p.sources, p.targets, p.other_nodes)))
    sources, targets, weights = np.concatenate(rows[0::3]), np.concatenate(rows[1::3]), None
    if any(part.weights is not None for part in parts):
        each = [np.ones(len(p.sources)) if p.weights is None else p.weights for p in parts]
        weights = np.concatenate(each, dtype=np.float32)
    graph = Graph.from_edges(ids, sources, targets, weights, directed)
    name = str(paths[0]) if len(paths) == 1 else f"{len(paths)} files"
    if not graph.edges:
        raise InputError(name, "it holds no edge between two nodes", "Write two ids on each line")

    loops = int((sources == targets).sum())
    weightless = 0 if weights is None else int(((weights == 0) & (sources != targets)).sum())
    notes = {
        "self-loops dropped": loops,
        "edges of weight 0 dropped": weightless,
        "repeats merged": len(sources) - loops - weightless - graph.edges,
        "nodes with no edge": int(((graph.degrees == 0) & (graph.in_weights == 0)).sum()),
    }
    log.info(
        "Read %s as %s: %s nodes, %s %s edges%s.",
        *(name, parts[0].layout, f"{graph.nodes:,}", f"{graph.edges:,}"),
        "directed" if directed else "undirected",
        "".join(f"; {count:,} {what}" for what, count in notes.items() if count),
    )
    return graph


def read_edges(path: Path, layout: str = "auto") -> EdgeList:
    if layout in ("mat", "npz") or matrix_format(path):
        return _from_matrix(path)
    fields = read_fields(path, (*_SOURCE, *_TARGET, *_WEIGHT))
    source, target, weight = map(fields.find, (_SOURCE, _TARGET, _WEIGHT))
    if source is not None and target is not None and layout != "adjlist":
        if weight is None and layout == "weighted":
            weight = 2
        return _from_columns(fields, source, target, None if layout == "edgelist" else weight)
    layout = _guess_layout(fields) if layout == "auto" else layout
    if layout == "adjlist":
        sources, targets = fields.first_and_rest("node")
        return EdgeList(sources, targets, None, "an adjacency list", fields.column(0, "node"))
    return _from_columns(fields, 0, 1, 2 if layout == "weighted" else None)


def _guess_layout(fields: Fields) -> str:
    counts = fields.counts
    if counts.max() <= 2:
        return "edgelist"
    if np.isin(counts, (1, 3)).all():
        return "weighted"
    usual = int(np.bincount(counts[counts > 1]).argmax())
    odd = (counts > 1) & (counts != usual)
    # An adjacency list gives each node one line, and most of its nodes have one.
    heads = pc.count_distinct(fields.column(0, "node")).as_py()
    nodes = pc.count_distinct(fields.values[fields.offsets[0] :]).as_py()
    if heads == len(fields) and 2 * heads > nodes and (usual > 3 or odd.mean() > 1 / 3):
        return "adjlist"
    row = int(odd.argmax())
    others = f" where other lines have {usual}" if odd.any() else ", which is no known layout"
    raise fields.error(row, f"{counts[row]} fields{others}", _NAME_THE_FORMAT)


def _from_columns(fields: Fields, source: int, target: int, weight: int | None) -> EdgeList:
    lone = (fields.counts == 1) & (source == 0)  # an id alone on its line is a node with no edge
    rows, weights = np.flatnonzero(~lone), None
    if weight is not None:
        weights = fields.numbers(weight, "weight", rows)
        if (weights < 0).any():
            remedy = "Make it positive, or pass --format edgelist to ignore weights"
            raise fields.error(rows[(weights < 0).argmax()], "the weight is negative", remedy)
        if not fields.header and weights.size and weights.min() > 1e8:
            log.warning(
                "%s: took the third column for weights, but it looks like times. "
                "--format edgelist ignores it.",
                fields.path,
            )
    if lone.any():
        first = fields.lines[lone.argmax()]
        log.info(
            "%s: took %d lone ids for nodes, first on line %d.", fields.path, lone.sum(), first
        )
    return EdgeList(
        fields.column(source, "source", rows),
        fields.column(target, "target", rows),
        weights,
        "an edge list" if weights is None else "a weighted edge list",
        fields.column(0, "node", np.flatnonzero(lone)),
    )


def _from_matrix(path: Path) -> EdgeList:
    matrix = scipy.sparse.coo_array(read_matrix(path, ("network", "adj", "adjacency", "A")))
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(path, f"the matrix is {matrix.shape}", "An adjacency matrix is square")
    if (matrix.data < 0).any():
        row = matrix.row[(matrix.data < 0).argmax()]
        raise InputError(path, f"row {row} holds a negative weight", "Make it positive")
    ids = pa.array(np.arange(matrix.shape[0])).cast(pa.large_string())
    weights = matrix.data.astype(np.float32)
    return EdgeList(ids.take(matrix.row), ids.take(matrix.col), weights, "a matrix", ids)
