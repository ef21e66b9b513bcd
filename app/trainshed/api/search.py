"""`neighbors` and `recommend`: each node's best others. Exports answer with no TensorFlow."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from trainshed import host
from trainshed.api.search_limits import Limits, Listing, Side
from trainshed.api.trained_run import TrainedRun
from trainshed.contract import Array
from trainshed.contract.requests import SearchRequest, SearchSpace
from trainshed.data.graphs.schema import Schema
from trainshed.data.nodes.node_ids import find_typed, load_ids
from trainshed.data.readers.table import strings
from trainshed.errors import UsageError, suggestion
from trainshed.formats.link_files import LINK_FILES, open_links
from trainshed.formats.vectors import IDS_FILE, open_vectors
from trainshed.runs.folder import RunFolder
from trainshed.scoring.top import NONE, exact_top, top_of_pairs, unit_length

log = logging.getLogger(__name__)
_SUGGESTED_AMONG = 50_000
_RESULTS_AT_ONCE, _ASKERS_AT_ONCE = 1 << 20, 16_384
_Top = Callable[[Array, Any], tuple[Array, Array]]
_UNKNOWN = -1  # in place of an asker's row

SCHEMA = pa.schema(
    {"id": pa.string(), "rank": pa.int32(), "other": pa.string(), "score": pa.float32()}
)


@dataclass(frozen=True)
class Question:
    for_links: bool
    ids: Sequence[str] | None = None  # None is all
    top: int = 10
    relation: str | None = None
    type: str | None = None
    from_type: str | None = None
    approximate: bool = False
    new_nodes: Mapping[str, Any] | None = None  # as for `predict`
    basket: bool = False  # whether `ids` are one session's items, which ask together
    only: Listing | None = None
    exclude: Listing | None = None
    encoding: str | None = None  # of the question's files


@dataclass(frozen=True, eq=False)
class _Askers:
    """Each is there once."""

    ids: list[str]
    rows: Array  # among the space's askers
    kinds: Array
    order: Array  # the question's, as places among these


def exported_vectors(run: RunFolder) -> tuple[list[str], Array]:
    run.fetch(run.export / "vectors.npy", run.export / IDS_FILE)
    if not (run.export / "vectors.npy").exists():
        raise UsageError(
            f"{run.export} holds no vectors. If this is an unfinished graph run, write them with "
            f"`trainshed export {run.path}`."
        )
    return open_vectors(run.export)


def search(
    run: RunFolder, question: Question, trained: Callable[[], TrainedRun]
) -> Iterator[pa.RecordBatch]:
    """Blocks of `id, rank, other, score`, in the order of the askers."""
    q = question
    if q.top < 1:
        raise UsageError(f"--top cannot be {q.top}: it should be at least 1.")
    if q.basket and (q.new_nodes or not q.ids):
        raise UsageError("--basket takes the ids of some items, and neither --all nor --data.")
    if q.approximate and not find_spec("faiss"):
        raise UsageError(
            "--approximate needs Faiss, which is not installed. Run `pip install faiss-cpu`, or "
            "leave --approximate out for the exact search."
        )
    space = None if q.new_nodes else _exported_space(run, q)
    if space is None:
        opened, files = trained(), q.new_nodes and {**q.new_nodes, "encoding": q.encoding}
        new_nodes = files and opened.spec.predict_options.parse(files)
        space = opened.search_space(SearchRequest(q.for_links, q.relation, new_nodes))
    for kind in filter(None, (q.type, q.from_type)):
        if not _of_type(space.ids, kind).any():
            raise UsageError(f"The run has no type {kind!r}. Its ids look like {space.ids[0]}.")
    schema = Schema(space.ids, space.relations if q.for_links else ())
    kinds = schema.sources(q.type) if q.for_links else {q.type or ""}
    kinds = {q.from_type} if q.from_type else kinds
    offered = {q.type} if q.type else {n for kind in kinds for n in schema.target_types(kind)}
    others = Side(space.ids, offered)
    if q.basket:
        space, askers = _basket(space, schema, others, q)
    else:
        askers = _askers(space, schema, kinds, q)
    limits = Limits.of(q.only, q.exclude, Side(askers.ids, kinds), others, q.encoding)
    return _blocks(space, schema, askers, limits, q)


def pairs(blocks: Iterator[pa.RecordBatch]) -> list[tuple[str, float]]:
    """The answer for one node."""
    return [(row["other"], row["score"]) for block in blocks for row in block.to_pylist()]


def _exported_space(run: RunFolder, q: Question) -> SearchSpace | None:
    """None for links if only the model can tell: in an unfinished run, or an earlier release's."""
    if not q.for_links:
        return _exported_neighbors(run, q.relation)
    folder = run.export / (q.relation or "")
    paths = [run.export / IDS_FILE, *(folder / name for name in LINK_FILES)]
    if run.result().status != "finished" or not (q.relation or "all").isalnum():
        return None
    run.fetch(*paths)
    return open_links(folder, load_ids(paths[0])) if all(p.exists() for p in paths) else None


def _exported_neighbors(run: RunFolder, relation: str | None) -> SearchSpace:
    ids, vectors = exported_vectors(run)
    themselves = scipy.sparse.eye_array(len(ids), dtype=bool, format="csr")
    if relation is None:
        unit = np.empty(vectors.shape, np.float32)
        for own in (slice(n, n + _ASKERS_AT_ONCE) for n in range(0, len(ids), _ASKERS_AT_ONCE)):
            unit[own] = unit_length(vectors[own])
        return SearchSpace(ids, unit, ids, unit, themselves)
    paths = [run.export / f"{relation}_{part}.npy" for part in ("embedding", "weight")]
    run.fetch(*paths)
    if not paths[1].exists():
        run.fetch(run.export)  # to say which there are
        known = sorted(p.name.removesuffix("_weight.npy") for p in run.export.glob("*_weight.npy"))
        if not known:
            raise UsageError(f"A {run.manifest.job} run has no relations. Leave --relation out.")
        raise UsageError(f"The run has no relation {relation!r}; it has: {', '.join(known)}.")
    queries, candidates = (np.load(path, mmap_mode="r") for path in paths)
    return SearchSpace(ids, queries, ids, candidates, themselves)


def _of_type(ids: list[str], *kinds: str) -> Array:
    prefixes = tuple(f"{kind}:" if kind else "" for kind in kinds)
    return np.array([id_.startswith(prefixes) for id_ in ids], bool)


def _askers(space: SearchSpace, schema: Schema, kinds: set[str], q: Question) -> _Askers:
    if q.ids is None:
        rows = np.flatnonzero(_of_type(space.askers, *kinds))
        ids, order = [space.askers[row] for row in rows], np.arange(len(rows))
    else:
        rows = find_typed(space.askers, strings(q.ids), kinds)
        named = [
            _stranger(id_, space, schema, kinds, q) if row == _UNKNOWN else space.askers[row]
            for id_, row in zip(q.ids, rows, strict=True)
        ]
        distinct, firsts, order = np.unique(named, return_index=True, return_inverse=True)
        ids, rows = distinct.tolist(), rows[firsts]
    if count := np.count_nonzero(rows == _UNKNOWN):
        log.warning(
            "%s of %s ids, such as %.100r, are unknown to the run, and get what is popular.",
            *(f"{count:,}", f"{len(ids):,}", ids[rows.argmin()]),
        )
    return _Askers(ids, rows, np.array(list(map(schema.type_of, ids))), order)


def _stranger(id_: str, space: SearchSpace, schema: Schema, kinds: set[str], q: Question) -> str:
    """An unknown id with its type, if there is anything to offer it."""
    if space.popularity is not None and not q.new_nodes and id_:
        if schema.type_of(id_) in schema.types.names and (":" in id_ or not schema.relations):
            return id_
        if len(kinds) == 1:
            return f"{min(kinds)}:{id_}"
    known = space.askers[:_SUGGESTED_AMONG]
    hint = suggestion(id_, known) or f" Its ids look like {known[0]}."
    raise UsageError(f"{'--data' if q.new_nodes else 'The run'} has no node {id_!r}.{hint}")


def _basket(
    space: SearchSpace, schema: Schema, items: Side, q: Question
) -> tuple[SearchSpace, _Askers]:
    """One asker, whose query is the mean of its items' queries, as a new user's would be."""
    found = items.find(strings(q.ids))
    rows = np.unique(found[found >= 0])
    if not len(rows) and space.popularity is None:
        raise UsageError(f"The run knows no item of the basket. Its ids look like {space.ids[0]}.")
    if q.ids and (found < 0).any():
        log.warning(
            "%d of the basket's %d items, such as %.100r, are unknown to the run%s.",
            *((found < 0).sum(), len(found), q.ids[int(found.argmin())]),
            "" if len(rows) else ", so it gets what is popular",
        )
    query = space.queries[rows].sum(axis=0, keepdims=True, dtype=float) / max(1, len(rows))
    query = query if q.for_links or q.relation else unit_length(query)
    left_out = scipy.sparse.csr_array(np.isin(np.arange(len(space.ids)), rows)[None])
    own_type = schema.type_of(space.ids[rows[0]]) if len(rows) else q.type
    kind = q.from_type or min(schema.sources(own_type))
    row = 0 if len(rows) else _UNKNOWN
    return (
        replace(space, askers=["basket"], queries=query.astype(np.float32), left_out=left_out),
        _Askers(["basket"], np.array([row]), np.array([kind]), np.array([0])),
    )


def _blocks(
    space: SearchSpace, schema: Schema, askers: _Askers, limits: Limits, q: Question
) -> Iterator[pa.RecordBatch]:
    top, threads = min(q.top, len(space.ids)), host.cpu_allowance()
    names, ids = pa.array(askers.ids, pa.string()), pa.array(space.ids, pa.string())

    @cache
    def of_right_type(kind: str) -> Array:
        return _of_type(space.ids, q.type) if q.type else schema.targets(kind)

    @cache
    def index(kind: str) -> _Top:
        from trainshed.scoring.approximate import ApproximateTop  # slow to import

        allowed = of_right_type(kind) & limits.is_allowed
        made = ApproximateTop(space.candidates, allowed, top, threads)
        sample = askers.rows[(askers.kinds == kind) & (askers.rows != _UNKNOWN)]
        recall = made.tune(space.queries, space.left_out, sample)
        log.info("On a sample, the index has a recall of %.3f against the exact search.", recall)
        return made

    def best(own: Array, kind: str, is_known: bool, has_list: bool) -> tuple[Array, Array]:
        """For askers who are alike in these three ways."""
        left_out, allowed = limits.excluded[own], of_right_type(kind) & limits.is_allowed
        if is_known:
            queries, candidates = space.queries[askers.rows[own]], space.candidates
            left_out = left_out + (space.left_out[askers.rows[own]] != 0)
        else:
            queries, candidates = np.ones((len(own), 1)), np.asarray(space.popularity)[:, None]
        if has_list:
            listed = limits.own_lists[own].multiply(of_right_type(kind)).tocsr()
            return top_of_pairs(queries, candidates, top, listed > left_out)
        if not (q.approximate and is_known and allowed.any()):
            return exact_top(queries, [candidates], top, left_out, allowed, threads)
        rows, scores = index(kind)(queries, left_out)
        if len(short := np.flatnonzero(rows[:, -1] == NONE)):  # its clusters held too few
            given = [candidates], top, left_out[short], allowed, threads
            rows[short], scores[short] = exact_top(queries[short], *given)
        return rows, scores

    size = max(1, min(_ASKERS_AT_ONCE, _RESULTS_AT_ONCE // top))
    for first in range(0, len(askers.order), size):
        own = askers.order[first : first + size]
        rows, scores = np.empty((len(own), top), int), np.empty((len(own), top), np.float32)
        ways = askers.kinds[own], askers.rows[own] != _UNKNOWN, limits.has_own_list[own]
        for way in sorted({*zip(*ways, strict=True)}):
            at = np.all([each == one for each, one in zip(ways, way, strict=True)], axis=0)
            rows[at], scores[at] = best(own[at], *way)
        asker, rank = found = np.nonzero(rows != NONE)
        columns = [names.take(own[asker]), rank + 1, ids.take(rows[found]), scores[found]]
        yield pa.record_batch(columns, SCHEMA)
