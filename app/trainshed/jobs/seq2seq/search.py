"""Beam search, as one compiled loop. A beam of one is greedy decoding."""

from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainshed.contract import Model, Tensor, Tensors
from trainshed.formats.saved_model import for_each_row, padded, write_saved_model
from trainshed.jobs.seq2seq.network import Network

_IMPOSSIBLE = -1e30


def beam_search(net: Network, params: Tensors, batch: Tensors, end: int) -> Tensor:
    """The best output for each source, followed by `end`s.

    `batch["outputs"]` is [sources, beam, longest output], and full of `end`. A hypothesis of n
    tokens is ranked by its log-probability over ((5 + n) / 6) ** penalty, as in Wu et al. (2016).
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
        lengths += tf.cast(~done, tf.float32)
        ranks = scores / (((5 + lengths) / 6) ** batch["length_penalty"])[:, None]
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
    start = (0, done, outputs[:, 0], (scores, tf.zeros_like(scores), outputs, state))
    *_, (_, _, outputs, _) = tf.while_loop(
        lambda time, done, *_: (time < longest) & ~tf.reduce_all(done), grow, start
    )
    return outputs[::beam]


def write_translator(folder: Path, model: Model, net: Network, end: int) -> None:
    """A SavedModel of the search, with the run's own beam."""
    o = net.options

    def search(params: Tensors, source: Tensor, lengths: Tensor) -> Tensor:
        source = tf.reverse_sequence(source, lengths, 1) if o.reverse_source else source
        batch = {"source": source, "source_lengths": lengths, "length_penalty": o.length_penalty}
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
