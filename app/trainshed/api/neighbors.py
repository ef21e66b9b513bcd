"""`neighbors`: looks in a run's exported vectors, without TensorFlow."""

from trainshed.errors import UsageError, suggestion
from trainshed.formats.vectors import open_vectors, read_slices
from trainshed.runs.folder import RunFolder
from trainshed.scoring.neighbors import nearest

_SUGGESTED_AMONG = 50_000


def neighbors(run: RunFolder, node: str, count: int = 10) -> list[tuple[str, float]]:
    """The ids nearest to `node`, each with its cosine."""
    if not (run.export / "vectors.npy").exists():
        raise UsageError(
            f"{run.export} holds no vectors. If this is an unfinished graph run, write them with "
            f"`trainshed export {run.path}`."
        )
    ids, vectors = open_vectors(run.export)
    if node not in ids:
        hint = suggestion(node, ids[:_SUGGESTED_AMONG]) or f" Its ids look like {ids[0]}."
        raise UsageError(f"The run has no node {node!r}.{hint}")
    row = ids.index(node)
    found = nearest(vectors[row], read_slices(run.export / "vectors.npy"), row, count)
    return [(ids[other], cosine) for other, cosine in found]
