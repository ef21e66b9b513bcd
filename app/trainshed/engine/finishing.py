"""Ends a run: picks the model, exports it, and only then calls the run finished."""

import logging
import math
from dataclasses import asdict

from trainshed.contract import HasBaselines, Model
from trainshed.engine.exporting import export
from trainshed.engine.judge import Judge
from trainshed.engine.weights import Weights
from trainshed.errors import TrainshedError
from trainshed.runs.checkpoints import Checkpoint, Checkpoints, DamagedError, State
from trainshed.runs.folder import RunFolder

log = logging.getLogger(__name__)


def finish(run: RunFolder, weights: Weights, model: Model, judge: Judge, state: State) -> None:
    """The last step competes for best only here, so a run made longer stays the same run."""
    if judge.out_of_patience(state):
        log.info("Stopped early: no better model in %d looks.", state.looks_since_best)
    fingerprint, exported = weights.fingerprint(), state.step
    if judge.selection and state.best_step and not judge.beats_best(state):
        exported = state.best_step
    if exported != state.step:
        weights.load(_best(run, exported).pieces(weights.shapes()))
    baselines = weights.job.baselines() if isinstance(weights.job, HasBaselines) else {}
    run.mark(
        "finished",
        step=state.step,
        best_step=exported if judge.selection else None,
        fingerprint=fingerprint,
        metrics={
            name: score for name, score in judge.scores(exported).items() if math.isfinite(score)
        },
        baselines={name: asdict(baseline) for name, baseline in baselines.items()},
        exports=export(weights, model, run.export),
    )


def _best(run: RunFolder, step: int) -> Checkpoint:
    try:
        return Checkpoints(run.checkpoints).open(step)
    except DamagedError as error:
        raise TrainshedError(
            f"The best checkpoint is damaged: {error}. Train it again with `trainshed resume RUN "
            f"--from-step N`, where N is 0 or a checkpoint before {step}."
        ) from None
