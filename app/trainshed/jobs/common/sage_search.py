"""`neighbors` and `recommend` for the jobs whose encoders can take new nodes."""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse

from trainshed.contract import Array
from trainshed.contract.search import SearchSpace
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.graph_union import picking
from trainshed.data.graphs.schema import Schema
from trainshed.data.nodes.node_inputs import Surroundings
from trainshed.scoring.neighbors import unit_length
from trainshed.scoring.recall import with_themselves


def search_space(
    schema: Schema,
    around: Surroundings,
    askers: Array,
    query_slices: Iterable[Array],
    candidate_slices: Iterable[Array],
    known: Sequence[Graph],
    *,
    by_cosine: bool,
) -> SearchSpace:
    """`askers` are rows of `around`, as the `known` links are. The candidates are the run's."""
    sides = [np.concatenate(list(slices)) for slices in (query_slices, candidate_slices)]
    queries, candidates = map(unit_length, sides) if by_cosine else sides
    ids, id_rows = around.graphs[0].ids, around.inputs.id_rows
    links = scipy.sparse.csr_array((len(askers), len(ids)), dtype=np.float32)
    for graph in known:
        links += graph.matrix()[askers]
    left_out = with_themselves(links @ picking(id_rows, len(schema.ids)), id_rows[askers])
    named = [ids[row] for row in askers]
    return SearchSpace(named, queries, schema.ids, candidates, left_out, schema.relations)
