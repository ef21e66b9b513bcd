"""An encoder with a task's head on its first token."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import tensorflow as tf

from trainshed.contract import (
    Array,
    Batch,
    Model,
    Param,
    ParamGroup,
    Tensor,
    Tensors,
    Terms,
    Workspace,
)
from trainshed.contract.architecture import CLASSIFIER
from trainshed.data.text.packed_texts import BalancedEpochs
from trainshed.formats import bert
from trainshed.jobs.bert_finetune.options import BertFinetuneOptions
from trainshed.jobs.common.text.bert import Encoder, Parent
from trainshed.jobs.common.text.labelled import heads
from trainshed.jobs.common.text.labelled.finetuning import Finetuning, task_of_run
from trainshed.jobs.common.text.labelled.rows import Rows
from trainshed.jobs.common.text.labelled.tokenized import Tokenized
from trainshed.jobs.common.text.tuning import tuned_parameters
from trainshed.nn.initializers import glorot

_WEIGHT, _BIAS = f"{CLASSIFIER}.weight", f"{CLASSIFIER}.bias"


def _new_head_rate(outputs: int) -> float:
    """Times the encoder's. Adam moves a class's weights by about the root of its share of rows."""
    return 15 * math.sqrt(max(4, outputs))


class BertFinetune(Finetuning[BertFinetuneOptions, Tokenized]):
    def __init__(self, options: BertFinetuneOptions, workspace: Workspace):
        super().__init__(options, workspace)
        parent, data = Parent(options), self.data
        self.encoder = encoder = Encoder(
            data.options, workspace, parent, lambda: data.train.chunks()
        )
        if workspace.is_new and options.parent:
            encoder.fit_length(len(data.train))
            # Another program's head for a number has a scale of its own.
            labels = parent.weights.labels if len(self.task.outputs) > 1 else ()
            self._keep_head(task_of_run(str(parent.folder)) or labels)
        self.options, self.net = encoder.options, encoder.net
        self._head = self.net.head_parameters(len(self.task.outputs))

    def parameters(self) -> dict[str, Param]:
        o, head = self.options, dict(self._head)
        if not o.parent:  # nothing is there to protect, and zeros would hold back the encoder
            head[_WEIGHT] = replace(head[_WEIGHT], init=glorot)
        elif not self._parents_columns:
            # Adapters already learn ten times as fast as an encoder does.
            scale = _new_head_rate(len(self.task.outputs)) / (10 if o.lora_rank else 1)
            group = ParamGroup(rate_scale=scale)
            head |= {name: replace(head[name], group=group) for name in (_WEIGHT, _BIAS)}
        return tuned_parameters(o, self.net, head)

    def initial_values(self) -> Iterator[tuple[str, Array]]:
        for name, values in self.encoder.initial_values(self.parameters(), [*self._head]).items():
            if name not in (_WEIGHT, _BIAS):
                yield name, values
            elif columns := self._parents_columns:
                yield name, values[..., columns]

    def _encode(self, rows: Rows, like: Tokenized | None = None) -> Tokenized:
        return self.encoder.tokenized(
            rows, replace(self.encoder.frame, symmetric=self.task.symmetric)
        )

    @cached_property
    def _epochs(self) -> BalancedEpochs:
        return BalancedEpochs(lambda _: self.train.lengths.sum(axis=1), self.options)

    def batch(self, step: int, shard: int) -> Batch:
        numbers, room = self._epochs.examples(step)
        return self.encoder.row(self.train, numbers[shard], room) | self._targets(numbers[shard])

    def _logits(self, params: Tensors, batch: Tensors, key: Tensor | None) -> Tensor:
        scores = self.net.classify(params, batch, key)
        by_row = tf.reshape(scores, [-1, self.task.sequences, scores.shape[1]])
        return heads.row_logits(self.task, by_row)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        is_real = tf.cast(batch["lengths"][:: self.task.sequences] > 0, tf.float32)
        logits = self._logits(params, batch, key)
        return {"task_loss": heads.task_loss(self.task, logits, batch, is_real)}

    def _forward(self, params: Tensors, batch: Tensors) -> Tensors:
        return {"outputs": heads.answers(self.task, self._logits(params, batch, None))}

    def _outputs(self, model: Model, rows: Tokenized) -> Array:
        return self.encoder.outputs(model, self._forward, rows)

    def export(self, model: Model, folder: Path) -> None:
        super().export(model, folder)
        self.encoder.export(folder)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        return {"transformers": self._write_transformers}

    def _write_transformers(self, model: Model, folder: Path) -> None:
        """Its logits give `predict`'s probabilities, or its numbers."""
        task, weights = self.task, self.encoder.weights(model, self.parameters())
        scale, shift = (
            (task.spread.deviation, task.spread.mean)
            if task.spread
            else (1, self.answers.corrections)
        )
        tensors = weights.tensors
        head = {_WEIGHT: scale * tensors[_WEIGHT], _BIAS: scale * tensors[_BIAS] + shift}
        weights = replace(weights, tensors=tensors | head, labels=tuple(task.outputs))
        kind = "multi_label_classification" if task.is_multilabel else "single_label_classification"
        more = {"problem_type": kind if len(task.outputs) > 1 else "regression"}
        bert.write_folder(folder / "transformers", weights, self.options.context, more)
