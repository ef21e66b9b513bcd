"""Tokens on disk, memory-mapped, so that a corpus is tokenized once and never held in memory."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from trainshed.contract import Array
from trainshed.data.cache import is_sound, write_entry


def cached_tokens(
    cache: Path, identity: str, vocabulary: int, make: Callable[[], Iterable[Array]]
) -> Array:
    """The arrays from `make`, joined. A damaged entry is made again."""
    dtype = np.min_scalar_type(vocabulary - 1)
    path = cache / "tokens" / f"{identity}.{dtype.name}"
    if not is_sound(path):
        write_entry(path, (tokens.astype(dtype).tobytes() for tokens in make()))
    return (
        np.memmap(path, dtype, "r").view(np.ndarray) if path.stat().st_size else np.empty(0, dtype)
    )
