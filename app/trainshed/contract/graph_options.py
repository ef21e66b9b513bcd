"""Options that the graph jobs share."""

from typing import Literal

from trainshed.contract.options import Options, Role, option

GraphFormat = Literal["auto", "edgelist", "weighted", "adjlist", "mat", "npz"]


class GraphOptions(Options):
    labels: str | None = option(None, "A node and its labels on each line.", Role.INPUT)
    format: GraphFormat = option("auto", "The layout of the graph's file.")
    directed: bool = option(False, "Follow edges only from source to target.")
    dim: int = option(128, "Size of each node's vector.", ge=1)
