"""Scores the classes that a model, or a baseline, gives to rows."""

from dataclasses import replace

import numpy as np
import scipy.special

from trainshed.contract import Array, Baseline
from trainshed.contract.baselines import strongest
from trainshed.data.randomness import generator
from trainshed.jobs.gpt_finetune.dataset import Dataset
from trainshed.jobs.gpt_finetune.task import Task
from trainshed.scoring.classes import class_scores, constant_scores
from trainshed.scoring.text_baseline import MOST_ROWS, tfidf_logits

_MOST_SCORED = 100_000
_FROM_SCRATCH = "A GPT needs pretraining for a table of this size: pass --init distilgpt2."


def predicted(task: Task, log_probs: Array) -> Array:
    """In the form of `Rows.labels`."""
    return np.asarray(log_probs > np.log(0.5) if task.is_multilabel else log_probs.argmax(axis=1))


def mean_loss(task: Task, labels: Array, log_probs: Array) -> float:
    if not task.is_multilabel:
        return float(-log_probs[np.arange(len(labels)), labels].mean(dtype=float))
    log_others = np.log(-np.expm1(np.minimum(log_probs.astype(float), -1e-30)))
    return float(-np.where(labels, log_probs, log_others).sum(axis=1).mean())


def baselines(data: Dataset) -> dict[str, Baseline]:
    task, o, valid = data.task, data.options, data.valid
    methods = constant_scores(data.train.labels, valid.labels, task.positive)
    train = data.train.pick(generator(o.seed, "baseline").permutation(len(data.train))[:MOST_ROWS])
    if len(valid) > _MOST_SCORED:  # whose features are held in memory
        valid = valid.pick(generator(o.seed, "scored").permutation(len(valid))[:_MOST_SCORED])
    members = (
        train.labels if task.is_multilabel else train.labels[:, None] == range(len(task.classes))
    )
    logits = tfidf_logits(
        train.texts,
        members > 0,
        valid.texts,
        multilabel=task.is_multilabel,
        balanced=task.is_skewed,
    )
    if logits is not None:
        said = predicted(task, scipy.special.log_expit(logits))
        methods["TF-IDF"] = class_scores(valid.labels, said, task.positive)
    found = {f"val_{name}": baseline for name, baseline in strongest(methods).items()}
    return found if o.init else {k: replace(b, remedy=_FROM_SCRATCH) for k, b in found.items()}
