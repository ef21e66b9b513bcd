"""How well a model tells chosen replies from rejected ones, beside its parent and their lengths."""

import numpy as np

from trainshed.contract import Array, Baseline
from trainshed.contract.baselines import strongest
from trainshed.data import portable

ACCURACY = "val_preference_accuracy"


def _accuracy(margins: Array, weights: Array | None) -> float:
    """A tie counts as half right, as a guess would."""
    return float(np.average(np.sign(margins) + 1, weights=weights) / 2)


def preference_scores(rewards: Array, weights: Array | None = None) -> dict[str, float]:
    """Of each pair's two rewards, the chosen reply's first."""
    chosen, rejected = rewards.T.astype(np.float64)
    margins = chosen - rejected
    return {
        ACCURACY: _accuracy(margins, weights),
        "val_preference_margin": float(np.average(margins, weights=weights)),
        "val_chosen_reward": float(np.average(chosen, weights=weights)),
        "val_loss": float(np.average(portable.softplus(-margins), weights=weights)),
    }


def preference_baselines(longer_by: Array, weights: Array | None) -> dict[str, Baseline]:
    """`longer_by` counts the tokens that each chosen reply has more than the rejected one."""
    methods = {"parent": 0.5, "longer reply": _accuracy(longer_by, weights)}
    methods["shorter reply"] = _accuracy(-longer_by, weights)
    parent = {
        "val_preference_margin": 0.0,
        "val_chosen_reward": 0.0,
        "val_loss": float(portable.log(2)),
    }
    found = strongest({name: {ACCURACY: score} for name, score in methods.items()})
    return found | {name: Baseline("parent", score) for name, score in parent.items()}
