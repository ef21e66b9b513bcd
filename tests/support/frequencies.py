"""Holds a sampler to its exact distribution."""

from collections import Counter

import numpy as np
from scipy.stats import chisquare

from trainshed.data.randomness import key, streams


def chances(count, label="test"):
    return streams(key(0, label), np.arange(count))


def assert_drawn_from(draws, weights):
    """`weights` maps each outcome, a number or a tuple for a row of `draws`, to its weight."""
    counts = Counter(tuple(draw) if isinstance(draw, list) else draw for draw in draws.tolist())
    possible = {outcome: weight for outcome, weight in weights.items() if weight > 0}
    assert counts.keys() <= possible.keys()
    expected = np.array(list(possible.values()), float)
    observed = [counts[outcome] for outcome in possible]
    assert chisquare(observed, expected * (len(draws) / expected.sum())).pvalue > 1e-4
