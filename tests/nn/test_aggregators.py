"""GraphSAGE's and DecGCN's parts, against plain NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_expit, softmax

from trainshed.nn.aggregators import Aggregator
from trainshed.nn.coattention import co_attend
from trainshed.nn.contrast import contrast

pytestmark = pytest.mark.usefixtures("placement")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("concat", [True, False])
@pytest.mark.parametrize("kind", ["mean", "gcn", "meanpool", "maxpool"])
def test_aggregators_follow_their_formulas_and_ignore_padding(kind, concat):
    layer = Aggregator("a", kind, 4, 4, 7, concat)
    w = {name: normal(*p.shape, seed=len(name)) for name, p in layer.parameters().items()}
    own, neighbors, linked = normal(3, 4), normal(3, 5, 4), np.array([True, False, True])

    def expected(node, others):
        if kind == "gcn":
            return np.vstack([node, others]).mean(axis=0) @ w["a.weight"]
        if kind != "mean":
            others = np.maximum(others @ w["a.pool.weight"] + w["a.pool.bias"], 0)
        pooled = others.max(axis=0, initial=0) if kind == "maxpool" else others.sum(axis=0) / 5
        parts = node @ w["a.own.weight"], pooled @ w["a.neighbors.weight"]
        return np.concatenate(parts) if concat else sum(parts)

    rows = [expected(own[n], neighbors[n][: 5 * linked[n]]) for n in range(3)]
    np.testing.assert_allclose(layer(w, own, neighbors, linked), rows, atol=1e-5)


def test_co_attention_follows_its_formula():
    own, other = normal(2, 3, 4), normal(2, 3, 4, seed=1)
    for d, q, found in zip(own, other, co_attend(own, other).numpy(), strict=True):
        d, q = d.T, q.T  # neighbours are columns, as in the paper
        affinity = d.T @ q
        c_q = d @ softmax(affinity, axis=0)
        c_d = np.vstack([q, c_q]) @ softmax(affinity.T, axis=0)
        np.testing.assert_allclose(found.T, np.vstack([c_d, c_q]), atol=1e-5)


def test_co_attention_is_no_plain_mean_and_its_scores_get_gradient():
    own, other = normal(2, 3, 4), tf.Variable(normal(2, 3, 4, seed=1))
    with tf.GradientTape() as tape:
        mean = tf.reduce_mean(co_attend(own, other), 1)
        of_own = tf.reduce_sum(mean[:, 8:])  # `other` reaches this part only through the scores
    plain = np.concatenate([other.numpy(), own, own], -1).mean(axis=1)
    assert np.abs(mean - plain).reshape(2, 3, 4).max(axis=(0, 2)).min() > 0.1
    assert np.abs(tape.gradient(of_own, other)).max() > 0.01


@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_the_link_loss_and_rank_follow_their_formulas(kind):
    roots, contexts = normal(3, 4), normal(7, 4)
    candidates = np.array([10, -1, 21, 20, 21, 22, 23])  # one root has no neighbour
    losses, ranks = [], []
    for row in (0, 2):
        true, others = roots[row] @ contexts[row], contexts[3:] @ roots[row]
        others[candidates[3:] == candidates[row]] = -np.inf  # a true neighbour is no negative
        if kind == "sigmoid":
            losses.append(-log_expit(true) - 2 * log_expit(-others).mean())
        else:
            losses.append(np.log(np.exp(true) + 2 * np.exp(others).mean()) - true)
        ranks.append(1 + (others[:2] >= true).sum())
    loss, rank = contrast(*map(tf.constant, (roots, contexts, candidates)), 2, kind)
    assert (float(loss.total), float(loss.weight)) == pytest.approx((sum(losses), 2), rel=1e-5)
    assert (float(rank.total), rank.scale) == pytest.approx((sum(1 / r for r in ranks), 0))
