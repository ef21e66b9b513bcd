"""Times a PyTorch peer as Trainshed is timed: the median rate over windows of steps."""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

torch.set_num_threads(2)
torch.manual_seed(0)


def batches(path: str, part: str) -> Iterator[dict[str, torch.Tensor]]:
    """Trainshed's own batches, so that neither side gets easier data."""
    stored, found = np.load(path), {}
    for key in stored:
        if key.startswith(part):
            _, number, name = key.split("/")
            found.setdefault(number, {})[name] = torch.from_numpy(stored[key]).long()
    return iter(found.values())


def steps_a_second(step: Callable[[Any], object], work: Iterable[Any], window: int) -> float:
    times = []
    for number, item in enumerate(work, 1):
        step(item)
        if number % window == 0:
            times.append(time.perf_counter())
    return statistics.median(window / np.diff(times))


def update(loss: torch.Tensor, optimizer: Any, schedule: Any = None, clip: float = 0) -> None:
    optimizer.zero_grad()
    loss.backward()
    if clip:
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip, foreach=True)
    optimizer.step()
    if schedule:
        schedule.step()


@torch.no_grad()
def mean_loss(model: torch.nn.Module, path: str) -> float:
    """`model` maps a batch to its summed loss and its count of tokens."""
    totals, counts = zip(*map(model.eval(), batches(path, "valid")), strict=True)
    return float(sum(totals) / sum(counts))


def report(**figures: float) -> None:
    print(json.dumps(figures))
