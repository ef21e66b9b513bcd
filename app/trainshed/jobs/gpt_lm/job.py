import itertools
from functools import cached_property
from pathlib import Path

import tensorflow as tf

from trainshed.contract import (
    Baseline,
    Batch,
    Model,
    Param,
    SampleOptions,
    Selection,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.data import tokenizer
from trainshed.data.epochs import Epochs, in_order
from trainshed.data.randomness import key
from trainshed.jobs.gpt_lm.corpus import Corpus
from trainshed.jobs.gpt_lm.options import GptLmOptions
from trainshed.nn.layers import cross_entropy
from trainshed.nn.sampling import TransformerSampler
from trainshed.nn.transformer import Transformer
from trainshed.scoring.language import language_scores, unigram_baselines

_SCORED_TOKENS = 1024  # in each batch of an evaluation


class GptLm:
    refreshes_export = False

    def __init__(self, options: GptLmOptions, workspace: Workspace):
        self.corpus = Corpus(options, workspace)
        self.options = self.corpus.options
        self.net = Transformer.from_options(self.options, self.corpus.vocabulary)

    def parameters(self) -> dict[str, Param]:
        return self.net.parameters()

    def epoch_size(self) -> int:
        return len(self.corpus.train)

    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(self.epoch_size(), self.options)

    def batch(self, step: int, shard: int) -> Batch:
        shift = int(key(self.options.seed, "shift", step // self._epochs.steps)) % self.net.context
        return self.corpus.train.batch(self._epochs.examples(step, shard), shift)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        losses, mask = self._token_losses(params, batch, key), batch["mask"]
        if not self.options.lines:
            return {"loss": Term(tf.reduce_sum(losses), tf.reduce_sum(mask))}
        # As in GPT-1, a short sentence counts as much as a long one.
        means = tf.reduce_sum(losses, 1) / tf.maximum(tf.reduce_sum(mask, 1), 1.0)
        return {"loss": Term(tf.reduce_sum(means), tf.reduce_sum(mask[:, 0]))}

    def _token_losses(self, params: Tensors, batch: Tensors, key: Tensor | None) -> Tensor:
        logits = self.net.logits(params, self.net.hidden(params, batch["tokens"], key), key)
        return cross_entropy(logits, batch["targets"]) * batch["mask"]

    def _score(self, params: Tensors, batch: Tensors) -> Tensors:
        losses = self._token_losses(params, batch, None)
        return {"loss": tf.reduce_sum(losses), "tokens": tf.reduce_sum(batch["mask"])}

    def evaluate(self, model: Model) -> dict[str, float]:
        valid = self.corpus.valid
        batches = map(valid.batch, in_order(len(valid), _SCORED_TOKENS // self.net.context))
        return language_scores(model.run(self._score, batches))

    def selection(self) -> Selection:
        return Selection("val_loss", higher_is_better=False)

    def baselines(self) -> dict[str, Baseline]:
        corpus = self.corpus
        return unigram_baselines(
            *(s.counts(corpus.vocabulary) for s in (corpus.train, corpus.valid))
        )

    def export(self, model: Model, folder: Path) -> None:
        self.corpus.tokenizer.save(folder / tokenizer.FILE)

    @cached_property
    def _sampler(self) -> TransformerSampler:
        start = self.corpus.start
        return TransformerSampler(self.net, banned=() if start is None else (start,))

    def sample(self, model: Model, request: SampleOptions) -> str:
        """A model of sentences stops at the end of one."""
        words, start = self.corpus.tokenizer, self.corpus.start
        prompt = words.encode(request.prompt).tolist()
        opening = [start] if start is not None else [] if prompt else words.encode("\n").tolist()
        generated = self._sampler.generate(model, opening + prompt or [0], request)
        tokens = list(itertools.takewhile(lambda token: token < words.size, generated))
        return request.prompt + words.decode(prompt + tokens)[len(words.decode(prompt)) :]

    def showcase(self, model: Model) -> str:
        return self.sample(model, SampleOptions.parse({"length": 240})).strip()
