"""The edges that the run of `--init` knew, on a new run's rows. Only a first start reads them."""

import logging
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from safetensors.numpy import load_file

from trainshed.contract import Array
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.graph_assets import GRAPH_FILE, SPLIT_FILE, load_graph
from trainshed.data.graphs.graph_union import linking
from trainshed.data.graphs.link_split import NO_PAIRS, hold_out_edges, without_pairs
from trainshed.data.nodes.node_ids import find_rows, load_ids
from trainshed.data.readers.table import strings
from trainshed.formats.vectors import IDS_FILE

log = logging.getLogger(__name__)
Fitted = TypeVar("Fitted", bound=GraphOptions)
_LENGTH_FOR_CHANGE, _SHORTEST = 3, 0.05  # shares of a fresh run's length


class ParentEdges:
    """Without `--init` it knows none. A graph is named as its file among the parent's assets."""

    def __init__(self, options: GraphOptions, ids: list[str]):
        self._options, self._ids, self._assets = options, ids, Path(options.init or "", "assets")

    def hold_out(
        self, graph: Graph, share: float, part: str, label: str, name: str = GRAPH_FILE
    ) -> Array:
        """A share of the pairs. The parent's stay held out, so that no score is flattered."""
        if not (self._options.init and share):
            return hold_out_edges(graph, share, self._options.seed, label)[1]
        kept = self._known(self._held.get(part, NO_PAIRS))
        kept = kept[graph.matrix()[tuple(kept.T)] != 0] if len(kept) else kept
        new = without_pairs(graph, self._known(self._edges(name, graph)))
        share = share if min(share, 1 - share) * new.edges >= 1 else 0
        return np.vstack([kept, hold_out_edges(new, share, self._options.seed, label)[1]])

    def shortened(
        self, options: Fitted, unset: Collection[str], graphs: Mapping[str, Any], like: Graph
    ) -> Fitted:
        """A length and rate that fit the change. `graphs` are sparse matrices of all the edges."""
        changed = 0
        for name, now in graphs.items():
            before = np.unique(self._edges(name, like).astype(np.int64) @ [1 << 32, 1])
            codes = np.column_stack(now.nonzero()).astype(np.int64) @ [1 << 32, 1]
            changed += len(np.setxor1d(before, codes, assume_unique=True))
        change = changed / sum(now.nnz for now in graphs.values())
        share = min(1, max(_SHORTEST, _LENGTH_FOR_CHANGE * change))
        suited = {"lr": float(f"{options.lr * math.sqrt(share):.2g}")} if "lr" in unset else {}
        if "steps" in unset and "epochs" in unset:
            suited["epochs"] = float(f"{options.epochs * share:.2g}")
        told = " and ".join(f"--{name} {value:g}" for name, value in suited.items())
        log.info("%.1f%% of the edges have changed%s.", 100 * change, told and f", so {told}")
        return options.replace(**suited)

    def warn_if_trained_on(self, pairs: Array, like: Graph, name: str = GRAPH_FILE) -> None:
        held = self._known(np.vstack([NO_PAIRS, *self._held.values()]))
        trained = linking(self._known(self._edges(name, like)), like) > linking(held, like)
        if seen := scipy.sparse.csr_array(trained)[tuple(pairs.T)].sum():
            log.warning("--init was trained on %d of the test links, which flatters scores.", seen)

    @cached_property
    def _old_ids(self) -> list[str]:
        return load_ids(self._assets / IDS_FILE)

    @cached_property
    def _rows(self) -> Array:
        """Those of the parent's nodes. One that has gone gets a row past the last."""
        rows = find_rows(self._ids, strings(self._old_ids))
        return np.where(rows >= 0, rows, len(self._ids) + np.arange(len(rows))).astype(np.int32)

    @cached_property
    def _held(self) -> dict[str, Array]:
        parts = load_file(path) if (path := self._assets / SPLIT_FILE).exists() else {}
        return {part: self._rows[pairs] for part, pairs in parts.items() if pairs.ndim == 2}

    def _edges(self, name: str, like: Graph) -> Array:
        """Each way that they go, with those that it held out."""
        if not (path := self._assets / name).exists():  # early versions kept no graph
            edges = np.column_stack([like.sources(), like.neighbors])
            return np.asarray(edges[np.isin(edges, self._rows).all(axis=1)])
        old, held = load_graph(path, self._old_ids), self._held.get("test", NO_PAIRS)
        edges = self._rows[np.column_stack([old.sources(), old.neighbors])]
        return np.vstack([edges, held, NO_PAIRS if old.directed else held[:, ::-1]])

    def _known(self, pairs: Array) -> Array:
        return np.asarray(pairs[(pairs < len(self._ids)).all(axis=1)])
