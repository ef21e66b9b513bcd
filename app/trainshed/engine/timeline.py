"""Which phase a step lies in, at what rate, and when something is due."""

import math
import time
from dataclasses import dataclass

from trainshed.contract import Abilities, Interval, Job, Options, Phase
from trainshed.contract.interval import whole_steps
from trainshed.data import portable
from trainshed.errors import UsageError
from trainshed.runs.control import Changes

MAIN_PHASE = "train"
_FEWEST_POINTS = 20  # on a curve


def decay_period(options: Options, steps_per_epoch: int) -> int | None:
    default = steps_per_epoch if options.schedule == "staircase" else None
    return options.decay_every.steps(steps_per_epoch) or default


def log_interval(options: Options, last_step: int) -> Interval:
    """By default the job's usual one, or a round one that gives a short run a curve."""
    if options.log_every is not None:
        return options.log_every
    longest = max(1, last_step // _FEWEST_POINTS)
    if longest >= options.usual_log_steps:
        return Interval(options.usual_log_steps)
    power = 10 ** (len(str(longest)) - 1)
    return Interval(max(n * power for n in (1, 2, 5) if n * power <= longest))


def steps_per_epoch(phase: Phase) -> int:
    return math.ceil(phase.epoch_size / phase.options.batch_size)


def length(options: Options, epoch: int) -> int:
    return whole_steps(options.steps or options.epochs * epoch)


def phases(job: Job) -> list[Phase]:
    earlier = Abilities(job).pretraining()
    found = [*earlier, Phase(MAIN_PHASE, job.options, job.epoch_size(), job.batch, job.loss)]
    if any(phase.epoch_size < 1 for phase in found):
        raise UsageError("The data holds no example to train on. Check --data.")
    return found


@dataclass(frozen=True)
class Span:
    """A phase and its place among the run's steps."""

    phase: Phase
    start: int
    epoch: int  # in steps

    def until_due(self, step: int, interval: Interval) -> int | None:
        """Steps from `step` to the next at which `interval` is due, if it goes by steps."""
        period = interval.steps(self.epoch)
        origin = self.start if interval.unit == "epochs" else 0
        return period - (step - origin) % period if period else None

    def is_due(self, step: int, interval: Interval) -> bool:
        return step > self.start and self.until_due(step - 1, interval) == 1


class Timeline:
    """Live changes apply to the last phase, which is the job's own."""

    def __init__(self, job: Job, changes: Changes):
        self._changes = changes
        self.spans, start = [], 0
        for phase in phases(job):
            self.spans.append(Span(phase, start, steps_per_epoch(phase)))
            start += length(phase.options, steps_per_epoch(phase))
        self.main = self.spans[-1]

    def span_after(self, step: int) -> Span:
        """The span of the update that follows `step`."""
        return next(span for span in reversed(self.spans) if span.start <= max(step, 0))

    def end(self, span: Span, step: int) -> int:
        """The span's last step, as far as is known at `step`."""
        return span.start + length(self._options(span, step), span.epoch)

    def rates(self, step: int, count: int) -> list[float]:
        """For `count` updates after `step`, which cross no change and no end of a phase."""
        span = self.span_after(step)
        options, steps = self._options(span, step), self.end(span, step) - span.start
        set_at = max(0, self._changes.rate_set_at(step) - span.start)
        first = step - span.start
        return [learning_rate(options, first + n, steps, span.epoch, set_at) for n in range(count)]

    def _options(self, span: Span, step: int) -> Options:
        return self._changes.options_at(step) if span is self.main else span.phase.options


class Trigger:
    """Due by steps, epochs or the clock. The clock only ever decides what is reported or saved."""

    def __init__(self, interval: Interval):
        self.interval, self._last = interval, time.monotonic()

    def is_due(self, span: Span, step: int) -> bool:
        if self.interval.unit != "s":
            return span.is_due(step, self.interval)
        return time.monotonic() - self._last >= self.interval.amount

    def reset(self) -> None:
        self._last = time.monotonic()


def learning_rate(
    options: Options, done: int, length: int, steps_per_epoch: int, set_at: int = 0
) -> float:
    """The rate for the update that follows `done` of `length`. Decay counts from `set_at`."""
    warmup = options.warmup * length if options.warmup < 1 else options.warmup
    rising = min(1.0, done / warmup) if warmup else 1.0
    progress = max(0.0, min(1.0, done / length) - (1 - options.cooldown)) / options.cooldown
    progress, falling = min(progress, 1.0), 1.0
    if options.schedule == "linear":
        falling = 1 - progress
    elif options.schedule == "cosine" and done > warmup:
        falling = (1 + float(portable.cos(math.pi * progress))) / 2
    period = decay_period(options, steps_per_epoch)
    decay = portable.whole_power(options.decay_rate, (done - set_at) // period) if period else 1.0
    return options.lr * rising * (options.lr_floor + (1 - options.lr_floor) * falling) * decay
