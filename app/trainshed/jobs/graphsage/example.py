from pathlib import Path
from typing import Any

from trainshed.data.examples import digit_graph
from trainshed.data.nodes.node_examples import digits_with_features


def digits_for_either_mode(folder: Path) -> dict[str, Any]:
    """With labels but no split, which `--unsupervised` would refuse."""
    return digit_graph(folder) | digits_with_features(folder)
