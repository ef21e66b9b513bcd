"""Regression on nodes: the loss, the scores and the predictions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Baseline, Selection, Tensor
from trainshed.contract.file_options import NodePredictOptions
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.numbers import Numbers
from trainshed.errors import UsageError
from trainshed.formats.saved_model import write_node_numbers
from trainshed.formats.tables import Row
from trainshed.jobs.common.graph.likelihoods import OneNumber
from trainshed.jobs.common.graph.node_targets import NodeTargets
from trainshed.scoring.classes import PROPAGATION, LabelPropagation, scaled_rows
from trainshed.scoring.regression import LINEAR, MEAN, regression_scores, ridge


class NodeNumbers(NodeTargets):
    """The model's one output is in standard deviations from the training nodes' mean."""

    width, likelihood, _selection = 1, OneNumber(), Selection("val_rmse", higher_is_better=False)

    @property
    def _labels(self) -> Numbers:
        return self._files.numbers

    @cached_property
    def _values(self) -> Array:
        values = np.zeros(len(self._files.ids))
        values[self._labels.nodes] = self._labels.values
        return values

    def _description(self) -> dict[str, Any]:
        known = self._values[self.train]
        return {"mean": float(known.mean()), "deviation": float(known.std()) or 1.0}

    @cached_property
    def _targets(self) -> Array:
        standard = (self._values - self._record["mean"]) / self._record["deviation"]
        return np.asarray(standard[:, None], np.float32)

    def _numbers(self, outputs: Array) -> Array:
        own = outputs[:, 0].astype(np.float64)
        return np.asarray(self._record["mean"] + self._record["deviation"] * own)

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return tf.square(outputs - targets)

    def _score(self, outputs: Array, nodes: Array) -> dict[str, float]:
        return regression_scores(self._values[nodes], self._numbers(outputs))

    def _cheap_outputs(self, graph: Graph, asked: Array) -> dict[str, Array]:
        """Without features, the linear model reads a node's row of the adjacency matrix."""
        known, targets = self.split.train, self._targets[self.split.train]
        features = graph.matrix() if self._features is None else self._features
        fitted, wanted, some = scaled_rows(features, known, asked)
        found = {
            MEAN: np.zeros((len(asked), 1)),
            LINEAR: ridge(fitted, targets[some, 0], wanted)[:, None],
        }
        if LabelPropagation.is_cheap(graph, 1):
            found[PROPAGATION] = LabelPropagation(graph).shares(known, targets, asked)
        return found

    def _strongest(self, methods: Mapping[str, Mapping[str, float]]) -> dict[str, Baseline]:
        """The linear model is shown even where another method beats it."""
        return {
            name: best if best.name == LINEAR else replace(best, others={LINEAR: linear})
            for name, best in super()._strongest(methods).items()
            if np.isfinite(linear := methods[LINEAR][name])
        }

    def lines(
        self, ids: Iterable[str], outputs: Array, request: NodePredictOptions | None = None
    ) -> Iterator[str]:
        if request and request.probabilities:
            raise UsageError("This run learnt a number, not classes. Leave --probabilities out.")
        if request and request.header:
            yield Row(["id", "value"])
        for id_, number in zip(ids, self._numbers(outputs).astype(np.float32), strict=True):
            yield Row([id_, number])

    def write_saved_model(self, outputs: Array, folder: Path) -> None:
        write_node_numbers(folder, self._files.ids, self._numbers(outputs))
