from functools import cached_property
from pathlib import Path

import numpy as np

from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Model,
    Param,
    Tensor,
    Tensors,
    Terms,
    Workspace,
)
from trainshed.data.alias import AliasSampler
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graph import Graph
from trainshed.data.graph_files import read_graph
from trainshed.data.node_ids import load_ids, save_ids
from trainshed.data.randomness import key, streams
from trainshed.data.walk_corpus import WalkCorpus
from trainshed.data.walks import random_walks
from trainshed.formats.vectors import IDS_FILE, write_matrix, write_vectors
from trainshed.jobs.common.node_vectors import LabelProbe, show_neighbors
from trainshed.jobs.deepwalk.options import DeepwalkOptions
from trainshed.nn.skipgram import safe_batch_size, skipgram_parameters, walk_loss


class Deepwalk:
    refreshes_export = True

    def __init__(self, options: DeepwalkOptions, workspace: Workspace):
        self.options = options
        self.ids = load_ids(
            workspace.asset(IDS_FILE, lambda path: save_ids(path, self._source.ids))
        )
        self.probe = LabelProbe(options.labels, self.ids)
        if "batch_size" in workspace.undecided:
            safe = safe_batch_size(self._visits, options.walk_length, options.batch_size)
            self.options = options.replace(batch_size=safe)

    @cached_property
    def _source(self) -> Graph | WalkCorpus:
        o = self.options
        if o.format == "walks":
            return WalkCorpus(o.data, o.walk_length)
        return read_graph(o.data, o.format, o.directed)

    @cached_property
    def _visits(self) -> Array:
        """How often walks come to each node, up to a factor."""
        return self._source.in_weights if isinstance(self._source, Graph) else self._source.counts

    @cached_property
    def _noise(self) -> AliasSampler:
        return AliasSampler(self._visits**self.options.noise_exponent)

    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(self.epoch_size(), self.options)

    def parameters(self) -> dict[str, Param]:
        return skipgram_parameters(len(self.ids), self.options.dim)

    def epoch_size(self) -> int:
        _ = self.probe.labels  # a bad file should stop the run now, not at its end
        source = self._source
        return source.nodes * self.options.walks if isinstance(source, Graph) else len(source)

    def batches(self, first_step: int, count: int, shard: int) -> Batch:
        o, numbers = self.options, self._epochs.block(first_step, count, shard)
        serials = self._epochs.serials(first_step, count, shard)
        if isinstance(self._source, Graph):
            starts = np.where(numbers == PADDING, PADDING, numbers % len(self.ids))
            chances = streams(key(o.seed, "walks"), serials)
            walks = random_walks(self._source, starts, chances, o.walk_length, o.p, o.q)
        else:
            walks = self._source.walks(numbers)
        negatives = self._noise.draw(streams(key(o.seed, "noise"), serials), o.shared_negatives)
        negatives[numbers == PADDING] = PADDING
        return {"vectors": walks, "contexts": np.concatenate([walks, negatives], axis=-1)}

    def batch(self, step: int, shard: int) -> Batch:
        return {name: block[0] for name, block in self.batches(step, 1, shard).items()}

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        o, is_node = self.options, batch["vectors"] != PADDING
        return {
            "loss": walk_loss(params["vectors"], params["contexts"], is_node, o.window, o.negatives)
        }

    def evaluate(self, model: Model) -> dict[str, float]:
        return self.probe.scores(model.slices("vectors"))

    def baselines(self) -> dict[str, Baseline]:
        return self.probe.baselines()

    def export(self, model: Model, folder: Path) -> None:
        write_vectors(folder, self.ids, model.slices("vectors"))
        write_matrix(folder / "contexts.npy", len(self.ids), model.slices("contexts"))

    def showcase(self, model: Model) -> str:
        return show_neighbors(self.ids, model.slices("vectors"))
