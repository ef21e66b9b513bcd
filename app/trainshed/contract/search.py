"""What `neighbors` and `recommend` ask of a job, and what they search."""

from dataclasses import dataclass
from typing import Any

from trainshed.contract.job import Array


@dataclass(frozen=True)
class SearchRequest:
    for_links: bool  # the likeliest new links, or else the most similar nodes
    relation: str | None = None
    new_nodes: Any = None  # of the spec's `predict_options`: the file whose nodes ask


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """A pair's score is its asker's row of `queries` times its other end's row of `candidates`."""

    askers: list[str]
    queries: Array
    ids: list[str]
    candidates: Array
    left_out: Any  # a SciPy CSR array of the askers by `ids`
    relations: tuple[tuple[str, str], ...] = ()  # pairs of types, where ids are like `user:7`
