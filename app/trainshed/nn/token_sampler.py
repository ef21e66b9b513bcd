"""Generates tokens: how one is chosen, and a transformer's loop with its key/value cache."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Batch, Model, SampleOptions, Tensor, Tensors
from trainshed.data.ragged import shared_length
from trainshed.data.randomness import generator
from trainshed.kernels import calls
from trainshed.nn.layers import row_dots
from trainshed.nn.transformer import Cache, Transformer

_READ_AT_ONCE = 48  # tokens of a prompt
_WORTH_A_PROGRAM = 1 << 27  # multiply-adds of a prompt, below which compiling takes longer


def choice_inputs(request: SampleOptions) -> Batch:
    """What `choose` needs, as tensors, so that another request needs no new program."""
    return {
        "temperature": np.array(request.temperature, np.float32),
        "top_k": np.array(min(request.top_k or 2**30, 2**30), np.int32),
    }


def choose(logits: Tensor, quantile: Tensor, inputs: Tensors) -> Tensor:
    """The token at which `quantile`, in [0, 1), falls. `logits` is a vector."""

    def drawn() -> Tensor:
        ranked, tokens = tf.math.top_k(logits, logits.shape[0])
        odds = tf.exp((ranked - ranked[0]) / tf.maximum(inputs["temperature"], 1e-12))
        odds = tf.where(tf.range(logits.shape[0]) < inputs["top_k"], odds, 0.0)
        below = tf.reduce_sum(tf.cast(tf.cumsum(odds) <= quantile * tf.reduce_sum(odds), tf.int32))
        return tf.gather(tokens, tf.minimum(below, tf.math.count_nonzero(odds, dtype=tf.int32) - 1))

    if not calls.active():  # a branch would make a GPU wait for the host
        return drawn()
    is_greedy = tf.equal(inputs["temperature"], 0)  # which needs no sort
    return tf.cond(is_greedy, lambda: tf.argmax(logits, output_type=tf.int32), drawn)


@dataclass
class Prefix:
    """The tokens whose keys and values a cache holds. A prompt that begins so is not read again."""

    cache: Tensors
    tokens: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class TransformerSampler:
    net: Transformer
    capacity: int  # tokens that it can see
    banned: tuple[int, ...] = ()
    stops: tuple[int, ...] = ()

    def empty_prefix(self, model: Model) -> Prefix:
        return Prefix(model.state(self.net.cache_shapes(self.capacity)))

    def generate(
        self,
        model: Model,
        prompt: list[int],
        request: SampleOptions,
        prefix: Prefix | None = None,
        at_once: int | None = None,
    ) -> Iterator[int]:
        """Up to a stop token, which is left out. A full cache goes on from its later half."""
        prefix, random = prefix or self.empty_prefix(model), generator(request.seed, "sample")
        known, remaining = prompt[-self.capacity :], request.length
        while remaining:
            end = min(self.capacity + 1, len(known) + remaining)
            remaining -= end - len(known)
            uniforms = random.random(self.capacity + 1, np.float32)
            self._catch_up(model, prefix, known[:-1])
            while len(known) < end:
                until = min(end, len(known) + (at_once or end))
                batch = choice_inputs(request) | {
                    "tokens": _padded(known, self.capacity + 1),
                    "span": np.array([len(prefix.tokens) + 1, len(known), until], np.int32),
                    "uniforms": uniforms,
                }
                outputs = model.step(self._fill, batch, prefix.cache)
                new = outputs["tokens"][len(known) : outputs["count"]].tolist()
                known = known + new
                prefix.tokens = known[:-1]
                yield from (token for token in new if token not in self.stops)
                if not new or new[-1] in self.stops:
                    return
            known = known[-max(1, self.capacity // 2) :]

    def _catch_up(self, model: Model, prefix: Prefix, wanted: list[int]) -> None:
        """Leaves in the cache a beginning of `wanted`: all of it, unless little is missing."""
        shared = shared_length(prefix.tokens, wanted)
        prefix.tokens, size = wanted[:shared], min(_READ_AT_ONCE, self.capacity)
        if (len(wanted) - shared) * 12 * self.net.layers * self.net.width**2 < _WORTH_A_PROGRAM:
            return
        for first in range(shared, len(wanted), size):
            first = min(first, self.capacity - size)
            batch = {
                "tokens": _padded(wanted[first : first + size], size),
                "start": np.array(first, np.int32),
            }
            model.step(self._read, batch, prefix.cache)
        prefix.tokens = wanted

    def _read(self, params: Tensors, batch: Tensors, cache: Cache) -> Tensors:
        self.net.hidden(params, batch["tokens"][None], None, cache, batch["start"])
        return {}

    def _fill(self, params: Tensors, batch: Tensors, cache: Cache) -> Tensors:
        """Feeds the token before each place from `first` on, and writes those from `known` on."""
        allowed = ~np.isin(np.arange(self.net.vocabulary), self.banned)
        first, known, until = tf.unstack(batch["span"])

        def goes_on(at: Tensor, tokens: Tensor, _: Cache) -> Tensor:
            is_stop = tf.reduce_any(tf.gather(tokens, at - 1) == np.array(self.stops, np.int32))
            return (at < until) & ((at <= known) | ~is_stop)

        def body(at: Tensor, tokens: Tensor, cache: Cache) -> Any:
            cache = dict(cache)
            hidden = self.net.hidden(params, tf.gather(tokens, [[at - 1]]), None, cache, at - 1)
            logits = row_dots(params[self.net.output_table], hidden[0, 0])
            chosen = choose(tf.where(allowed, logits, -np.inf), batch["uniforms"][at], batch)
            token = tf.where(at < known, tf.gather(tokens, at), chosen)
            return at + 1, tf.tensor_scatter_nd_update(tokens, [[at]], [token]), cache

        count, tokens, filled = tf.while_loop(goes_on, body, (first, batch["tokens"], dict(cache)))
        cache.update(filled)
        return {"tokens": tokens, "count": count}


def _padded(tokens: list[int], size: int) -> Array:
    return np.pad(np.array(tokens, np.int32), (0, size - len(tokens)))
