"""Options that the graph jobs share."""

import re
from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from trainshed.contract.file_options import FileOptions, FilePredictOptions
from trainshed.contract.options import Options, Role, flag, option
from trainshed.errors import UsageError

GraphFormat = Literal[
    "auto", "edgelist", "weighted", "adjlist", "cites", "parquet", "euler", "mat", "npz"
]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_DURATION = r"(\d{1,15}(?:\.\d+)?) ?([smhdwy]?|(?:second|minute|hour|day|week|year)s?)"


def _seconds(half_life: str | None) -> float | None:
    """A bare number is days."""
    if half_life in (None, "never"):
        return None
    if not ((found := re.fullmatch(_DURATION, half_life or "")) and float(found[1]) > 0):
        raise ValueError("expected a time such as 12h, 30d, 2w or 1y, or never")
    return float(found[1]) * _UNITS[found[2][:1] or "d"]


class GraphOptions(FileOptions, Options):
    cannot_use: ClassVar[tuple[str, ...]] = ()
    """The options that mean nothing to a job. They are refused, not ignored."""

    inherited: ClassVar[tuple[str, ...]] = ("dim",)
    """The options that shape the model, which `--init` sets."""

    followed: ClassVar[tuple[str, ...]] = ()
    """Those that `--init` sets unless they are given."""

    updates_gently: ClassVar[bool] = False
    """Whether the learning rate of an update shrinks as much as its length does."""

    labels: str | None = option(None, "A node and its labels on each line.", Role.INPUT)
    features: str | None = option(None, "A row of features for each node.", Role.INPUT)
    split: str | None = option(None, "A node and train, val or test on each line.", Role.INPUT)
    test: list[str] | None = option(
        None, "Test edges for link prediction, which are not in data.", Role.INPUT
    )
    meta: str | None = option(None, "An Euler graph's meta file, if not beside it.", Role.INPUT)
    format: GraphFormat = option("auto", "The layout of the graph's file.")
    directed: bool = option(False, "Follow edges only from source to target.")
    node_types: str | None = option(None, "Euler node types to draw roots from, such as 0,1.")
    edge_types: str | None = option(None, "Euler edge types to train on, such as 0,1.")
    hold_out: float = option(
        0, "Fraction of the edges held out to test link prediction.", ge=0, lt=1
    )
    by_time: bool = option(False, "Hold out the latest rows, and not random ones.")
    time_column: str | None = option(None, "The timestamp column, by name or position from 1.")
    date_order: Literal["mdy", "dmy", "ymd"] | None = option(
        None, "How to read 01/02/2024, if no date in the column settles it."
    )
    half_life: str | None = option(
        None,
        "The age at which a link counts half, such as 30d, 12h or never. Default: for popularity, "
        "what best predicts the log's last tenth.",
    )
    min_rating: float | None = option(
        None,
        "The lowest rating that makes a link; lower ones are dislikes. Default: the middle of a "
        "scale of stars, or else anything above 0.",
        ge=-1e30,
        le=1e30,
    )
    dim: int = option(128, "Dimension of the node embeddings.", ge=1)
    init: str | None = option(None, "An earlier run of this job, whose embeddings to update.")
    init_fingerprint: str | None = option(None, "That run's fingerprint. Default: as it is found.")

    @field_validator("test", mode="before")
    @classmethod
    def _one_file_or_several(cls, value: Any) -> Any:
        return value.strip().splitlines() if isinstance(value, str) else value

    @field_validator("node_types", "edge_types")
    @classmethod
    def _numbers_between_commas(cls, value: str | None) -> str | None:
        return None if value is None else ",".join(map(str, type_numbers(value) or ()))

    @field_validator("half_life")
    @classmethod
    def _a_duration(cls, value: str | None) -> str | None:
        _seconds(value := value and value.strip().lower())
        return value

    @property
    def half_life_seconds(self) -> float | None:
        return _seconds(self.half_life)

    def of_links(self) -> Self:
        """Without any `--data` that holds something else than links."""
        return self

    def events(self) -> tuple[tuple[str, float], ...] | None:
        """The weights that are given to events. None if the job does not count a log's rows."""
        return None

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        for name in self.cannot_use:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"This job cannot use {flag(name)}. Leave it out")
        if self.min_rating is not None and self.reading < 3:
            raise ValueError("This run began before ratings were read. Leave --min-rating out")
        if self.init_fingerprint and not self.init:
            raise ValueError("--init-fingerprint needs --init")
        return self

    def require_one_test(self, unset: Collection[str]) -> None:
        """For a new run. `eval` may name any other."""
        if self.test and (self.by_time or (self.hold_out and "hold_out" not in unset)):
            raise UsageError("--test and --hold-out each give the links to score. Leave one out.")


class TableOptions(GraphOptions):
    """For the jobs that look up a vector for each node."""

    followed = ("refine",)

    noise_exponent: float = option(
        0.75, "Negatives are sampled by degree to this power.", ge=0, le=4
    )
    spectral: int = option(
        0, "Power iterations of the spectral initialisation; 0 starts at random.", ge=0, le=1000
    )
    smooth: float = option(0, "Weight of its neighbours' mean in each exported embedding.", ge=0)
    refine: int = option(
        0, "Power iterations that refine the exported embeddings; 0 is off.", ge=0, le=1000
    )

    @property
    def shapes_its_export(self) -> bool:
        """In another way than `--refine`."""
        return bool(self.smooth)


class EdgePredictOptions(FilePredictOptions):
    data: list[str] = option(..., "Edges of new nodes.", Role.INPUT)  # type: ignore[assignment]
    format: GraphFormat = option("auto", "The layout of the graph's file.")
    header: bool = option(False, "Start with a line that names the columns.")

    @field_validator("data", mode="before")
    @classmethod
    def _one_file_or_several(cls, value: Any) -> Any:
        return value.strip().splitlines() if isinstance(value, str) else value


def type_numbers(text: str | None) -> list[int] | None:
    """The types that `--node-types` or `--edge-types` names. None stands for all."""
    if text is None:
        return None
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise ValueError("expected numbers between commas, such as 0,1")
    return sorted(set(map(int, words)))
