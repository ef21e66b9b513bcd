"""GPT with a task's head (Radford et al. 2018, sections 3.2 and 3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tensorflow as tf

from trainshed.contract import Model, Tensor, Tensors
from trainshed.contract.architecture import HEAD
from trainshed.formats.saved_model import for_each_row, padded, write_saved_model
from trainshed.jobs.gpt_finetune.task import Task
from trainshed.nn.dropout import dropout
from trainshed.nn.layers import cross_entropy, project
from trainshed.nn.transformer import Transformer


@dataclass(frozen=True)
class TaskNetwork:
    net: Transformer
    task: Task

    def hidden(self, params: Tensors, batch: Tensors, key: Tensor | None) -> Tensor:
        """[rows, sequences, time, width]. Padding comes last, where nothing attends to it."""
        tokens = batch["tokens"]
        hidden = self.net.hidden(params, tf.reshape(tokens, [-1, tokens.shape[-1]]), key)
        return tf.reshape(hidden, [*tokens.shape, self.net.width])

    def logits(self, params: Tensors, batch: Tensors, hidden: Tensor, key: Tensor | None) -> Tensor:
        """[rows, classes], read at each sequence's classify token."""
        rows, _, time, width = hidden.shape
        last = tf.reduce_sum(hidden * tf.one_hot(batch["lengths"] - 1, time)[..., None], axis=2)
        last = dropout(last, self.net.dropout, key, "head", [rows, 1, width])
        scores = project(last, params[HEAD])
        return scores[..., 0] if self.task.kind == "choice" else tf.reduce_sum(scores, axis=1)

    def task_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Of a softmax or, with several labels a row, the sum of a sigmoid's for each class."""
        if not self.task.is_multilabel:
            return cross_entropy(logits, labels)
        each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
        return tf.reduce_sum(each, axis=1)

    def log_probs(self, logits: Tensor) -> Tensor:
        return tf.math.log_sigmoid(logits) if self.task.is_multilabel else tf.nn.log_softmax(logits)

    def lm_loss(
        self, params: Tensors, batch: Tensors, hidden: Tensor, key: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Of each next token: the sum of the sequences' means, and [rows, sequences] sums."""
        targets, counts = batch["tokens"][..., 1:], batch["lengths"] - 1
        is_real = tf.sequence_mask(counts, targets.shape[-1], tf.float32)
        shares = is_real / tf.cast(tf.maximum(counts, 1), tf.float32)[..., None]
        total, each = self.net.loss(params, hidden[:, :, :-1], targets, shares, key)
        return total, tf.reduce_sum(each, axis=-1)

    def write_saved_model(self, names: Iterable[str], model: Model, folder: Path) -> None:
        task = self.task
        sequences = len(task.classes) if task.kind == "choice" else 1 + task.symmetric

        def probabilities(params: Tensors, tokens: Tensor, lengths: Tensor) -> Tensor:
            batch = {"tokens": tokens, "lengths": lengths}
            logits = self.logits(params, batch, self.hidden(params, batch, None), None)
            return tf.sigmoid(logits) if task.is_multilabel else tf.nn.softmax(logits)

        def serve(params: Tensors, tokens: Tensor, lengths: Tensor) -> Tensors:
            found = for_each_row(
                partial(probabilities, params), padded(tokens, self.net.context), lengths
            )
            classes = tf.broadcast_to(list(task.classes), tf.shape(found))
            return {"probabilities": found, "classes": classes}

        tokens, lengths = (
            tf.TensorSpec([None, sequences, *time], tf.int32) for time in ([None], [])
        )
        write_saved_model(folder, model, names, serve, tokens=tokens, lengths=lengths)
