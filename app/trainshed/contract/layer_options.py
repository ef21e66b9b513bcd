"""The type of an option that lists the widths of some layers."""

from typing import Annotated, Any

from pydantic import BeforeValidator


def widths(text: str) -> list[int]:
    words = [] if text == "none" else text.replace(",", " ").split()
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise ValueError("expected widths between commas, such as 512,256, or none")
    return [int(word) for word in words]


def _spelled_plainly(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return ",".join(map(str, widths(text))) or "none"


Widths = Annotated[str, BeforeValidator(_spelled_plainly)]
