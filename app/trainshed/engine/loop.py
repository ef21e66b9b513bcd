"""The loop that trains every job: a block of steps, then whatever is due."""

import logging
import time
from contextlib import closing, nullcontext, suppress

from trainshed.activity import doing, note
from trainshed.contract import Abilities, Interval, Job
from trainshed.engine.devices import code_cache
from trainshed.engine.divergence import DivergenceCheck
from trainshed.engine.evaluator import Evaluator
from trainshed.engine.hooks import Hooks
from trainshed.engine.model import PlacedModel
from trainshed.engine.reporter import Reporter
from trainshed.engine.results import export_so_far, finish
from trainshed.engine.step import losses
from trainshed.engine.step.runners import Runner
from trainshed.engine.step.state import TrainState
from trainshed.engine.timeline import Span, Timeline, Trigger, log_interval
from trainshed.errors import Interrupted, UsageError
from trainshed.runs.control import Control
from trainshed.runs.folder import RunFolder
from trainshed.runs.saver import Saver

log = logging.getLogger(__name__)
_EPOCH = Interval(1, "epochs")
_POLL_SECONDS = 0.1


class TrainLoop:
    def __init__(
        self,
        job: Job,
        state: TrainState,
        runners: list[Runner],
        run: RunFolder,
        control: Control,
        hooks: Hooks,
    ):
        """`runners` has one for each phase."""
        self.job, self.state, self.run, self.control, self.hooks = job, state, run, control, hooks
        self.options, self.abilities = job.options, Abilities(job)
        self.timeline = Timeline(job, control.changes)
        self.runners = {s.start: r for s, r in zip(self.timeline.spans, runners, strict=True)}
        self.model = PlacedModel(state.params, hooks)
        self.evaluator = Evaluator(job, self.model)
        self.reporter = Reporter(run, job.options, state.step)
        self.saver = Saver(run, job.options.keep, state.step)
        self._log_trigger = Trigger(log_interval(job.options, self._last_step()))
        self._eval_trigger = Trigger(job.options.eval_every)
        self._save_trigger = Trigger(job.options.checkpoint_every)
        self._divergence = DivergenceCheck()
        self._next_poll = 0.0
        self._has_graph = False
        self._tokens = self.abilities.epoch_tokens()

    def train(self) -> None:
        with closing(self.reporter.summaries):
            with self.hooks.working():
                try:
                    with suppress(Interrupted):  # an evaluation gives way to a stop
                        self._loop()
                    self._save()
                finally:
                    for runner in self.runners.values():
                        runner.stop_prefetching()
                    with doing("Saving"):
                        self.saver.wait()
                with doing("Uploading"):
                    self.run.flush()
            if self._must_stop():
                raise Interrupted(f"Stopped and saved at step {self.saver.saved_step}.")
            self._evaluate()
            finish(self.run, self.job, self.state, self.model, self.evaluator, self.reporter)

    @doing("Training")
    def _loop(self) -> None:
        state = self.state
        if self.options.eval_at_start and state.step == 0:
            self._evaluate()
        self._select(self.timeline.span_after(state.step - 1))  # a stop may have cut it short
        while not self._must_stop() and not self._is_over():
            span = self.timeline.span_after(state.step)
            self._log_trigger.interval = log_interval(self.options, self._last_step())
            with nullcontext() if self._has_graph else doing("Compiling the first step"):
                values = self._run_block(span, self._steps_until_something_is_due(span))
            note(self.reporter.line(state.step, self._last_step(), values))
            ends_phase = state.step == self.timeline.end(span, state.step)
            if span is self.timeline.main and span.is_due(state.step, _EPOCH):
                self._adapt_rate(span)
            if ends_phase:
                self._end_phase(span)
            if ends_phase or self._log_trigger.is_due(span, state.step):
                self.reporter.trained(state.step, self._last_step(), values)
                self._log_trigger.reset()
            if self._eval_trigger.is_due(span, state.step):
                self._evaluate()
            self._select(span)
            if self._save_trigger.is_due(span, state.step):
                self._save()
                self._refresh_export()
                self._save_trigger.reset()
            elif ends_phase or state.progress.best_step == state.step:
                self._save()
            self.saver.raise_if_failed()
            self.hooks.progressed(
                state.step, self._last_step(), values | self.reporter.pace.speeds()
            )

    def _run_block(self, span: Span, count: int) -> dict[str, float]:
        """Takes `count` steps, and returns what the last of them would log."""
        progress, runner, began = self.state.progress, self.runners[span.start], time.monotonic()
        done = progress.step - span.start
        rates = [rate * progress.rate_scale for rate in self.timeline.rates(progress.step, count)]
        self.reporter.summaries.profile_from(progress.step)
        block = runner.run(done, runner.step.update.scalars(rates, done))
        scales, end = runner.step.gradient.scales, self.timeline.end(span, progress.step)
        self._divergence.check(progress, block, scales, progress.step + count == end)
        epoch_ends = range(span.epoch - done % span.epoch, count + 1, span.epoch)
        values = losses.record(progress, block, scales, epoch_ends)
        amounts: dict[str, float] = {"examples": count * span.phase.options.batch_size}
        if self._tokens and span is self.timeline.main:
            amounts["tokens"] = count * self._tokens / span.epoch
        self.reporter.pace.count(progress.step, amounts, began)
        if not self._has_graph:
            self.reporter.summaries.add_graph(runner.graph())
            code_cache.write_checksums()
            self._has_graph = True
        return {
            **values,
            "epoch": (done + count) / span.epoch,
            "lr": rates[-1],
            **runner.extra_metrics,
        }

    def _steps_until_something_is_due(self, span: Span) -> int:
        step, o = self.state.step, self.options
        intervals = [self._log_trigger.interval, o.eval_every, o.checkpoint_every, o.select_every]
        intervals += [_EPOCH] * ("rate_scale" in self.abilities)
        profiled = self.reporter.summaries.profiled
        stops = [self.timeline.end(span, step), self.control.changes.next_after(step)]
        stops += [self.hooks.pause_at, profiled.start, profiled.stop]
        runner = self.runners[span.start]
        stops += [step + 1] * (self.state.progress.first_loss is None and runner.skips_losses)
        counts = [stop - step for stop in stops if stop and stop > step]
        counts += filter(None, (span.until_due(step, every) for every in intervals))
        return min(runner.max_steps(step - span.start), *counts)

    def _must_stop(self) -> bool:
        return self.hooks.stop_requested or self.state.step == self.hooks.pause_at

    def _last_step(self) -> int:
        return self.timeline.end(self.timeline.main, self.state.step)

    def _is_over(self) -> bool:
        step = self.state.step
        if time.monotonic() >= self._next_poll or step >= self._last_step():
            self._apply_live_changes()
            self._next_poll = time.monotonic() + _POLL_SECONDS
        return step >= self._last_step() or self.evaluator.out_of_patience(self.state.progress)

    def _apply_live_changes(self) -> None:
        if not (values := self.control.pending()):
            return
        step = self.state.step
        [before] = self.timeline.rates(step, 1)
        self.control.changes.record(step, values)
        [after] = self.timeline.rates(step, 1)
        listed = ", ".join(f"{name} = {value}" for name, value in values.items())
        jump = f"; the rate jumps from {before:.3g} to {after:.3g}" if before != after else ""
        log.info("From step %d: %s%s.", step, listed, jump)

    def _adapt_rate(self, span: Span) -> None:
        progress = self.state.progress
        # A change recorded at this step came after it, and must do so again in a resume.
        length = self.timeline.end(span, progress.step - 1) - span.start
        progress.rate_scale = self.abilities.rate_scale(
            (progress.step - span.start) / length, progress.rate_scale, progress.epoch_means
        )

    def _end_phase(self, span: Span) -> None:
        if span is not self.timeline.main:
            self.state.progress.first_loss = None
        if span.phase.finish:
            params = self.state.params
            values = span.phase.finish(PlacedModel(params, Hooks()))  # which no stop interrupts
            if frozen := sorted(values.keys() & params.frozen.keys()):
                raise UsageError(f"{span.phase.name} sets {frozen[0]}, so it cannot be frozen.")
            params.assign(values.items())

    def _select(self, span: Span) -> None:
        progress = self.state.progress
        due = span is self.timeline.main and span.is_due(progress.step, self.options.select_every)
        if due and self.evaluator.selection and progress.selection_step < progress.step:
            self.reporter.evaluated(progress.step, self.evaluator.selecting_scores(progress.step))
            self._eval_trigger.reset()
            self.evaluator.update_best(progress)

    def _evaluate(self) -> None:
        if not self.reporter.has_evaluated(step := self.state.step):
            self.reporter.evaluated(step, self.evaluator.scores(step))
        self._eval_trigger.reset()

    @doing("Saving")
    def _save(self) -> None:
        state = self.state
        if not self._divergence.is_suspect or state.progress.best_step == state.step:
            self.saver.save(state.progress, state.shapes(), state.pieces())

    def _refresh_export(self) -> None:
        is_saved = self.saver.saved_step == self.state.step < self._last_step()
        if self.abilities.refreshes_export and is_saved:
            self.saver.wait()  # which refuses parameters that are not finite
            export_so_far(self.run, self.job, self.state, self.model)
