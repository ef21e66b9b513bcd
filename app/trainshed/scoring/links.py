"""Scores on held-out links, and the counting rules that they are shown beside.

`link_auc` tells links from unlinked pairs. `recall_20` and `ndcg_20` count a node's links among its
first twenty. The mean reciprocal rank (MRR) places a link among uniformly drawn nodes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from trainshed.contract import Array, Baseline
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph, linking
from trainshed.data.graphs.sample.link_split import NO_PAIRS, hold_out_edges
from trainshed.data.graphs.schema import Schema
from trainshed.data.randomness import generator
from trainshed.scoring import ease
from trainshed.scoring.top import NONE, exact_top

_PAIRS_AT_ONCE = 4096
TOP = 20
_GAINS = portable.log(2) / portable.log(np.arange(2, TOP + 2))
_MOST_WORK, _FEWEST_ASKED = 10**10, 100  # the work is the nodes that ask, times the graph's size
_SCORES_AT_ONCE = 1 << 21
_ASKED_FOR_EASE = 500  # to choose its penalty
COVERAGE = f"coverage_{TOP}"
TOP_METRICS = (f"recall_{TOP}", f"ndcg_{TOP}")
ByRule = dict[str, dict[str, float]]
Scorer = Callable[[Array, Array], Array]
"""Takes query nodes and candidate nodes, and gives scores: [queries, candidates]."""

_MOST_QUERIES = 20_000
_MOST_NEGATIVES = 4096
_QUERIES_AT_ONCE = 256


def link_auc(positive_scores: Array, negative_scores: Array) -> float:
    """The probability that an edge scores above a non-edge. A tie counts half."""
    from sklearn.metrics import roc_auc_score  # slow to import

    scores = np.concatenate([positive_scores, negative_scores])
    if not np.isfinite(scores).all():
        return np.nan
    return float(roc_auc_score(np.arange(len(scores)) < len(positive_scores), scores))


def adamic_adar(graph: Graph, pairs: Array) -> Array:
    """Over each pair's common neighbours, the sum of 1 / log degree. Direction is ignored."""
    matrix = graph.matrix()
    linked = scipy.sparse.csr_array((matrix + matrix.T) > 0, dtype=np.float32)
    worth = 1 / portable.log(np.maximum(2, np.diff(linked.indptr)))
    return np.concatenate([(linked[a] * linked[b]) @ worth for a, b in _in_pieces(pairs)])


def link_counts(graph: Graph) -> Array:
    """How many links lead to each node. A held-out link counts once too, whatever its weight."""
    return np.bincount(graph.neighbors, minlength=graph.nodes) if graph.directed else graph.degrees


def degree_product(graph: Graph, pairs: Array) -> Array:
    """Each counts one more, so that an end with no link does not hide a popular other end."""
    return np.asarray((graph.degrees[pairs[:, 0]] + 1.0) * (link_counts(graph)[pairs[:, 1]] + 1))


def link_baseline(graph: Graph, edges: Array, non_edges: Array) -> Baseline:
    """The better of two counting rules on the training graph. Neither suits every graph."""
    rules = {"Adamic-Adar": adamic_adar, "degree product": degree_product}
    found = [
        Baseline(name, link_auc(rule(graph, edges), rule(graph, non_edges)))
        for name, rule in rules.items()
    ]
    return max(found, key=lambda baseline: baseline.value)


def _in_pieces(pairs: Array) -> list[Array]:
    return [pairs[n : n + _PAIRS_AT_ONCE].T for n in range(0, len(pairs), _PAIRS_AT_ONCE)]


class TopRanking:
    """Ranks what `recommend` would: all but a node's links in `graph`, and its dislikes.

    An unknown candidate is a miss. An unknown asker gets the most popular candidates, from the
    model and from every rule.
    """

    def __init__(
        self,
        asked: Array,
        graph: Graph,
        schema: Schema,
        seed: int,
        seen: Array = NO_PAIRS,
        *,
        popularity: Array | None = None,
        among: Array | None = None,
        most: int | None = None,
    ):
        """The `seen` pairs are not ranked either, nor nodes that the flags `among` leave out.

        At `most` so many nodes ask.
        """
        nodes, counts = np.unique(asked[:, 0], return_counts=True)
        affordable = max(_FEWEST_ASKED, _MOST_WORK // (len(graph.neighbors) + 10 * graph.nodes))
        order = generator(seed, "recall").permutation(len(nodes))
        picked = np.sort(order[:affordable][:most])
        self._graph, self._schema, self._asked, self._seed = graph, schema, asked, seed
        self._askers, self._counts = nodes[picked], counts[picked]
        self.nodes, self._strangers = np.split(
            self._askers, [self._askers.searchsorted(graph.nodes)]
        )
        popularity = link_counts(graph) if popularity is None else popularity
        self._by_popularity = np.argsort(-popularity, kind="stable")
        self._among = np.ones(graph.nodes, bool) if among is None else among
        known = graph.matrix() + graph.dislikes() + linking(seen, graph)
        self._left_out = with_themselves(known[self.nodes], self.nodes)

    def top(self, queries: Array, candidates: Iterable[Array], threads: int) -> Array:
        """The best rows for each of `nodes`, whose queries these are."""
        top, groups = np.full((len(self.nodes), TOP), NONE), list(self._by_type())
        candidates = list(candidates) if len(groups) > 1 else candidates
        for own, allowed in groups:
            left_out = self._left_out[own]
            top[own] = exact_top(queries[own], candidates, TOP, left_out, allowed, threads)[0]
        return top

    def scores(self, top: Array, popular: Array | None = None) -> dict[str, float]:
        """Strangers get nodes in the order `popular`. If any ask, the two kinds are told apart."""
        strangers = self._top_of_strangers(self._by_popularity if popular is None else popular)
        each = self._of_each(np.vstack([top, strangers]))
        found = {name: float(own.mean()) for name, own in zip(TOP_METRICS, each, strict=True)}
        if len(strangers) and len(top):
            parts = zip(("known", "new"), np.split(each[0], [len(top)]), strict=True)
            found |= {f"{kind}_{TOP_METRICS[0]}": float(own.mean()) for kind, own in parts}
        offered = [allowed for _, allowed in self._by_type()]
        if size := np.count_nonzero(np.any(offered, axis=0)):
            found[COVERAGE] = len(np.unique(top[top != NONE])) / size
        return found

    def worth(self, top: Array) -> Array:
        """For each of `nodes`, its recall plus its NDCG, which is less noisy to choose by."""
        return np.asarray(np.add(*self._of_each(top)))

    def of_rules(self, recent_counts: Array | None = None) -> ByRule:
        """Those of popularity, of all time and of late, of two counts of paths, and of EASE."""
        links = _links(self._graph)
        back = links.T.tocsr() if self._graph.directed else links
        either = links.maximum(back)
        worth = 1 / portable.log(np.maximum(2, either.sum(axis=1)))
        scale = 1 / np.sqrt(np.maximum(1, back.sum(axis=1)))

        def popularity(order: Array) -> dict[str, float]:
            top = self.top_of_rule(lambda nodes: np.zeros((len(nodes), len(order))), order)
            return self.scores(top, order)

        def adamic_adar(nodes: Array) -> Array:
            return np.asarray(((either[nodes] * worth).tocsr() @ either).toarray())

        def cosine(nodes: Array) -> Array:
            alike = ((links[nodes] * scale).tocsr() @ back).toarray()
            return np.asarray((back @ alike.T).T * scale)

        rules: dict[str, Callable[[Array], Array]]
        rules = {"Adamic-Adar": adamic_adar, "item-to-item cosine": cosine}
        if ease.is_affordable(forward := self._asking_rows(links)):
            rules["EASE"] = ease.ease(forward, self._penalty_of_ease(forward))
        counts = link_counts(self._graph)
        found = {"popularity": popularity(np.argsort(-counts, kind="stable"))}
        found |= {name: self.scores(self.top_of_rule(rule)) for name, rule in rules.items()}
        if recent_counts is not None:
            found["recent popularity"] = popularity(np.lexsort((-counts, -recent_counts)))
        return found

    def _asking_rows(self, links: Any) -> Any:
        """Only the rows of the types that ask: users, say."""
        kinds = self._schema.types.of(np.arange(self._graph.nodes))
        return scipy.sparse.csr_array(links * np.isin(kinds, kinds[self.nodes])[:, None])

    def _penalty_of_ease(self, links: Any) -> float:
        """Chosen on a tenth of the training links."""
        usual = ease.usual_penalty(links)
        if self._graph.edges < 10 * TOP:
            return usual
        rest, pairs = hold_out_edges(self._graph, 0.1, self._seed, "ease")
        pairs = np.vstack([pairs, pairs[:, ::-1]])
        pairs = pairs[links[pairs[:, 0], pairs[:, 1]] > 0]
        inner = TopRanking(pairs, rest, self._schema, self._seed, most=_ASKED_FOR_EASE)
        if not (len(pairs) and (fewer := self._asking_rows(_links(rest))).nnz):
            return usual
        return max(
            (usual, usual / 3, usual * 3),
            key=lambda own: inner.worth(inner.top_of_rule(ease.ease(fewer, own))).sum(),
        )

    def top_of_rule(self, rule: Callable[[Array], Array], popular: Array | None = None) -> Array:
        """`rule` scores every node for some askers. The order `popular` breaks its ties."""
        size, top = self._graph.nodes, np.full((len(self.nodes), TOP), NONE)
        ties = np.empty(size)
        ties[self._by_popularity if popular is None else popular] = np.linspace(1e-6, 0, size)
        for own, allowed in self._by_type():
            for part in np.array_split(own, min(len(own), 1 + len(own) * size // _SCORES_AT_ONCE)):
                costs = np.where(allowed, -(rule(self.nodes[part]) + ties), np.inf)
                costs[self._left_out[part].nonzero()] = np.inf
                best = np.argpartition(costs, min(TOP, size) - 1)[:, :TOP]
                best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(), 1)
                is_real = np.isfinite(np.take_along_axis(costs, best, 1))
                top[part, : best.shape[1]] = np.where(is_real, best, NONE)
        return top

    def _by_type(self) -> Iterator[tuple[Array, Array]]:
        types = self._schema.types
        for number in np.unique(kinds := types.of(self.nodes)):
            allowed = self._schema.targets(types.names[number]) & self._among
            yield np.flatnonzero(kinds == number), allowed

    def _top_of_strangers(self, popular: Array) -> Array:
        """An unknown id has no type, so it is taken for one that links to its answers' type."""
        top, schema = np.full((len(self._strangers), TOP), NONE), self._schema
        asked = self._asked[self._asked[:, 1] < self._graph.nodes]
        for number, name in enumerate(schema.types.names):
            is_asking = np.isin(self._strangers, asked[schema.types.of(asked[:, 1]) == number, 0])
            if is_asking.any():
                allowed = schema.targets(min(schema.sources(name)))
                best = popular[allowed[popular]][:TOP]
                top[is_asking, : len(best)] = best
        return top

    def _of_each(self, top: Array) -> tuple[Array, Array]:
        """The recall and the NDCG of the first askers, whose lists these are."""
        askers, counts = self._askers[: len(top), None], self._counts[: len(top)]
        hits = np.isin(_codes(askers, top), _codes(*self._asked.T)) & (top != NONE)
        ideal = np.cumsum(_GAINS)[np.minimum(counts, TOP) - 1]
        return hits.sum(axis=1) / counts, (hits * _GAINS).sum(axis=1) / ideal


def _links(graph: Graph) -> Any:
    return scipy.sparse.csr_array(graph.matrix() > 0, dtype=np.float32)


def mean_scores(each: list[dict[str, float]]) -> dict[str, float]:
    """Of the scores that all have."""
    names = [name for name in (each or [{}])[0] if all(name in own for own in each)]
    return {name: float(np.mean([own[name] for own in each])) for name in names}


def top_baselines(rankings: list[ByRule]) -> dict[str, Baseline]:
    """The best rule beside EASE and popularity, each as a mean over some rankings."""
    rules = [rule for rule in (rankings or [{}])[0] if all(rule in own for own in rankings)]
    means = {rule: mean_scores([own[rule] for own in rankings]) for rule in rules}
    found = {}
    for metric in means.get("popularity", ()):
        by = TOP_METRICS[0] if metric == COVERAGE else metric  # to offer at random is no feat
        ranked = [rules[n] for n in np.argsort([-means[r][by] for r in rules], kind="stable")]
        shown = {"popularity", "EASE", next(rule for rule in ranked if rule != "popularity")}
        best, *others = (rule for rule in ranked if rule in shown)
        found[metric] = Baseline(
            best,
            means[best][metric],
            others={rule: means[rule][metric] for rule in others},
            outweighed_by="" if metric in TOP_METRICS else TOP_METRICS[0],
        )
    return found


def with_themselves(links: Any, rows: Array) -> Any:
    """What a search leaves out: each node's `links`, and its own row if it has one."""
    askers = np.flatnonzero(rows >= 0)
    own = scipy.sparse.csr_array((np.ones(len(askers), bool), (askers, rows[askers])), links.shape)
    return scipy.sparse.csr_array((links != 0) + own)


def _codes(sources: Array, targets: Array) -> Array:
    return np.asarray((sources.astype(np.int64) << 32) + targets)


@dataclass(frozen=True, eq=False)
class Ranking:
    queries: Array
    answers: Array
    negatives: Array  # the pool that they are drawn from

    @classmethod
    def of(cls, pairs: Array, nodes: Array, seed: int) -> "Ranking":
        """`pairs` is [count, 2], query first. A large graph is scored on a fixed sample."""
        random = generator(seed, "ranking")
        if len(pairs) > _MOST_QUERIES:
            pairs = random.choice(pairs, _MOST_QUERIES, replace=False)
        if len(nodes) > _MOST_NEGATIVES:
            nodes = random.choice(nodes, _MOST_NEGATIVES, replace=False)
        return cls(pairs[:, 0], pairs[:, 1], nodes)

    @property
    def query_nodes(self) -> Array:
        """The distinct queries, ascending."""
        return np.unique(self.queries)

    def shares_ahead(self, score: Scorer) -> Array:
        """For each query, the share of negatives that score as high as its answer, or higher."""
        shares = []
        for first in range(0, len(self.queries), _QUERIES_AT_ONCE):
            queries = self.queries[first : first + _QUERIES_AT_ONCE]
            answers = self.answers[first : first + _QUERIES_AT_ONCE]
            scores = score(queries, np.concatenate([answers, self.negatives]))
            counted = (self.negatives != queries[:, None]) & (self.negatives != answers[:, None])
            behind = scores[:, len(answers) :] < scores.diagonal()[:, None]
            shares.append((counted & ~behind).sum(axis=1) / np.maximum(1, counted.sum(axis=1)))
        return np.concatenate(shares)


def mrr(shares_ahead: Array, negatives: int) -> float:
    """The mean over every possible draw of negatives, so that no luck of one draw is in it.

    The number of negatives ahead is binomial, and the mean of 1 / (1 + that) has a closed form.
    """
    places, ahead = negatives + 1, np.where(shares_ahead > 0, shares_ahead, 1)
    expected = (1 - portable.power(1 - ahead, places)) / (places * ahead)
    return float(np.where(shares_ahead > 0, expected, 1).mean())


def by_popularity(degrees: Array) -> Scorer:
    """A tie counts against the answer, so equal degrees are put in some order, as in use."""
    scores = degrees + generator(0, "ties").random(len(degrees))
    return lambda queries, candidates: np.tile(scores[candidates], (len(queries), 1))


def by_product(sources: Array, vectors: Array, targets: Array, contexts: Array) -> Scorer:
    """`vectors` belong to the nodes `sources`, and `contexts` to `targets`; both are ascending."""

    def score(queries: Array, candidates: Array) -> Array:
        left = vectors[np.searchsorted(sources, queries)]
        return portable.dot_products(left, contexts[np.searchsorted(targets, candidates)])

    return score
