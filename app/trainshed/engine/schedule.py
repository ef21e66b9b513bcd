"""The learning rate, as a function of the step."""

import math

from trainshed.contract import Options


def decay_period(options: Options, steps_per_epoch: int) -> int | None:
    default = steps_per_epoch if options.schedule == "staircase" else None
    return options.decay_every.steps(steps_per_epoch) or default


def learning_rate(
    options: Options, done: int, length: int, steps_per_epoch: int, set_at: int = 0
) -> float:
    """The rate for the update that follows `done` of `length`. Decay counts from `set_at`."""
    warmup = options.warmup * length if options.warmup < 1 else options.warmup
    rising = min(1.0, done / warmup) if warmup else 1.0
    progress = max(0.0, min(1.0, done / length) - (1 - options.cooldown)) / options.cooldown
    progress, falling = min(progress, 1.0), 1.0
    if options.schedule == "linear":
        falling = 1 - progress
    elif options.schedule == "cosine" and done > warmup:
        falling = (1 + math.cos(math.pi * progress)) / 2
    period = decay_period(options, steps_per_epoch)
    decay = options.decay_rate ** ((done - set_at) // period) if period else 1.0
    return options.lr * rising * (options.lr_floor + (1 - options.lr_floor) * falling) * decay
