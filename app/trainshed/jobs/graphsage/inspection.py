"""What `trainshed inspect` counts."""

from trainshed.contract import Workspace
from trainshed.jobs.common.inspection import Counts, graph_counts, inspect_graph, label_counts
from trainshed.jobs.graphsage.nodes import Nodes
from trainshed.jobs.graphsage.options import GraphsageOptions


def inspect(options: GraphsageOptions, workspace: Workspace) -> Counts:
    if options.feature_slot is None and options.label_slot is None and not options.valid_types:
        return inspect_graph(options, workspace)
    nodes = Nodes(options, workspace)
    features = {"features": nodes.inputs.fields[0].shape[1]} if nodes.inputs.fields else {}
    labels = nodes.learnt
    return graph_counts(nodes.graph) | label_counts(labels) | features
