"""Repeatable TensorFlow training for language models and graph embeddings."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from trainshed.api.public import *  # noqa: F403
else:  # imported on first use, so that a command loads only what it needs

    def __getattr__(name: str) -> Any:
        if name == "__all__" or name[:1].isupper() or name in ("train", "load", "verify", "option"):
            return getattr(importlib.import_module("trainshed.api.public"), name)
        raise AttributeError(f"module 'trainshed' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
