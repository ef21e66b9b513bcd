"""The options that say how a built-in job's files are to be read."""

import io
from typing import Any

from pydantic import field_serializer, field_validator

from trainshed.contract.options import Declared, Role, option
from trainshed.contract.requests import PredictOptions

READING = 3
"""Goes up with a release that reads or splits a file otherwise. Stored runs have 2 and up."""


class FileOptions(Declared):
    encoding: str | None = option(None, "Of the input text, such as cp1252. Default: UTF-8.")
    columns: list[str] | None = option(
        None,
        "The columns to use, by name or position from 1, as in src,dst. For another file than "
        "the data, name its flag: labels=id,kind.",
    )
    literal: bool | None = option(
        None, "Take values as written: -1 as a class, a,b as one label, JSON as text to model."
    )
    reading: int = option(
        READING,
        "The edition of the rules for reading and splitting inputs. A run keeps its first.",
        ge=2,
        le=READING,
    )

    @field_validator("encoding")
    @classmethod
    def _a_known_codec(cls, value: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), value or "utf-8")
        except LookupError:
            raise ValueError("expected a name such as utf-8, cp1252, gbk or shift-jis") from None
        return value

    @field_validator("columns", mode="before")
    @classmethod
    def _a_choice_for_each_file(cls, value: Any) -> Any:
        if value is None:
            return None
        choices = ";".join(map(str, value) if isinstance(value, list) else [str(value)]).split(";")
        files = [choice.partition("=")[0] for choice in choices if "=" in choice]
        known = [name for name in cls.model_fields if cls.role_of(name) is Role.INPUT]
        if unknown := [name for name in files if name not in known]:
            raise ValueError(f"{unknown[0]} is not one of the inputs: {', '.join(known)}")
        if len({*files} - {"data"}) + 1 < len(choices) or len({*files}) < len(files):
            raise ValueError("choose each file's columns once, between commas")
        return choices

    @field_serializer("columns")
    def _as_one_text(self, value: list[str] | None) -> str | None:
        return ";".join(value) if value else None

    def columns_of(self, name: str) -> tuple[str, ...]:
        """Data to validate or test on has the training data's, unless it has its own."""
        pairs = (choice.rpartition("=") for choice in self.columns or ())
        chosen = {file or "data": names for file, _, names in pairs}
        names = chosen.get(name) or chosen.get("data" if name in ("valid", "test") else name)
        return tuple(map(str.strip, names.split(","))) if names else ()


class FilePredictOptions(FileOptions, PredictOptions):
    pass


class TextPredictOptions(FilePredictOptions):
    id_column: str | None = option(None, "A column of the input to copy in front of each row.")


class NodePredictOptions(FilePredictOptions):
    header: bool = option(False, "Start with a line that names the columns.")
    probabilities: bool = option(False, "Write a header, and a column for each class.")

    @field_validator("data", mode="before")
    @classmethod
    def _one_file(cls, value: Any) -> Any:
        """Other graph jobs take a list."""
        return value[0] if isinstance(value, list) and len(value) == 1 else value
