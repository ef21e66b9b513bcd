"""Items that have attributes and no link: where they are placed, and how well."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from trainshed.contract import Array, Baseline
from trainshed.contract.graph_options import GraphOptions
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.sample.link_split import without_pairs
from trainshed.data.graphs.schema import Schema
from trainshed.data.randomness import generator
from trainshed.jobs.common.graph.added_rules import covariance, spreads, with_rule
from trainshed.jobs.common.graph.link_scores import ranked
from trainshed.jobs.common.graph.node_search import LinkFunction
from trainshed.kernels import host
from trainshed.scoring.links import TOP_METRICS, TopRanking
from trainshed.scoring.low_rank import leading_basis, ridge
from trainshed.scoring.top import unit_length

COLD_METRICS = tuple(f"cold_{name}" for name in TOP_METRICS)
_PENALTY = 1.0  # an item's attributes have length 1
_COSINE_SHARES = (0.5, 0.25, 0.75, 0, 1)  # of a score. The first is the usual one
_FOLDS, _ENOUGH_HELD = 5, 500  # a large catalogue needs only one fold
_SAMPLED = 10_000


class ColdItems:
    def __init__(self, attributes: Any, graph: Graph, schema: Schema):
        self._attributes, self._graph, self._schema = attributes, graph, schema
        self._is_described = np.diff(attributes.indptr) > 0
        self.is_cold = self._is_described & (graph.degrees == 0)
        self._warm = np.flatnonzero(self._is_described & ~self.is_cold)
        self._last: tuple[bytes, LinkFunction] | None = None  # scores and exports each ask for it

    def placed(self, rows: Array) -> Array:
        """Each cold item gets the row that a linear fit to the other items expects of it."""
        if not (self.is_cold.any() and len(self._warm)):
            return rows
        return np.where(self.is_cold[:, None], self._fitted(rows), rows).astype(np.float32)

    def _fitted(self, rows: Array) -> Array:
        mean = rows[self._warm].mean(axis=0, dtype=float)
        weights = ridge(self._attributes[self._warm], rows[self._warm] - mean, _PENALTY)
        return np.asarray(mean + host.sparse_product(self._attributes, weights))

    def completed(self, function: LinkFunction, options: GraphOptions) -> LinkFunction:
        """A cold item's score blends the fit's with a cosine of its attributes and the user's.

        The fit knows what is popular and what goes together, and the cosine knows rare attributes.
        """
        if not (self.is_cold.any() and len(self._warm)):
            return function
        queries, candidates = (np.concatenate(list(side())) for side in function)
        name = hashlib.sha256(queries.tobytes() + candidates.tobytes()).digest()
        if not self._last or self._last[0] != name:
            directions = self._directions(options.dim, options.seed)
            share = self._cosine_share(queries, candidates, directions, options)
            self._last = name, self._blends(self.placed(queries), candidates, directions)(share)
        return self._last[1]

    def _directions(self, rank: int, seed: int) -> Array:
        """The items' attributes in a few columns, centred and of length 1."""
        basis = leading_basis(self._attributes, min(rank, self._attributes.shape[1]), seed)
        items = unit_length(host.sparse_product(self._attributes, basis))
        items = unit_length(items - items[self._is_described].mean(axis=0, dtype=float))
        return np.asarray(items * self._is_described[:, None], np.float32)

    def _blends(
        self, queries: Array, candidates: Array, directions: Array
    ) -> Callable[[float], LinkFunction]:
        """The link function for each share of the cosine.

        A blend spreads no wider than the fit, so it crowds out no more of the other items.
        """
        fitted = self._fitted(candidates)
        tastes = unit_length(host.sparse_product(self._graph.matrix(), directions))
        users = np.flatnonzero(tastes.any(axis=1))
        users = users[:: 1 + len(users) // _SAMPLED]
        of_fit, of_cosine = (
            spreads(asking[users], covariance(offered[self._is_described])).sum()
            for asking, offered in ((queries, fitted), (tastes, directions))
        )
        mean, is_cold = candidates[self._warm].mean(axis=0, dtype=float), self.is_cold[:, None]

        def blend(share: float) -> LinkFunction:
            offered = np.where(is_cold, mean + (1 - share) * (fitted - mean), candidates)
            cosine = tastes + directions, directions * is_cold
            weight = share * of_fit / max(of_cosine, 1e-30)
            return with_rule(LinkFunction.of(queries, offered), weight, *cosine)

        return blend

    def _cosine_share(
        self, queries: Array, candidates: Array, directions: Array, options: GraphOptions
    ) -> float:
        """That which best ranks linked items, when a fifth of them at a time is taken for cold."""
        graph, seed, worths = self._graph, options.seed, np.zeros(len(_COSINE_SHARES))
        linked = scipy.sparse.csr_array(self._attributes * (graph.degrees > 0)[:, None])
        linked.eliminate_zeros()
        folds = np.array_split(generator(seed, "cold").permutation(self._warm), _FOLDS)
        for held in folds[: math.ceil(_ENOUGH_HELD / len(folds[0]))]:
            rest = without_pairs(graph, pairs := links_to(held, graph))
            rehearsal = ColdItems(linked, rest, self._schema)
            if not (len(rehearsal._warm) and (ranking := rehearsal.ranking(pairs, seed, _SAMPLED))):
                continue
            # A user's own query was trained on those items, so their other items stand in for it.
            baskets = unit_length(host.sparse_product(rest.matrix(), queries))
            blends = map(rehearsal._blends(baskets, candidates, directions), _COSINE_SHARES)
            tops = (ranked(blend, ranking, options.threads or 1) for blend in blends)
            worths += [ranking.worth(top).sum() for top in tops]
        return _COSINE_SHARES[int(worths.argmax())]

    def ranking(self, asked: Array, seed: int, most: int | None = None) -> TopRanking | None:
        """Of the cold items alone, for the known users who have a test link to one."""
        asked = asked[asked.max(axis=1) < self._graph.nodes]
        asked = asked[self.is_cold[asked[:, 1]] & (self._graph.degrees[asked[:, 0]] > 0)]
        if not len(asked):
            return None
        return TopRanking(asked, self._graph, self._schema, seed, among=self.is_cold, most=most)

    def baselines(self, ranking: TopRanking) -> dict[str, Baseline]:
        """A cold item has no popularity of its own, so that is fitted to its attributes too."""
        attributes, links = self._attributes, self._graph.matrix() > 0
        expected = self.placed(portable.log1p(self._graph.degrees)[:, None]).T
        rules = {
            "attribute cosine": lambda nodes: (
                (attributes @ (links[nodes] @ attributes).T.toarray()).T
            ),
            "popularity": lambda nodes: expected.repeat(len(nodes), axis=0),
        }
        scores = {name: ranking.scores(ranking.top_of_rule(rule)) for name, rule in rules.items()}
        found = {}
        for metric, shown in zip(TOP_METRICS, COLD_METRICS, strict=True):
            best, other = sorted(
                ((own[metric], name) for name, own in scores.items()), reverse=True
            )
            remedy = "Give attributes that say more about who chooses an item."
            found[shown] = Baseline(best[1], best[0], remedy, {other[1]: other[0]})
        return found


def links_to(items: Array, graph: Graph) -> Array:
    return np.column_stack([graph.sources(), graph.neighbors])[np.isin(graph.neighbors, items)]
