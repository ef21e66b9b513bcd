"""What a card says, and the reading of one that may be anyone's."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from trainshed import files
from trainshed.errors import InputError
from trainshed.storage.urls import is_url

CARD_FILE, KEY = "README.md", "trainshed"
HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
_METADATA = re.compile(r"\s*---\n(.*?\n)---[ \t]*(\n|\Z)", re.DOTALL)
_LONGEST = 16 << 20  # characters
_DEEPEST = 20
ADAPTER_FILE, BASE = "adapter_config.json", "base_model_name_or_path"

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Parent(_Part):
    name: Annotated[str, Field(pattern=f"^{HUB_NAME}$")] | None = None  # on Hugging Face
    sha256: Sha256  # of its weights


class Input(_Part):
    tag: str = ""
    sha256: Sha256
    size: NonNegativeInt | None = None


class Change(_Part):
    step: NonNegativeInt
    values: dict[str, Any]


class Score(_Part):
    value: float
    split: str | None = None
    baselines: dict[str, float] = {}


class Card(_Part):
    job: str
    job_sha256: Sha256 | None = None  # of the file that defines a job of the user's own
    version: str
    image: str
    processor: str | None = None  # only where the bytes depend on it
    threads: PositiveInt | None = None  # likewise
    parent: Parent | None = None
    inputs: dict[str, list[Input]]
    options: dict[str, Any]
    withheld: list[str] = []  # options that were set, to values that may be private
    changes: list[Change] = []
    step: NonNegativeInt
    best_step: NonNegativeInt | None = None
    fingerprint: Sha256 | None = None  # once the run has finished
    scores: dict[str, Score] = {}
    format: str | None = None  # of `export --format`; None for the run's own
    files: dict[str, Sha256] = {}

    def of_the_run(self) -> "Card":
        """What all of an export's folders have in common."""
        return self.model_copy(update={"format": None, "files": {}})


def read(folder: Path) -> Card | None:
    """None if the folder has no README.md, or one that is not a card of ours."""
    path = folder / CARD_FILE
    if not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        found = _METADATA.match(file.read(_LONGEST))
    if not (found and re.search(f"^{KEY}:", found[1], re.MULTILINE)):
        return None
    remedy = "Copy it again, or upgrade Trainshed"
    try:
        if not _is_plain(found[1]):
            raise InputError(path, "its YAML has an alias or is nested too deep", remedy)
        return Card.model_validate(yaml.safe_load(found[1])[KEY])
    except ValidationError as error:
        place = ".".join(map(str, (KEY, *error.errors()[0]["loc"])))
        raise InputError(path, f"its {place!r} is missing or damaged", remedy) from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError) as error:
        line = mark.line + 2 if (mark := getattr(error, "problem_mark", None)) else None
        raise InputError(path, "its metadata is not YAML", remedy, line) from None


def _is_plain(text: str) -> bool:
    """A few lines of aliases can stand for gigabytes, and deep nesting takes quadratic time."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):
            return False
    return True


def without_paths(folder: Path, checksums: Mapping[str, str]) -> dict[str, str]:
    """The checksums as a card has them. An adapter's settings count without a local base's path."""
    found = dict(checksums)
    for name in filter(lambda name: PurePosixPath(name).name == ADAPTER_FILE, checksums):
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            settings = json.loads((folder / name).read_bytes())
            if Path(settings[BASE]).is_absolute() or is_url(settings[BASE]):
                found[name] = files.digest(settings | {BASE: None})
    return found
