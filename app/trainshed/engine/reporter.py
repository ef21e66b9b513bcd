"""Sends each logged value to metrics.jsonl, TensorBoard and the log."""

import logging
import math
import time
from collections.abc import Mapping

from trainshed.contract import Options
from trainshed.engine.summaries import Summaries
from trainshed.runs.folder import RunFolder
from trainshed.runs.journal import MetricsLog

log = logging.getLogger(__name__)


class Pace:
    """How fast the steps go. The first block compiles, so it counts only until there is another."""

    def __init__(self) -> None:
        self._done: dict[str, float] = {}
        self._seconds, self._is_stale = 0.0, True
        self._first: tuple[int, float] | None = None  # the step and time at the first block's end

    def count(self, step: int, done: Mapping[str, float], since: float) -> None:
        """A block that began at `since` has ended at `step`. `done` has its amounts by unit."""
        now = time.monotonic()
        if self._is_stale:
            self._done, self._seconds = {}, 0.0
        self._done = {unit: self._done.get(unit, 0) + amount for unit, amount in done.items()}
        self._seconds += now - since
        self._is_stale, self._first = self._first is None, self._first or (step, now)

    def restart(self) -> None:
        self._is_stale = True

    def speeds(self) -> dict[str, float]:
        return {f"{unit}_per_second": n / self._seconds for unit, n in self._done.items()}

    def describe(self, step: int, last_step: int) -> str:
        unit = "tokens" if "tokens" in self._done else "examples"
        speed = self._done[unit] / self._seconds
        text = f"{speed:{',.0f' if speed >= 10 else '.2g'}} {unit}/s"
        if not (self._first and self._first[0] < step < last_step):
            return text
        first, began = self._first
        seconds = math.ceil((time.monotonic() - began) / (step - first) * (last_step - step))
        return f"{text}  {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"


class Reporter:
    def __init__(self, run: RunFolder, options: Options, from_step: int):
        self._metrics = MetricsLog(run.metrics_file, from_step)
        self.summaries = Summaries(run.summaries, self._metrics.kept, options.profile)
        self.summaries.add_text("options", run.options_file.read_text("utf-8"))
        self.pace = Pace()

    def line(self, step: int, last_step: int, values: Mapping[str, float]) -> str:
        shown = {k: v for k, v in values.items() if k not in ("grad_norm", "step_norm")}
        return (
            f"step {step}/{last_step}  {_in_a_line(shown)}  {self.pace.describe(step, last_step)}"
        )

    def trained(self, step: int, last_step: int, values: Mapping[str, float]) -> None:
        self._add(step, "train", {**values, **self.pace.speeds()})
        log.info("%s", self.line(step, last_step, values), extra={"progress": True})
        self.pace.restart()

    def has_evaluated(self, step: int) -> bool:
        return self._metrics.has(step, "eval")

    def evaluated(self, step: int, scores: Mapping[str, float]) -> None:
        if scores and not self.has_evaluated(step):
            self._add(step, "eval", scores)
            log.info("step %d  %s", step, _in_a_line(scores))

    def finished(self, step: int, sample: str) -> None:
        if sample:
            self.summaries.add_text("sample", sample, step)

    def _add(self, step: int, kind: str, values: Mapping[str, float]) -> None:
        self.summaries.add(self._metrics.add(step, kind, values))


def _in_a_line(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
