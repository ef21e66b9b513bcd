"""A graph and its features as files of a run, so that it can be used without its inputs."""

from pathlib import Path

import numpy as np
import scipy.sparse
from safetensors.numpy import load_file, save

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.features import Features

GRAPH_FILE = "graph.safetensors"
FEATURES_FILE = "features.safetensors"


def save_arrays(path: Path, **arrays: Array) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def save_graph(path: Path, graph: Graph) -> None:
    """Without its ids, which `node_ids.save_ids` keeps."""
    arrays = {"offsets": graph.offsets, "neighbors": graph.neighbors}
    weights = {} if graph.weights is None else {"weights": graph.weights}
    save_arrays(path, **arrays, **weights, directed=np.array([graph.directed]))


def load_graph(path: Path, ids: list[str]) -> Graph:
    found = load_file(path)
    directed = bool(found["directed"][0])
    return Graph(ids, found["offsets"], found["neighbors"], found.get("weights"), directed)


def save_features(path: Path, features: Features) -> None:
    if scipy.sparse.issparse(features):
        parts = {"values": features.data, "columns": features.indices, "offsets": features.indptr}
        save_arrays(path, **parts, shape=np.array(features.shape))
    else:
        save_arrays(path, dense=features)


def load_features(path: Path) -> Features:
    found = load_file(path)
    if "dense" in found:
        return found["dense"]
    parts = (found["values"], found["columns"], found["offsets"])
    return scipy.sparse.csr_array(parts, tuple(found["shape"]))
