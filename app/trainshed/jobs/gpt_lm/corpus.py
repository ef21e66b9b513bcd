"""gpt-lm's data: text as a stream or as sentences, or TFRecord shards of token ids."""

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from trainshed import files
from trainshed.contract import Array, Workspace
from trainshed.data import tokenizer as tokenizers
from trainshed.data.sequences import Sequences, sentence_tokens, stream_tokens
from trainshed.data.text_stream import TextStream
from trainshed.data.token_cache import cached_tokens
from trainshed.data.tokenizer import Tokenizer
from trainshed.errors import InputError, UsageError, suggestion
from trainshed.formats.tfrecords import is_tfrecord, read_sequences
from trainshed.jobs.gpt_lm.options import GptLmOptions

log = logging.getLogger(__name__)


class Corpus:
    def __init__(self, options: GptLmOptions, workspace: Workspace):
        self.options, self._cache = options, workspace.cache
        if workspace.undecided and is_tfrecord(self._source.paths[0]):
            self.options = options.replace(lines=True)
        self.tokenizer = Tokenizer.load(workspace.asset(tokenizers.FILE, self._make_tokenizer))
        # Sentences lie between two more tokens, which follow the vocabulary as in GPT-1.
        self.start = self.tokenizer.size if self.options.lines else None
        self.vocabulary = self.tokenizer.size + 2 * self.options.lines

    @cached_property
    def train(self) -> Sequences:
        tokens = self._tokens(self._texts[0])
        if self._cuts_records:
            tokens = tokens[: self._last_tenth(tokens)]
        if len(tokens) <= (2 if self.options.lines else self.options.context):
            problem = f"{len(tokens)} tokens to train on are fewer than one window"
            raise InputError(self._source.name, problem, "Give more text, or a smaller --context")
        sequences = Sequences(tokens, self.options.context, self.start)
        log.info(
            "Read %s: %s tokens to train on and %s to validate on; %s in the vocabulary.",
            self._source.name,
            *(f"{count:,}" for count in (len(tokens), len(self.valid.tokens), self.vocabulary)),
        )
        return sequences

    @cached_property
    def valid(self) -> Sequences:
        text = TextStream.of([self.options.valid]) if self.options.valid else self._texts[1]
        tokens = self._tokens(text)
        if self._cuts_records:
            tokens = tokens[self._last_tenth(tokens) :]
        if len(tokens) < 2:
            raise InputError(text.name, "too little text to validate on", "Give more, or --valid")
        return Sequences(tokens, self.options.context, self.start)

    @cached_property
    def _source(self) -> TextStream:
        return TextStream.of(self.options.data)

    @cached_property
    def _texts(self) -> tuple[TextStream, TextStream]:
        if self.options.valid or self._cuts_records:
            return self._source, self._source
        return self._source.hold_out_last_tenth(whole_lines=self.options.lines)

    @property
    def _cuts_records(self) -> bool:
        return not self.options.valid and is_tfrecord(self._source.paths[0])

    def _last_tenth(self, tokens: Array) -> int:
        """Where the record begins that the last tenth of the tokens starts in."""
        cut = int(0.9 * len(tokens))
        while tokens[cut] != self.start:
            cut -= 1
        return cut

    def _make_tokenizer(self, path: Path) -> None:
        kind = self.options.tokenizer
        if kind not in tokenizers.KINDS and not Path(kind).exists():
            hint = suggestion(kind, tokenizers.KINDS)
            raise UsageError(
                f"--tokenizer {kind} is not char, word, bpe or an existing path.{hint}"
            )
        if kind not in tokenizers.KINDS:
            tokenizer = Tokenizer.load(Path(kind))
        elif is_tfrecord(self._source.paths[0]):
            log.info("The records hold ids, not text. --tokenizer VOCABULARY gives them names.")
            largest = max(int(ids.max()) for ids in read_sequences(self._source.paths))
            tokenizer = Tokenizer.of_words([str(number) for number in range(largest + 1)])
        else:
            tokenizer = Tokenizer.train(kind, self._texts[0], self.options.vocab_size)
        tokenizer.save(path)

    def _tokens(self, text: TextStream) -> Array:
        longest = self.options.context - 2
        if is_tfrecord(text.paths[0]) and self.options.lines:
            identity = files.digest("records", text.identity(), self.vocabulary, longest)
            return cached_tokens(
                self._cache, identity, self.vocabulary, lambda: self._records(text)
            )
        if self.options.lines:
            return sentence_tokens(text, self.tokenizer, self._cache, longest)
        return stream_tokens(text, self.tokenizer, self._cache)

    def _records(self, shards: TextStream) -> Iterator[Array]:
        """A record may or may not hold the start and end tokens already."""
        size = self.tokenizer.size
        for ids in read_sequences(shards.paths):
            if ids.max() >= size + 3:  # GPT-1 numbers its end token V + 2
                problem = f"token id {ids.max()} is beyond the vocabulary of {size}"
                raise InputError(
                    shards.name, problem, "Pass the --tokenizer that wrote the records"
                )
            yield np.concatenate([[size], ids[ids < size][: self.options.context - 2], [size + 1]])
