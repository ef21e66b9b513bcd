"""Examples for the jobs that read features: the digit graph, with each digit's pixels."""

from pathlib import Path
from typing import Any

from trainshed.data.examples import digit_graph, digits

_PARTS = ("train", "val", "test", "test")


def digits_with_features(folder: Path) -> dict[str, Any]:
    """Without labels or a split, for unsupervised training."""
    ids, pixels, _ = digits()
    path = folder / "digit-pixels.txt"
    rows = (" ".join(map(str, row)) for row in pixels / 16)
    path.write_text("".join(f"{id_} {row}\n" for id_, row in zip(ids, rows, strict=True)))
    return {"data": digit_graph(folder)["data"], "features": str(path)}


def labelled_digits_without_split(folder: Path) -> dict[str, Any]:
    return digit_graph(folder) | digits_with_features(folder)


def labelled_digits(folder: Path) -> dict[str, Any]:
    """With labels, and a split: a quarter to train on, a quarter to validate on, half to test."""
    path = folder / "digit-split.txt"
    path.write_text("".join(f"{id_} {_PARTS[n % 4]}\n" for n, id_ in enumerate(digits()[0])))
    return labelled_digits_without_split(folder) | {"split": str(path)}
