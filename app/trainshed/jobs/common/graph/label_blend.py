"""Blends a model's outputs with the training labels near each node.

The blend is a weighted sum of a few sources: the model, the mean label within two hops and within
ten, and the usual label. A model that answers for the whole graph adds its smoothed predictions, as
in Correct & Smooth (Huang et al., 2021), and may add two linear models of each node's own features.
One learns the training labels, and the other is self-trained on the blend's answers for all nodes.
Only training labels are spread or fitted. Validation labels choose the weights, and no more.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from trainshed.contract import Array
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.features import Features
from trainshed.jobs.common.graph.likelihoods import Likelihood
from trainshed.kernels import host
from trainshed.scoring.low_rank import ridge

OutputsOf = Callable[[Array], Array]  # from rows of the graph to [rows, columns]
_NEAR = (2, 0.5)  # hops, and what each multiplies a label's weight by
_FAR = (10, 0.9)
_USUAL_WEIGHT = 0.2  # of the usual label, against the labels that reach an average node
_AT_ONCE, _MOST_NODES = 1 << 20, 10_000  # outputs in a slice, and nodes to fit the weights to
_PENALTY, _MOST_ROWS = 0.5, 20_000  # of a linear model; the penalty is for rows of length 1
_PENALTY_ON_GUESSES = 3
_NEWTON_STEPS, _HALVINGS = 10, 12


class Known(NamedTuple):
    nodes: Array
    targets: Array  # [nodes, columns]

    def to_fit(self) -> "Known":
        """As many as a few weights need, from all over the graph."""
        most = min(_MOST_NODES, max(100, _AT_ONCE // self.targets.shape[1]))
        some = slice(0, None, 1 + len(self.nodes) // most)
        return Known(self.nodes[some], self.targets[some])


class LabelBlend:
    def __init__(
        self,
        graph: Graph,
        train: Known,
        val: Known,
        likelihood: Likelihood,
        features: Features | None = None,
    ):
        self._features = features
        self._graph, self._train, self._val, self._likelihood = graph, train, val, likelihood
        self._usual = train.targets.mean(axis=0, dtype=np.float64)

    def of_all(self, outputs: Array) -> OutputsOf:
        """From the model's outputs for every node, which are smoothed too."""
        more = [self._smoothed(outputs)]
        if self._features is not None and np.isfinite(outputs).all():
            more.append(self._linear)
            guesses = self.of_some(outputs.__getitem__, more)(np.arange(len(outputs)))
            more += [taught := self._self_trained(guesses), self._smoothed(taught)]
        return self.of_some(outputs.__getitem__, more)

    def of_some(self, outputs_of: OutputsOf, more: Sequence[Array] = ()) -> OutputsOf:
        """Needs the model's outputs only for the nodes that are asked for, and to validate on.

        `more` sources have a row for every node.
        """
        weights = self.weights(outputs_of, more)
        return lambda nodes: self.blended(nodes, outputs_of(nodes), weights, more)

    def within(self, graph: Graph, rows: Array) -> "LabelBlend":
        """On a graph with more nodes and edges, where node `n` is at `rows[n]`."""
        moved = (Known(rows[nodes], targets) for nodes, targets in (self._train, self._val))
        return LabelBlend(graph, next(moved), next(moved), self._likelihood)

    def weights(self, outputs_of: OutputsOf, more: Sequence[Array] = ()) -> Array:
        """Those that make the validation labels likeliest."""
        nodes, targets = self._val
        sources = self._sources(nodes, outputs_of(nodes), more)
        return fit_weights(sources, targets, self._likelihood)

    def blended(
        self, nodes: Array, outputs: Array, weights: Array, more: Sequence[Array] = ()
    ) -> Array:
        """`outputs` are the model's own for `nodes`."""
        blended, size = np.empty_like(outputs), 1 + _AT_ONCE // outputs.shape[1]
        for own in (slice(n, n + size) for n in range(0, len(nodes), size)):
            blended[own] = _weighted(self._sources(nodes[own], outputs[own], more), weights)
        return blended

    def _smoothed(self, outputs: Array) -> Array:
        """The outputs that stand for the mean prediction around each node."""
        seeds = np.ones((len(outputs), outputs.shape[1] + 1), np.float32)
        seeds[:, :-1] = self._predicted(outputs)
        sums = seeds + _FAR[1] * self._spread(seeds, *_FAR)
        return _in_slices(self._likelihood.outputs_for, sums[:, :-1] / sums[:, -1:])

    def _predicted(self, outputs: Array) -> Array:
        """A training node predicts its own label."""
        predicted = _in_slices(self._likelihood.expected, outputs)
        predicted[self._train.nodes] = self._train.targets
        return predicted

    def _self_trained(self, guesses: Array) -> Array:
        """A few labels cannot say what a rare feature means, and guesses for all nodes can."""
        everyone, (nodes, targets) = np.arange(len(guesses)), self._val
        fit = linear_outputs(
            self._features, everyone, self._predicted(guesses), _PENALTY_ON_GUESSES
        )
        fit /= np.float32(max(fit.std(dtype=np.float64), 1e-30))
        usual = np.broadcast_to(self._likelihood.outputs_for(self._usual), fit.shape)
        sources = [fit[nodes].astype(np.float64), usual[nodes]]
        weights = fit_weights(sources, targets, self._likelihood)
        return _weighted([fit, usual], weights).astype(np.float32)

    def _sources(self, nodes: Array, outputs: Array, more: Sequence[Array]) -> list[Array]:
        means = (own[nodes].astype(np.float64) for own in self._mean_labels)
        around = map(self._likelihood.outputs_for, means)
        usual = np.broadcast_to(self._likelihood.outputs_for(self._usual), outputs.shape)
        own = [outputs, *(source[nodes] for source in more)]
        return [*(x.astype(np.float64) for x in own), *around, usual, np.ones(outputs.shape)]

    @cached_property
    def _linear(self) -> Array:
        return linear_outputs(self._features, *self._train)

    @cached_property
    def _mean_labels(self) -> list[Array]:
        """Near and far. The less that reaches a node, the closer these are to the usual label."""
        nodes, targets = self._train
        seeds = np.zeros((self._graph.nodes, targets.shape[1] + 1), np.float32)
        seeds[nodes, :-1], seeds[nodes, -1] = targets, 1
        found = []
        for reach in (_NEAR, _FAR):
            sums = self._spread(seeds, *reach)
            usual = max(_USUAL_WEIGHT * float(sums[:, -1].mean(dtype=np.float64)), 1e-20)
            sums += (usual * np.append(self._usual, 1)).astype(np.float32)
            found.append(sums[:, :-1] / sums[:, -1:])
        return found

    def _spread(self, seeds: Array, hops: int, decay: float) -> Array:
        """What reaches each node over one hop or more."""
        sums = host.sparse_product(self._step, seeds)
        for _ in range(hops - 1):
            sums = host.sparse_product(self._step, seeds + decay * sums)
        return sums

    @cached_property
    def _step(self) -> Any:
        return _symmetric_step(self._graph)


def linear_outputs(
    features: Features, known: Array, targets: Array, penalty: float = _PENALTY
) -> Array:
    """Ridge regression's answer for every row of `features`, less the mean of the targets."""
    some = slice(0, None, 1 + len(known) // _MOST_ROWS)
    rows, targets = scipy.sparse.csr_array(features[known[some]]), targets[some]
    penalty *= float(np.square(rows.data, dtype=np.float64).sum()) / len(targets)
    weights = ridge(rows, targets - targets.mean(axis=0, dtype=np.float64), penalty)
    times = host.sparse_product if scipy.sparse.issparse(features) else host.product
    return times(features, weights)


def _in_slices(function: Callable[[Array], Array], rows: Array) -> Array:
    """In float64, which a whole graph's outputs have no room for."""
    pieces = np.array_split(rows, 1 + rows.size // _AT_ONCE)
    return np.concatenate([function(own.astype(np.float64)) for own in pieces], dtype=np.float32)


def _symmetric_step(graph: Graph) -> Any:
    """D^-1/2 A D^-1/2, with edges followed either way."""
    edges = graph.matrix()
    edges = (edges + edges.T if graph.directed else edges).astype(np.float64)
    roots = np.sqrt(edges.sum(axis=1))
    edges.data /= np.repeat(roots, np.diff(edges.indptr)) * roots[edges.indices]
    return edges.astype(np.float32)


def fit_weights(sources: list[Array], targets: Array, likelihood: Likelihood) -> Array:
    """By Newton's method, under a unit Gaussian prior around the first source alone."""
    prior: Array = np.eye(len(sources))[0]
    weights = prior

    def cost(weights: Array) -> float:
        losses = likelihood.losses(_weighted(sources, weights), targets)
        return float(losses.sum() + np.square(weights - prior).sum() / 2)

    if not np.isfinite(sources[0]).all():
        return prior
    for _ in range(_NEWTON_STEPS):
        expected = likelihood.expected(_weighted(sources, weights))
        errors, slopes = expected - targets, [likelihood.slope(expected, s) for s in sources]
        gradient = np.array([(errors * source).sum() for source in sources]) + weights - prior
        hessian = np.array([[(slope * source).sum() for source in sources] for slope in slopes])
        step = portable.solve(hessian + np.eye(len(sources)), gradient[:, None])[:, 0]
        before, tried = cost(weights), (weights - step / 2**n for n in range(_HALVINGS))
        if (better := next((own for own in tried if cost(own) < before), None)) is None:
            break
        weights = better
    return weights


def _weighted(sources: list[Array], weights: Array) -> Array:
    return np.asarray(sum(w * source for w, source in zip(weights, sources, strict=True)))
