"""A language model's loss and perplexity, weighted by token and never by batch."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trainshed.contract import Array, Baseline, Batch
from trainshed.data import portable


def perplexity(loss: float) -> float:
    return float(portable.exp(min(loss, 700)))


def _with_perplexity(loss: float) -> dict[str, float]:
    return {"val_loss": loss, "val_perplexity": perplexity(loss)}


def language_scores(outputs: Iterable[Batch]) -> dict[str, float]:
    """Each output holds a summed `loss` and the number of `tokens` in it."""
    sums = np.array([(out["loss"], out["tokens"]) for out in outputs], np.float64).sum(axis=0)
    return _with_perplexity(float(sums[0] / sums[1]))


def scores_by_source(
    outputs: Mapping[int, Iterable[Batch]], weights: Sequence[float]
) -> dict[str, float]:
    """Also each source's own loss. The whole is a mean by `weights` or, with none, by token."""
    kept = {source: list(own) for source, own in outputs.items()}
    losses = {source: language_scores(own)["val_loss"] for source, own in kept.items()}
    whole = language_scores(itertools.chain(*kept.values()))["val_loss"]
    if weights:
        whole = float(np.average([*losses.values()], weights=[weights[n] for n in losses]))
    return _with_perplexity(whole) | {f"val_loss_{n + 1}": loss for n, loss in losses.items()}


def unigram_baselines(train_counts: Array, valid_counts: Array) -> dict[str, Baseline]:
    """Guessing by the training text's token frequencies, with add-one smoothing."""
    probabilities = (train_counts + 1) / (train_counts + 1).sum()
    loss = float(-(valid_counts * portable.log(probabilities)).sum() / valid_counts.sum())
    return {name: Baseline("unigram", value) for name, value in _with_perplexity(loss).items()}


def unigram_by_source(
    train_counts: Array, batches: Mapping[int, Iterable[Batch]], weights: Sequence[float]
) -> dict[str, Baseline]:
    """As `unigram_baselines`, for the mean that `scores_by_source` takes by `weights`."""
    mixed, size = np.zeros(len(train_counts)), len(train_counts)
    for source, own in batches.items():
        counts = sum(np.bincount(b["targets"].ravel(), b["mask"].ravel(), size) for b in own)
        mixed += weights[source] * counts / np.sum(counts)
    return unigram_baselines(train_counts, mixed)
