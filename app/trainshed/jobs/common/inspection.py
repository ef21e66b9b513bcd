"""What `trainshed inspect` counts for the jobs that have nothing special to read."""

import logging

from trainshed.contract import Workspace
from trainshed.contract.graph_options import GraphOptions
from trainshed.contract.text_options import TextOptions
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.read.graph_files import described_graph
from trainshed.data.graphs.read.held_links import HeldLinks
from trainshed.data.graphs.read.periods import edges_to_test
from trainshed.data.graphs.schema import Schema, relations_of
from trainshed.data.nodes.features import read_user_features
from trainshed.data.nodes.labels import Labels, read_labels
from trainshed.data.nodes.numbers import Numbers, read_numbers, task_of
from trainshed.data.nodes.splits import read_split
from trainshed.data.readers.inputs import input_of, inputs_of
from trainshed.data.text.text_stream import TextStream
from trainshed.formats.fuel import is_hdf5
from trainshed.formats.tfrecords import is_tfrecord
from trainshed.jobs.common.graph.label_options import LabelOptions

log = logging.getLogger(__name__)
Counts = dict[str, int]


def inspect_graph(options: GraphOptions, workspace: Workspace) -> Counts:
    graph = described_graph(options)
    describe_test(options, graph)
    return graph_counts(graph) | node_counts(options, graph.ids)


def describe_test(options: GraphOptions, graph: Graph, is_typed: bool = False) -> None:
    options.require_one_test(["hold_out"])
    if options.test or options.by_time:
        schema = Schema(graph.ids, relations_of(inputs_of(options, "data"), graph, is_typed))
        HeldLinks.of_files(edges_to_test(options, schema.tagged), graph, schema)


def graph_counts(graph: Graph) -> Counts:
    return {"nodes": graph.nodes, "edges": graph.edges}


def label_counts(labels: Labels | Numbers | None) -> Counts:
    classes = {"classes": len(labels.classes)} if isinstance(labels, Labels) else {}
    return {"labelled": len(labels.nodes)} | classes if labels else {}


def _labels(options: GraphOptions, ids: list[str]) -> Labels | Numbers:
    source = input_of(options, "labels")
    learns = options if isinstance(options, LabelOptions) and options.learns_labels else None
    if learns and (learns.task or task_of(source, ids)) == "regression":
        return read_numbers(source, ids)
    return read_labels(source, ids)


def node_counts(options: GraphOptions, ids: list[str]) -> Counts:
    labels = _labels(options, ids) if options.labels else None
    counts = label_counts(labels)
    for source in inputs_of(options, "features"):
        counts["features"] = read_user_features(source, ids, labels).shape[1]
    for source in inputs_of(options, "split"):
        sizes = map(len, read_split(source, ids))
        log.info("%s: %d nodes to train on, %d to validate on and %d to test on.", source, *sizes)
    return counts


def inspect_text(options: TextOptions, workspace: Workspace) -> Counts:
    """`rows` are the training text's lines, less the blank ones."""
    counts: Counts = {}
    for name in ("data", "valid") if options.valid else ("data",):
        text = TextStream.of(inputs_of(options, name))
        if is_tfrecord(text.paths[0]) or is_hdf5(text.paths[0]):
            log.info("%s holds token ids, which only training reads.", text.name)
            continue
        text.describe()
        characters = lines = 0
        for chunk in text:
            filled = [line for line in chunk.split("\n") if line.strip()]
            if not characters:
                shown = [["text"], *([line] for line in filled[:5])]
                log.debug("%s", text.name, extra={"first_rows": shown})
            characters, lines = characters + len(chunk), lines + len(filled)
        log.info("Read %s: %s characters in %s lines.", text.name, f"{characters:,}", f"{lines:,}")
        counts |= {"rows": lines} if name == "data" else {}
    return counts
