"""Evaluation, the best model and early stopping."""

import math
from collections.abc import Mapping

from trainshed.activity import doing
from trainshed.contract import Abilities, Job, Model
from trainshed.contract.baselines import split_of
from trainshed.errors import UsageError
from trainshed.runs.checkpoints import Progress


class Evaluator:
    def __init__(self, job: Job, model: Model):
        self._job, self._model = job, model
        self.selection = Abilities(job).selection() if job.options.select_every else None
        self._last: tuple[int, dict[str, float]] | None = None
        self._last_part: tuple[int, dict[str, float]] | None = None

    @doing("Evaluating")
    def scores(self, step: int) -> dict[str, float]:
        """Of the parameters now loaded, which are those of `step`."""
        if not self._last or self._last[0] != step:
            self._last = step, {k: float(v) for k, v in self._job.evaluate(self._model).items()}
        return self._last[1]

    @doing("Evaluating")
    def selecting_scores(self, step: int) -> dict[str, float]:
        if not (self.selection and self.selection.scores):
            return self.scores(step)
        if not self._last_part or self._last_part[0] != step:
            self._last_part = step, dict(self.selection.scores(self._model))
        return self._last_part[1]

    def beats_best(self, progress: Progress) -> bool:
        assert self.selection
        score, best = self._selection_score(progress), progress.best_score
        if best is None:  # a stored run that has begun to choose goes on as it began
            self._require_no_test_score(self.selection.metric)
            return math.isfinite(score)
        gain = score - best if self.selection.higher_is_better else best - score
        return gain > 0 or (self.selection.later_wins_ties and -gain <= self.selection.tie_margin)

    def update_best(self, progress: Progress) -> None:
        assert self.selection
        before, better = progress.best_score, max if self.selection.higher_is_better else min
        if self.beats_best(progress):
            progress.best_step, score = progress.step, self._selection_score(progress)
            progress.best_score = score if before is None else better(before, score)
        has_improved = progress.best_score != before
        progress.evaluations_since_best = 0 if has_improved else progress.evaluations_since_best + 1
        progress.selection_step = progress.step

    def out_of_patience(self, progress: Progress) -> bool:
        return 0 < self._job.options.patience <= progress.evaluations_since_best

    def _require_no_test_score(self, metric: str) -> None:
        if split_of(metric, Abilities(self._job).score_splits()) == "test":
            raise UsageError(
                f"The job selects its best step by {metric}, a test score, which that would "
                "flatter. Select by a score on validation data."
            )

    def _selection_score(self, progress: Progress) -> float:
        assert self.selection
        training = {f"train_{name}": mean for name, mean in progress.epoch_means.items()}
        known: Mapping[str, float] = training | self.selecting_scores(progress.step)
        return known.get(self.selection.metric, math.nan)
