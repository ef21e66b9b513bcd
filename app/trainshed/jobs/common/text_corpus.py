"""A language model's data: a stream of text in windows, with its last tenth held out."""

import logging
from collections.abc import Iterator
from functools import cached_property

from trainshed.contract import Array, Baseline, Batch, Workspace
from trainshed.contract.text_options import TextOptions
from trainshed.data.epochs import Epochs, in_order
from trainshed.data.randomness import key
from trainshed.data.readers.inputs import inputs_of
from trainshed.data.text import tokenizer as tokenizers
from trainshed.data.text.sequences import Sequences, stream_tokens
from trainshed.data.text.text_stream import TextStream
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.errors import InputError
from trainshed.scoring.language import unigram_baselines

log = logging.getLogger(__name__)


class TextCorpus:
    """Characters, unless a subclass overrides `make_tokenizer`.

    A corpus of sentences also overrides `start`, `vocabulary`, `texts` and `tokens`. One that is
    not text overrides `train_tokens` and `valid_tokens`. The constructor calls `make_tokenizer`.
    """

    def __init__(self, options: TextOptions, workspace: Workspace, context: int):
        self._options, self.cache, self.context = options, workspace.cache, context
        self._is_new = bool(workspace.unset)
        asset = workspace.asset(tokenizers.FILE, lambda path: self.make_tokenizer().save(path))
        self.tokenizer = Tokenizer.load(asset)

    @property
    def start(self) -> int | None:
        """The token that begins each sentence, or None in a stream."""
        return None

    @property
    def vocabulary(self) -> int:
        return self.tokenizer.size

    @cached_property
    def source(self) -> TextStream:
        return TextStream.of(inputs_of(self._options, "data"))

    @cached_property
    def texts(self) -> tuple[TextStream, TextStream]:
        """The data's part to train on, and its part to validate on if there is no --valid."""
        if self._options.valid:
            return self.source, self.source
        return self.source.hold_out_last_tenth(self.cache, whole_lines=False)

    @cached_property
    def valid_text(self) -> TextStream:
        valid = inputs_of(self._options, "valid")
        return TextStream.of(valid) if valid else self.texts[1]

    def make_tokenizer(self) -> Tokenizer:
        return Tokenizer.train("char", self.texts[0], 0)

    def tokens(self, text: TextStream) -> Array:
        return stream_tokens(text, self.tokenizer, self.cache)

    def train_tokens(self) -> Array:
        return self.tokens(self.texts[0])

    def valid_tokens(self) -> Array:
        return self.tokens(self.valid_text)

    @cached_property
    def train(self) -> Sequences:
        tokens = self.train_tokens()
        if len(tokens) <= (self.context if self.start is None else 2):
            problem = f"{len(tokens)} tokens to train on are fewer than one window"
            raise InputError(self.source.name, problem, "Give more text, or a smaller --context")
        if self._is_new:
            self.source.describe()
        log.info(
            "Read %s: %s tokens to train on and %s to validate on; %s in the vocabulary.",
            self.source.name,
            *(f"{count:,}" for count in (len(tokens), len(self.valid.tokens), self.vocabulary)),
        )
        return Sequences(tokens, self.context, self.start)

    @cached_property
    def valid(self) -> Sequences:
        tokens = self.valid_tokens()
        if len(tokens) < 2:
            problem = "too little text to validate on"
            raise InputError(self.valid_text.name, problem, "Give more, or --valid")
        return Sequences(tokens, self.context, self.start)

    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(len(self.train), self._options)

    def batch(self, step: int, shard: int) -> Batch:
        """`tokens`, `targets` and `mask`. Each epoch cuts a stream at other places."""
        shift = int(key(self._options.seed, "shift", step // self._epochs.steps)) % self.context
        return self.train.batch(self._epochs.examples(step, shard), shift)

    def valid_batches(self, tokens_each: int) -> Iterator[Batch]:
        return map(self.valid.batch, in_order(len(self.valid), tokens_each // self.context))

    def baselines(self) -> dict[str, Baseline]:
        return unigram_baselines(*(s.counts(self.vocabulary) for s in (self.train, self.valid)))
