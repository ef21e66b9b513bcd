"""One encoder for every text, and the losses on its vectors."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed import files
from trainshed.activity import doing
from trainshed.contract import (
    Array,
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
from trainshed.contract.architecture import BERT_TOKENS
from trainshed.contract.baselines import strongest
from trainshed.data.epochs import PADDING
from trainshed.data.randomness import generator, step_keys
from trainshed.data.text.packed_texts import BalancedEpochs
from trainshed.errors import UsageError
from trainshed.formats import bert, sentence_transformers
from trainshed.formats.gpt_sources import optional_file
from trainshed.formats.sentence_transformers import Embedding
from trainshed.formats.tables import Vectors
from trainshed.jobs.common.text.bert import Encoder, Parent
from trainshed.jobs.common.text.labelled.rows import Rows, rows_to_predict
from trainshed.jobs.common.text.labelled.task import Columns, Task
from trainshed.jobs.common.text.labelled.tokenized import Tokenized
from trainshed.jobs.common.text.tuning import tuned_parameters
from trainshed.jobs.text_embed.contrast import Classmates, Examples, Matches
from trainshed.jobs.text_embed.dataset import splits
from trainshed.jobs.text_embed.exams import Exam
from trainshed.jobs.text_embed.options import EmbedPredictOptions, TextEmbedOptions
from trainshed.nn.products import product
from trainshed.scoring.text_baseline import MOST_ROWS, tfidf
from trainshed.scoring.top import unit_length

log = logging.getLogger(__name__)
_PARENTS_SCORES = "parent-scores.json"
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # as sentence-transformers looks for one
_ROW = ("positions", "ahead", "types", "starts", "lengths")  # of `PackedTexts`


class TextEmbed:
    def __init__(self, options: TextEmbedOptions, workspace: Workspace):
        self.data, self._workspace, parent = splits(options, workspace), workspace, Parent(options)
        kept = workspace.asset(
            sentence_transformers.FILE, lambda path: _embedding(options, parent).save(path)
        )
        self.task, self.embedding = self.data.task, Embedding.load(kept)
        self.encoder = encoder = Encoder(
            options,
            workspace,
            parent,
            lambda: self.data.train.chunks(),
            self.embedding.longest,
            self.embedding.lowercases,
        )
        if workspace.is_new and options.parent:
            encoder.fit_length(len(self._examples.numbers(0)))
        self.options, self.net = encoder.options, encoder.net

    def parameters(self) -> dict[str, Param]:
        return tuned_parameters(self.options, self.net, {})

    def initial_values(self) -> Iterator[tuple[str, Array]]:
        yield from self.encoder.initial_values(self.parameters(), ()).items()

    # Batches

    @cached_property
    def _prompts(self) -> tuple[str, str]:
        """Before a row's first text, and before its others. Only in a search do they differ."""
        prompts = self.embedding.prompts
        usual = prompts.get(self.embedding.default_prompt or "", "")
        if self.task.kind != "match":
            return usual, usual
        documents = (prompts[name] for name in _DOCUMENT_PROMPTS if name in prompts)
        return prompts.get("query", usual), next(documents, usual)

    def _tokenized(self, rows: Rows, prompts: Sequence[str]) -> Tokenized:
        return self.encoder.tokenized(rows, replace(self.encoder.frame, pairs=False), prompts)

    @cached_property
    def train(self) -> Tokenized:
        (first, other), rows = self._prompts, self.data.train
        found = self._tokenized(rows, [first, *[other] * (rows.store.width - 1)])
        log.info("%s", found.describe("train on"))
        return found

    @cached_property
    def _examples(self) -> Examples:
        if self.task.kind == "classify":
            return Classmates(self.data.train, self.data.options.seed)
        return (Matches if self.task.kind == "match" else Examples)(self.data.train)

    @cached_property
    def _epochs(self) -> BalancedEpochs:
        lengths, numbers = self.train.lengths.sum(axis=1), self._examples.numbers
        return BalancedEpochs(lambda epoch: lengths[numbers(epoch)].sum(axis=1), self.options)

    def epoch_size(self) -> int:
        _ = self.train, self._exams  # a mistake should stop the run now
        return len(self._examples.numbers(0))

    def batch(self, step: int, shard: int) -> Batch:
        """With negatives, it holds every shard's row of texts, starting from its own."""
        o, (examples, room) = self.options, self._epochs.examples(step)
        shards = np.roll(range(o.shards), -shard)[: 1 if self.task.spread else None]
        numbers = self._examples.numbers(step // self._epochs.steps)[examples[shards]]
        numbers[examples[shards] == PADDING] = PADDING
        rows = [self.encoder.row(self.train, own, room) for own in numbers]
        batch = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        batch["keys"] = np.vstack([step_keys(o.seed, "texts", step, 1, int(n)) for n in shards])
        if not (spread := self.task.spread):
            return batch | self._examples.masks(numbers.ravel())
        scores = self.train.labels[numbers.ravel()].astype(float)
        return batch | {
            "scores": ((scores - spread.least) / (spread.most - spread.least)).astype("f4")
        }

    # The model

    def _pooled(self, params: Tensors, row: Tensors, key: Tensor | None) -> Tensor:
        pool = self.net.means if self.embedding.pooling == "mean" else self.net.first_tokens
        return pool(params, row, key)

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        """Every shard computes the whole batch's loss, and the gradient through its own texts."""

        def vectors_of(n: int) -> Tensor:
            own, row = (
                {**params, BERT_TOKENS: params[BERT_TOKENS][n]},
                {k: batch[k][n] for k in _ROW},
            )
            return _unit(self._pooled(own, row, batch["keys"][n]))

        own, *others = map(vectors_of, range(shards := batch["keys"].shape[0]))
        if self.task.spread:
            is_real = tf.cast(batch["lengths"][0, ::2] > 0, tf.float32)
            errors = tf.square(tf.reduce_sum(own[::2] * own[1::2], axis=1) - batch["scores"])
            return {"cosine_loss": Term(tf.reduce_sum(errors * is_real), tf.reduce_sum(is_real))}
        vectors, targets = tf.concat([own, *map(tf.stop_gradient, others)], 0), batch["targets"]
        askers = vectors[:: vectors.shape[0] // targets.shape[0]]
        logits = product(askers, vectors, transpose_b=True) / self.options.temperature
        log_probs = tf.nn.log_softmax(tf.where(batch["allowed"] > 0, logits, -1e9))
        whole = -tf.reduce_sum(targets * log_probs)
        value = tf.stop_gradient(whole)
        total = value / shards + (whole - value)  # its share of the value, and all of the gradient
        return {"contrast_loss": Term(total, tf.reduce_sum(targets) / shards)}

    def _forward(self, params: Tensors, batch: Tensors) -> Tensors:
        pooled = self._pooled(params, batch, None)
        return {"outputs": _unit(pooled) if self.embedding.normalised else pooled}

    def _vectors(self, model: Model, texts: Tokenized) -> Array:
        return self.encoder.outputs(model, self._forward, texts)

    # Scores

    @cached_property
    def _exams(self) -> dict[str, Exam]:
        found = {part: Exam.of(rows, self.task.kind) for part, rows in self.data.scored.items()}
        if None in found.values():
            log.warning("No two held-out texts share a class, so there is nothing to search for.")
        return {part: exam for part, exam in found.items() if exam}

    def _scores(self, part: str, model: Model) -> dict[str, float]:
        exam, prompts = self._exams[part], self._prompts
        sides = [
            [p + text for text in own]
            for p, own in zip(prompts, (exam.queries, exam.documents), strict=True)
        ]
        places = {text: n for n, text in enumerate(dict.fromkeys(sides[0] + sides[1]))}
        rows = Rows.of([[text] for text in places], np.zeros(len(places)))
        vectors = unit_length(self._vectors(model, self._tokenized(rows, ())))
        scores = exam.scores(*(vectors[[places[text] for text in side]] for side in sides))
        return {f"{part}_{name}": score for name, score in scores.items()}

    def evaluate(self, model: Model) -> dict[str, float]:
        return {k: v for part in self._exams for k, v in self._scores(part, model).items()}

    def selection(self) -> Selection | None:
        if "val" not in self._exams:
            return None
        metric = "val_spearman" if self.task.spread else "val_ndcg_10"
        return Selection(metric, True, partial(self._scores, "val") if self.options.test else None)

    def before_training(self, model: Model) -> None:
        if self.options.parent:
            with doing("Scoring the parent"):
                files.write_json(self._workspace.assets / _PARENTS_SCORES, self.evaluate(model))

    def baselines(self) -> dict[str, Baseline]:
        path, train = self._workspace.assets / _PARENTS_SCORES, self.data.train
        methods = {"parent": json.loads(path.read_bytes())} if path.exists() else {}
        sample = train.pick(
            generator(self.options.seed, "baseline").permutation(len(train))[:MOST_ROWS]
        )
        for part, exam in self._exams.items():
            # A search engine knows the words of the documents that it has indexed.
            if vectors := tfidf([*(t for row in sample for t in row), *exam.documents], grams=1):
                scores = exam.scores(vectors(exam.queries), vectors(exam.documents))
                methods.setdefault("TF-IDF", {}).update(
                    {f"{part}_{k}": v for k, v in scores.items()}
                )
        return {
            metric: replace(
                best,
                others={k: v[metric] for k, v in methods.items() if k != best.name and metric in v},
            )
            for metric, best in strongest(methods).items()
        }

    # Using it

    def predict(self, model: Model, request: EmbedPredictOptions) -> Iterator[str]:
        prompts, name = self.embedding.prompts, request.prompt_name
        if name and name not in prompts and name not in ("query", "document"):
            raise UsageError(
                f"The model has no prompt {name}. It has: {', '.join(prompts) or 'none'}."
            )
        names = _DOCUMENT_PROMPTS if name == "document" else [name]
        known = (prompts[n] for n in (*names, self.embedding.default_prompt) if n in prompts)
        prompt, own = next(known, ""), self.task
        reading = Task("lm", False, Columns(own.columns.text), own.header, own.width, {})

        def blocks() -> Iterator[tuple[list[str], Array]]:
            for ids, rows in rows_to_predict(request, reading):
                texts = self._tokenized(rows, [prompt])
                log.info("%s", texts.describe("embed"))
                yield ids, self._vectors(model, texts)

        return Vectors(request.id_column or "index", self.net.width, blocks())

    def export(self, model: Model, folder: Path) -> None:
        self.encoder.export(folder)
        # The exported tokenizer does any lower-casing itself.
        how = replace(self.embedding, longest=self.options.context, lowercases=False)
        how.save(folder / sentence_transformers.FILE)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        def transformers(model: Model, folder: Path) -> None:
            weights = bert.with_idle_pooler(self.encoder.weights(model, self.parameters()))
            bert.write_folder(own := folder / "transformers", weights, self.options.context, {})
            sentence_transformers.write_embedding(
                own, self.embedding, self.net.width, self.options.context
            )

        return {"transformers": transformers}


def _unit(vectors: Tensor) -> Tensor:
    return vectors / tf.sqrt(tf.maximum(tf.reduce_sum(tf.square(vectors), 1, keepdims=True), 1e-24))


def _embedding(options: TextEmbedOptions, parent: Parent) -> Embedding:
    """The parent's, with any prompts that the options give."""
    found = Embedding()
    if options.parent and (kept := parent.folder / sentence_transformers.FILE).exists():
        found = Embedding.load(kept)
    elif options.parent:
        found = sentence_transformers.read_embedding(
            partial(optional_file, parent.source, parent.folder)
        )
    given = {"query": options.query_prompt, "document": options.document_prompt}
    return replace(found, prompts=found.prompts | {k: v for k, v in given.items() if v is not None})
