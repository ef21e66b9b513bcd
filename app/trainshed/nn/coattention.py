"""DecGCN's structure step: a node's neighbours in two relations attend to each other."""

import tensorflow as tf

from trainshed.contract import Tensor

WIDENING = 3


def co_attend(own: Tensor, other: Tensor) -> Tensor:
    """From two [nodes, k, width] to [nodes, k, WIDENING * width]. Missing neighbours are zeros.

    Each softmax runs along the axis that its product then sums. Along the other one, the mean of
    the result would not depend on the affinities at all.
    """
    affinity = tf.matmul(own, other, transpose_b=True)  # [nodes, own, other]
    own_summary = tf.matmul(tf.nn.softmax(affinity, axis=1), own, transpose_a=True)
    both_summary = tf.matmul(tf.nn.softmax(affinity, axis=2), tf.concat([other, own_summary], -1))
    return tf.concat([both_summary, own_summary], -1)
