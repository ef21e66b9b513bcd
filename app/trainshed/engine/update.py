"""The second half of a step: clip once, and apply.

Each parameter has programs of its own, so how parameters are spread cannot change the bytes.
"""

from typing import Any

import tensorflow as tf

from trainshed.contract import Phase, Tensor
from trainshed.engine.gradients import Gradients
from trainshed.engine.optimizers import Optimizer
from trainshed.engine.programs import compiled
from trainshed.engine.weights import Weights


@compiled
def _squares(value: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(value))


@compiled
def _norm(squares: list[Tensor], limit: float) -> tuple[Tensor, Tensor | None]:
    """The norm of all parameters together, and the factor that brings it within `limit`."""
    norm = tf.sqrt(tf.reduce_sum(tf.stack(squares)))
    return norm, limit / tf.maximum(norm, limit) if limit else None


@compiled
def _times(value: Tensor, factor: Tensor) -> Tensor:
    return value * factor


@compiled
def _segment_sum(gradient: Tensor, segments: Tensor) -> Tensor:
    return tf.math.unsorted_segment_sum(gradient, segments, segments.shape[0])


def _merge_repeats(ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """One gradient a row, padded with row -1 so that shapes stay static."""
    unique, segments = tf.unique(ids)
    padded = tf.pad(unique, [[0, ids.shape[0] - tf.size(unique)]], constant_values=-1)
    return tf.ensure_shape(padded, ids.shape), _segment_sum(gradient, segments)


class Update:
    def __init__(self, phase: Phase, weights: Weights):
        self._options, self._weights = phase.options, weights
        self.optimizer = Optimizer(phase.options)
        self._slots = {
            name: [weights.add_slot(name, f"{phase.name}:{slot}") for slot in self.optimizer.slots]
            for name, param in weights.params.items()
            if param.trained
        }
        self._dense, self._rows = compiled(self._dense_step), compiled(self._row_step)

    def __call__(self, gradients: Gradients, rate: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the norms of the gradient, before clipping, and of the step."""
        stores, o = self._weights.stores, self._options
        ids, by_name, squares = {}, dict(gradients.dense), []
        for name, rows in gradients.rows.items():
            with tf.device(stores[name].home):
                ids[name], by_name[name] = (
                    rows if self.optimizer.is_linear else _merge_repeats(*rows)
                )
        for name in sorted(by_name):
            with tf.device(stores[name].home):
                squares.append(_squares(by_name[name]))
        gradient_norm, clip = _norm(squares, o.clip)

        deltas, squares = {}, []
        for name in sorted(by_name):
            with tf.device(stores[name].home):
                deltas[name], square = self._propose(name, ids.get(name), by_name[name], rate, clip)
                squares.append(square)
        if self.optimizer.is_linear:  # no need for a second pass over the rows
            step_norm, step_clip = _times(gradient_norm, rate), None
        else:
            step_norm, step_clip = _norm(squares, o.clip_step)

        for name, delta in deltas.items():
            with tf.device(stores[name].home):
                delta = delta if step_clip is None else _times(delta, step_clip)
                if name in ids:
                    stores[name].scatter(ids[name], delta, add=True)
                elif delta is not None:
                    stores[name].variables[0].assign_add(delta, read_value=False)
        for name, total in gradients.new_values.items():
            with tf.device(stores[name].home):
                stores[name].variables[0].assign(_times(total, 1 / o.shards), read_value=False)
        return gradient_norm, step_norm if step_clip is None else _times(step_norm, step_clip)

    def _propose(
        self, name: str, ids: Tensor | None, gradient: Tensor, rate: Tensor, clip: Tensor | None
    ) -> tuple[Tensor | None, Tensor]:
        """Updates the slots. Returns what is left to add to the parameter, and its squares."""
        store, slots = self._weights.stores[name], self._slots[name]
        decayed = bool(self._options.weight_decay and store.param.decayed and store.param.shape[1:])
        if ids is None:
            variables = [slot.variables[0] for slot in slots]
            left, square = self._dense(store.variables[0], variables, gradient, rate, clip, decayed)
            return left, square
        old_rows = [slot.gather(ids) for slot in slots]
        values = store.gather(ids) if decayed else None
        delta, square, new_rows = self._rows(ids, values, old_rows, gradient, rate, clip)
        for slot, rows in zip(slots, new_rows, strict=True):
            slot.scatter(ids, rows, add=False)
        return delta, square

    def _dense_step(
        self, variable: Any, slots: Any, gradient: Tensor, rate: Tensor, clip: Tensor, decayed: bool
    ) -> tuple[Tensor | None, Tensor]:
        gradient = gradient if clip is None else gradient * clip
        direction, new_slots = self.optimizer.direction(
            gradient, [slot.value() for slot in slots], variable.value() if decayed else None
        )
        for slot, value in zip(slots, new_slots, strict=True):
            slot.assign(value)
        delta = -rate * direction
        if self._options.clip_step:  # it must wait for the norm of every parameter's step
            return delta, _squares(delta)
        variable.assign_add(delta)
        return None, _squares(delta)

    def _row_step(
        self, ids: Tensor, values: Tensor, slots: Any, gradient: Tensor, rate: Tensor, clip: Tensor
    ) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        gradient = gradient if clip is None else gradient * clip
        direction, new_slots = self.optimizer.direction(gradient, slots, values)
        if self.optimizer.is_linear:
            return -rate * direction, None, new_slots
        is_row = tf.reshape(ids >= 0, [-1] + [1] * (len(gradient.shape) - 1))
        delta = tf.where(is_row, -rate * direction, 0.0)
        return delta, _squares(delta), new_slots
