"""The optimizers. Each is a pair of pure functions: its first slots, and one update."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import tensorflow as tf

from trainshed.contract import Options, Param, ParamGroup, Tensor, Tensors
from trainshed.data.portable import whole_power
from trainshed.engine.step import muon
from trainshed.engine.step.flushing import LEAST_SQUARE, flushed
from trainshed.kernels import calls


class Scalars(NamedTuple):
    """What changes from step to step. The host computes these, in double precision."""

    rate: Tensor
    epsilon: Tensor
    decay: Tensor  # the decoupled weight decay, as a multiple of `rate`


Direction = tuple[Tensor, dict[str, Tensor]]  # and the new slots


def _uncorrected(o: Options, rate: float, count: int) -> Scalars:
    return Scalars(rate, o.epsilon, 0.0)


class Optimizer(NamedTuple):
    """A parameter moves by `-rate * direction`. Each slot has the parameter's shape."""

    init: Callable[[], Mapping[str, float]]  # what each slot is filled with
    update: Callable[[Options, Tensor, Tensors, Tensor], Direction]  # of gradient, slots, epsilon
    scalars: Callable[[Options, float, int], Scalars] = _uncorrected  # `count` starts at 1
    decouples_decay: bool = False  # otherwise weight decay is an L2 term in the gradient


def _zeros(*names: str) -> Callable[[], Mapping[str, float]]:
    return lambda: dict.fromkeys(names, 0.0)


def _sgd(o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor) -> Direction:
    return gradient, {}


def _momentum(o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor) -> Direction:
    velocity = flushed(o.beta1 * slots["velocity"] + gradient)
    return velocity, {"velocity": velocity}


def _adagrad(o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor) -> Direction:
    squares = slots["squares"] + flushed(tf.square(gradient), LEAST_SQUARE)
    return gradient / (tf.sqrt(squares) + epsilon), {"squares": squares}


def _mean_squares(o: Options, gradient: Tensor, slots: Tensors) -> Tensor:
    added = flushed((1 - o.beta2) * tf.square(gradient), LEAST_SQUARE)
    return flushed(o.beta2 * slots["squares"] + added, LEAST_SQUARE)


def _rmsprop(o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor) -> Direction:
    squares = _mean_squares(o, gradient, slots)
    return gradient / tf.maximum(tf.sqrt(squares), epsilon), {"squares": squares}


def _adam(o: Options, gradient: Tensor, slots: Tensors, epsilon: Tensor) -> Direction:
    mean = flushed(o.beta1 * slots["mean"] + (1 - o.beta1) * gradient)
    squares = _mean_squares(o, gradient, slots)
    return mean / (tf.sqrt(squares) + epsilon), {"mean": mean, "squares": squares}


def _corrections(o: Options, count: int) -> tuple[float, float]:
    """For the bias of the mean, and for that of the root of the squares."""
    return 1 - whole_power(o.beta1, count), math.sqrt(1 - whole_power(o.beta2, count))


def _adam_scalars(o: Options, rate: float, count: int) -> Scalars:
    """Folds the bias correction into the rate, as TensorFlow and OpenAI's GPT do."""
    first, second = _corrections(o, count)
    return Scalars(rate * second / first, o.epsilon, o.weight_decay)


def _adamw_scalars(o: Options, rate: float, count: int) -> Scalars:
    """As in PyTorch, the correction touches neither epsilon nor the decay."""
    first, second = _corrections(o, count)
    return Scalars(rate * second / first, o.epsilon * second, o.weight_decay * first / second)


def _muon_scalars(o: Options, rate: float, count: int) -> Scalars:
    return Scalars(rate, o.epsilon, o.weight_decay)


OPTIMIZERS = {
    "sgd": Optimizer(_zeros(), _sgd),
    "momentum": Optimizer(_zeros("velocity"), _momentum),
    "adagrad": Optimizer(_zeros("squares"), _adagrad),
    "rmsprop": Optimizer(_zeros("squares"), _rmsprop),
    "adam": Optimizer(_zeros("mean", "squares"), _adam, _adam_scalars),
    "adamw": Optimizer(_zeros("mean", "squares"), _adam, _adamw_scalars, decouples_decay=True),
    "gpt-adam": Optimizer(_zeros("mean", "squares"), _adam, _adam_scalars, decouples_decay=True),
    "muon": Optimizer(_zeros("velocity"), muon.direction, _muon_scalars, decouples_decay=True),
}


def group_of(param: Param, options: Options) -> ParamGroup:
    """Muon is for a layer's matrix, and leaves all else to AdamW."""
    is_muon = (param.group.optimizer or options.optimizer) == "muon"
    if is_muon and (param.table or len(param.shape) != 2):
        return replace(param.group, optimizer="adamw")
    return param.group


@dataclass(frozen=True)
class GroupOptimizer:
    """An optimizer with the settings of one group of parameters."""

    options: Options
    rate_scale: float = 1.0

    @classmethod
    def of(cls, group: ParamGroup, options: Options) -> "GroupOptimizer":
        own = {"optimizer": group.optimizer, "weight_decay": group.weight_decay}
        changes = {name: value for name, value in own.items() if value is not None}
        return cls(options.replace(**changes) if changes else options, group.rate_scale)

    @property
    def rule(self) -> Optimizer:
        return OPTIMIZERS[self.options.optimizer]

    @property
    def is_linear(self) -> bool:
        """Whether a row's change is just the rate times the sum of its gradients."""
        o = self.options
        return not (self.rule.init() or o.weight_decay or o.clip or o.clip_step)

    @property
    def has_kernel(self) -> bool:
        return calls.active() and self.rule.update is _adam

    def decays(self, param: Param) -> bool:
        return bool(self.options.weight_decay and param.decayed and param.shape[1:])

    def scalars(self, rate: float, count: int) -> Scalars:
        return self.rule.scalars(self.options, rate * self.rate_scale, count)

    def change(
        self, gradient: Tensor, slots: Tensors, decayed: Tensor | None, scalars: Scalars
    ) -> Direction:
        """What to add to a parameter. `decayed` is its value, if weight decay applies to it."""
        rule, decayed = self.rule, None if decayed is None else flushed(decayed)
        if decayed is not None and not rule.decouples_decay:
            gradient += self.options.weight_decay * decayed
        direction, new_slots = rule.update(self.options, flushed(gradient), slots, scalars.epsilon)
        if decayed is not None and rule.decouples_decay:
            direction += scalars.decay * decayed
        return -scalars.rate * direction, new_slots

    def apply_kernel(
        self,
        variable: Tensor,
        slots: Tensors,
        gradient: Tensor,
        clip: Tensor,
        decays: bool,
        scalars: Scalars,
    ) -> Tensor:
        """Makes Adam's `change` in one pass over memory, and returns its squared norm."""
        o, state = self.options, [variable, slots["mean"], slots["squares"]]
        decoupled = self.rule.decouples_decay
        decay = scalars.decay if decays and decoupled else 0.0
        *new_state, square = calls.call(
            "adam",
            [*state, gradient, scalars.rate, clip, scalars.epsilon, decay],
            [*[variable.shape] * 3, ()],
            in_place=3,
            beta1=o.beta1,
            beta2=o.beta2,
            l2=o.weight_decay if decays and not decoupled else 0.0,
        )
        for held, value in zip(state, new_state, strict=True):
            held.assign(value)
        return square
