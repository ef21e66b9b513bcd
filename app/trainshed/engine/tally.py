"""Reads the rows that a stepper returns: checks them, sums them, and picks what to log."""

from collections.abc import Mapping

import numpy as np

from trainshed.contract import Array
from trainshed.errors import TrainshedError
from trainshed.runs.checkpoints import State


def take_in(state: State, rows: Array, scales: Mapping[str, float]) -> dict[str, float]:
    """Moves `state` past these steps, and returns the last one's loss, terms and norms."""
    rows = rows.astype(np.float64)
    _require_finite(rows, state.step)
    state.step += len(rows)
    sums, means = rows[:, 2:].reshape(len(rows), -1, 2), {}
    for column, name in enumerate(scales):
        # cumsum adds in order, so it does not matter where the blocks were cut
        running = np.vstack([state.epoch_sums.get(name, [0, 0]), sums[:, column]])
        state.epoch_sums[name] = running.cumsum(axis=0)[-1].tolist()
        means[name] = _mean(*sums[-1, column])
    loss = sum(scales[name] * mean for name, mean in means.items())
    terms = {name: mean for name, mean in means.items() if name != "loss"}
    return {"loss": loss, **terms, "grad_norm": rows[-1, 0], "step_norm": rows[-1, 1]}


def close_epoch(state: State) -> None:
    state.epoch_means = {name: _mean(*sums) for name, sums in state.epoch_sums.items()}
    state.epoch_sums = {}


def _mean(total: float, weight: float) -> float:
    return float(total / weight) if weight else 0.0


def _require_finite(rows: Array, steps_before: int) -> None:
    bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if bad.size:
        what = "gradient" if np.isfinite(rows[bad[0], 2:]).all() else "loss"
        raise TrainshedError(
            f"Training diverged: the {what} is not finite at step {steps_before + bad[0] + 1}. "
            "Nothing of it was saved. Lower the rate with `trainshed set RUN lr=...`, then resume."
        )
