"""`--by-time`: divides the edges into an earlier period to train on and a later one to test on."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from trainshed import files
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.graphs.edge_files import read_edges
from trainshed.data.graphs.edge_list import EdgeList
from trainshed.data.graphs.typed_graph import end_types, lists_nodes
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.tables import each_table
from trainshed.errors import InputError, UsageError

log = logging.getLogger(__name__)
EdgesByFile = list[tuple[Input, EdgeList]]
_TEST_LAYOUTS = {"weighted": "edgelist"} | {same: same for same in ("edgelist", "adjlist", "cites")}


def training_inputs(options: GraphOptions) -> list[Input]:
    """`--data`, to be read as if it ended where the test period begins."""
    inputs = inputs_of(options, "data")
    if not options.by_time:
        return inputs
    start, _ = _latest_of(options, inputs)
    return [replace(source, time_column=options.time_column, before=start) for source in inputs]


def edges_to_test(options: GraphOptions, tagged: Callable[[Input], Input]) -> EdgesByFile:
    """Those of `--test`. By time, the latest of those, or else of `--data`."""
    inputs = list(map(tagged, inputs_of(options, "test"))) or inputs_of(options, "data")
    if options.by_time:
        return _latest_of(options, inputs)[1]
    return _read(inputs, _TEST_LAYOUTS.get(options.format, "auto")) if options.test else []


def _read(inputs: list[Input], layout: str) -> EdgesByFile:
    sources = (source for source in each_table(inputs) if not lists_nodes(source))
    return [(source, read_edges(source, layout, _two_types(source))) for source in sources]


def _two_types(source: Input) -> tuple[str, str] | None:
    types = end_types(source.tag)
    return types if types and types[0] != types[1] else None


def _latest_of(options: GraphOptions, inputs: list[Input]) -> tuple[float, EdgesByFile]:
    if not options.hold_out:
        raise UsageError("--by-time needs a share of the edges, such as --hold-out 0.1.")
    timed = tuple(replace(s, time_column=options.time_column, before=np.inf) for s in inputs)
    contents = tuple(files.input_sha256(path) for source in inputs for path in source.paths)
    return _latest(timed, options.format, options.hold_out, contents)


@lru_cache(maxsize=1)  # a start asks twice, for each period
def _latest(
    inputs: tuple[Input, ...], layout: str, share: float, _contents: tuple[str, ...]
) -> tuple[float, EdgesByFile]:
    """When the last `share` of the rows begins, and the rows from then on."""
    parts = _read(list(inputs), layout)
    timed = [(source, edges, edges.times) for source, edges in parts if edges.times is not None]
    if not timed:
        remedy = "Name one with --time-column, or leave --by-time out"
        raise InputError(str(inputs[0]), "it has no column of times", remedy)
    for source in (source for source, edges in parts if edges.times is None):
        log.info("%s has no times, so all of it is trained on.", source)
    times = np.concatenate([own for *_, own in timed])
    place = len(times) - max(1, round(share * len(times)))
    start = float(np.partition(times, place)[place])
    if start == times.min():
        problem = f"no edge comes before its last {share:.0%}, at {_shown(start)}"
        raise InputError(str(inputs[0]), problem, "Give finer times, or a smaller --hold-out")
    later = f"{np.count_nonzero(times >= start):,} of {len(times):,} rows"
    log.info("The test period begins at %s, and has %s.", _shown(start), later)
    return start, [(source, edges.pick(own >= start)) for source, edges, own in timed]


def _shown(seconds: float) -> str:
    is_unix = 1e8 <= seconds < 1e11
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC" if is_unix else f"{seconds:.15g}"
