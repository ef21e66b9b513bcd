"""What a head's outputs mean: predictions, probabilities and scores, and cheap methods' scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.special

from trainshed.contract import Array, Baseline
from trainshed.contract.baselines import strongest
from trainshed.data import portable
from trainshed.data.randomness import generator
from trainshed.formats.tables import Row
from trainshed.jobs.common.text.labelled.rows import Rows
from trainshed.jobs.common.text.labelled.task import Task
from trainshed.scoring.classes import class_scores, constant_scores, logistic_regression
from trainshed.scoring.regression import MEAN, regression_scores, ridge
from trainshed.scoring.similarity import spearman
from trainshed.scoring.text_baseline import MOST_ROWS, tfidf_features

_MOST_SCORED = 100_000  # rows, whose features are held in memory


@dataclass(frozen=True)
class Answers:
    """Its methods take what `heads.answers` gives."""

    task: Task
    class_weights: Sequence[float] = ()  # that the head was trained with, unless all were 1

    @property
    def corrections(self) -> Array:
        """What to add to the logits. A class's weight multiplies its learnt odds by as much."""
        return -portable.log(np.array(self.class_weights or [1.0]))

    def predicted(self, outputs: Array) -> Array:
        """In the form of `Rows.labels`. The weights count here: that is what they are for."""
        if spread := self.task.spread:
            return np.asarray(spread.mean + spread.deviation * outputs[:, 0].astype(float))
        is_several = self.task.is_multilabel
        return np.asarray(outputs > portable.log(0.5) if is_several else outputs.argmax(axis=1))

    def log_probs(self, outputs: Array) -> Array:
        return portable.log_softmax(outputs + self.corrections) if self.class_weights else outputs

    def scores(self, labels: Array, outputs: Array) -> dict[str, float]:
        return self._scores(labels, self.predicted(outputs))

    def mean_loss(self, labels: Array, outputs: Array) -> float:
        if spread := self.task.spread:
            return float(np.square((self.predicted(outputs) - labels) / spread.deviation).mean())
        log_probs = self.log_probs(outputs)
        if not self.task.is_multilabel:
            return float(-log_probs[np.arange(len(labels)), labels].mean(dtype=float))
        log_others = portable.log(-portable.expm1(np.minimum(log_probs.astype(float), -1e-30)))
        return float(-np.where(labels, log_probs, log_others).sum(axis=1).mean())

    @property
    def titles(self) -> list[str]:
        """Of the columns that `predict` writes after the first."""
        if self.task.spread:
            return ["value"]
        return ["prediction", *(f"p_{label}" for label in self.task.classes)]

    def lines(self, ids: Sequence[object], outputs: Array) -> Iterator[str]:
        said, classes = self.predicted(outputs), np.array(list(self.task.classes))
        if self.task.spread:
            yield from (Row([id_, f"{value:.7g}"]) for id_, value in zip(ids, said, strict=True))
            return
        for id_, own, row in zip(ids, said, portable.exp(self.log_probs(outputs)), strict=True):
            yield Row([id_, ",".join(np.atleast_1d(classes[own])), *(f"{p:.6f}" for p in row)])

    def baselines(self, train: Rows, parts: dict[str, Rows], seed: int) -> dict[str, Baseline]:
        """For each of the `parts`, by the word that its scores start with."""
        sample = train.pick(generator(seed, "baseline").permutation(len(train))[:MOST_ROWS])
        scored = [_at_most(_MOST_SCORED, rows, seed) for rows in parts.values()]
        said = self._by_tfidf(sample, [row for rows in scored for row in rows])
        found: dict[str, Baseline] = {}
        done = 0
        for (part, whole), rows in zip(parts.items(), scored, strict=True):
            methods = self._constant_scores(train.labels, whole.labels)
            if said is not None:
                methods["TF-IDF"] = self._scores(
                    rows.labels, said[done : (done := done + len(rows))]
                )
            found |= {f"{part}_{name}": best for name, best in strongest(methods).items()}
        return found

    def _scores(self, labels: Array, said: Array) -> dict[str, float]:
        if self.task.spread:
            return regression_scores(labels, said) | {"spearman": spearman(labels, said)}
        return class_scores(labels, said, self.task.positive)

    def _constant_scores(self, train: Array, labels: Array) -> dict[str, dict[str, float]]:
        if self.task.spread:
            return {MEAN: self._scores(labels, np.full(len(labels), train.mean(dtype=float)))}
        return constant_scores(train, labels, self.task.positive)

    def _by_tfidf(self, train: Rows, asked: list[list[str]]) -> Array | None:
        task = self.task
        if not (features := tfidf_features(train.texts, asked)):
            return None
        if task.spread:
            return ridge(features[0], train.labels, features[1])
        is_several = task.is_multilabel
        members = train.labels if is_several else train.labels[:, None] == range(len(task.classes))
        logits = logistic_regression(
            features[0], members > 0, features[1], multilabel=is_several, balanced=task.is_skewed
        )
        return self.predicted(scipy.special.log_expit(logits))


def _at_most(count: int, rows: Rows, seed: int) -> Rows:
    is_long = len(rows) > count
    return rows.pick(generator(seed, "scored").permutation(len(rows))[:count]) if is_long else rows
