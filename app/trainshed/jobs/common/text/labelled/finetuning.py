"""What gpt-finetune and bert-finetune share. Each adds its network, and how rows reach it."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from trainshed import files
from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Confusion,
    Figures,
    Model,
    Selection,
    Workspace,
)
from trainshed.data.randomness import generator
from trainshed.errors import InputError
from trainshed.formats.gpt_sources import export_in, locate
from trainshed.formats.tables import Row
from trainshed.jobs.common.text.labelled.answers import Answers
from trainshed.jobs.common.text.labelled.dataset import Dataset
from trainshed.jobs.common.text.labelled.options import FinetuneOptions, FinetunePredictOptions
from trainshed.jobs.common.text.labelled.rows import Rows, rows_to_predict
from trainshed.jobs.common.text.labelled.task import FILE, Task
from trainshed.jobs.common.text.labelled.tokenized import Tokenized

log = logging.getLogger(__name__)
Encoded = TypeVar("Encoded", bound=Tokenized)
OwnOptions = TypeVar("OwnOptions", bound=FinetuneOptions)
_WEIGHTS_FILE, _HEAD_FILE = "class-weights.json", "parent-head.json"
_TRAINING_SAMPLE = 256  # rows that the training scores use, at most


class Finetuning(ABC, Generic[OwnOptions, Encoded]):
    def __init__(self, options: OwnOptions, workspace: Workspace):
        self.data, self._workspace = Dataset(options, workspace), workspace
        self.task, weights = self.data.task, workspace.assets / _WEIGHTS_FILE
        if workspace.is_new and self.data.options.class_weights != "none":
            files.write_json(weights, self.data.class_weights.tolist())
        self.answers = Answers(self.task, _recorded(weights))
        self._validated: dict[Model, Array] = {}  # the outputs of its last evaluation

    @abstractmethod
    def _encode(self, rows: Rows, like: Encoded | None = None) -> Encoded:
        """Rows that are `like` earlier ones should need no programs of their own."""

    @abstractmethod
    def _outputs(self, model: Model, rows: Encoded) -> Array:
        """`heads.answers` for each row."""

    def _keep_head(self, parent: Task | Sequence[str]) -> None:
        """At a first start: notes whether a parent with this task or these labels has our head."""
        if columns := self.task.outputs_among(parent):
            log.info("--init has learnt the same labels, so its head is kept.")
            files.write_json(self._workspace.assets / _HEAD_FILE, columns)

    @property
    def _parents_columns(self) -> list[int]:
        """Of the parent's head, for each of our outputs. There are none if ours is new."""
        return list(map(int, _recorded(self._workspace.assets / _HEAD_FILE)))

    def _announced(self, rows: Rows, purpose: str) -> Encoded:
        encoded = self._encode(rows)
        log.info("%s", encoded.describe(purpose))
        return encoded

    @cached_property
    def train(self) -> Encoded:
        return self._announced(self.data.train, "train on")

    @cached_property
    def valid(self) -> Encoded:
        return self._announced(self.data.valid, "validate on")

    @cached_property
    def test(self) -> Encoded:
        return self._announced(self.data.scored["test"], "test on")

    @cached_property
    def _training_sample(self) -> Encoded:
        rows = self.data.train
        order = generator(self.data.options.seed, "sample").permutation(len(rows))
        return self._encode(rows.pick(np.sort(order[:_TRAINING_SAMPLE])), like=self.valid)

    def epoch_size(self) -> int:
        _ = self.train, self.data.class_weights  # a mistake should stop the run now
        _ = "val" in self.data.scored and self.valid
        return len(self.train)

    def _targets(self, numbers: Array) -> Batch:
        """What `heads.task_loss` needs for these training rows."""
        labels = self.train.labels[numbers]
        if spread := self.task.spread:
            standard = (labels.astype(float) - spread.mean) / spread.deviation
            return {"labels": standard.astype("f4"), "weights": np.ones(len(labels), "f4")}
        classes = labels[:, 0] if self.task.is_multilabel else labels
        return {"labels": labels, "weights": self.data.class_weights[classes]}

    def evaluate(self, model: Model) -> dict[str, float]:
        found = self._without_test(model)
        if "test" in self.data.scored:
            found |= self._scores("test", model, self.test)
        return found

    def _without_test(self, model: Model) -> dict[str, float]:
        if not len(self.data.valid):
            return {}
        found = self._scores("val", model, self.valid)
        if not self.task.outputs:
            return found
        try:
            sample = self._training_sample
        except InputError:  # a run is also scored where its training data is not
            return found
        scores = self.answers.scores(sample.labels, self._outputs(model, sample))
        return found | {f"train_{name}": score for name, score in scores.items()}

    def _scores(self, part: str, model: Model, rows: Encoded) -> dict[str, float]:
        given = rows.labels, self._outputs(model, rows)
        if part == "val":
            self._validated = {model: given[1]}
        found = self.answers.scores(*given) | {"loss": self.answers.mean_loss(*given)}
        return {f"{part}_{name}": score for name, score in found.items()}

    def selection(self) -> Selection | None:
        if not len(self.data.valid):
            return None
        o = self.data.options
        scores = partial(self._scores, "val", rows=self.valid) if o.test else None
        # On a small table, a model that has barely moved may already get every row right.
        return Selection(f"val_{o.select_by}", o.select_by != "loss", scores, o.reading >= 3)

    def baselines(self) -> dict[str, Baseline]:
        data = self.data
        return (
            self.answers.baselines(data.train, data.scored, data.options.seed)
            if data.scored
            else {}
        )

    def export(self, model: Model, folder: Path) -> None:
        self.task.save(folder / FILE)
        if self.answers.class_weights:
            files.write_json(folder / _WEIGHTS_FILE, self.answers.class_weights)

    def figures(self, model: Model) -> Figures:
        if not self.task.classes or self.task.is_multilabel or not len(self.data.valid):
            return Figures()
        if model not in self._validated:
            self._scores("val", model, self.valid)
        said = self._validated[model].argmax(axis=1)
        return Figures(Confusion(list(self.task.classes), self.valid.labels, said))

    def predict(self, model: Model, request: FinetunePredictOptions) -> Iterator[str]:
        for number, (ids, outputs) in enumerate(self._predictions(model, request)):
            if not number:
                yield Row([request.id_column or "index", *self.answers.titles])
            yield from self.answers.lines(ids, outputs)

    def _predictions(
        self, model: Model, request: FinetunePredictOptions
    ) -> Iterator[tuple[list[str], Array]]:
        """Ids and outputs, a block of the table at a time."""
        encoded = None
        for ids, rows in rows_to_predict(request, self.task):
            encoded = self._encode(rows, like=encoded)
            log.info("%s", encoded.describe("predict for"))
            yield ids, self._outputs(model, encoded)


def task_of_run(source: str) -> Task | None:
    """Of the run or the export that --init names, if that learnt from a table."""
    export = export_in(locate(source))
    return Task.load(export / FILE) if export and (export / FILE).exists() else None


def _recorded(path: Path) -> list[float]:
    return list(json.loads(path.read_bytes())) if path.exists() else []
