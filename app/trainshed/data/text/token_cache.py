"""Tokens on disk, memory-mapped, so that a corpus is tokenized once and never held in memory."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from trainshed import files
from trainshed.contract import Array


def cached_tokens(
    cache: Path, identity: str, vocabulary: int, make: Callable[[], Iterable[Array]]
) -> Array:
    """The arrays from `make`, joined. A damaged entry is made again."""
    dtype = np.min_scalar_type(vocabulary - 1)
    path = cache / "tokens" / f"{identity}.{dtype.name}"
    seal = path.with_suffix(".sha256")
    if not (path.exists() and seal.exists() and seal.read_bytes() == files.sha256(path).encode()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as file:
            for tokens in make():
                file.write(tokens.astype(dtype).tobytes())
        files.write_text(seal, files.sha256(path))
    return (
        np.memmap(path, dtype, "r").view(np.ndarray) if path.stat().st_size else np.empty(0, dtype)
    )
