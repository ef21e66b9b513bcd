"""`predict`: a reply to each record of a file, which is never whole in memory."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from trainshed import files
from trainshed.activity import note
from trainshed.data.randomness import key
from trainshed.data.readers.inputs import input_of
from trainshed.data.text.chat_template import TemplateError
from trainshed.data.text.conversations import Conversation, Record, prompt_of, read_records
from trainshed.errors import InputError, UsageError
from trainshed.jobs.common.text.writer import PlainText, Writer
from trainshed.jobs.gpt_lm.chat import Turn
from trainshed.jobs.gpt_lm.requests import AnswerOptions, BatchOptions
from trainshed.nn.decoding.decoder import Draft

log = logging.getLogger(__name__)
REPLY = "reply"


@dataclass(eq=False)
class _Numbered(Draft):
    number: int


class Replier:
    """A model with no chat template continues a prompt's text."""

    def __init__(self, writer: Writer, request: BatchOptions):
        self._writer, self._request, model = writer, request, writer.described
        self.style = Turn(model, request) if model.chat.template else PlainText(model)
        self.tokens = self.cut = 0  # written so far, and replies that ran out of them
        if isinstance(self.style, PlainText) and (request.system or request.template_args):
            raise UsageError(
                "This model has no chat template, so it takes neither --system nor --template-args."
            )

    def prompt(self, so_far: Conversation) -> list[int]:
        if isinstance(self.style, PlainText):
            return self.style.prompt("\n\n".join(turn["content"] for turn in so_far.messages))
        try:
            return self.style.prompt(so_far)
        except TemplateError as error:
            raise InputError(so_far.place, str(error), "Mend that record") from None

    def replies(
        self, prompts: Iterable[tuple[int, list[int], int]], count: int, longest: int
    ) -> Iterator[tuple[int, str]]:
        """Takes each prompt between its number and its seed, and yields replies as they end."""
        request = self._request
        capacity = min(self._writer.described.positions, longest + request.length)
        drafts = (_Numbered(prompt, seed, number) for number, prompt, seed in prompts)
        batch_size = max(1, min(count, request.batch_size))
        texts = self._writer.texts(self.style, drafts, request, capacity, batch_size)
        for done, (draft, text) in enumerate(texts, 1):
            self.cut += len(draft.tokens) == request.length
            self.tokens += len(draft.tokens)
            note(f"reply {done:,} of {count:,}")
            yield draft.number, text


class Answers:
    def __init__(self, writer: Writer, request: AnswerOptions):
        """It reads the whole file once, so that a bad record stops it before any slow work."""
        self._request, self._replier = request, Replier(writer, request)
        self._files = input_of(request, "data").files()
        self._count = self._longest = 0
        fields, positions = dict[str, None](), writer.described.positions
        too_long, first_too_long, empty, first_empty = 0, "", 0, ""
        for place, record, names in read_records(self._files):
            length = len(self._replier.prompt(asked := prompt_of(record, names, place)))
            if not any(turn.get("content") for turn in asked.messages):
                empty, first_empty = empty + 1, first_empty or place
            self._count, self._longest = self._count + 1, max(self._longest, length)
            fields |= dict.fromkeys(record)
            if length > positions:
                too_long, first_too_long = too_long + 1, first_too_long or place
        if empty:
            log.warning(
                "%s of %s prompts are empty. The first is in %s.",
                *(f"{empty:,}", f"{self._count:,}", first_empty),
            )
        if too_long:
            log.warning(
                "%s of %s prompts are longer than the model's %s tokens, so it reads only their "
                "ends. The first is in %s.",
                *(f"{too_long:,}", f"{self._count:,}", f"{positions:,}", first_too_long),
            )
        self._kept_as = REPLY
        while self._kept_as in fields:
            self._kept_as = f"earlier_{self._kept_as}"
        if REPLY in fields:
            log.info("The field %s of --data is written back as %s.", REPLY, self._kept_as)
        self.fields = [*self._renamed(fields), REPLY]

    def replies(self, done: Collection[int] = ()) -> Iterator[tuple[int, str]]:
        """To the records whose numbers are not `done`, in the order in which they end."""
        prompts = (
            # A reply's choices follow from its own record, wherever in whichever file that stands.
            (number, self._replier.prompt(prompt_of(record, names, place)), self._seed(record))
            for number, (place, record, names) in enumerate(read_records(self._files))
            if number not in done
        )
        return self._replier.replies(prompts, self._count - len(done), self._longest)

    def records(self, replies: Iterator[tuple[int, str]]) -> Iterator[Record]:
        """The file's own, in order, each with its reply."""
        began, waiting = time.monotonic(), dict[int, str]()
        for number, (place, record, _) in enumerate(read_records(self._files)):
            while number not in waiting:
                if (entry := next(replies, None)) is None:
                    raise InputError(place, "the file has changed", "Run the command again")
                waiting[entry[0]] = entry[1]
            yield self._renamed(record) | {REPLY: waiting.pop(number)}
        tokens, cut = self._replier.tokens, self._replier.cut
        log.info(
            "Answered %s records, at %.0f tokens a second.%s",
            *(f"{self._count:,}", tokens / (time.monotonic() - began)),
            f" {cut:,} replies end at --length {self._request.length}." * bool(cut),
        )

    def _seed(self, record: Record) -> int:
        return int(key(self._request.seed, files.digest(record)))

    def _renamed(self, record: Record) -> Record:
        return {self._kept_as if name == REPLY else name: value for name, value in record.items()}
