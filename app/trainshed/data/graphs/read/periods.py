"""`--by-time`: divides the edges into an earlier period to train on and a later one to test on."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from trainshed import files
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.graphs.read.edge_files import read_edges
from trainshed.data.graphs.read.edge_list import EdgeList
from trainshed.data.graphs.read.edge_times import UnsettledDatesError
from trainshed.data.graphs.read.typed_graph import end_types, lists_nodes
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.tables import each_table
from trainshed.errors import InputError, UsageError

log = logging.getLogger(__name__)
EdgesByFile = list[tuple[Input, EdgeList]]
_Periods = tuple[float, EdgesByFile, EdgesByFile]
_TEST_LAYOUTS = {"weighted": "edgelist"} | {same: same for same in ("edgelist", "adjlist", "cites")}


def training_inputs(options: GraphOptions) -> list[Input]:
    """`--data`, to be read as if it ended where the test period begins."""
    tries_times = options.reading >= 3 and options.half_life != "never"
    inputs = _inputs(options, "data")
    if not options.by_time:
        return [replace(s, tries_times=tries_times) for s in inputs]
    start, later, _ = _latest_of(options, inputs)
    orders = {source.pattern: source.date_order for source, _ in later}
    return [
        replace(source, before=start, date_order=orders.get(source.pattern))
        for source in each_table(inputs)
    ]


def _inputs(options: GraphOptions, name: str) -> list[Input]:
    return [
        replace(
            source,
            time_column=options.time_column,
            date_order=options.date_order,
            min_rating=options.min_rating,
            event_weights=options.events() if name == "data" else None,
        )
        for source in inputs_of(options.of_links(), name)
    ]


def edges_to_test(options: GraphOptions, tagged: Callable[[Input], Input]) -> EdgesByFile:
    """Those of `--test`. By time, the latest of those, or else of `--data`."""
    inputs = list(map(tagged, _inputs(options, "test"))) or _inputs(options, "data")
    if options.by_time:
        return _latest_of(options, inputs)[1]
    return _read(inputs, _test_layout(options)) if options.test else []


def tests_the_past(options: GraphOptions, tagged: Callable[[Input], Input], end: float) -> bool:
    """Whether the links to score are of any age, and not those that follow training's `end`."""
    if not options.test:
        return bool(options.hold_out) and not options.by_time
    inputs = [replace(tagged(source), tries_times=True) for source in _inputs(options, "test")]
    files = _read(inputs, _test_layout(options))
    times = np.concatenate([[], *(own.times for _, own in files if own.times is not None)])
    return bool(len(times) and np.median(times) < end)


def _test_layout(options: GraphOptions) -> str:
    is_rated = options.format == "weighted" and options.min_rating is not None
    return options.format if is_rated else _TEST_LAYOUTS.get(options.format, "auto")


def recent_edges(options: GraphOptions) -> EdgesByFile:
    """By time, the last rows before the test period, as many as it has."""
    by_time = options.by_time and not options.test
    return _latest_of(options, _inputs(options, "data"))[2] if by_time else []


def _read(inputs: list[Input], layout: str) -> EdgesByFile:
    """A file whose own dates do not show their order takes that of the others."""
    sources = [source for source in each_table(inputs) if not lists_nodes(source)]
    found: dict[Input, EdgeList] = {}
    for source in sources:
        with suppress(UnsettledDatesError):
            found[source] = read_edges(source, layout, _two_types(source))
    orders = {edges.date_order for edges in found.values()} - {None}
    order = orders.pop() if len(orders) == 1 else None
    sources = [s if s in found else replace(s, date_order=order) for s in sources]
    return [(s, found.get(s) or read_edges(s, layout, _two_types(s))) for s in sources]


def _two_types(source: Input) -> tuple[str, str] | None:
    types = end_types(source.tag)
    return types if types and types[0] != types[1] else None


def _latest_of(options: GraphOptions, inputs: list[Input]) -> _Periods:
    if not options.hold_out:
        raise UsageError("--by-time needs a share of the edges, such as --hold-out 0.1.")
    timed = tuple(replace(s, before=np.inf) for s in inputs)
    contents = tuple(files.input_sha256(path) for source in inputs for path in source.paths)
    return _latest(timed, options.format, options.hold_out, contents)


@lru_cache(maxsize=1)  # a start asks for each period
def _latest(
    inputs: tuple[Input, ...], layout: str, share: float, _contents: tuple[str, ...]
) -> _Periods:
    """When the last `share` of the rows begins, the rows from then on, and as many before."""
    parts = _read(list(inputs), layout)
    timed = [(source, edges, edges.times) for source, edges in parts if edges.times is not None]
    if not timed:
        remedy = "Name one with --time-column, or leave --by-time out"
        raise InputError(str(inputs[0]), "it has no column of times", remedy)
    for source in (source for source, edges in parts if edges.times is None):
        log.info("%s has no times, so all of it is trained on.", source)
    times = np.concatenate([own for *_, own in timed])
    if not len(times):
        raise InputError(str(inputs[0]), "none of its rows has both ids", "Write two on each line")
    place = len(times) - max(1, round(share * len(times)))
    start = float(np.partition(times, place)[place])
    if start == times.min():
        problem = f"no edge comes before its last {share:.0%}, at {_shown(start)}"
        raise InputError(str(inputs[0]), problem, "Give finer times, or a smaller --hold-out")
    later = f"{np.count_nonzero(times >= start):,} of {len(times):,} rows"
    log.info("The test period begins at %s, and has %s.", _shown(start), later)
    place = max(0, 2 * int(np.count_nonzero(times < start)) - len(times))
    recent = np.partition(times, place)[place]
    return (
        start,
        [(source, edges.pick(own >= start)) for source, edges, own in timed],
        [(source, edges.pick((own >= recent) & (own < start))) for source, edges, own in timed],
    )


def _shown(seconds: float) -> str:
    is_unix = 1e8 <= seconds < 1e11
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC" if is_unix else f"{seconds:.15g}"
