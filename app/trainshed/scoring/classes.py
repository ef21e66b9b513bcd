"""Accuracy and F1 of one class for each example."""

import numpy as np

from trainshed.contract import Array, Baseline


def class_scores(truth: Array, predicted: Array, positive: int | None) -> dict[str, float]:
    """F1 is that of the `positive` class, or else the mean over the classes that occur."""
    classes = np.union1d(truth, predicted) if positive is None else np.array([positive])
    is_true, is_said = truth == classes[:, None], predicted == classes[:, None]
    sizes = is_true.sum(axis=1) + is_said.sum(axis=1)
    f1 = 2 * (is_true & is_said).sum(axis=1) / np.maximum(sizes, 1)
    return {"accuracy": float(np.mean(truth == predicted)), "f1": float(f1.mean())}


def constant_baselines(train: Array, valid: Array, positive: int | None) -> dict[str, Baseline]:
    """What one answer for every example scores."""
    majority = class_scores(valid, np.full_like(valid, np.bincount(train).argmax()), positive)
    baselines = {name: Baseline("majority class", score) for name, score in majority.items()}
    if positive is not None:
        f1 = class_scores(valid, np.full_like(valid, positive), positive)["f1"]
        baselines["f1"] = Baseline("all positive", f1)
    return baselines
