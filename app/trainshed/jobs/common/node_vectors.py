"""What the graph jobs do alike with their vectors: score them against labels, and show some."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from trainshed.contract import Array, Baseline
from trainshed.data.labels import Labels, read_labels
from trainshed.data.text_files import one_file
from trainshed.scoring.neighbors import nearest
from trainshed.scoring.probe import majority_baselines, probe


class LabelProbe:
    """Scores nothing if there is no file of labels."""

    def __init__(self, path: str | None, ids: list[str]):
        self._path, self._ids = path, ids

    @cached_property
    def labels(self) -> Labels | None:
        return read_labels(one_file(self._path), self._ids) if self._path else None

    def scores(self, slices: Iterable[Array]) -> dict[str, float]:
        """`slices` hold every node's vector, in order."""
        if not self.labels:
            return {}
        return probe(pick_rows(slices, self.labels.nodes), self.labels.members)

    def baselines(self) -> dict[str, Baseline]:
        return majority_baselines(self.labels.members) if self.labels else {}


def pick_rows(slices: Iterable[Array], rows: Array) -> Array:
    """`rows` are ascending."""
    picked, first = [], 0
    for vectors in slices:
        picked.append(vectors[rows[(rows >= first) & (rows < first + len(vectors))] - first])
        first += len(vectors)
    return np.concatenate(picked)


def show_neighbors(ids: list[str], slices: Iterable[Array], shown: int = 3) -> str:
    """The neighbours of a few nodes, among those of the first slice."""
    vectors = next(iter(slices))
    lines = []
    for row in np.unique(np.linspace(0, len(vectors) - 1, shown + 2).astype(int)[1:-1]):
        found = nearest(vectors[row], [vectors], row, 5)
        lines.append(f"nearest to {ids[row]}: {', '.join(ids[other] for other, _ in found)}")
    return "\n".join(lines)
