"""A run's tables: what to train on, what to validate on, and how much each class weighs."""

import logging
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import trainshed
from trainshed import files
from trainshed.contract import Array, Workspace
from trainshed.contract.file_options import FileOptions
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.table import Table
from trainshed.data.readers.tables import each_table, is_read_whole
from trainshed.data.readers.text_files import one_file
from trainshed.errors import InputError, UsageError, suggestion
from trainshed.jobs.gpt_finetune.columns import ROLES
from trainshed.jobs.gpt_finetune.options import GptFinetuneOptions, weights_by_label
from trainshed.jobs.gpt_finetune.rows import (
    Rows,
    labelled_rows,
    read_index,
    stratified_share,
    table_blocks,
)
from trainshed.jobs.gpt_finetune.task import Task

log = logging.getLogger(__name__)


class Dataset:
    def __init__(self, options: GptFinetuneOptions, workspace: Workspace):
        self.options, self._cache = options, workspace.cache
        self._read: dict[Input, list[Table]] = {}
        if workspace.unset and options.valid and options.valid_index:
            raise UsageError("--valid and --valid-index both say what to validate on. Give one.")
        path = workspace.asset("task.json", self._write_task)
        self.task = task = Task.load(path)
        suited: dict[str, str | int] = {"task": task.kind, "select_by": "accuracy"}
        if options.init:  # a large model's padding costs more than compiling does
            suited["buckets"] = 6
        if task.kind == "pair":
            suited["pair_head"] = "symmetric" if task.symmetric else "ordered"
        if task.kind == "lm":
            suited["select_by"] = "loss"
        elif task.is_multilabel:
            suited["select_by"] = "f1"
        elif task.is_skewed:  # where accuracy would reward ignoring the rare class
            suited |= {"select_by": "f1", "class_weights": "balanced"}
        unset = {name: v for name, v in suited.items() if name in workspace.unset}
        if "class_weights" in unset:
            log.info("A class is rare, so --class-weights is balanced and F1 picks the best model.")
        self.options = options.replace(**unset)

    def _write_task(self, path: Path) -> None:
        Task.find(partial(self._blocks, self._sources("data")[0]), self.options).save(path)

    def _sources(self, name: str) -> list[Input]:
        return each_table(inputs_of(self.options, name))

    def _blocks(self, source: Input) -> Iterable[Table]:
        """Of a table of --data. The first is asked for several times, so a small one is kept."""
        if source not in self._read:
            o = self.options
            blocks = table_blocks(source, o.header, [getattr(o, role) for role in ROLES], o.task)
            if self._read or not is_read_whole(source):
                return blocks
            self._read[source] = list(blocks)
        return self._read[source]

    def _rows(self, name: str, tables: Iterable[Iterable[Table]]) -> Rows:
        how = {n: getattr(self.options, n) for n in (*FileOptions.model_fields, *ROLES, "header")}
        read = [  # a file's name and folder can add to what it means
            [(path, files.input_sha256(path)) for path in s.paths] for s in self._sources(name)
        ]
        identity = files.digest(trainshed.__version__, name, read, how, self.task)
        return labelled_rows(tables, self.task, self._cache, identity)

    @cached_property
    def _parts(self) -> tuple[Rows, Rows]:
        """The rows of --data to train on, and those held out."""
        o, rows = self.options, self._rows("data", map(self._blocks, self._sources("data")))
        originals, extra = divmod(len(rows), o.copies)
        if extra:
            raise UsageError(f"--copies {o.copies} does not divide the {len(rows)} rows of --data.")
        if not self.task.holds_out:
            held = np.empty(0, int)
        elif o.valid_index:
            held = read_index(one_file(o.valid_index), len(rows)) % originals
        else:
            held = stratified_share(rows.first_labels[:originals], o.valid_share, o.seed)
        is_held = np.isin(np.arange(len(rows)) % originals, held)
        if is_held.all():
            problem = "no row is left to train on"
            raise InputError(o.valid_index or o.data[0], problem, "Hold out fewer, or give more")
        return rows.pick(np.flatnonzero(~is_held)), rows.pick(np.flatnonzero(is_held))

    @cached_property
    def train(self) -> Rows:
        return self._parts[0].labelled(self.options.data[0])

    @cached_property
    def valid(self) -> Rows:
        o = self.options
        if not o.valid:
            return self._parts[1].labelled(o.valid_index or o.data[0])
        tables = (
            table_blocks(s, o.header, self.task.header, self.task) for s in self._sources("valid")
        )
        return self._rows("valid", tables).labelled(o.valid)

    @cached_property
    def class_weights(self) -> Array:
        """Their mean over the training rows is 1, so they leave the loss's scale alone."""
        classes, asked = list(self.task.classes), self.options.class_weights
        if self.task.is_multilabel and asked != "none":
            raise UsageError("--class-weights needs one label a row. Leave it out.")
        counts = np.bincount(self.train.first_labels, minlength=len(classes))
        weights = 1 / np.maximum(counts, 1) if asked == "balanced" else np.ones(len(counts))
        for label, weight in weights_by_label(asked).items():
            if label not in classes:
                hint = suggestion(label, classes)
                raise UsageError(f"--class-weights: there is no class {label!r}.{hint}")
            weights[classes.index(label)] = weight
        return np.asarray(weights * counts.sum() / (weights @ counts), np.float32)
