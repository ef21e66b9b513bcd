"""Items that have attributes and no link: where they are placed, and how well."""

from typing import Any

import numpy as np

from trainshed.contract import Array, Baseline
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.schema import Schema
from trainshed.jobs.common.graph.added_rules import covariance, spreads, with_rule
from trainshed.jobs.common.graph.node_search import LinkFunction
from trainshed.kernels import host
from trainshed.scoring.links import TOP_METRICS, TopRanking
from trainshed.scoring.low_rank import leading_basis, ridge
from trainshed.scoring.top import unit_length

COLD_METRICS = tuple(f"cold_{name}" for name in TOP_METRICS)
_PENALTY = 1.0  # an item's attributes have length 1
_COSINE_WEIGHT, _SAMPLED = 1.5, 10_000  # against the fit's score


class ColdItems:
    def __init__(self, attributes: Any, graph: Graph):
        self._attributes, self._graph = attributes, graph
        is_described = np.diff(attributes.indptr) > 0
        self.is_cold = is_described & (graph.degrees == 0)
        self._warm = np.flatnonzero(is_described & ~self.is_cold)

    def placed(self, rows: Array) -> Array:
        """Each cold item gets the row that a linear fit to the other items expects of it."""
        if not (self.is_cold.any() and len(self._warm)):
            return rows
        return np.where(self.is_cold[:, None], self._fitted(rows), rows).astype(np.float32)

    def _fitted(self, rows: Array) -> Array:
        mean = rows[self._warm].mean(axis=0, dtype=float)
        weights = ridge(self._attributes[self._warm], rows[self._warm] - mean, _PENALTY)
        return np.asarray(mean + host.sparse_product(self._attributes, weights))

    def completed(self, function: LinkFunction, rank: int, seed: int) -> LinkFunction:
        """A cold item's score blends the fit's with a cosine of its attributes and the user's.

        The fit knows what is popular and what goes together, and the cosine knows rare attributes.
        """
        if not (self.is_cold.any() and len(self._warm)):
            return function
        queries, candidates = (np.concatenate(list(side())) for side in function)
        queries, fitted = self.placed(queries), self._fitted(candidates)
        is_described = np.diff(self._attributes.indptr) > 0
        basis = leading_basis(self._attributes, min(rank, self._attributes.shape[1]), seed)
        items = unit_length(host.sparse_product(self._attributes, basis))
        items = unit_length(items - items[is_described].mean(axis=0, dtype=float))
        items = (items * is_described[:, None]).astype(np.float32)
        tastes = unit_length(host.sparse_product(self._graph.matrix(), items))

        users = np.flatnonzero(tastes.any(axis=1))
        users = users[:: 1 + len(users) // _SAMPLED]
        of_fit, of_cosine = (
            spreads(asking[users], covariance(offered[is_described])).sum()
            for asking, offered in ((queries, fitted), (tastes, items))
        )
        # The blend spreads no wider than the fit, so it crowds out no more of the other items.
        share = 1 / (1 + _COSINE_WEIGHT)
        mean = candidates[self._warm].mean(axis=0, dtype=float)
        candidates[self.is_cold] = mean + share * (fitted[self.is_cold] - mean)
        weight = (1 - share) * of_fit / max(of_cosine, 1e-30)
        cosine = tastes + items, items * self.is_cold[:, None]
        return with_rule(LinkFunction.of(queries, candidates), weight, *cosine)

    def ranking(self, asked: Array, schema: Schema, seed: int) -> TopRanking | None:
        """Of the cold items alone, for the known users who have a test link to one."""
        asked = asked[asked.max(axis=1) < self._graph.nodes]
        asked = asked[self.is_cold[asked[:, 1]] & (self._graph.degrees[asked[:, 0]] > 0)]
        if not len(asked):
            return None
        return TopRanking(asked, self._graph, schema, seed, among=self.is_cold)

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
