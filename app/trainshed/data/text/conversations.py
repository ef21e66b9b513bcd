"""Reads conversations from JSON or Parquet records, in the four layouts that people use."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from trainshed.data.readers import records
from trainshed.data.readers.inputs import Input
from trainshed.data.text.chat_template import Message
from trainshed.errors import InputError

_LISTS = ("messages", "conversations", "conversation")
_PAIRS = (("prompt", "completion"), ("instruction", "output"), ("instruction", "response"))
_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "bot"], "assistant"),
    **dict.fromkeys(["tool", "observation"], "tool"),
    "system": "system",
    "developer": "developer",
}
_LAYOUTS = (
    "Give each record messages, conversations, prompt and completion, or instruction and output"
)


class Conversation(NamedTuple):
    place: str  # its file and line, for an error
    messages: list[Message]
    tools: Any = None


class _RecordError(Exception):
    """The problem, and its remedy."""


def holds_conversations(file: Input) -> bool:
    """Unless the user has chosen columns of text, or the file as it is."""
    if file.literal or file.columns or not records.has_records(file.path):
        return False
    with closing(records.raw_records(file)) as found:
        return any(_fields(_folded(record)) for _, record in [next(found, (0, {}))])


def read_conversations(files: Iterable[Input]) -> Iterator[Conversation]:
    for file in files:
        if not records.has_records(file.path):
            records.require_text(file)
            raise InputError(file.path, "it holds no JSON objects or Parquet rows", _LAYOUTS)
        unit = "row" if records.is_parquet(file.path) else "line"
        for number, stored in records.raw_records(file):
            place, record = f"{file.path}, {unit} {number}", _folded(stored)
            try:
                yield Conversation(place, _messages(record), _parsed(record.get("tools")))
            except _RecordError as error:
                raise InputError(place, *error.args) from None


def _folded(record: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every record every field, with nulls in those that it lacks."""
    return {k.strip().casefold(): v for k, v in record.items() if v is not None and v == v}


def _fields(record: dict[str, Any]) -> tuple[str, ...]:
    lists = ((name,) for name in _LISTS if isinstance(_parsed(record.get(name)), list))
    return next(lists, None) or next((pair for pair in _PAIRS if record.keys() >= {*pair}), ())


def _parsed(value: Any) -> Any:
    """A list of objects is often saved as its JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and value[:1] == "[" else value
    except (ValueError, RecursionError):
        return value


def _messages(record: dict[str, Any]) -> list[Message]:
    match _fields(record):
        case (name,):
            messages = list(map(_message, _parsed(record[name])))
        case (question, answer):
            messages = _turns(record[question], "user") + _turns(record[answer], "assistant")
            more = _text(record.get("input", record.get("context", "")))
            if question == "instruction" and more.strip():
                messages[0]["content"] += f"\n\n{more}"
        case _:
            known = ", ".join(record) or "nothing"
            raise _RecordError(f"this record is no conversation: it has {known}", _LAYOUTS)
    if not messages:
        raise _RecordError("this conversation has no messages", "Drop it")
    system = _text(record.get("system", ""))
    has_own = messages[0]["role"] == "system"
    return [{"role": "system", "content": system}] * bool(system and not has_own) + messages


def _turns(value: Any, role: str) -> list[Message]:
    if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
        return list(map(_message, value))
    return [{"role": role, "content": _text(value)}]


def _message(stored: Any) -> Message:
    fields = _folded(stored) if isinstance(stored, dict) else {}
    role, content = (
        fields.pop("role", fields.pop("from", None)),
        fields.pop("content", fields.pop("value", None)),
    )
    if role is None or (content is None and "tool_calls" not in fields):
        remedy = 'Write it as {"role": "user", "content": "..."}'
        raise _RecordError("a message lacks its role or its content", remedy)
    if (known := _ROLES.get(str(role).strip().casefold())) is None:
        raise _RecordError(f"{role!r} is no role", "Use system, user, assistant or tool")
    return {"role": known, "content": _text("" if content is None else content), **fields}


def _text(value: Any) -> str:
    match value:
        case str():
            return value.encode(errors="replace").decode()  # JSON can hold half a character
        case int() | float():
            return json.dumps(value)
        case {"type": "text", "text": str(text)}:
            return _text(text)
        case list(parts) if all(isinstance(part, dict) for part in parts):
            return "".join(map(_text, parts))
    raise _RecordError(f"{str(value)[:80]} is not text", "Keep only text in a message")
