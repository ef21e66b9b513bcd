"""The loss that ranks each root's true neighbour above random nodes."""

import tensorflow as tf

from trainshed.contract import Tensor, Term
from trainshed.data import portable


def contrast(
    roots: Tensor, contexts: Tensor, candidates: Tensor, negatives: int, loss: str
) -> tuple[Term, Term]:
    """The loss, and the mean reciprocal rank of the true neighbour among `negatives` others.

    `candidates` are nodes and `contexts` their vectors: first each root's neighbour, or -1 if it
    has none, then random nodes. All roots share these, which together count as `negatives`.
    """
    count = roots.shape[0]
    positive = tf.reduce_sum(roots * contexts[:count], -1)
    negative = tf.matmul(roots, contexts[count:], transpose_b=True)
    negative = tf.where(candidates[:count, None] == candidates[count:], -1e9, negative)
    share = negatives / negative.shape[1]
    if loss == "sigmoid":
        losses = tf.nn.softplus(-positive) + share * tf.reduce_sum(tf.nn.softplus(negative), -1)
    else:
        scores = tf.concat([positive[:, None], negative + float(portable.log(share))], -1)
        losses = -tf.nn.log_softmax(scores)[:, 0]
    ahead = tf.cast(negative[:, :negatives] >= positive[:, None], tf.float32)
    ranks = 1 + tf.reduce_sum(ahead, -1)
    real = tf.cast(candidates[:count] >= 0, tf.float32)
    weight = tf.reduce_sum(real)
    return Term(tf.reduce_sum(real * losses), weight), Term(tf.reduce_sum(real / ranks), weight, 0)
