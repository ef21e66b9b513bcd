"""What is popular of late, and how much that should count beside a model's own score."""

import logging
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from trainshed.activity import doing
from trainshed.contract import Array
from trainshed.contract.graph_options import GraphOptions
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph, Log
from trainshed.data.graphs.read.held_links import HeldLinks
from trainshed.data.graphs.read.periods import tests_the_past
from trainshed.data.graphs.schema import Schema
from trainshed.jobs.common.graph.added_rules import beside, covariance, graph_filter, spreads
from trainshed.jobs.common.graph.link_scores import pick_rows, ranked
from trainshed.jobs.common.graph.node_search import LinkFunction
from trainshed.kernels import host
from trainshed.scoring.links import TopRanking, link_counts

log = logging.getLogger(__name__)
TREND_FILE = "trend.safetensors"
_HALF_LIVES = (4, 2, 1, 1 / 2, 1 / 4, 1 / 8)  # as multiples of the validation period
_WEIGHTS = (0, 0.5, 1, 2, 4, 8, 16)
_ASKED, _SAMPLED, _RANK = 2000, 20_000, 64
_FLOOR = 0.3  # of the mean popularity. Below it, one link more or less says little


class Trend(NamedTuple):
    popularity: Array  # of each node, up to 1
    weight: Array  # one number: its log's spread in a score, against that of the model's part

    @classmethod
    def of(cls, counts: Array, weight: float = 0) -> "Trend":
        return cls(
            (counts / (counts.max() or 1)).astype(np.float32), np.array([weight], np.float32)
        )

    def added_to(self, function: LinkFunction, is_offered: Array) -> LinkFunction:
        """Models score on scales of their own, so each query's column has its scores' spread."""
        if not self.weight:
            return function
        rows = np.flatnonzero(is_offered)
        logs = portable.log(self.popularity + _FLOOR * self.popularity[rows].mean())
        logs = (logs - logs[rows].mean()) / (logs[rows].std() or 1)
        among = covariance(pick_rows(function.candidates(), rows[:: 1 + len(rows) // _SAMPLED]))
        return LinkFunction(
            lambda: (
                np.column_stack([own, self.weight * spreads(own, among)]).astype(np.float32)
                for own in function.queries()
            ),
            lambda: beside(function.candidates(), logs[:, None]),
        )


def offered_nodes(graph: Graph, schema: Schema) -> Array:
    """Whether each node has a link, and is of a type that gets recommended."""
    of_type = np.any([schema.targets(kind) for kind in schema.sources()], axis=0)
    return np.asarray(of_type & (link_counts(graph) > 0))


@doing("Finding what is popular of late")
def fitted_trend(rows: Log, graph: Graph, schema: Schema, options: GraphOptions) -> Trend:
    """Chooses what would best have predicted the log's last tenth from the rows before it."""
    links, half_life, weight = _Links(rows, graph), options.half_life_seconds, 0.0
    if not (len(links.times) and np.ptp(links.times)):
        return Trend.of(link_counts(graph))
    start = np.sort(links.times)[len(links.times) * 9 // 10]
    period = (links.times.max() - start) or np.ptp(links.times) / 10
    half_lives = [half_life] if half_life else [period * own for own in _HALF_LIVES]
    half_life, earlier = half_lives[0], links.before(start)
    later = links.pairs[earlier.matrix()[tuple(links.pairs.T)] == 0]
    if earlier.edges and len(later):
        asked = HeldLinks.of_pairs(later, earlier, schema).asked
        validation = _Validation(asked, earlier, schema, options)
        counts = [links.counts(own, start) for own in half_lives]
        worths = [validation.of_popularity(own) for own in counts]
        best = int(np.argmax(np.sum(worths, axis=1)))
        half_life = half_lives[best]
        is_fading = _is_clearly_above(worths[best], validation.of_popularity(link_counts(earlier)))
        is_wanted = is_fading or options.half_life
        if is_wanted and not tests_the_past(options, schema.tagged, links.times.max()):
            weight = validation.best_weight(counts[best])
    log.info(
        "Popularity has a half-life of %.3g days, and a weight of %g beside the model's score.",
        *(half_life / 86_400, weight),
    )
    # All-time counts put in order the nodes whose links have faded to nothing.
    return Trend.of(links.counts(half_life) + 1e-9 * link_counts(graph), weight)


class _Links:
    """The rows of a log that are links of the graph. Some may be held out, or have no time."""

    def __init__(self, rows: Log, graph: Graph):
        assert rows.times is not None
        pairs = np.column_stack([rows.sources, rows.targets])
        is_link = graph.matrix()[rows.sources, rows.targets] != 0
        is_timed = is_link & ~np.isnan(rows.times)
        order = np.argsort(rows.times[is_timed], kind="stable")
        self._graph, self._timeless = graph, pairs[is_link & ~is_timed]
        self.pairs, self.times = pairs[is_timed][order], rows.times[is_timed][order]
        self._last: tuple[float, Array] | None = None

    def before(self, end: float) -> Graph:
        pairs = np.vstack([self._timeless, self.pairs[self.times < end]])
        return Graph.from_edges(
            self._graph.ids, pairs[:, 0], pairs[:, 1], None, self._graph.directed
        )

    def counts(self, half_life: float, end: float = np.inf) -> Array:
        """The links to each node, each faded by the age of its latest row."""
        if not self._last or self._last[0] != end:
            pairs = self.pairs[self.times < end].astype(np.int64)
            one, other = (pairs if self._graph.directed else np.sort(pairs)).T
            _, places = np.unique((one * self._graph.nodes + other)[::-1], return_index=True)
            self._last = end, len(pairs) - 1 - places
        latest = self._last[1]
        weights = faded(self.times[latest], half_life)
        ends = self.pairs[latest].T[int(self._graph.directed) :]
        return np.asarray(sum(np.bincount(own, weights, self._graph.nodes) for own in ends))


def faded(times: Array, half_life: float) -> Array:
    """1 for the latest, and for a time that is NaN."""
    return portable.power(0.5, np.nan_to_num((np.nanmax(times) - times) / half_life))


class _Validation:
    """A model trains on these links too, so a cheap one that has not seen them stands in for it."""

    def __init__(self, asked: Array, graph: Graph, schema: Schema, options: GraphOptions):
        self._ranking = TopRanking(asked, graph, schema, options.seed, most=_ASKED)
        self._graph, self._schema, self._options = graph, schema, options

    def _worth(self, function: LinkFunction) -> Array:
        return self._ranking.worth(ranked(function, self._ranking, self._options.threads or 1))

    def of_popularity(self, counts: Array) -> Array:
        return self._worth(LinkFunction.of(np.ones((len(counts), 1)), counts[:, None]))

    def best_weight(self, counts: Array) -> float:
        """The least that is as good as the best, but for noise."""
        is_offered = offered_nodes(self._graph, self._schema)
        links = scipy.sparse.csr_array(self._graph.matrix() * is_offered)
        links.eliminate_zeros()
        queries, candidates = graph_filter(links, _RANK, self._options.seed)
        model = LinkFunction.of(host.sparse_product(links, queries), candidates)
        worths = [self._worth(Trend.of(counts, w).added_to(model, is_offered)) for w in _WEIGHTS]
        best = max(worths, key=np.sum)
        return next(
            w for w, own in zip(_WEIGHTS, worths, strict=True) if not _is_clearly_above(best, own)
        )


def _is_clearly_above(one: Array, other: Array) -> bool:
    """By more than the standard error of the askers' mean gain."""
    gains = one - other
    return bool(gains.sum() > gains.std() * math.sqrt(len(gains)))
