"""The handwritten digits as a typed graph."""

from pathlib import Path
from typing import Any

import numpy as np

from trainshed.data.examples import digits, nearest

_FULL_INK = 16


def images_and_pixels(folder: Path) -> dict[str, Any]:
    """Each image is joined to the five most like it, and to the pixels that it inks fully."""
    _, pixels, labels = digits()
    images = np.arange(len(labels))
    tables = {
        "alike.txt": np.column_stack([images.repeat(5), nearest(pixels, 5).ravel()]),
        "inked.txt": np.argwhere(pixels == _FULL_INK),
        "labels.txt": np.column_stack([images, labels]),
    }
    for name, table in tables.items():
        np.savetxt(folder / name, table, "%d")
    return {
        "data": [f"image:image={folder / 'alike.txt'}", f"image:pixel={folder / 'inked.txt'}"],
        "labels": f"image={folder / 'labels.txt'}",
    }
