"""Which options a card may show. Free text may be a path, a secret or a piece of the data.

The same rule decides which values a replay takes from a card, so none of them can name a file.
"""

import re
from typing import Any, Literal, get_args, get_origin

from trainshed.contract import Declared, Interval, Role

_ANY = "(?s:.*)"
PUBLIC_TEXT = {  # the built-in jobs' free text, and the values of it that are shown
    **dict.fromkeys(("columns", "text", "text_pair", "label", "choices", "negatives"), _ANY),
    **dict.fromkeys(("time_column", "encoding", "half_life", "metapaths", "event_weights"), _ANY),
    **dict.fromkeys(("node_types", "edge_types", "valid_types"), _ANY),
    **dict.fromkeys(("hidden", "fanouts", "freeze", "data_weights"), _ANY),
    "tokenizer": "char|word|bpe",
    "class_weights": "none|balanced",
    "template_args": r"(?i:\w+=(true|false)(,\w+=(true|false))*)",
}
_NO_TEXT = (bool, int, float, type(None), Interval, ...)


def is_public(declared: type[Declared], name: str, value: Any, *, is_own_job: bool) -> bool:
    field = declared.model_fields.get(name)
    if not field or declared.role_of(name) not in (Role.LIVE, Role.IDENTITY):
        return False
    if not is_free_text(field.annotation):
        return True
    pattern = None if is_own_job else PUBLIC_TEXT.get(name)
    return bool(pattern and isinstance(value, str) and re.fullmatch(pattern, value))


def is_free_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return False
    parts = get_args(annotation)
    return any(map(is_free_text, parts)) if parts else annotation not in _NO_TEXT
