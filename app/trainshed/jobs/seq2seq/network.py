"""The encoder-decoder with attention, and the beam search that decodes with it."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainshed.contract import Array, Model, Param, Tensor, Tensors
from trainshed.data import portable
from trainshed.formats.saved_model import for_each_row, padded, write_saved_model
from trainshed.jobs.seq2seq.options import Seq2seqOptions
from trainshed.nn.dropout import dropout
from trainshed.nn.initializers import uniform
from trainshed.nn.layers import project
from trainshed.nn.recurrent import CELLS, Stack, State
from trainshed.nn.softmax import output_loss
from trainshed.nn.sparse import lookup
from trainshed.nn.unroll import Product, multiply, unroll

_FEED, _KEYS, _MIX = (f"attention.{part}.weight" for part in ("feed", "keys", "mix"))
_OUTPUT = "output.weight"
_IMPOSSIBLE = -1e30


class Memory(NamedTuple):
    """What the decoder attends to."""

    keys: Tensor  # [batch, width, source]
    values: Tensor  # [batch, source, width]
    real: Tensor  # [batch, source]


class DecoderState(NamedTuple):
    layers: list[State]
    attention: Tensor


@dataclass(frozen=True)
class Network:
    options: Seq2seqOptions
    source_size: int
    target_size: int

    @cached_property
    def _encoder(self) -> Stack:
        return self._stack("encoder")

    @cached_property
    def _decoder(self) -> Stack:
        return self._stack("decoder")

    def _stack(self, name: str) -> Stack:
        o = self.options
        return Stack(name, CELLS["gru"], o.layers, o.width, o.dropout)

    def _embedding(self, side: str) -> str:
        return "embedding" if self.options.share_vocabulary else f"{side}.embedding"

    def parameters(self) -> dict[str, Param]:
        width, init = self.options.width, uniform(self.options.init_scale)
        shapes = {
            self._embedding("encoder"): (self.source_size, width),
            self._embedding("decoder"): (self.target_size, width),
            _KEYS: (width, width),
            _MIX: (2 * width, width),
            _FEED: (width, self._decoder.gate_width),
            _OUTPUT: (width, self.target_size),
        }
        stacks = self._encoder.parameters(init) | self._decoder.parameters(init)
        return stacks | {name: Param(shape, init) for name, shape in shapes.items()}

    def encode(
        self, params: Tensors, batch: Tensors, key: Tensor | None
    ) -> tuple[Memory, DecoderState]:
        source, lengths = batch["source"], batch["source_lengths"]
        x = lookup(params[self._embedding("encoder")], tf.transpose(source))
        states = self._encoder.run(params, x, key, tf.reduce_max(lengths))
        values = tf.transpose(states[-1][0], [1, 0, 2])
        keys = tf.linalg.matrix_transpose(project(values, params[_KEYS]))
        first = self._decoder.zero_state(source.shape[0])
        if self.options.pass_state:
            is_last = tf.one_hot(lengths - 1, source.shape[1], axis=0)[..., None]
            first = tf.nest.map_structure(lambda state: tf.reduce_sum(state * is_last, 0), states)
        memory = Memory(keys, values, tf.sequence_mask(lengths, source.shape[1]))
        return memory, DecoderState(first, tf.zeros_like(first[0][0]))

    def total_loss(self, params: Tensors, batch: Tensors, key: Tensor | None) -> Tensor:
        """Summed over the target's tokens, each predicted from the true ones before it."""
        memory, first = self.encode(params, batch, key)
        target, lengths = tf.transpose(batch["target"]), batch["target_lengths"]

        def step(
            product: Product, state: DecoderState, projections: Any, time: Tensor
        ) -> DecoderState:
            key_now = None if key is None else key + time
            return self._step(product, state, projections, memory.real, key_now)

        projections = self._projections(params, target[:-1], key)
        states = unroll(
            step, self._weights(params, memory), first, projections, tf.reduce_max(lengths)
        )
        real = tf.range(target.shape[0] - 1)[:, None] < lengths
        return output_loss(states.attention, params[_OUTPUT], target[1:], real)[0]

    def next_logits(
        self, params: Tensors, memory: Memory, state: DecoderState, tokens: Tensor
    ) -> tuple[Tensor, DecoderState]:
        weights, projections = (
            self._weights(params, memory),
            self._projections(params, tokens, None),
        )
        state = self._step(
            lambda w, x: multiply(x, weights[w]), state, projections, memory.real, None
        )
        return state.attention @ params[_OUTPUT], state

    def _step(
        self,
        product: Product,
        state: DecoderState,
        projections: Any,
        real: Tensor,
        key: Tensor | None,
    ) -> DecoderState:
        fed = product(_FEED, dropout(state.attention, self.options.dropout, key, "feed"))
        layers = self._decoder.step(
            product, state.layers, [projections[0] + fed, *projections[1:]], key
        )
        output = layers[-1][0]
        alignment = tf.nn.softmax(tf.where(real, product("keys", output), -1e30))
        context = product("values", alignment)
        return DecoderState(layers, product(_MIX, tf.concat([output, context], 1)))

    def _projections(self, params: Tensors, tokens: Tensor, key: Tensor | None) -> list[Tensor]:
        x = lookup(params[self._embedding("decoder")], tokens)
        return self._decoder.projections(params, x, key)

    def _weights(self, params: Tensors, memory: Memory) -> Tensors:
        own = {name: params[name] for name in (*self._decoder.step_weights(), _FEED, _MIX)}
        return own | {"keys": memory.keys, "values": memory.values}


def length_divisors(longest: int, penalty: float) -> Array:
    """As in Wu et al. (2016). They are a table, since XLA's `pow` is the C library's."""
    return portable.power((5 + np.arange(longest + 1)) / 6, penalty).astype(np.float32)


def beam_search(net: Network, params: Tensors, batch: Tensors, end: int) -> Tensor:
    """The best output for each source, followed by `end`s.

    `batch["outputs"]` is [sources, beam, longest output], and full of `end`. A hypothesis of n
    tokens is ranked by its log-probability over `batch["divisors"][n]`.
    """
    sources, beam, longest = batch["outputs"].shape
    memory, state = tf.nest.map_structure(
        lambda x: tf.repeat(x, beam, 0), net.encode(params, batch, None)
    )
    only_end = tf.one_hot(end, net.target_size, 0.0, _IMPOSSIBLE)

    def grow(time: Tensor, done: Tensor, last: Tensor, kept: Any) -> Any:
        scores, lengths, outputs, state = kept
        logits, state = net.next_logits(params, memory, state, last)
        scores = scores[:, None] + tf.where(done[:, None], only_end, tf.nn.log_softmax(logits))
        lengths += tf.cast(~done, tf.int32)
        ranks = scores / tf.gather(batch["divisors"], lengths)[:, None]
        best = tf.math.top_k(tf.reshape(ranks, [sources, -1]), beam).indices
        best = tf.reshape(best + tf.range(sources)[:, None] * beam * net.target_size, [-1])
        parents, last = best // net.target_size, best % net.target_size
        done, lengths, outputs, state = tf.nest.map_structure(
            lambda x: tf.gather(x, parents), (done, lengths, outputs, state)
        )
        outputs = tf.where(tf.range(longest) == time, last[:, None], outputs)
        scores = tf.gather(tf.reshape(scores, [-1]), best)
        return time + 1, done | (last == end), last, (scores, lengths, outputs, state)

    outputs = tf.reshape(batch["outputs"], [-1, longest])
    # All hypotheses start alike, so only the first may grow.
    scores = tf.tile(tf.one_hot(0, beam, 0.0, _IMPOSSIBLE), [sources])
    done = tf.repeat(batch["source_lengths"] == 0, beam)
    start = (0, done, outputs[:, 0], (scores, tf.zeros_like(scores, tf.int32), outputs, state))
    *_, (_, _, outputs, _) = tf.while_loop(
        lambda time, done, *_: (time < longest) & ~tf.reduce_all(done), grow, start
    )
    return outputs[::beam]


def write_translator(folder: Path, model: Model, net: Network, end: int) -> None:
    """A SavedModel of the search, with the run's own beam."""
    o = net.options

    def search(params: Tensors, source: Tensor, lengths: Tensor) -> Tensor:
        source = tf.reverse_sequence(source, lengths, 1) if o.reverse_source else source
        divisors = length_divisors(o.max_target, o.length_penalty)
        batch = {"source": source, "source_lengths": lengths, "divisors": divisors}
        outputs = tf.fill([1, max(1, o.beam), o.max_target], end)
        return beam_search(net, params, batch | {"outputs": outputs}, end)

    def serve(params: Tensors, tokens: Tensor, lengths: Tensor) -> Tensors:
        rows = padded(tokens, o.max_source), lengths
        outputs = for_each_row(partial(search, params), *rows, kind=tf.int32)
        return {
            "tokens": outputs,
            "lengths": tf.math.count_nonzero(outputs != end, 1, dtype=tf.int32),
        }

    tokens, lengths = (tf.TensorSpec(shape, tf.int32) for shape in ([None, None], [None]))
    write_saved_model(folder, model, net.parameters(), serve, tokens=tokens, lengths=lengths)
