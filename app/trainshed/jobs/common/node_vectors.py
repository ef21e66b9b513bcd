"""What every job that embeds nodes does alike: keep the graph, hold out edges, score, export."""

import logging
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from trainshed.contract import Array, Baseline, Figures, Param, Workspace
from trainshed.contract.graph_options import GraphOptions
from trainshed.contract.search import SearchRequest, SearchSpace
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.graph_assets import (
    GRAPH_FILE,
    SPLIT_FILE,
    load_graph,
    save_arrays,
    save_graph,
)
from trainshed.data.graphs.graph_files import described_graph
from trainshed.data.graphs.graph_union import linking
from trainshed.data.graphs.held_links import HeldLinks
from trainshed.data.graphs.link_split import NO_PAIRS, without_pairs
from trainshed.data.graphs.periods import edges_to_test
from trainshed.data.graphs.schema import Schema, relations_of
from trainshed.data.graphs.typed_graph import end_types
from trainshed.data.nodes.labels import Labels, read_labels
from trainshed.data.nodes.node_ids import load_ids, save_ids
from trainshed.data.readers.inputs import input_of, inputs_of
from trainshed.errors import InputError, UsageError
from trainshed.formats.vectors import IDS_FILE, write_vectors
from trainshed.jobs.common.link_scores import LinkFunction, LinkScores, Slices, pick_rows
from trainshed.jobs.common.new_nodes import NewNodes
from trainshed.jobs.common.parent_edges import Fitted, ParentEdges
from trainshed.jobs.common.parent_run import ParentRun
from trainshed.scoring.neighbors import nearest, unit_length
from trainshed.scoring.probe import probe, probe_baselines
from trainshed.scoring.recall import with_themselves

log = logging.getLogger(__name__)


class NodeVectors:
    """A job trains on `graph`, and passes its vectors here as `Slices`.

    A job with other inputs overrides the `read_` methods. A new run keeps its graph and the pairs
    that it holds out. One from before that was so reads its files again, if it needs to.
    """

    is_typed = False  # even if no file has a tag

    def __init__(self, options: GraphOptions, workspace: Workspace, val_share: float = 0):
        self.options, self._workspace, self._val_share = options, workspace, val_share
        if workspace.unset:
            options.require_one_test(workspace.unset)
        self.ids: list[str] = []
        self.ids = load_ids(workspace.asset(IDS_FILE, lambda p: save_ids(p, self._read.ids)))
        self.parent = ParentRun.of(options, workspace, self.ids)
        self._before = ParentEdges(options, self.ids)
        if workspace.unset:
            workspace.asset(SPLIT_FILE, lambda path: save_arrays(path, **self.held))
            workspace.asset(GRAPH_FILE, lambda path: save_graph(path, self.graph))
            vars(self).pop("_read", None)  # which may be a second copy of a large graph

    def read_graph(self) -> Graph:
        return described_graph(self.options)

    def read_labels(self) -> Labels | None:
        o = self.options
        return read_labels(input_of(o, "labels"), self.ids) if o.labels else None

    @cached_property
    def _read(self) -> Graph:
        graph = self.read_graph()
        if self.ids and self.ids != graph.ids:
            raise UsageError(
                f"This version finds {graph.nodes:,} nodes in --data, and not the "
                f"{len(self.ids):,} that the run began with, which were misread. Train it again, "
                "with another --out."
            )
        return graph

    @cached_property
    def held(self) -> dict[str, Array]:
        """The pairs of `--data` that are drawn to `test` on, and those of the rest for `val`."""
        if (path := self._workspace.assets / SPLIT_FILE).exists():
            return dict(load_file(path))
        o, test, val = self.options, NO_PAIRS, NO_PAIRS
        if o.hold_out and not o.by_time:
            test = self._before.hold_out(self._read, o.hold_out, "test", "links")
            log.info("Held out %s linked pairs, to score links on.", f"{len(test):,}")
        if self._val_share:
            rest = without_pairs(self._read, test)
            val = self._before.hold_out(rest, self._val_share, "val", "val")
        return {"test": test, "val": val}

    @cached_property
    def graph(self) -> Graph:
        """Without the links to test on."""
        if (path := self._workspace.assets / GRAPH_FILE).exists():
            return load_graph(path, self.ids)
        if self.options.by_time and not self._workspace.unset:
            raise UsageError("This run is too old to know its edges. Score later ones with --test.")
        return without_pairs(self._read, self.held["test"])

    @cached_property
    def schema(self) -> Schema:
        return Schema(
            self.ids, relations_of(inputs_of(self.options, "data"), self.graph, self.is_typed)
        )

    @cached_property
    def labels(self) -> Labels | None:
        return self.read_labels()

    @cached_property
    def links(self) -> LinkScores | None:
        o = self.options
        if o.test or o.by_time:
            files = edges_to_test(o, self.schema.tagged)
            held = HeldLinks.of_files(files, self.graph, self.schema)
            if not len(held.pairs):
                remedy = "Test on links that its --data lacks, or train with --hold-out"
                raise InputError(str(files[0][0]), "the run trains on every link in it", remedy)
        elif len(self.held["test"]):
            held = HeldLinks.of_pairs(self.held["test"], self.graph, self.schema)
        else:
            return None
        return LinkScores(held, self.graph, self.schema, self.options)

    def check(self) -> None:
        """For `epoch_size`: a bad file should stop a run at its start, not at its end."""
        _ = self.labels, self.links and self.links.non_edges

    def report_untrained(self, is_trained: Array) -> None:
        if count := int((~is_trained).sum()):
            log.warning(
                "Nodes that no example trains, whose vectors mean nothing: %s, such as %r.",
                *(f"{count:,}", self.ids[is_trained.argmin()]),
            )

    def fitted_to_parent(self, options: Fitted) -> Fitted:
        if not (self.parent and self._workspace.unset):
            return options
        if self.links:
            self._before.warn_if_trained_on(self.links.held.pairs, self.graph)
        graphs = {GRAPH_FILE: self._all_links()}
        return self._before.shortened(options, self._workspace.unset, graphs, self.graph)

    def _all_links(self) -> Any:
        return self.graph.matrix() + linking(self.held["test"], self.graph)

    def inherited(
        self, params: Mapping[str, Param], node_axes: Mapping[str, int] | None = None
    ) -> Iterable[tuple[str, Array]]:
        return self.parent.values(params, self.graph, node_axes) if self.parent else ()

    def scores(self, vectors: Slices, function: LinkFunction) -> dict[str, float]:
        scores: dict[str, float] = {}
        if labels := self.labels:
            rows, places = np.unique(labels.nodes, return_inverse=True)
            scores |= probe(pick_rows(vectors(), rows)[places], labels.members)
        scores |= self.links.of_all(function) if self.links else {}
        return scores | self.drift(vectors)

    def drift(self, vectors: Slices) -> dict[str, float]:
        return self.parent.drift(pick_rows(vectors(), self.parent.sampled)) if self.parent else {}

    def baselines(self) -> dict[str, Baseline]:
        found = probe_baselines(self.labels, self.baseline_graph()) if self.labels else {}
        return found | (self.links.baselines() if self.links else {})

    def baseline_graph(self) -> Graph | None:
        return self.graph

    def figures(self) -> Figures:
        return Figures(labels=self.labels.some(self.ids) if self.labels else {})

    def export(self, slices: Iterable[Array], folder: Path) -> None:
        write_vectors(folder, self.ids, slices)

    def showcase(self, slices: Iterable[Array]) -> str:
        return show_neighbors(self.ids, slices) + (
            f"\n{self.parent.summary()}" if self.parent else ""
        )

    def new_nodes(self, request: Any) -> NewNodes:
        inputs = list(map(self.schema.tagged, inputs_of(request, "data")))
        for source in inputs:
            if self.schema.relations and not end_types(source.tag):
                raise self.schema.untagged(source)
        return NewNodes.read(inputs, getattr(request, "format", "auto"), self.graph)

    def search_space(
        self, request: SearchRequest, vectors: Slices, function: LinkFunction
    ) -> SearchSpace:
        if request.relation:
            raise UsageError("This run has no relations. Leave --relation out.")
        sides = function if request.for_links else (vectors, vectors)
        queries, candidates = (np.concatenate(list(slices())) for slices in sides)
        askers, rows, links = self.ids, np.arange(len(self.ids)), self._all_links()
        if request.new_nodes:
            new = self.new_nodes(request.new_nodes)
            askers, rows, queries = new.ids, new.rows, new.mean_of_neighbors(queries)
            links = new.links(links)
        if not request.for_links:
            queries, candidates, links = unit_length(queries), unit_length(candidates), 0 * links
        left_out = with_themselves(links, rows)
        return SearchSpace(askers, queries, self.ids, candidates, left_out, self.schema.relations)


def show_neighbors(ids: list[str], slices: Iterable[Array], shown: int = 3) -> str:
    """The neighbours of a few nodes, among those of the first slice."""
    vectors = next(iter(slices))
    lines = []
    for row in np.unique(np.linspace(0, len(vectors) - 1, shown + 2).astype(int)[1:-1]):
        found = nearest(vectors, row, 5)
        lines.append(f"nearest to {ids[row]}: {', '.join(ids[other] for other in found)}")
    return "\n".join(lines)
