"""Ends a run: picks the model, exports it, and only then calls the run finished."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from trainshed.activity import doing
from trainshed.contract import Abilities, Baseline, Job, Model
from trainshed.contract.baselines import split_of
from trainshed.engine.devices import allocators
from trainshed.engine.evaluator import Evaluator
from trainshed.engine.reporter import Reporter
from trainshed.engine.step.parameters import Parameters
from trainshed.engine.step.state import TrainState
from trainshed.errors import TrainshedError
from trainshed.runs.cards.describing import describe
from trainshed.runs.checkpoints import Checkpoint, Checkpoints, DamagedError
from trainshed.runs.exports import exporting, write_cards
from trainshed.runs.folder import MODEL_FILE, RunFolder, checksums
from trainshed.runs.records import Result, Showcase

log = logging.getLogger(__name__)
_MOST_CLASSES = 100  # in a confusion matrix that anyone could read


@doing("Exporting")
def finish(
    run: RunFolder,
    job: Job,
    state: TrainState,
    model: Model,
    evaluator: Evaluator,
    reporter: Reporter,
) -> None:
    """The last step competes for best only here, so a run made longer stays the same run."""
    params, progress, abilities = state.params, state.progress, Abilities(job)
    if evaluator.out_of_patience(progress):
        count = progress.evaluations_since_best
        log.info("Stopped early: no better model in %d evaluations.", count)
    fingerprint, exported = params.fingerprint(), state.step
    if evaluator.selection and progress.best_step and not evaluator.beats_best(progress):
        exported = progress.best_step
    if exported != state.step:
        params.restore(_best(run, exported))
    with doing("Scoring the baselines"):
        baselines = dict(abilities.baselines())
    with exporting(run) as folder:
        exports = export(job, params, model, folder)
    with doing("Reviewing the model"):
        review = abilities.review(model)
    scores, splits = {**evaluator.scores(exported), **review.scores}, abilities.score_splits()
    showcase = _showcase(abilities, model)
    showcase.examples, showcase.note = list(map(dict, review.examples)), review.note
    showcase.save(run.showcase_file)
    reporter.finished(state.step, showcase.as_text())
    baselines |= review.baselines
    if state.step < (warmup := job.options.warmup):
        remedy = (
            f"The run ended within its warm-up of {warmup:g} steps. Train for longer, or start "
            "another run with --warmup 0.1."
        )
        baselines = {name: replace(own, remedy=remedy) for name, own in baselines.items()}
    result = Result(
        job=run.manifest.job,
        status="finished",
        step=state.step,
        best_step=exported if evaluator.selection else None,
        fingerprint=fingerprint,
        metrics={name: score for name, score in scores.items() if math.isfinite(score)},
        splits={name: split for name in scores if (split := split_of(name, splits))},
        baselines={name: _recorded(baseline) for name, baseline in baselines.items()},
        warnings=_unbeaten(scores, baselines),
        exports=exports,
    )
    write_cards(run, describe(run, job.options, result), exports)
    run.mark(**result.model_dump())


def export_so_far(run: RunFolder, job: Job, state: TrainState, model: Model) -> None:
    with exporting(run) as folder:
        exports = export(job, state.params, model, folder)
    result = Result(job=run.manifest.job, status="running", step=state.step)
    write_cards(run, describe(run, job.options, result), exports)


def _recorded(baseline: Baseline) -> dict[str, object]:
    others = {"others": dict(baseline.others)} if baseline.others else {}
    return {"name": baseline.name, "value": baseline.value, **others}


def _unbeaten(scores: Mapping[str, float], baselines: Mapping[str, Baseline]) -> list[str]:
    """A sentence for each cheap method that did as well, with the likely remedy."""
    wins = {
        name: baselines[name].is_beaten(name, s) for name, s in scores.items() if name in baselines
    }
    lagging: dict[str, list[str]] = {}
    for name, has_won in wins.items():
        if has_won is False and not wins.get(baselines[name].outweighed_by):
            lagging.setdefault(baselines[name].name, []).append(name)
    return [
        f"The model does not beat the baseline ({method}) in {', '.join(names)}. "
        f"{baselines[names[0]].advice(names[0], scores[names[0]])}"
        for method, names in lagging.items()
    ]


@doing("Trying the model out")
def _showcase(abilities: Abilities, model: Model) -> Showcase:
    figures = abilities.figures(model)
    showcase = Showcase(text=abilities.showcase(model), labels=dict(figures.labels))
    if (confusion := figures.confusion) and len(confusion.classes) <= _MOST_CLASSES:
        counts = np.zeros([len(confusion.classes)] * 2, int)
        np.add.at(counts, (confusion.truth, confusion.predicted), 1)
        showcase.classes, showcase.confusion = list(confusion.classes), counts.tolist()
    return showcase


def _best(run: RunFolder, step: int) -> Checkpoint:
    try:
        return Checkpoints.of(run).open(step)
    except DamagedError as error:
        raise TrainshedError(
            f"The best checkpoint is damaged: {error}. Train it again with `trainshed resume RUN "
            f"--from-step N`, where N is 0 or a checkpoint before {step}."
        ) from None


@doing("Exporting")
def export(job: Job, params: Parameters, model: Model, folder: Path) -> dict[str, str]:
    """Returns the checksums of what it wrote."""
    allocators.release_freed()  # or the export's memory comes on top of the last checkpoint's
    params.save(folder / MODEL_FILE, params.declared)
    Abilities(job).export(model, folder)
    return checksums(folder)
