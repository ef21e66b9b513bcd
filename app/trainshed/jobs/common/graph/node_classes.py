"""Classifying nodes: the loss, the scores and the predictions."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Confusion, Figures, Selection, Tensor
from trainshed.contract.file_options import NodePredictOptions
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.labels import Labels
from trainshed.errors import InputError
from trainshed.formats.saved_model import write_node_classes
from trainshed.formats.tables import Row
from trainshed.jobs.common.graph.class_lines import chosen_classes, class_lines
from trainshed.jobs.common.graph.label_blend import OutputsOf
from trainshed.jobs.common.graph.likelihoods import Likelihood, OneClass, SeveralClasses
from trainshed.jobs.common.graph.node_targets import NodeTargets
from trainshed.scoring import classes as cheap
from trainshed.scoring.classes import f1_scores


class NodeClasses(NodeTargets):
    """The model's outputs are logits."""

    @property
    def names(self) -> list[str]:
        return list(self._record["classes"])

    @property
    def is_multilabel(self) -> bool:
        return bool(self._record["multilabel"])

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def likelihood(self) -> Likelihood:
        return SeveralClasses() if self.is_multilabel else OneClass()

    @property
    def _selection(self) -> Selection:
        """A few nodes may all be right long before the model has finished learning."""
        metric = "val_f1" if self.is_multilabel else "val_accuracy"
        return Selection(metric, True, later_wins_ties=self._files.options.reading >= 3)

    @property
    def _labels(self) -> Labels:
        return self._files.labels

    def _description(self) -> dict[str, Any]:
        return {"classes": self._labels.classes, "multilabel": self._labels.is_multilabel}

    @cached_property
    def _targets(self) -> Array:
        labels, columns = self._labels, {name: n for n, name in enumerate(self.names)}
        if unknown := [name for name in labels.classes if name not in columns]:
            problem = f"the run has no class {unknown[0]!r}"
            raise InputError(self._files.path, problem, "Name the classes as in training")
        members = np.zeros((len(self._files.ids), self.width), bool)
        places = np.array([columns[name] for name in labels.classes])
        members[np.ix_(labels.nodes, places)] = labels.members
        return members

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy: of a softmax or, with several labels a node, of a sigmoid a class."""
        if self.is_multilabel:
            return tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs)
        return -targets * tf.nn.log_softmax(outputs)

    def _score(self, outputs: Array, nodes: Array) -> dict[str, float]:
        truth, chosen = self._targets[nodes], chosen_classes(outputs, self.is_multilabel)
        f1, accuracy = f1_scores(truth, chosen), float((chosen == truth).all(axis=1).mean())
        if self.is_multilabel:
            scores = {"f1": f1["micro_f1"], "macro_f1": f1["macro_f1"], "accuracy": accuracy}
        else:
            scores = {"accuracy": accuracy, "macro_f1": f1["macro_f1"]}
        return scores | {"loss": float(self.likelihood.losses(outputs, truth).sum(axis=1).mean())}

    def _cheap_outputs(self, graph: Graph, asked: Array) -> dict[str, Array]:
        known, features = self.split.train, self._features
        members = self._targets[known]
        usual = np.tile((members.sum(axis=0) + 0.5) / (len(members) + 1), (len(asked), 1))
        logits = {cheap.COMMONEST: self._logits_for(usual)}
        if cheap.LabelPropagation.is_cheap(graph, self.width):
            shares = cheap.LabelPropagation(graph).shares(known, members, asked)
            logits[cheap.PROPAGATION] = self._logits_for(shares)
        if features is not None:
            logits[cheap.ON_FEATURES] = cheap.logits_from_features(
                features, known, members, asked, multilabel=self.is_multilabel
            )
        return logits

    def _logits_for(self, shares: Array) -> Array:
        shares = np.clip(shares, 1e-6, 1 - 1e-6)
        return portable.log(shares / (1 - shares) if self.is_multilabel else shares)

    def lines(
        self, ids: Iterable[str], outputs: Array, request: NodePredictOptions | None = None
    ) -> Iterator[str]:
        in_columns = bool(request and request.probabilities)
        if in_columns:
            yield Row(["id", "prediction", *(f"p_{name}" for name in self.names)])
        elif request and request.header:
            yield Row(["id", "prediction", "probability"])
        yield from class_lines(ids, outputs, self.names, self.is_multilabel, in_columns)

    def figures(self, outputs_of: OutputsOf) -> Figures:
        nodes, confusion = self.split.val, None
        if nodes.size and not self.is_multilabel:
            truth, said = self._targets[nodes].argmax(axis=1), outputs_of(nodes).argmax(axis=1)
            confusion = Confusion(self.names, truth, said)
        return Figures(confusion, self._labels.some(self._files.ids))

    def write_saved_model(self, outputs: Array, folder: Path) -> None:
        write_node_classes(folder, self._files.ids, self.names, self.likelihood.expected(outputs))
