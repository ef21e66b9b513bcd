"""Trains, scores and uses the encoder-decoder, with ChatLearner's learning rate rules."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed.contract import (
    Baseline,
    Batch,
    Model,
    Param,
    Selection,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.data.readers.inputs import input_of
from trainshed.data.text.pairs import read_sources, tidy
from trainshed.errors import InputError
from trainshed.formats.tables import Row
from trainshed.jobs.seq2seq.batches import Buckets, Examples, by_length, source_batch, source_side
from trainshed.jobs.seq2seq.corpus import Corpus, fitted
from trainshed.jobs.seq2seq.network import Network, beam_search, length_divisors, write_translator
from trainshed.jobs.seq2seq.options import SearchOptions, Seq2seqOptions, Seq2seqPredictOptions
from trainshed.scoring.bleu import bleu
from trainshed.scoring.language import language_scores, perplexity, unigram_baselines

log = logging.getLogger(__name__)
_SCORED_PAIRS = 64  # in each batch of an evaluation
_HYPOTHESES = 128  # in each batch of a search
_GREEDY = SearchOptions.parse({"beam": 1})
FIRST_RATE = 8e-4  # another --lr scales all these learning rates
_RATE_BY_PERPLEXITY = {
    1.48: 9.6e-5,
    1.64: 1e-4,
    2.0: 1.2e-4,
    2.4: 1.6e-4,
    3.2: 2e-4,
    4.8: 2.4e-4,
    8: 3.2e-4,
    16: 4e-4,
    32: 6e-4,
}


class Seq2seq:
    def __init__(self, options: Seq2seqOptions, workspace: Workspace):
        self.options = fitted(options, workspace.unset) if workspace.is_new else options
        self.corpus = Corpus(self.options, workspace)
        self.net = Network(self.options, self.corpus.source.size, self.corpus.target.size)

    def parameters(self) -> dict[str, Param]:
        return self.net.parameters()

    def epoch_size(self) -> int:
        return len(self.corpus.train)

    def epoch_tokens(self) -> int:
        train = self.corpus.train
        return int(train.sources.lengths.sum() + train.targets.lengths.sum()) + len(train)

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets(self.corpus.train, self.options)

    def batch(self, step: int, shard: int) -> Batch:
        return self._buckets.batch(step, shard)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        """By sentence: by token, those in a batch of short sentences would count for more."""
        total, lengths = self.net.total_loss(params, batch, key), batch["target_lengths"]
        return {
            "loss": Term(total, tf.math.count_nonzero(lengths)),
            "token_loss": Term(total, tf.reduce_sum(lengths), scale=0),
        }

    def rate_scale(self, progress: float, scale: float, means: Mapping[str, float]) -> float:
        last = perplexity(means["token_loss"])
        log.info("The epoch's training perplexity was %.3f.", last)
        if self.options.rate_rule == "table":
            return table_rate(last) / FIRST_RATE
        if self.options.rate_rule == "decay":
            return decayed_rate(last, scale * FIRST_RATE, progress) / FIRST_RATE
        return scale

    def evaluate(self, model: Model) -> dict[str, float]:
        scores = {}
        if references := self.corpus.references:
            outputs = self.translate(model, list(references), _GREEDY)
            scores["val_bleu"] = bleu(outputs, list(references.values()))
            scores |= self._language_scores(model, self.corpus.valid)
        with suppress(InputError):  # a run can be scored on other data without its own
            on_training = self._language_scores(model, self.corpus.training_sample)
            scores["train_perplexity"] = on_training["val_perplexity"]
        return scores

    def _language_scores(self, model: Model, examples: Examples) -> dict[str, float]:
        return language_scores(model.run(self._score, examples.batches(_SCORED_PAIRS)))

    def _score(self, params: Tensors, batch: Tensors) -> Tensors:
        loss = self.net.total_loss(params, batch, None)
        return {"loss": loss, "tokens": tf.reduce_sum(batch["target_lengths"])}

    def selection(self) -> Selection:
        metric = self.options.select if self.corpus.references else "train_perplexity"
        return Selection(metric, higher_is_better=metric == "val_bleu")

    def baselines(self) -> dict[str, Baseline]:
        corpus = self.corpus
        if not (references := corpus.references):
            return {}
        copied = Baseline("the source copied", bleu(list(references), list(references.values())))
        return {"val_bleu": copied} | unigram_baselines(
            corpus.train.counts(), corpus.valid.counts()
        )

    def export(self, model: Model, folder: Path) -> None:
        self.corpus.save_tokenizers(folder)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        def as_saved_model(model: Model, folder: Path) -> None:
            write_translator(folder, model, self.net, self.corpus.target.end)

        return {"savedmodel": as_saved_model}

    def translate(self, model: Model, texts: Sequence[str], request: SearchOptions) -> list[str]:
        """One line for each text. A blank text gives a blank line."""
        if not texts:
            return []
        o, target = self.options, self.corpus.target
        beam = max(1, o.beam if request.beam is None else request.beam)
        penalty = o.length_penalty if request.length_penalty is None else request.length_penalty
        sources = source_side(self.corpus.source.encode_typed(map(tidy, texts)), o)
        size = 1 if len(texts) == 1 else math.ceil(_HYPOTHESES / beam)
        longest = request.length or o.max_target
        search = {
            "outputs": np.full((size, beam, longest), target.end, np.int32),
            "divisors": length_divisors(longest, penalty),
        }
        groups, width = by_length(sources, size), sources.rounded_width()
        batches = (source_batch(sources, numbers, width) | search for numbers in groups)
        lines: dict[int, str] = {}
        for numbers, found in zip(groups, model.run(self._search, batches), strict=True):
            lines |= dict(zip(numbers.tolist(), map(target.decode, found["outputs"]), strict=True))
        return [lines[n] for n in range(len(texts))]

    def _search(self, params: Tensors, batch: Tensors) -> Tensors:
        return {"outputs": beam_search(self.net, params, batch, self.corpus.target.end)}

    def predict(self, model: Model, request: Seq2seqPredictOptions) -> Iterator[str]:
        sources, ids = read_sources(input_of(request, "data"), request.id_column)
        outputs = self.translate(model, sources, request)
        if not request.id_column:
            return iter(outputs)
        return map(Row, [(request.id_column, "output"), *zip(ids, outputs, strict=True)])

    def conversation(self, model: Model, request: SearchOptions) -> Callable[[str], list[str]]:
        """A reply depends on one line alone."""
        return lambda text: [self.corpus.target.joined(self.translate(model, [text], request)[0])]

    def showcase(self, model: Model) -> str:
        sources = list(self.corpus.references)
        shown = sources[len(sources) // 6 :: len(sources) // 3 + 1]
        outputs = self.translate(model, shown, _GREEDY)
        return "\n".join(f"> {source}\n{out}" for source, out in zip(shown, outputs, strict=True))


def table_rate(perplexity: float) -> float:
    return next(
        (rate for most, rate in _RATE_BY_PERPLEXITY.items() if perplexity <= most), FIRST_RATE
    )


def decayed_rate(perplexity: float, last_rate: float, progress: float) -> float:
    """ChatLearner's last two drops, after 50 and 55 of 60 epochs, go by the run's `progress`."""
    if progress >= 50 / 60:
        return 9.6e-5 if progress >= 55 / 60 else 1e-4
    bounds = (
        (1e-4, 4e-4) if perplexity <= 16 else (4e-4, 6e-4) if perplexity <= 32 else (6e-4, 8e-4)
    )
    return min(max(round(0.96 * last_rate, 6), bounds[0]), bounds[1])
