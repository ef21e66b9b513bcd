"""Edges as a file names them, and the graph that they make."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.table import strings
from trainshed.data.spelling import look_alikes
from trainshed.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EdgeList:
    """The ids are Arrow string arrays."""

    sources: Any
    targets: Any
    weights: Array | None
    layout: str
    other_sources: Any = field(default_factory=partial(strings, []))  # need not have an edge
    other_targets: Any = field(default_factory=partial(strings, []))
    is_undirected: bool = False  # if the file says so
    times: Array | None = None  # if they were asked for, and the file has them

    def pick(self, is_kept: Array) -> "EdgeList":
        numbers: Any = {
            name: own[is_kept]
            for name in ("weights", "times")
            if (own := getattr(self, name)) is not None
        }
        sources, targets = self.sources.filter(is_kept), self.targets.filter(is_kept)
        return replace(self, sources=sources, targets=targets, **numbers)

    def without_ids(self) -> "EdgeList":
        blank = pa.nulls(len(self.sources))  # takes no memory
        return replace(self, sources=blank, targets=blank, times=None)


def join_edges(
    inputs: Sequence[Input],
    parts: Sequence[EdgeList],
    ids: list[str],
    sources: Array,
    targets: Array,
    directed: bool,
) -> Graph:
    """Builds the graph and says what was dropped. An end of -1 is a node that is not in `ids`."""
    known, weights = (sources >= 0) & (targets >= 0), None
    if any(part.weights is not None for part in parts):
        each = [np.ones(len(p.sources)) if p.weights is None else p.weights for p in parts]
        weights = np.concatenate(each, dtype=np.float32)[known]
    if not known.all():
        sources, targets = sources[known], targets[known]
    directed = directed and not all(part.is_undirected for part in parts)
    alike = look_alikes(ids)
    pa.default_memory_pool().release_unused()  # NumPy cannot use what Arrow keeps
    graph = Graph.from_edges(ids, sources, targets, weights, directed)
    name = str(inputs[0]) if len(inputs) == 1 else f"{len(inputs)} files"
    if not graph.edges:
        raise InputError(name, "it holds no edge between two nodes", "Write two ids on each line")

    if alike:
        log.warning("%s: took %a and %a for two nodes. Write each id in one way.", name, *alike)
    loops = int((sources == targets).sum())
    weightless = 0 if weights is None else int(((weights == 0) & (sources != targets)).sum())
    notes = {
        "edges of unknown nodes dropped": int((~known).sum()),
        "self-loops dropped": loops,
        "edges of weight 0 dropped": weightless,
        "repeats merged": len(sources) - loops - weightless - graph.edges,
        "nodes with no edge": int(((graph.degrees == 0) & (graph.in_weights == 0)).sum()),
        "dead ends": int(((graph.degrees == 0) & (graph.in_weights > 0)).sum()),
    }
    log.info(
        "Read %s as %s: %s nodes, %s %s edges%s.",
        *(name, parts[0].layout, f"{graph.nodes:,}", f"{graph.edges:,}"),
        "directed" if directed else "undirected",
        "".join(f"; {count:,} {what}" for what, count in notes.items() if count),
    )
    return graph
