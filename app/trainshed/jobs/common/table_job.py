"""What the jobs that look up a vector for each node share. Their steps are short, and are fused."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

from trainshed.contract import Array, Batch, Model
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.epochs import Epochs
from trainshed.jobs.common.node_vectors import EmbedsNodes


class TableJob(EmbedsNodes):
    options: GraphOptions

    @abstractmethod
    def _examples(self) -> int:
        """How many an epoch has."""

    @abstractmethod
    def batches(self, first_step: int, count: int, shard: int) -> Batch: ...

    def vectors(self, model: Model) -> Iterator[Array]:
        return model.slices("vectors")

    @cached_property
    def epochs(self) -> Epochs:
        return Epochs(self.epoch_size(), self.options)

    def epoch_size(self) -> int:
        self.nodes.check()
        return self._examples()

    def batch(self, step: int, shard: int) -> Batch:
        return {name: block[0] for name, block in self.batches(step, 1, shard).items()}
