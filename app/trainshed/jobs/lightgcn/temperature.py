"""A softmax temperature that suits the log.

Cosines have a fixed range. Where users keep to many separate communities, a warm softmax spends all
of that range on telling those apart, and has none left to rank the items within one.
"""

import numpy as np
import scipy.sparse

from trainshed.contract import Array
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.data.randomness import generator
from trainshed.kernels import host

_WALKS, _HOPS = 64, 9
_COLDEST = 0.1
_SHARPNESS, _PER_LOG_COMMUNITY = 4, 1.8  # fitted to the best inverse temperatures of five logs


def suited_temperature(warmest: float, graph: Graph, users: Array, seed: int) -> float:
    sharpness = _SHARPNESS + _PER_LOG_COMMUNITY * log_communities(graph, users, seed)
    # With only a few links a node, a sharp softmax would learn them by heart.
    mean_degree = 2 * graph.edges / np.count_nonzero(graph.degrees)
    return min(warmest, max(_COLDEST, round(float(1 / min(sharpness, mean_degree)), 2)))


def log_communities(graph: Graph, users: Array, seed: int) -> float:
    """How much narrower than all links a long walk from one of `users` stays, as a mean log.

    It is 0 if walks reach every item as often as its popularity says, and log k for k like islands.
    """
    degrees = np.maximum(1, graph.degrees)
    entries = 1 / degrees[graph.neighbors], graph.neighbors, graph.offsets
    step = scipy.sparse.csr_array(entries, (graph.nodes,) * 2, dtype=np.float32)
    reached: Array = np.zeros((graph.nodes, _WALKS), np.float32)
    reached[generator(seed, "communities").choice(users, _WALKS), np.arange(_WALKS)] = 1
    for _ in range(_HOPS):
        reached = host.sparse_product(step, reached)
    reached = np.square(reached) / degrees[:, None].astype(np.float32)
    lifts = graph.edges * reached.sum(axis=0, dtype=float)
    return float(portable.log(lifts).mean())
