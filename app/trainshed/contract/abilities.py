"""What a job may do beyond the core. Having the method is enough; nothing is subclassed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from trainshed.contract.job import Array, Batch, Loss, Model
from trainshed.contract.options import Options
from trainshed.contract.requests import SampleOptions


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


@dataclass(frozen=True)
class Baseline:
    name: str
    value: float


@dataclass(frozen=True)
class Confusion:
    classes: Sequence[str]
    truth: Array  # each validation example's class, by number
    predicted: Array


@dataclass(frozen=True)
class Figures:
    confusion: Confusion | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # by node id, to colour the map


@runtime_checkable
class Selects(Protocol):
    def selection(self) -> Selection | None: ...


@runtime_checkable
class HasConstants(Protocol):
    def constants(self) -> Mapping[str, Array]:
        """Arrays placed once on each device, and passed along with the parameters."""


@runtime_checkable
class BatchesInBlocks(Protocol):
    def batches(self, first_step: int, count: int, shard: int) -> Batch:
        """`batch` for consecutive steps, stacked. Lets the engine run many steps in one call."""


@runtime_checkable
class Pretrains(Protocol):
    def pretraining(self) -> list[Phase]:
        """Phases that come before the job's own loss."""


@runtime_checkable
class StartsFromWeights(Protocol):
    def initial_values(self) -> Iterable[tuple[str, Array]]:
        """Values in place of random ones. Never asked for once the run has a checkpoint."""


@runtime_checkable
class AdaptsRate(Protocol):
    def rate_scale(self, progress: float, scale: float, means: Mapping[str, float]) -> float:
        """The next epoch's multiple of the rate, from the last one and each term's epoch mean.

        `progress` is the share of the run that is done.
        """


@runtime_checkable
class Exports(Protocol):
    refreshes_export: bool  # whether to export at each due checkpoint too

    def export(self, model: Model, folder: Path) -> None:
        """Writes what the user came for, beside the engine's model.safetensors."""


@runtime_checkable
class Converts(Protocol):
    def conversions(self) -> Mapping[str, Callable[[Model, Path], None]]:
        """Writers of other programs' formats, by name, for `trainshed export`."""


@runtime_checkable
class HasBaselines(Protocol):
    def baselines(self) -> Mapping[str, Baseline]:
        """For each score, what a cheap method gets on the same split."""


@runtime_checkable
class ShowsOff(Protocol):
    def showcase(self, model: Model) -> str:
        """A few lines for the closing summary: a sample, or some neighbours."""


@runtime_checkable
class Illustrates(Protocol):
    def figures(self, model: Model) -> Figures:
        """What `trainshed report` draws beside the curves."""


@runtime_checkable
class Samples(Protocol):
    def sample(self, model: Model, request: SampleOptions) -> str: ...


@runtime_checkable
class Predicts(Protocol):
    def predict(self, model: Model, request: Any) -> Iterator[str]:
        """Lines of output. `request` is of the spec's `predict_options`."""


@runtime_checkable
class Chats(Protocol):
    def reply(self, model: Model, text: str, request: Any) -> str:
        """`request` is of the spec's `chat_options`."""
