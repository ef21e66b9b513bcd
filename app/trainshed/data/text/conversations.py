"""Reads conversations from records and tables, in the layouts that people use.

Whatever the layout, messages, tools and calls come out as chat templates expect them.
"""

import ast
import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product
from typing import Any, TypeAlias

from trainshed.data.ragged import shared_length
from trainshed.data.readers import records
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import read_prose_blocks
from trainshed.errors import InputError

Message: TypeAlias = dict[str, Any]  # a `role`, its `content`, and what else a template may read
Record: TypeAlias = dict[str, Any]
REASONING = ("reasoning_content", "thinking")  # a message has both, since templates differ

_LISTS = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "question", "query", "problem", "input", "user", "human")
_REPLIES = ("completion", "output", "response", "answer", "reply", "solution", "assistant")
_USUAL_PAIRS = (("prompt", "completion"), ("instruction", "output"), ("instruction", "response"))
_SIDES = (
    ("chosen", "rejected"),
    ("chosen_response", "rejected_response"),
    ("response_chosen", "response_rejected"),
    ("preferred_output", "non_preferred_output"),
)
_SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")  # as in Anthropic's transcripts
_MORE_PROMPT = ("instruction", "input", "context", "passage", "question")
_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot", "function_call"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function", "function_response", "ipython"], "tool"),
    "system": "system",
    "developer": "developer",
}
_ID_NAME = re.compile(r"(.*_)?(id|idx|index|uuid)")
_JUDGED = 8  # records
_WEIGHTS = ("weight", "train", "training", "loss", "loss_mask")
_MARKS = (*_WEIGHTS, "masked", "label", "kto_tag")  # of what to learn
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_VERDICTS = _TRUTHS | {"-1": False, "-1.0": False}
_VERDICTS |= dict.fromkeys(["good", "chosen", "desirable"], True)
_VERDICTS |= dict.fromkeys(["bad", "rejected", "undesirable"], False)
_LAYOUTS = (
    "Give each record messages, conversations, prompt and completion, instruction and output, or "
    "question and answer; or name two columns with --columns PROMPT,REPLY"
)
_PAIR_LAYOUTS = (
    "Give each record a prompt, a chosen reply and a rejected one; or name three columns with "
    "--columns PROMPT,CHOSEN,REJECTED"
)


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    learnt: Sequence[int] = ()  # the numbers of the messages that carry a loss
    tools: list[Any] | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # the record's own, for the template
    is_wanted: bool = True  # or else its author has marked it as bad
    unused: Sequence[str] = ()  # the record's fields that play no part
    place: str = ""  # its file and line, for an error
    rejected: "Conversation | None" = None  # in a pair: the same prompt, with a worse reply

    @property
    def sides(self) -> list["Conversation"]:
        return [self, self.rejected] if self.rejected else [self]

    def texts(self) -> list[str]:
        """What makes it the same conversation, under whatever system message and tools."""
        return [text for message in self.messages for text in texts_of(message)]


def texts_of(message: Message) -> list[str]:
    if message["role"] in ("system", "developer"):
        return []
    calls = (call["function"] for call in message.get("tool_calls", ()))
    return [message["content"], *(json.dumps(c, sort_keys=True, default=str) for c in calls)]


class RecordError(Exception):
    """The problem, and its remedy."""


# Files


def holds_conversations(file: Input) -> bool:
    """Judged by its first records, unless the user asks for the file as it is."""
    if file.literal or len(file.columns) > 1:
        return len(file.columns) == 2 and not file.literal
    if not (file.columns or records.has_records(file.path) or _has_known_header(file)):
        return False
    first = _first_records(file)
    if file.columns:
        return _are_messages(_parsed(_chosen(first[0], _chosen_names(file, first[0]))[0]))
    return any(map(_is_conversation, map(_folded, first)))


def holds_pairs(file: Input) -> bool:
    """Of a chosen reply and a rejected one. It is judged likewise."""
    if file.literal or file.columns:
        return len(file.columns) == 3 and not file.literal
    is_readable = records.has_records(file.path) or _has_known_header(file)
    return is_readable and any(_sides(_folded(record)) for record in _first_records(file))


def _first_records(file: Input) -> list[Record]:
    with closing(_records(file)) as found:
        return [record for _, record in islice(found, _JUDGED)] or [{}]


def _is_conversation(fields: Record) -> bool:
    """A `text` comes before the layouts that are only likely."""
    layout = _layout(fields)
    return bool(layout) and (len(layout) == 1 or layout in _USUAL_PAIRS or "text" not in fields)


def _has_known_header(file: Input) -> bool:
    if not ({*map(str.lower, file.path.suffixes)} & {".csv", ".tsv"} and file.path.stat().st_size):
        return False
    rows = (re.split(r"[,;\t|]", line[:2000].replace('"', "")) for line in file.first_lines(8))
    headers = (dict.fromkeys(map(_name, row), "[]") for row in rows)
    return any(_layout(header) or _sides(header) for header in headers)


def read_conversations(files: Iterable[Input], as_pairs: bool = False) -> Iterator[Conversation]:
    read = _pair_of if as_pairs else conversation_of
    for file in files:
        labels: set[bool | None] = set()
        for place, record, names in read_records([file], as_pairs):
            with _errors_at(place):
                conversation = read(record, names, place, labels)
            yield conversation


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise InputError(place, *error.args) from None
    except RecursionError:
        raise InputError(place, "this record is nested too deep", "Drop it") from None


def read_records(
    files: Iterable[Input], as_pairs: bool = False
) -> Iterator[tuple[str, Record, list[str]]]:
    """Each between its place and the names that `--columns` chooses."""
    for file in files:
        names: list[str] = []
        for place, record in _records(file):
            names = names or _chosen_names(file, record, as_pairs)
            yield place, record, names


def _records(file: Input) -> Generator[tuple[str, Record], None, None]:
    """Each with its place."""
    if records.is_parquet(file.path):
        for number, stored in records.raw_records(file):
            record = {k: _unpadded(v) for k, v in stored.items() if "__index_level_" not in k}
            yield f"{file.path}, row {number}", record
    elif records.is_json(file.path):
        yield from ((f"{file.path}, line {n}", stored) for n, stored in records.raw_records(file))
    else:
        records.require_no_broken_json(file)
        known = (*_LISTS, *_PROMPTS, *_REPLIES, *_SIDES[0], "id", "label")
        for table in read_prose_blocks(file, names=known):
            titles = list(map(table.title, range(table.width)))
            for number, row in enumerate(table.rows):
                cells = (cell or None for cell in row)
                yield table.place(number), dict(zip(titles, cells, strict=True))


def _unpadded(value: Any, keep: Sequence[str] = ()) -> Any:
    """Parquet gives a struct every field that any row has, with nulls in those that it lacks."""
    match value:
        case dict():
            return {k: _unpadded(v, keep) for k, v in value.items() if v is not None or k in keep}
        case [tuple(), *_]:  # Parquet's map
            return _unpadded(dict(value), keep)
        case list():
            return [_unpadded(item, keep) for item in value]
    return value


def _chosen_names(file: Input, first: Record, as_pairs: bool = False) -> list[str]:
    """Those of `--columns`, as the records spell them."""
    if not file.columns:
        return []
    titles = list(_flat(first))
    table = Table.of_columns(file, titles, [strings([""])] * len(titles), [1])
    roles = ("PROMPT,CHOSEN,REJECTED", (3,)) if as_pairs else ("PROMPT,REPLY", (1, 2))
    return list(map(table.title, table.chosen(*roles)))


def _chosen(record: Record, names: Sequence[str]) -> list[Any]:
    flat = _flat(record)
    return [flat.get(name) for name in names]


def _flat(record: Record) -> Record:
    """A nested field is named `outer.inner`, as in a table."""
    flat: Record = {}
    for key, value in record.items():
        is_nested = isinstance(value, dict) and value and "role" not in value
        flat |= {f"{key}.{k}": v for k, v in _flat(value).items()} if is_nested else {key: value}
    return flat


# Pairs


def _sides(fields: Record) -> tuple[str, ...]:
    """The fields of the chosen reply and the rejected one."""
    return next((names for names in _SIDES if fields.keys() >= {*names}), ())


def _pair_of(
    record: Record, columns: Sequence[str], place: str, labels: set[bool | None]
) -> Conversation:
    """Only what follows their common turns is learnt, and nothing unless both reply to those."""
    if columns:
        both = [conversation_of(record, [columns[0], side], place, labels) for side in columns[1:]]
        unused = [name for name in both[0].unused if name in both[1].unused]
    else:
        halves, unused = _halves(_folded(record))
        both = [conversation_of(half, (), place, labels) for half in halves]
        unused += both[0].unused
    start = shared_length(*(side.messages for side in both))
    is_pair = all(start in side.learnt for side in both)
    chosen, rejected = (
        replace(side, learnt=[n for n in side.learnt if n >= start and is_pair]) for side in both
    )
    return replace(chosen, unused=unused, rejected=rejected)


def _halves(fields: Record) -> tuple[list[Record], list[str]]:
    """A record for each side's conversation, and the filled fields that neither needs."""
    if not (names := _sides(fields)):
        known = ", ".join(fields) or "nothing"
        raise RecordError(f"this record is no pair of replies: it has {known}", _PAIR_LAYOUTS)
    sides = [fields.pop(name) for name in names]
    if isinstance(request := _parsed(fields.get("input")), dict) and "messages" in request:
        fields = fields | {"input": None} | _folded(request)  # as OpenAI nests a prompt
    dialogues, spare = list(map(_dialogue, sides)), [*_REPLIES]
    if all(dialogues):
        spare += [*_LISTS, *_PROMPTS]
        own: list[dict[str, Any]] = [{"messages": turns} for turns in dialogues]
    elif len(layout := _layout(fields | {"completion": ""})) == 1:
        turns = _parsed(fields[layout[0]])
        is_answered = _are_messages(turns[-1:]) and _role(_folded(turns[-1])) == "assistant"
        asked = {layout[0]: turns[:-1] if is_answered else turns}
        own = [asked | {"completion": side} for side in sides]
    elif layout:
        own = [{"completion": "" if side is None else side} for side in sides]
    else:
        prompt = _common_words(
            texts := [s if isinstance(s, str) else "" for s in map(_parsed, sides)]
        )
        own = [{"prompt": prompt, "completion": t[len(prompt) :].lstrip()} for t in texts]
    unused = [name for name in spare if fields.pop(name, None) not in (None, "", [])]
    return [fields | half for half in own], unused


def _dialogue(side: Any) -> list[Any]:
    """Its turns, if it holds its own prompt."""
    if isinstance(side, str) and (first := _SPEAKER.match(side)) and first[1] == "Human":
        parts = _SPEAKER.split(side)[1:]
        spoken = zip(parts[::2], parts[1::2], strict=True)
        return [{"role": role, "content": text} for role, text in spoken]
    turns = _parsed(side)
    return turns if _are_messages(turns) and _role(_folded(turns[0])) != "assistant" else []


def _common_words(texts: list[str]) -> str:
    """The whole words with which both texts begin."""
    common = texts[0][: shared_length(*texts)]
    if not (words := common if common[-1:].isspace() else "".join(common.rsplit(None, 1)[:-1])):
        raise RecordError("this pair has no prompt, and its texts begin differently", _PAIR_LAYOUTS)
    return words.rstrip()


# Records


def conversation_of(
    record: Record,
    columns: Sequence[str] = (),
    place: str = "",
    labels: set[bool | None] | None = None,
) -> Conversation:
    """`labels` gathers the kinds of label in the file so far."""
    return _Reader(record, columns).conversation(place, set() if labels is None else labels)


def prompt_of(record: Record, columns: Sequence[str], place: str) -> Conversation:
    """All that comes before the assistant's last turn, which the record need not have."""
    asked = {key: v for key, v in record.items() if key in columns or _name(key) not in _MARKS}
    fields, texts = _folded(asked), [key for key in asked if _name(key) == "text"] or [*asked]
    with _errors_at(place):
        if columns or (_layout(fields) and not _sides(fields)):
            found = conversation_of(asked, columns and [columns[0], ""], place)
        elif _sides(fields):
            found = conversation_of(_halves(fields)[0][0], (), place)
        elif fields.keys() & _PROMPTS:
            found = conversation_of(asked | {"completion": ""}, (), place)
        elif len(texts) == 1 and not _ID_NAME.fullmatch(_name(texts[0])):
            found = conversation_of(asked, [*texts, ""], place)
        else:
            problem = f"this record has no prompt: it has {', '.join(record) or 'nothing'}"
            raise RecordError(problem, "Call one field prompt, or name it with --columns")
    messages = list(found.messages)
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return Conversation(messages, (), found.tools, found.arguments, place=place)


def _name(title: str) -> str:
    return title.strip().casefold().replace(" ", "_").replace("-", "_")


def _folded(record: Record) -> Record:
    return {_name(key): value if value == value else None for key, value in record.items()}


def _layout(fields: Record) -> tuple[str, ...]:
    """The field that lists the messages, or those of the prompt and the reply."""
    for name in _LISTS:
        if isinstance(_parsed(fields.get(name)), list):
            return (name,)
    for names in ({name for name, value in fields.items() if value is not None}, fields.keys()):
        pairs = chain(_USUAL_PAIRS, product(_PROMPTS, _REPLIES))
        if found := next((pair for pair in pairs if pair[0] in names and pair[1] in names), ()):
            return found
    return ()


class _Reader:
    """Takes a record's fields one by one, so that what remains is what was left out."""

    def __init__(self, record: Record, columns: Sequence[str]):
        self._chosen = _chosen(record, columns) if columns else []
        taken = {name.partition(".")[0] for name in columns} | {*columns}
        self._fields = _folded({key: v for key, v in record.items() if key not in taken})
        beside = _flat({key: value for key, value in record.items() if key in taken})
        self._unused = [name for name in beside if name not in columns]
        self._messages: list[Message] = []
        self._learnt: list[int] = []
        self._open_calls: list[str] = []  # ids that were made up, and that no result has yet
        self._calls = 0

    def conversation(self, place: str, labels: set[bool | None]) -> Conversation:
        self._tools = _tools(self._take("tools", "functions"))
        self._add_turns()
        arguments = _parsed(self._take("chat_template_kwargs")) or {}
        if not isinstance(arguments, dict):
            raise RecordError("its chat_template_kwargs is no object", 'Write {"name": value}')
        if documents := _parsed(self._take("documents")):
            arguments = arguments | {"documents": documents}
        is_wanted = _weight(self._fields) & self._verdict(labels)
        unused = [name for name, value in self._fields.items() if value not in (None, "", [])]
        return Conversation(
            self._messages,
            self._learnt,
            self._tools,
            arguments,
            is_wanted,
            unused + self._unused,
            place,
        )

    def _take(self, *names: str) -> Any:
        """The first of these that is filled."""
        filled = (name for name in names if self._fields.get(name) not in (None, ""))
        return self._fields.pop(next(filled, "\0"), None)

    def _verdict(self, labels: set[bool | None]) -> bool:
        name = "kto_tag" if "kto_tag" in self._fields else "label"
        if (label := self._fields.get(name)) is None:
            return True
        labels.add(verdict := _VERDICTS.get(str(label).strip().casefold()))
        if {False, None} <= labels:
            raise RecordError(
                f"some records' {name} marks them as bad, as false or 0 does, but others' is "
                "neither true nor false",
                f"Write true or false, or rename {name} if it says nothing of the reply",
            )
        if verdict is not None:
            del self._fields[name]
        return verdict is not False

    def _add_turns(self) -> None:
        layout = () if self._chosen else _layout(self._fields)
        match self._chosen or [self._fields.pop(name) for name in layout]:
            case [listed] if isinstance(turns := _parsed(listed), list):
                if not turns:
                    raise RecordError("this conversation has no messages", "Drop it")
                self._add_listed(turns)
            case [prompt, reply]:
                self._add_pair(_turns(prompt, "user"), _turns(reply, "assistant"), layout)
            case _:
                known = ", ".join(self._fields) or "nothing"
                raise RecordError(f"this record is no conversation: it has {known}", _LAYOUTS)

    def _add_listed(self, turns: list[Any]) -> None:
        self._add_opening(turns[0])
        is_open = _role(_folded(turns[-1]) if isinstance(turns[-1], dict) else {}) != "assistant"
        reply = self._take(*_REPLIES) if is_open else None
        if is_open and reply is None:
            self._require_no_preference()
        self._add(turns, may_learn=reply is None)
        self._add(() if reply is None else _turns(reply, "assistant"), may_learn=True)

    def _require_no_preference(self) -> None:
        if self._fields.get("chosen") is not None:
            remedy = "Keep pairs in a run of their own, or pass --columns PROMPT,chosen"
            raise RecordError("this record compares a chosen reply with a rejected one", remedy)

    def _add_pair(self, prompt: list[Any], reply: list[Any], layout: Sequence[str]) -> None:
        self._add_opening(prompt[0])
        if layout and len(prompt) == 1 and isinstance(asked := prompt[0].get("content"), str):
            for name in _MORE_PROMPT:
                more = self._fields.get(name)
                if isinstance(more, list) and all(isinstance(part, str) for part in more):
                    more = "\n\n".join(more)
                # A prompt that was made from these fields holds them already.
                if (text := text_of("" if more is None else more)).strip() and not (
                    layout[0] == "prompt" and name != "input" and text.strip() in asked
                ):
                    asked += "\n\n" * bool(asked) + text
                self._fields.pop(name, None)
            prompt = [prompt[0] | {"content": asked}]
        if thought := self._take(REASONING[0]):
            reply = [{REASONING[0]: thought} | reply[0], *reply[1:]]
        self._add(prompt, may_learn=False)
        is_repeated = len(reply) > len(prompt) and reply[: len(prompt)] == prompt
        is_asked = any(message["content"].strip() for message in self._messages[-len(prompt) :])
        self._add(reply[len(prompt) * is_repeated :], may_learn=is_asked)

    def _add_opening(self, first: Any) -> None:
        """The record's system message, unless its messages have their own, and its history."""
        if _role(_folded(first) if isinstance(first, dict) else {}) == "system":
            return
        if (system := self._take("system", "system_prompt", "system_message")) is not None:
            self._add([{"role": "system", "content": system}], may_learn=False)
        history = _parsed(self._take("history")) or []
        for exchange in history if isinstance(history, list) else [None]:
            match exchange:
                case [asked, answered]:
                    turns = _turns(asked, "user") + _turns(answered, "assistant")
                case dict():
                    turns = [exchange]
                case _:
                    remedy = 'Write it as [["question", "answer"], ...]'
                    raise RecordError("its history is no list of exchanges", remedy)
            self._add(turns, may_learn=True)

    def _add(self, turns: Iterable[Any], may_learn: bool) -> None:
        for stored in turns:
            fields = _folded(stored) if isinstance(stored, dict) else {}
            has_weight = _weight(fields)
            message = self._message(fields)
            says = message["content"].strip() or message.keys() & {"tool_calls", *REASONING}
            if may_learn and has_weight and says and message["role"] == "assistant":
                self._learnt.append(len(self._messages))
            self._messages.append(message)

    def _message(self, fields: Record) -> Message:
        role, named = _role(fields), _first(fields, "role", "from")
        has_content = bool(fields.keys() & {"content", "value"})
        content = _first(fields, "content", "value")
        calls = _parsed(_first(fields, "tool_calls", "function_call"))
        thought = _first(fields, *REASONING, "reasoning")
        if named is None or not (has_content or calls or thought):
            remedy = 'Write it as {"role": "user", "content": "..."}'
            raise RecordError("a message lacks its role or its content", remedy)
        if role is None:
            raise RecordError(f"{named!r} is no role", "Use system, user, assistant or tool")
        if fields.get("train_detail"):
            remedy = "Remove it, or give the whole turn a weight of 0"
            raise RecordError("a train_detail asks for a loss on part of a turn", remedy)
        lacks_ids = _name(named) == "function_call"
        if lacks_ids:
            content, calls = None, _parsed(content)
        more = {name: value for name, value in fields.items() if value is not None}
        if calls or lacks_ids:
            listed = calls if isinstance(calls, list) else [calls]
            more["tool_calls"] = [self._call(call, lacks_ids) for call in listed]
        if thought:
            more |= dict.fromkeys(REASONING, text_of(thought))
        if role == "tool":
            content = _result(content)
            more = ({"tool_call_id": self._open_calls.pop(0)} if self._open_calls else {}) | more
        return {"role": role, "content": text_of("" if content is None else content), **more}

    def _call(self, stored: Any, lacks_id: bool) -> dict[str, Any]:
        call = _as_function(stored, "call")
        function = call["function"]
        given = function.pop("parameters", None) if "arguments" not in function else None
        arguments = _parsed(function.get("arguments", given)) or {}
        if not isinstance(arguments, dict):
            problem = f"the arguments of {function['name']} are no JSON object: {arguments!r:.80}"
            raise RecordError(problem, 'Write them as {"name": value}')
        # A null is meant only where the tool has such a parameter. Others come from Parquet.
        if (known := _parameter_names(self._tools, function["name"])) is not None:
            arguments = {k: v for k, v in arguments.items() if v is not None or k in known}
        function["arguments"] = arguments
        if lacks_id:  # Mistral's templates need nine letters and digits
            self._calls += 1
            self._open_calls.append(call.setdefault("id", f"call{self._calls:05}"))
        return call


def _first(fields: Record, *names: str) -> Any:
    """Removes all of these names for one thing."""
    return next((v for v in [fields.pop(name, None) for name in names] if v is not None), None)


def _role(fields: Record) -> str | None:
    return _ROLES.get(_name(str(fields.get("role") or fields.get("from"))))


def _weight(fields: Record) -> bool:
    """Whether a record or a turn is to be learnt. It removes the fields that say so."""
    is_learnt = True
    for name in (*_WEIGHTS, "masked"):
        if (value := fields.pop(name, None)) is not None:
            if (truth := _TRUTHS.get(str(value).strip().casefold())) is None:
                problem = f"its {name} is {value!r:.40}, but a reply is learnt whole or not at all"
                raise RecordError(problem, f"Write 0 or 1, or rename {name}")
            is_learnt &= truth != (name == "masked")
    return is_learnt


def _turns(value: Any, role: str) -> list[Any]:
    parsed = _parsed(value)
    listed = [parsed] if isinstance(parsed, dict) else parsed
    if _are_messages(listed):
        return list(listed)
    return [{"role": role, "content": text_of("" if value is None else value)}]


def _are_messages(value: Any) -> bool:
    def is_message(item: Any) -> bool:
        fields = _folded(item) if isinstance(item, dict) else {}
        return bool(_role(fields) and fields.keys() & {"content", "value", "tool_calls"})

    return isinstance(value, list) and bool(value) and is_message(value[0])


def _tools(stored: Any) -> list[Any] | None:
    listed = _parsed(stored) or []
    tools = [_as_function(t, "tool") for t in (listed if isinstance(listed, list) else [listed])]
    for function in (tool["function"] for tool in tools):
        if "parameters" in function:
            function["parameters"] = _parsed(function["parameters"])
    return _unpadded(tools, keep=("default", "const")) or None


def _as_function(stored: Any, what: str) -> dict[str, Any]:
    """A tool or a call of one, wrapped as in OpenAI's interface."""
    match parsed := _parsed(stored):
        case {"function": inner} if isinstance(function := _parsed(inner), dict):
            outer = {name: value for name, value in parsed.items() if value is not None}
        case dict():
            function = {k: v for k, v in parsed.items() if k not in ("type", "id")}
            outer = {"type": "function"} | ({"id": parsed["id"]} if parsed.get("id") else {})
        case _:
            function = outer = {}
    if not isinstance(function.get("name"), str):
        remedy = (
            f'Write {{"name": "...", "{"arguments" if what == "call" else "parameters"}": {{}}}}'
        )
        raise RecordError(f"{stored!r:.80} is no {what}: it has no function's name", remedy)
    return outer | {"function": dict(function)}


def _parameter_names(tools: list[Any] | None, name: str) -> Iterable[str] | None:
    for tool in tools or ():
        match tool["function"]:
            case {"name": own, "parameters": {"properties": dict(known)}} if own == name:
                return known
    return None


def _parsed(value: Any) -> Any:
    """A list or an object is often saved as its JSON, or by pandas as Python prints it."""
    if isinstance(value, str) and (text := value.strip())[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        if re.match(r"[\[({]+'", text):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return ast.literal_eval(text)
    return value


def _result(content: Any) -> Any:
    """A tool may answer with any JSON."""
    with suppress(RecordError):
        return content if content is None else text_of(content) or json.dumps(content).strip('"')
    return json.dumps(content, ensure_ascii=False, default=str)


def text_of(value: Any) -> str:
    match value:
        case str():
            return value.encode(errors="replace").decode()  # JSON can hold half a character
        case int() | float():
            return json.dumps(value)
        case {"type": "text", "text": str(text)}:
            return text_of(text)
        case list(parts) if all(isinstance(part, dict) for part in parts):
            return "".join(map(text_of, parts))
    raise RecordError(f"{str(value)[:80]} is not text", "Keep only text in a message")
