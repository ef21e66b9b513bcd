"""What learning nodes' classes and learning their numbers share: the split, and the answers."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Figures,
    Model,
    Selection,
    Tensor,
    Tensors,
    Term,
    Workspace,
)
from trainshed.contract.baselines import strongest
from trainshed.contract.file_options import NodePredictOptions
from trainshed.contract.graph_options import GraphOptions
from trainshed.data.epochs import PADDING
from trainshed.data.graphs.graph import Graph, save_arrays
from trainshed.data.lineage import report_seen
from trainshed.data.nodes.features import Features
from trainshed.data.nodes.labels import Labels, read_labels
from trainshed.data.nodes.numbers import Numbers, read_numbers
from trainshed.data.nodes.splits import Split, read_split
from trainshed.data.readers.inputs import input_of
from trainshed.errors import InputError
from trainshed.jobs.common.graph.class_lines import write_predictions
from trainshed.jobs.common.graph.graph_lineage import CLASSES_FILE, Ancestors
from trainshed.jobs.common.graph.label_blend import Known, LabelBlend, OutputsOf
from trainshed.jobs.common.graph.likelihoods import Likelihood
from trainshed.scoring.classes import ON_FEATURES, PROPAGATION, LabelPropagation
from trainshed.scoring.regression import LINEAR

log = logging.getLogger(__name__)
_KNOWN_FILE = "known.safetensors"
_NO_EDGES_NEEDED = "The edges may say nothing of the labels. Try fewer layers."
_REMEDIES = {
    PROPAGATION: "The edges tell more than the features. Try more layers, or no --features.",
    ON_FEATURES: _NO_EDGES_NEEDED,
    LINEAR: _NO_EDGES_NEEDED,
}
_REMEDIES_WITHOUT_FEATURES = {
    PROPAGATION: "Both have only the edges to go by. Give --features, or try more layers."
}


class LabelFiles:
    """Where a run's labels and their split come from."""

    def __init__(self, options: GraphOptions, ids: list[str], ancestors: Ancestors):
        self.options, self.ids, self.ancestors = options, ids, ancestors
        self.path = options.labels or options.data[0]

    @cached_property
    def labels(self) -> Labels:
        return read_labels(input_of(self.options, "labels"), self.ids)

    @cached_property
    def numbers(self) -> Numbers:
        return read_numbers(input_of(self.options, "labels"), self.ids)

    def of_task(self, task: str | None) -> Labels | Numbers | None:
        if task == "regression":
            return self.numbers
        return self.labels if task == "classes" else None

    def split(self, labelled: Array) -> Split | None:
        """None if the user leaves it to chance."""
        if not self.options.split:
            return None
        whole = read_split(input_of(self.options, "split"), self.ids)
        if lacking := np.setdiff1d(np.concatenate(whole), labelled).size:
            log.warning("%s: left out %d nodes with no label.", self.options.split, lacking)
        return whole


class NodeTargets(ABC):
    """After a first start, only training and scoring need more than the run's assets."""

    def __init__(self, files: LabelFiles, features: Features | None, workspace: Workspace):
        """`features` are the user's, and not any that stand in for them."""
        self._files, self._features, self._workspace = files, features, workspace
        self._record = json.loads(workspace.asset(CLASSES_FILE, self._save).read_bytes())
        if workspace.is_new:
            files.ancestors.keep_roles(self.split, self._labels)

    @property
    @abstractmethod
    def _labels(self) -> Labels | Numbers: ...

    @property
    @abstractmethod
    def _targets(self) -> Array:
        """[nodes of the graph, width]"""

    @property
    @abstractmethod
    def width(self) -> int:
        """Of the model's outputs."""

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @property
    @abstractmethod
    def _selection(self) -> Selection: ...

    @abstractmethod
    def _description(self) -> dict[str, Any]:
        """What the model's outputs mean, for the run's record."""

    @abstractmethod
    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def _score(self, outputs: Array, nodes: Array) -> dict[str, float]: ...

    @abstractmethod
    def _cheap_outputs(self, graph: Graph, asked: Array) -> Mapping[str, Array]:
        """Those of each baseline, by its name."""

    @abstractmethod
    def lines(
        self, ids: Iterable[str], outputs: Array, request: NodePredictOptions | None = None
    ) -> Iterator[str]:
        """A tab-separated line for each node. One whose outputs are nan has no answer."""

    @abstractmethod
    def write_saved_model(self, outputs: Array, folder: Path) -> None:
        """`outputs` are those of every node."""

    def figures(self, outputs_of: OutputsOf) -> Figures:
        return Figures()

    def _save(self, path: Path) -> None:
        files, drawn = self._files, {}
        if not files.options.split:  # kept, so that other labels are never tested on training nodes
            train, val, _ = files.ancestors.split_nodes(self._labels.nodes)
            drawn = {"train": train.tolist(), "val": val.tolist()}
        self._record = drawn
        path.write_text(json.dumps(self._description() | drawn, ensure_ascii=False), "utf-8")

    @cached_property
    def split(self) -> Split:
        """The labelled nodes of each part. One that the model has learnt is never scored."""
        files, labelled = self._files, self._labels.nodes
        if (whole := files.split(labelled)) is None:
            train, val = self._parts_at_first()
            whole = Split(train, val, np.setdiff1d(labelled, np.union1d(train, val)))
        train, val, test = whole.among(labelled)
        scored = np.concatenate([val, test])
        may_be_other = bool(files.options.split) and not self._workspace.is_new  # as in `eval`
        seen = scored[files.ancestors.trained_nodes(scored, own_too=may_be_other)]
        report_seen(files.options.split or files.path, len(seen), len(scored), "nodes")
        split = Split(train, np.setdiff1d(val, seen), np.setdiff1d(test, seen))
        log.info("%d nodes to train on, %d to validate on and %d to test on.", *map(len, split))
        return split

    def _parts_at_first(self) -> tuple[Array, Array]:
        if "train" not in self._record:  # `eval` has other labels, and has set --split aside
            return self._files.ancestors.own_parts()
        return np.array(self._record["train"], np.int64), np.array(self._record["val"], np.int64)

    @cached_property
    def train(self) -> Array:
        if not self.split.train.size:
            path = self._files.options.split or self._files.path
            raise InputError(path, "no labelled node is left to train on", "Mark some as train")
        return self.split.train

    def batch(self, nodes: Array) -> Batch:
        """`targets` and `mask` for rows of the graph, which may be PADDING."""
        mask = nodes != PADDING
        targets = np.where(mask[:, None], self._targets[nodes], 0)
        return {"targets": targets.astype(np.float32), "mask": mask.astype(np.float32)}

    def loss(self, outputs: Tensor, batch: Tensors) -> Term:
        each = self._losses(outputs, batch["targets"])
        return Term(tf.reduce_sum(each * batch["mask"][:, None]), tf.reduce_sum(batch["mask"]))

    def selection(self, unblended: Callable[[Model, Array], Array] | None) -> Selection | None:
        """A run that blends selects by the model's own outputs, which take less time."""
        if not self.split.val.size:
            return None
        if not unblended:
            return self._selection
        return replace(
            self._selection, scores=lambda model: self.scores(partial(unblended, model), ["val"])
        )

    def scores(
        self, outputs_of: OutputsOf, parts: Iterable[str] = ("val", "test")
    ) -> dict[str, float]:
        scores: dict[str, float] = {}
        for part in parts:
            if (nodes := getattr(self.split, part)).size:
                found = self._score(outputs_of(nodes).astype(np.float64), nodes)
                scores |= {f"{part}_{name}": value for name, value in found.items()}
        return scores

    def baselines(self, graph: Graph) -> dict[str, Baseline]:
        if not (asked := np.union1d(self.split.val, self.split.test)).size:
            return {}

        def scores(found: Array) -> dict[str, float]:
            return self.scores(lambda nodes: found[asked.searchsorted(nodes)])

        return self._strongest({n: scores(o) for n, o in self._cheap_outputs(graph, asked).items()})

    def _strongest(self, methods: Mapping[str, Mapping[str, float]]) -> dict[str, Baseline]:
        remedies = _REMEDIES if self._features is not None else _REMEDIES_WITHOUT_FEATURES
        best = strongest(methods)
        return {m: replace(b, remedy=remedies.get(b.name, b.remedy)) for m, b in best.items()}

    def write_predictions(self, outputs: Array, folder: Path) -> None:
        """`outputs` are those of every node."""
        write_predictions(folder, self.lines(self._files.ids, outputs))

    def blend(self, graph: Graph, features: Features | None = None) -> LabelBlend | None:
        """None without nodes to validate on. A first start keeps the labels that it needs."""

        def save(path: Path) -> None:
            train, val, targets = self.train, self.split.val, self._targets
            val, val_targets = Known(val, targets[val]).to_fit()
            save_arrays(path, train=train, targets=targets[train], val=val, val_targets=val_targets)

        kept = load_file(self._workspace.asset(_KNOWN_FILE, save))
        train, val = Known(kept["train"], kept["targets"]), Known(kept["val"], kept["val_targets"])
        return LabelBlend(graph, train, val, self.likelihood, features) if len(val.nodes) else None

    def blends(self, asked: bool | None, graph: Graph) -> bool:
        """By default it does, unless that would take long."""
        return LabelPropagation.is_cheap(graph, self.width) if asked is None else asked
