"""A job's optional methods. Having the method is enough; a job subclasses nothing."""

import difflib
import inspect
import linecache
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainshed.contract.baselines import Baseline
from trainshed.contract.job import Array, Batch, Job, Loss, Model
from trainshed.contract.options import Options
from trainshed.contract.requests import SampleOptions, SearchRequest, SearchSpace
from trainshed.errors import UsageError, suggestion


@dataclass(frozen=True)
class Phase:
    """A stretch of training. It updates the parameters that its loss depends on."""

    name: str
    options: Options  # its length, batch size, optimizer and schedule
    epoch_size: int
    batch: Callable[[int, int], Batch]  # steps count from the start of the phase
    loss: Loss
    finish: Callable[[Model], Mapping[str, Array]] | None = None  # new values, set at its end


@dataclass(frozen=True)
class Selection:
    """The score that picks the best model: one of `evaluate`'s, or `train_<term>`."""

    metric: str
    higher_is_better: bool
    scores: Callable[[Model], Mapping[str, float]] | None = None  # a cheap part of `evaluate`
    later_wins_ties: bool = False  # for a score that stops rising before the model stops learning
    tie_margin: float = 0  # for a noisy score: one that is this close behind the best ties with it


@dataclass(frozen=True)
class Confusion:
    classes: Sequence[str]
    truth: Array  # each validation example's class, by number
    predicted: Array


@dataclass(frozen=True)
class Figures:
    confusion: Confusion | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by node id, to colour the map


@dataclass(frozen=True)
class Review:
    """What is worth finding out only once, of the exported model."""

    scores: Mapping[str, float] = field(default_factory=dict)  # beside those of `evaluate`
    baselines: Mapping[str, Baseline] = field(default_factory=dict)  # these replace `baselines`'
    examples: Sequence[Mapping[str, str]] = ()  # a few rows of a table, such as before and after
    note: str = ""  # on what these were measured


class TrainingMethods:
    """These take part in training, so they can change a run's bytes."""

    def constants(self) -> Mapping[str, Array]:
        """Arrays placed once on each device, and passed along with the parameters."""
        return {}

    def initial_values(self) -> Iterable[tuple[str, Array]]:
        """Values in place of random ones. Never asked for once the run has a checkpoint."""
        return ()

    def before_training(self, model: Model) -> None:
        """Sees the first weights, at a first start only. `workspace.asset` keeps what it finds."""

    def pretraining(self) -> list[Phase]:
        """Phases that come before the job's own loss."""
        return []

    def batches(self, first_step: int, count: int, shard: int) -> Batch:
        """`batch` for consecutive steps, stacked. Lets the engine fuse them into one program."""
        raise NotImplementedError

    def selection(self) -> Selection | None:
        return None

    def rate_scale(self, progress: float, scale: float, means: Mapping[str, float]) -> float:
        """The next epoch's multiple of the rate, from the last one and each term's epoch mean.

        `progress` is the share of the run that is done.
        """
        return scale


class OutputMethods:
    """These say what a run leaves behind: its files, its summary and its report."""

    refreshes_export = False  # whether to export at each due checkpoint too

    def epoch_tokens(self) -> int:
        """Tokens in an epoch, less padding. A job that has them reports tokens a second."""
        return 0

    def export(self, model: Model, folder: Path) -> None:
        """Writes what the user came for, beside the engine's model.safetensors."""

    def conversions(self) -> Mapping[str, Callable[[Model, Path], None]]:
        """Writers of other programs' formats, by name, for `trainshed export`."""
        return {}

    def baselines(self) -> Mapping[str, Baseline]:
        """For each score, what a cheap method gets on the same split."""
        return {}

    def score_splits(self) -> Mapping[str, str]:
        """What each score is measured on: train, val or test. Default: as its name begins."""
        return {}

    def review(self, model: Model) -> Review:
        """Scores too slow for `evaluate`, and baselines that take a model, such as the parent."""
        return Review()

    def showcase(self, model: Model) -> str:
        """A few lines for the closing summary: a sample, or some neighbours."""
        return ""

    def figures(self, model: Model) -> Figures:
        """What `trainshed report` draws beside the curves. `evaluate` last saw the same weights."""
        return Figures()


class InferenceMethods:
    """These answer `trainshed sample`, `predict`, `chat`, `neighbors` and `recommend`."""

    def sample(self, model: Model, request: SampleOptions) -> str:
        raise NotImplementedError

    def predict(self, model: Model, request: Any) -> Iterator[str]:
        """Lines of output. `request` is of the spec's `predict_options`."""
        raise NotImplementedError

    def conversation(self, model: Model, request: Any) -> Callable[[str], Iterable[str]]:
        """Starts a chat: a function that takes each line, and gives the reply in pieces.

        `request` is of the spec's `chat_options`.
        """
        raise NotImplementedError

    def search_space(self, model: Model, request: SearchRequest) -> SearchSpace:
        raise NotImplementedError


def public_names(*classes: type) -> list[str]:
    return [name for cls in classes for name in vars(cls) if not name.startswith("_")]


class Abilities(TrainingMethods, OutputMethods, InferenceMethods):
    """A job's own optional methods, and the defaults above for the rest."""

    def __init__(self, job: Job):
        self._job = job

    def __contains__(self, name: str) -> bool:
        """Whether the job itself has this method."""
        return getattr(self._job, name, None) is not None

    def __getattribute__(self, name: str) -> Any:
        is_own = name in _OPTIONAL and name in self
        return getattr(self._job, name) if is_own else super().__getattribute__(name)


_OPTIONAL = public_names(*Abilities.__bases__)


def check_method_names(job: Job) -> None:
    """Refuses a job that lacks a required method, or has what looks like a misspelt optional one.

    A helper is not a misspelling, and is known by the job's source using it.
    """
    classes, owner = type(job).__mro__[:-1], type(job).__name__
    own = public_names(*classes)
    for name in public_names(Job):
        if not hasattr(job, name):
            nearest = suggestion(name, own).replace("Did you mean", "Is it misspelt as")
            raise UsageError(f"{owner} has no {name}, which every job needs.{nearest}")
    missing = sorted({*_OPTIONAL} - {*dir(job)})
    for name in sorted({*own} - {*_OPTIONAL, *public_names(Job)}):
        member = inspect.getattr_static(job, name)
        for meant in difflib.get_close_matches(name, missing, cutoff=0.8):
            if _arity(member) == _arity(getattr(Abilities, meant)) and not _is_used(name, classes):
                code = getattr(member, "__code__", None)
                place = f"{code.co_filename}, line {code.co_firstlineno}: " if code else ""
                raise UsageError(
                    f"{place}nothing uses {owner}.{name}. Did you mean {meant}? If it is a helper, "
                    "start its name with an underscore."
                )


def _arity(member: object) -> int | type:
    return member.__code__.co_argcount if inspect.isfunction(member) else type(member)


def _is_used(name: str, classes: Sequence[type]) -> bool:
    """As in `self.constant`, and not in `tf.constant`. With no source to read, it may be."""
    methods = filter(inspect.isfunction, (m for cls in classes for m in vars(cls).values()))
    modules = {m.__code__.co_filename: m.__globals__ for m in map(inspect.unwrap, methods)}
    linecache.checkcache()  # the file may have been edited since it was last read
    sources = {file: "".join(linecache.getlines(file)) for file in modules}
    return not any(sources.values()) or any(
        owner not in modules[file]
        for file, source in sources.items()
        for owner in re.findall(rf"(\w*)\.{name}\b", source)
    )
