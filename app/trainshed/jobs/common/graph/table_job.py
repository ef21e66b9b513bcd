"""What the jobs that look up a vector for each node share. Their steps are short, and are fused."""

import hashlib
import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from trainshed.activity import doing
from trainshed.contract import Array, Batch, Model, Workspace
from trainshed.contract.graph_options import TableOptions
from trainshed.data import portable
from trainshed.data.epochs import Epochs
from trainshed.errors import UsageError
from trainshed.jobs.common.graph.graph_job import GraphJob
from trainshed.jobs.common.graph.node_search import LinkFunction
from trainshed.jobs.common.graph.propagation import refined, smoothed, spectral_guess

log = logging.getLogger(__name__)
_FIRST_LENGTH = 2.0  # of a spectral guess
_MOST_REFINED = 1 << 26  # numbers in a table; refining holds about five such in memory


class TableJob(GraphJob):
    options: TableOptions

    def __init__(self, options: TableOptions, workspace: Workspace):
        super().__init__(options, workspace)
        self._last_refined: tuple[bytes, Array] | None = None
        if "refine" in workspace.unset and options.refine:
            if options.shapes_its_export:
                self.options = options.replace(refine=0)
            elif len(self.ids) * options.dim > _MOST_REFINED:
                log.info("The embeddings are too many to refine in memory. --refine 32 does it.")
                self.options = options.replace(refine=0)
        elif options.refine and options.shapes_its_export:
            raise UsageError("--refine replaces --smooth and --normalize. Leave those out.")

    @abstractmethod
    def _examples(self) -> int:
        """How many an epoch has."""

    @abstractmethod
    def batches(self, first_step: int, count: int, shard: int) -> Batch: ...

    def initial_values(self) -> Iterable[tuple[str, Array]]:
        o, params = self.options, self.parameters()
        if o.init or not o.spectral:
            return super().initial_values()
        widths = {name: param.shape[1] for name, param in params.items() if param.shape[1:]}
        guesses = {
            width: _FIRST_LENGTH * spectral_guess(self.graph, width, o.spectral, o.seed)
            for width in {*widths.values()}
        }
        return [(name, guesses[width]) for name, width in widths.items()]

    def _trained_vectors(self, model: Model) -> Iterator[Array]:
        return model.slices("vectors")

    def _contexts(self, model: Model) -> Iterator[Array]:
        return model.slices("contexts")

    def vectors(self, model: Model) -> Iterator[Array]:
        if self.options.refine:
            return iter([self._refined(model)])
        if not self.options.smooth:
            return self._trained_vectors(model)
        whole = np.concatenate(list(self._trained_vectors(model)))
        return iter([smoothed(whole, self.graph, self.options.smooth)])

    def _refined(self, model: Model) -> Array:
        """The export, the scores and the summary each ask for them."""
        sides, digest = (self._trained_vectors, self._contexts), hashlib.sha256()
        for rows in (rows for side in sides for rows in side(model)):
            digest.update(np.ascontiguousarray(rows).data)
        if not self._last_refined or self._last_refined[0] != digest.digest():
            self._last_refined = None
            tables = (np.concatenate(list(side(model))) for side in sides)
            with doing("Refining the embeddings"):
                vectors = refined(tables, self.graph, self.options.refine)
            self._last_refined = digest.digest(), vectors
        return self._last_refined[1]

    def _against_noise(
        self,
        model: Model,
        sources: Sequence[str],
        targets: Sequence[str],
        *,
        source_bias: str | None = None,
        target_bias: str | None = None,
    ) -> LinkFunction:
        """The mean product of these tables' rows is the log odds of a link against a negative.

        Adding the logs of how often each end is drawn makes that the link's own log probability.
        """

        def side(tables: Sequence[str], bias: str | None, is_source: bool) -> Iterator[Array]:
            graph = self.graph
            counts = np.asarray(graph.matrix().sum(axis=int(is_source), dtype=np.float64))
            logs = portable.log(np.maximum(counts, counts[counts > 0].min() / 2))
            logs *= 1 if is_source else self.options.noise_exponent
            logs += model.read(bias) / len(tables) if bias else 0
            scale = 1 / len(tables) if is_source else 1
            ends = np.column_stack([logs, np.ones(len(logs))][:: 1 if is_source else -1])
            done = 0
            for rows in side_by_side(model, tables):
                yield np.hstack([scale * rows, ends[done : done + len(rows)]], dtype=np.float32)
                done += len(rows)

        return LinkFunction(
            lambda: side(sources, source_bias, True), lambda: side(targets, target_bias, False)
        )

    @cached_property
    def epochs(self) -> Epochs:
        return Epochs(self.epoch_size(), self.options)

    def epoch_size(self) -> int:
        self.check_scored_inputs()
        return self._examples()

    def batch(self, step: int, shard: int) -> Batch:
        return {name: block[0] for name, block in self.batches(step, 1, shard).items()}


def side_by_side(model: Model, tables: Sequence[str]) -> Iterator[Array]:
    """Slices of several tables' rows."""
    done = 0
    for first in model.slices(tables[0]):
        rows = done + np.arange(len(first))
        yield np.hstack([first, *(model.rows(name, rows) for name in tables[1:])])
        done += len(first)
