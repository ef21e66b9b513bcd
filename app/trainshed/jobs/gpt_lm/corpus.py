"""gpt-lm's data: text as a stream or as sentences, or TFRecord files of token ids."""

import logging
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trainshed import files
from trainshed.contract import Array, Workspace
from trainshed.data.readers.inputs import inputs_of
from trainshed.data.text.sequences import sentence_tokens
from trainshed.data.text.text_stream import TextStream
from trainshed.data.text.token_cache import cached_tokens
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.errors import InputError
from trainshed.formats.tfrecords import is_tfrecord, read_sequences
from trainshed.jobs.common.pretrained import Pretrained
from trainshed.jobs.common.text_corpus import TextCorpus
from trainshed.jobs.gpt_lm.options import GptLmOptions

log = logging.getLogger(__name__)


class Corpus(TextCorpus):
    def __init__(self, pretrained: Pretrained[GptLmOptions], workspace: Workspace):
        self.options, self._pretrained = pretrained.options, pretrained
        if "lines" in workspace.unset and is_tfrecord(inputs_of(self.options, "data")[0].path):
            self.options = self.options.replace(lines=True)
        # Sentences lie between two more tokens, which follow the vocabulary as in GPT-1.
        self.specials = ("start", "classify") if self.options.lines else ()
        super().__init__(self.options, workspace, self.options.context)

    @property
    def start(self) -> int | None:
        return self.tokenizer.size if self.options.lines else None

    @property
    def vocabulary(self) -> int:
        return self.tokenizer.size + len(self.specials)

    @cached_property
    def texts(self) -> tuple[TextStream, TextStream]:
        if self.options.valid or self._cuts_records:
            return self.source, self.source
        return self.source.hold_out_last_tenth(self.cache, whole_lines=self.options.lines)

    def make_tokenizer(self) -> Tokenizer:
        return self._pretrained.tokenizer(self._train_tokenizer)

    def _train_tokenizer(self) -> Tokenizer:
        if not is_tfrecord(self.source.paths[0]):
            return Tokenizer.train(self.options.tokenizer, self.texts[0], self.options.vocab_size)
        log.info("The records hold ids, not text. --tokenizer VOCABULARY gives them names.")
        valid = self.valid_text.paths if self.options.valid else ()
        record_files = [*self.source.paths, *filter(is_tfrecord, valid)]
        largest = max(int(ids.max()) for ids in read_sequences(record_files))
        return Tokenizer.of_words([str(number) for number in range(largest + 1)])

    def tokens(self, text: TextStream) -> Array:
        longest = self.context - 2
        if is_tfrecord(text.paths[0]):
            if not self.options.lines:
                raise InputError(text.name, "TFRecords hold sentences", "Train with --lines")
            identity = files.digest("records", text.identity(), self.vocabulary, longest)
            return cached_tokens(self.cache, identity, self.vocabulary, lambda: self._records(text))
        if self.options.lines:
            return sentence_tokens(text, self.tokenizer, self.cache, longest)
        return super().tokens(text)

    def train_tokens(self) -> Array:
        tokens = super().train_tokens()
        return tokens[: self._last_tenth(tokens)] if self._cuts_records else tokens

    def valid_tokens(self) -> Array:
        tokens = super().valid_tokens()
        return tokens[self._last_tenth(tokens) :] if self._cuts_records else tokens

    @property
    def _cuts_records(self) -> bool:
        return not self.options.valid and is_tfrecord(self.source.paths[0])

    def _last_tenth(self, tokens: Array) -> int:
        """Where the record begins that the last tenth of the tokens starts in."""
        cut = int(0.9 * len(tokens))
        while tokens[cut] != self.start:
            cut -= 1
        return cut

    def _records(self, record_files: TextStream) -> Iterator[Array]:
        """A record may or may not hold the start and end tokens already."""
        size = self.tokenizer.size
        for ids in read_sequences(record_files.paths):
            if ids.max() >= size + 3:  # GPT-1 numbers its end token V + 2
                problem = f"token id {ids.max()} is beyond the vocabulary of {size}"
                raise InputError(
                    record_files.name, problem, "Pass the --tokenizer that wrote the records"
                )
            yield np.concatenate([[size], ids[ids < size][: self.options.context - 2], [size + 1]])
