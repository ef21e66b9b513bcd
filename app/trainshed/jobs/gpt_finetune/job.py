"""GPT with a task's head (Radford et al. 2018, sections 3.2 and 3.3)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Model,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.contract.architecture import HEAD
from trainshed.data import portable
from trainshed.data.buckets import BucketedEpochs
from trainshed.data.epochs import PADDING
from trainshed.data.text import tokenizer as tokenizers
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.formats.gpt import SPECIALS
from trainshed.formats.saved_model import for_each_row, padded, write_saved_model
from trainshed.formats.tables import Row
from trainshed.jobs.common.text.gpt import GptJob
from trainshed.jobs.common.text.labelled import heads
from trainshed.jobs.common.text.labelled.answers import Answers
from trainshed.jobs.common.text.labelled.finetuning import Finetuning, task_of_run
from trainshed.jobs.common.text.labelled.options import FinetunePredictOptions
from trainshed.jobs.common.text.labelled.rows import Rows
from trainshed.jobs.common.text.labelled.task import Task
from trainshed.jobs.common.text.pretrained import Pretrained
from trainshed.jobs.gpt_finetune.options import GptFinetuneOptions
from trainshed.jobs.gpt_finetune.sequences import Bucketed, GptFrame
from trainshed.nn.dropout import dropout
from trainshed.nn.layers import project
from trainshed.nn.transformer import Transformer
from trainshed.scoring.language import language_scores, unigram_baselines

_FROM_SCRATCH = (
    "A table of this size needs a pretrained model: train bert-finetune on it, or pass --init "
    "distilgpt2."
)


@dataclass(frozen=True)
class TaskNetwork:
    net: Transformer
    task: Task

    def hidden(
        self, params: Tensors, batch: Tensors, key: Tensor | None, *, only_last: bool = False
    ) -> Tensor:
        """[rows, sequences, time, width]. Padding comes last, where nothing attends to it."""
        tokens, lasts = batch["tokens"], tf.reshape(batch["lengths"] - 1, [-1, 1])
        places = tf.range(time := tokens.shape[-1])
        wanted = places == lasts if only_last else places <= lasts
        hidden = self.net.hidden(params, tf.reshape(tokens, [-1, time]), key, wanted=wanted)
        return tf.reshape(hidden, [*tokens.shape, self.net.width])

    def logits(self, params: Tensors, batch: Tensors, hidden: Tensor, key: Tensor | None) -> Tensor:
        """[rows, classes], read at each sequence's classify token."""
        rows, _, time, width = hidden.shape
        last = tf.reduce_sum(hidden * tf.one_hot(batch["lengths"] - 1, time)[..., None], axis=2)
        last = dropout(last, self.net.dropout, key, "head", [rows, 1, width])
        return heads.row_logits(self.task, project(last, params[HEAD]))

    def lm_loss(
        self, params: Tensors, batch: Tensors, hidden: Tensor, key: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Of each next token: the sum of the sequences' means, and [rows, sequences] sums."""
        targets, counts = batch["tokens"][..., 1:], batch["lengths"] - 1
        is_real = tf.sequence_mask(counts, targets.shape[-1], tf.float32)
        shares = is_real / tf.cast(tf.maximum(counts, 1), tf.float32)[..., None]
        total, each = self.net.loss(params, hidden[:, :, :-1], targets, shares, key)
        return total, tf.reduce_sum(each, axis=-1)

    def write_saved_model(
        self, names: Iterable[str], answers: Answers, model: Model, folder: Path
    ) -> None:
        task = self.task

        def answer(params: Tensors, tokens: Tensor, lengths: Tensor) -> Tensor:
            batch = {"tokens": tokens, "lengths": lengths}
            logits = self.logits(params, batch, self.hidden(params, batch, None), None)
            if task.spread:
                return task.spread.mean + task.spread.deviation * logits[:, 0]
            if task.is_multilabel:
                return tf.sigmoid(logits)
            return tf.nn.softmax(logits + answers.corrections.astype(np.float32))

        def serve(params: Tensors, tokens: Tensor, lengths: Tensor) -> Tensors:
            found = for_each_row(partial(answer, params), padded(tokens, self.net.context), lengths)
            if task.spread:
                return {"values": found}
            classes = tf.broadcast_to(list(task.classes), tf.shape(found))
            return {"probabilities": found, "classes": classes}

        tokens, lengths = (
            tf.TensorSpec([None, task.sequences, *time], tf.int32) for time in ([None], [])
        )
        write_saved_model(folder, model, names, serve, tokens=tokens, lengths=lengths)


class GptFinetune(Finetuning[GptFinetuneOptions, Bucketed], GptJob[GptFinetuneOptions]):
    def __init__(self, options: GptFinetuneOptions, workspace: Workspace):
        pretrained = Pretrained(options, workspace)
        Finetuning.__init__(self, pretrained.options, workspace)
        o = self.data.options
        if workspace.is_new and o.init and o.n_transfer is None:
            self._keep_head(task_of_run(o.init) or ())

        def trained() -> Tokenizer:
            return Tokenizer.train(o.tokenizer, self.data.train.chunks(), o.vocab_size)

        kept = workspace.asset(
            tokenizers.FILE, lambda path: pretrained.tokenizer(trained).save(path)
        )
        head = self.task.outputs
        GptJob.__init__(
            self,
            o,
            pretrained,
            Tokenizer.load(kept),
            SPECIALS,
            head,
            inherited=self._parents_columns,
        )
        self.network = TaskNetwork(self.net, self.task)

    def _encode(self, rows: Rows, like: Bucketed | None = None) -> Bucketed:
        o = self.options
        frame = GptFrame(self.tokenizer.size, o.context, self.task.symmetric)
        return Bucketed(rows, self.tokenizer, frame, self._workspace.cache, o.buckets, like)

    @cached_property
    def _epochs(self) -> BucketedEpochs:
        return BucketedEpochs(self.train.widths, self.options)

    def batch(self, step: int, shard: int) -> Batch:
        numbers, width = self._epochs.examples(step, shard)
        return self.train.batch(numbers, width) | self._targets(numbers)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        network, terms = self.network, {}
        scale = self.options.lm_coef if self.task.outputs else 1.0
        hidden = network.hidden(params, batch, key, only_last=not scale)
        is_real = tf.cast(batch["lengths"] > 0, tf.float32)
        if self.task.outputs:
            logits = network.logits(params, batch, hidden, key)
            terms["task_loss"] = heads.task_loss(self.task, logits, batch, is_real[:, 0])
        if scale:
            total, _ = network.lm_loss(params, batch, hidden, key)
            terms["lm_loss"] = Term(total, tf.reduce_sum(is_real), scale)
        return terms

    def _forward(self, params: Tensors, batch: Tensors) -> Tensors:
        """With no head, a row's outputs are its loss and its number of targets."""
        network = self.network
        hidden = network.hidden(params, batch, None, only_last=bool(self.task.outputs))
        if self.task.outputs:
            logits = network.logits(params, batch, hidden, None)
            return {"outputs": heads.answers(self.task, logits)}
        losses = tf.reduce_sum(network.lm_loss(params, batch, hidden, None)[1], axis=1)
        counts = tf.reduce_sum(batch["lengths"] - 1, axis=1)
        return {"outputs": tf.stack([losses, tf.cast(counts, tf.float32)], axis=1)}

    def _outputs(self, model: Model, rows: Bucketed) -> Array:
        plan = list(rows.by_bucket())
        found = model.run(self._forward, (rows.batch(*batch) for batch in plan))
        done = np.concatenate([batch_numbers for batch_numbers, _ in plan])
        order = np.argsort(done)[np.count_nonzero(done == PADDING) :]
        return np.asarray(np.concatenate([out["outputs"] for out in found])[order])

    def _scores(self, part: str, model: Model, rows: Bucketed) -> dict[str, float]:
        if self.task.outputs:
            return super()._scores(part, model, rows)
        loss, tokens = (c.sum(dtype=float) for c in self._outputs(model, rows).T)
        found = language_scores([{"loss": loss, "tokens": tokens}])
        return {name.replace("val", part, 1): score for name, score in found.items()}

    def baselines(self) -> dict[str, Baseline]:
        if self.task.outputs:
            found, is_pretrained = super().baselines(), self.options.init
            return {
                k: b if is_pretrained else replace(b, remedy=_FROM_SCRATCH)
                for k, b in found.items()
            }
        if not len(self.data.valid):
            return {}
        size = self.net.vocabulary
        return unigram_baselines(self.train.counts(size), self.valid.counts(size))

    def export(self, model: Model, folder: Path) -> None:
        GptJob.export(self, model, folder)
        Finetuning.export(self, model, folder)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        served = partial(self.network.write_saved_model, self.parameters(), self.answers)
        return super().conversions() | ({"savedmodel": served} if self.task.outputs else {})

    def predict(self, model: Model, request: FinetunePredictOptions) -> Iterator[str]:
        return (
            super().predict(model, request) if self.task.outputs else self._losses(model, request)
        )

    def _losses(self, model: Model, request: FinetunePredictOptions) -> Iterator[str]:
        for number, (ids, outputs) in enumerate(self._predictions(model, request)):
            if not number:
                yield Row([request.id_column or "index", "loss", "perplexity"])
            for id_, loss in zip(ids, outputs[:, 0].astype(float) / outputs[:, 1], strict=True):
                yield Row([id_, f"{loss:.6f}", f"{portable.exp(loss):.6g}"])
