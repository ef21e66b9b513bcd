import logging
from collections.abc import Iterator
from dataclasses import replace

import tensorflow as tf

from trainshed.activity import doing
from trainshed.contract import (
    Baseline,
    Batch,
    Forward,
    Model,
    Review,
    SampleOptions,
    Selection,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.contract.architecture import ADAPTER
from trainshed.data.mixture import in_order_by_source
from trainshed.data.text.paired_rows import PairedRows
from trainshed.errors import BucketDownError, UsageError
from trainshed.jobs.common.text.gpt import GptJob
from trainshed.jobs.common.text.pretrained import Pretrained
from trainshed.jobs.gpt_lm import start
from trainshed.jobs.gpt_lm.chat import Turn
from trainshed.jobs.gpt_lm.chat_corpus import ChatCorpus
from trainshed.jobs.gpt_lm.corpus import Corpus
from trainshed.jobs.gpt_lm.options import GptLmOptions
from trainshed.jobs.gpt_lm.requests import BatchOptions, ReplyOptions, ScoreOptions
from trainshed.jobs.gpt_lm.review import Exam
from trainshed.jobs.gpt_lm.weighted_corpus import WeightedCorpus
from trainshed.scoring.language import language_scores, scores_by_source, unigram_by_source
from trainshed.scoring.replies import REPLY_SCORES

log = logging.getLogger(__name__)
_EXAM_SHARE = 1 / 8  # of the tokens trained on, each of which costs two or three times as much
_SCORED_TOKENS = 1024  # in each batch of an evaluation


class GptLm(GptJob[GptLmOptions]):
    def __init__(self, options: GptLmOptions, workspace: Workspace):
        corpus: ChatCorpus | Corpus
        if (options := start.with_kind_of_data(options, workspace)).conversations:
            pretrained, corpus = start.conversations(options, workspace)
        else:
            kind = WeightedCorpus if options.data_weights else Corpus
            corpus = kind(pretrained := Pretrained(options, workspace), workspace)
        self.corpus, chat = corpus, corpus.chat if isinstance(corpus, ChatCorpus) else None
        super().__init__(corpus.options, pretrained, corpus.tokenizer, corpus.specials, chat=chat)

    def epoch_size(self) -> int:
        return len(self.corpus.train)

    def epoch_tokens(self) -> int:
        return self.corpus.train.size

    def batch(self, step: int, shard: int) -> Batch:
        return self.corpus.batch(step, shard)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        mask = batch["mask"]
        if not self.options.lines:
            return {"loss": Term(self._total_loss(params, batch, mask, key), tf.reduce_sum(mask))}
        # As in GPT-1, a short sentence counts as much as a long one.
        shares = mask / tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1.0)
        return {
            "loss": Term(self._total_loss(params, batch, shares, key), tf.reduce_sum(mask[:, 0]))
        }

    def _total_loss(
        self, params: Tensors, batch: Tensors, token_weights: Tensor, key: Tensor | None
    ) -> Tensor:
        tokens, positions = batch["tokens"], batch.get("positions")
        hidden = self.net.hidden(params, tokens, key, positions, wanted=token_weights > 0)
        return self.net.loss(params, hidden, batch["targets"], token_weights, key)[0]

    def _score(self, params: Tensors, batch: Tensors) -> Tensors:
        loss = self._total_loss(params, batch, batch["mask"], None)
        return {"loss": loss, "tokens": tf.reduce_sum(batch["mask"])}

    def evaluate(self, model: Model) -> dict[str, float]:
        if not len(self.corpus.valid):
            return {}
        return self._losses(model, self._score)

    def _losses(self, model: Model, forward: Forward) -> dict[str, float]:
        if len(self.corpus.valid.source_sizes) == 1:
            return language_scores(model.run(forward, self.corpus.valid_batches(_SCORED_TOKENS)))
        outputs = {n: model.run(forward, own) for n, own in self._batches_by_source().items()}
        return scores_by_source(outputs, self.options.shares)

    def _batches_by_source(self) -> dict[int, Iterator[Batch]]:
        valid = self.corpus.valid
        numbers = in_order_by_source(valid.source_sizes, _SCORED_TOKENS // self.options.context)
        return {source: map(valid.batch, own) for source, own in numbers.items()}

    def selection(self) -> Selection | None:
        return Selection("val_loss", higher_is_better=False) if len(self.corpus.valid) else None

    def baselines(self) -> dict[str, Baseline]:
        found = self.corpus.baselines()
        if found and self.options.shares and not self.options.valid:
            counts = self.corpus.train.counts(self.net.vocabulary)
            found = unigram_by_source(counts, self._batches_by_source(), self.options.shares)
        if self.options.norm == "pre" or self.options.init:
            return found
        remedy = "With a short warm-up, --norm post often stalls there. Try --norm pre."
        return {name: replace(baseline, remedy=remedy) for name, baseline in found.items()}

    def score_splits(self) -> dict[str, str]:
        return dict.fromkeys(REPLY_SCORES, "val")

    @property
    def has_pairs(self) -> bool:
        """Whether it validates on chosen and rejected replies."""
        return isinstance(self.corpus.valid, PairedRows)

    def exam(self, asked: ScoreOptions | None = None) -> Exam:
        """Unless it is asked for, it is sized to be a small share of the first epoch."""
        if not isinstance(self.corpus, ChatCorpus):
            return Exam((), BatchOptions())
        held_out, turn = self.corpus.held_out(), Turn(self._described, ReplyOptions())
        if asked:
            return Exam.as_asked(held_out, turn, asked)
        o = self.options
        epochs = o.steps * o.batch_size / self.epoch_size() if o.steps else o.epochs
        trained = 0 if self.has_pairs else self.epoch_tokens() * min(1, epochs)
        return Exam.for_summary(held_out, turn, int(trained * _EXAM_SHARE))

    def review(self, model: Model) -> Review:
        o, exam = self.options, self.exam()
        writer = self.writer(model) if exam.questions else None
        after = exam.replies(writer) if writer else []
        alone = Review(exam.scores(after), {}, exam.side_by_side({"reply": after}), exam.note)
        if not (o.init and o.n_transfer is None and len(self.corpus.valid)):
            return alone
        # With adapters, the parent is the same weights. Otherwise it needs the room.
        writer = writer.without_adapters() if writer and o.lora_rank else None
        try:
            parent = model if o.lora_rank else model.at_start()
        except (UsageError, BucketDownError) as error:
            log.warning("The parent cannot be read again, so it is not scored. %s", error)
            return alone
        before = exam.replies(writer or self.writer(parent)) if exam.questions else []
        scores = exam.scores(before) | ({} if self.has_pairs else self._parents_loss(parent))
        return replace(
            alone,
            baselines={name: Baseline("parent", score) for name, score in scores.items()},
            examples=exam.side_by_side({"before": before, "after": after}),
        )

    @doing("Scoring the parent")
    def _parents_loss(self, parent: Model) -> dict[str, float]:
        def without_adapters(params: Tensors, batch: Tensors) -> Tensors:
            return self._score({n: v for n, v in params.items() if not n.endswith(ADAPTER)}, batch)

        return self._losses(parent, without_adapters)

    def showcase(self, model: Model) -> str:
        if isinstance(self.corpus, ChatCorpus):  # whose review shows replies
            return ""
        return self.sample(model, SampleOptions.parse({"length": 240})).strip()
