"""Reads a long edge list a block at a time, so that only its distinct ids are held as text."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.graphs.edge_columns import edge_columns, header_names
from trainshed.data.graphs.edge_files import edges_in_columns, layout_by_suffix
from trainshed.data.graphs.edge_list import EdgeList
from trainshed.data.graphs.network_files import network_format
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.matrix_files import matrix_format
from trainshed.data.readers.records import has_records
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import read_id_blocks

# Both are fixed, since the first block decides the layout, which no machine's memory may change.
LONG_BYTES, BLOCK_ROWS = 1 << 27, 1 << 22
_LAYOUTS = ("auto", "edgelist", "weighted", "cites")


def read_long_edges(source: Input, layout: str) -> EdgeList | None:
    """The ids are dictionary arrays. None for a file that is short, or has to be seen whole."""
    path, layout = source.path, layout_by_suffix(source, layout)
    if path.stat().st_size < LONG_BYTES or layout not in _LAYOUTS:
        return None
    if has_records(path) or matrix_format(path) or network_format(source):
        return None
    blocks = read_id_blocks(source, sum(header_names(None), ()), BLOCK_ROWS)
    table: Table | None = next(blocks)
    assert table
    width, top = table.width, table.row(0)
    if not _is_even(table, width) or (width > 3 and not (table.header or source.columns)):
        return None
    columns = edge_columns(table, layout, None)
    columns.announce(table)
    known, numbered, rows = strings([]), [], 0
    while table:
        if not _is_even(table, width):
            return None
        known, edges = _numbered(known, edges_in_columns(table, columns))
        numbered.append(edges)
        rows, table = rows + len(table), next(blocks, None)
    may_start_with_counts = top[1:] == [str(rows - 1)]
    return None if may_start_with_counts else _joined(known, numbered)


def _is_even(table: Table, width: int) -> bool:
    """Other rows may be an adjacency list's, and a quoted cell may span two blocks."""
    has_quotes = pc.match_substring(table.values, '"').true_count
    return width > 1 and bool(np.isin(table.counts, (1, width)).all()) and not has_quotes


def _numbered(known: Any, edges: EdgeList) -> tuple[Any, EdgeList]:
    """`known` with the new ids at its end, and the edges with places in it for their ids."""
    ends = edges.sources, edges.targets, edges.other_sources
    encoded = pa.concat_arrays([known, *ends]).dictionary_encode()
    cuts = np.cumsum([len(known), len(edges.sources), len(edges.targets)])
    _, sources, targets, lone = map(np.copy, np.split(encoded.indices.to_numpy(), cuts))
    return encoded.dictionary, replace(
        edges, sources=sources, targets=targets, other_sources=lone, times=None
    )


def _joined(known: Any, blocks: list[EdgeList]) -> EdgeList:
    def whole(name: str) -> Any:
        return np.concatenate([getattr(block, name) for block in blocks])

    ends: Any = {
        name: pa.DictionaryArray.from_arrays(whole(name), known)
        for name in ("sources", "targets", "other_sources")
    }
    weighted = [block for block in blocks if block.weights is not None]
    weights = np.concatenate([block.weights for block in weighted]) if weighted else None
    return replace((weighted or blocks)[0], **ends, weights=weights)
