"""A run's rows: those to train on, to validate on and to test on."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

import trainshed
from trainshed import files
from trainshed.contract import Array, Workspace
from trainshed.contract.file_options import FileOptions
from trainshed.data import lineage
from trainshed.data.lineage import NEW, TRAIN, VALID, Lineage
from trainshed.data.randomness import generator
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.table import Table
from trainshed.data.readers.tables import each_table, is_read_whole
from trainshed.data.readers.text_files import expand, one_file
from trainshed.data.text.seen_text import RowKeys, row_keys
from trainshed.data.text.token_cache import cached_arrays
from trainshed.errors import InputError, UsageError, suggestion
from trainshed.jobs.common.inspection import Counts
from trainshed.jobs.common.text.ancestors import keep_lineage, lineage_for_valid
from trainshed.jobs.common.text.labelled.options import (
    FinetuneOptions,
    TableOptions,
    column_flags,
    weights_by_label,
)
from trainshed.jobs.common.text.labelled.rows import (
    UNLABELLED,
    Rows,
    labelled_rows,
    read_index,
    table_blocks,
)
from trainshed.jobs.common.text.labelled.task import FILE, Blocks, Task
from trainshed.jobs.common.text.pretrained import fitted

log = logging.getLogger(__name__)
Own = TypeVar("Own", bound=TableOptions)
OwnFinetuning = TypeVar("OwnFinetuning", bound=FinetuneOptions)


def stratified_share(labels: Array, share: float, seed: int, at_least_one: bool) -> Array:
    """That share of each class, but never its last row."""
    order = generator(seed, "valid").permutation(len(labels))
    classes = [order[labels[order] == label] for label in np.unique(labels[labels != UNLABELLED])]
    held = [rows[: min(round(share * len(rows)), len(rows) - 1)] for rows in classes]
    if any(map(len, held)):
        return np.concatenate(held)
    return max(classes, key=len, default=order)[: int(at_least_one)]


class Splits(Generic[Own]):
    def __init__(
        self,
        options: Own,
        workspace: Workspace,
        find_task: Callable[[Blocks, Own], Task],
        titles: Iterable[str] = (),  # which show that a first row is a header
    ):
        self.options, self._workspace, self._cache = options, workspace, workspace.cache
        self._read: dict[Input, list[Table]] = {}
        self._titles, self._asked = list(titles), getattr(options, "task", None)
        if workspace.is_new and options.valid and options.valid_index:
            raise UsageError("--valid and --valid-index both say what to validate on. Give one.")

        def write_task(path: Path) -> None:
            find_task(partial(self._blocks, self._sources("data")[0]), options).save(path)

        self.task = Task.load(workspace.asset(FILE, write_task))
        self._asked = self.task.kind
        keep_lineage(options, workspace, self.added_to)

    def _sources(self, name: str) -> list[Input]:
        return each_table(inputs_of(self.options, name))

    def _blocks(self, source: Input) -> Iterable[Table]:
        """Of a table of --data. The first is asked for several times, so a small one is kept."""
        if source not in self._read:
            names = [*column_flags(self.options).values(), *self._titles]
            blocks = table_blocks(source, self.options.header, names, self._asked)
            if self._read or not is_read_whole(source):
                return blocks
            self._read[source] = list(blocks)
        return self._read[source]

    def _rows(self, name: str, tables: Iterable[Iterable[Table]]) -> Rows:
        how = {n: getattr(self.options, n) for n in (*FileOptions.model_fields, "header")}
        how |= column_flags(self.options)
        read = [  # a file's name and folder can add to what it means
            [(path, files.input_sha256(path)) for path in s.paths] for s in self._sources(name)
        ]
        identity = files.digest(trainshed.__version__, name, read, how, self.task)
        return labelled_rows(tables, self.task, self._cache, identity)

    @cached_property
    def rows(self) -> Rows:
        """All of --data."""
        o, rows = self.options, self._rows("data", map(self._blocks, self._sources("data")))
        if len(rows) % o.copies:
            raise UsageError(f"--copies {o.copies} does not divide the {len(rows)} rows of --data.")
        return rows

    def _given(self, name: str) -> Rows:
        header, task = self.options.header, self.task
        tables = (table_blocks(source, header, task.header, task) for source in self._sources(name))
        return self._rows(name, tables).labelled(getattr(self.options, name))

    @cached_property
    def _given_valid(self) -> Rows:
        return self._given("valid")

    def _held_among(self, numbers: Array, at_least_one: bool = True) -> Array:
        """Which of these rows to validate on. Each stands for its variants under --copies."""
        o, rows = self.options, self.rows
        if not self.task.holds_out:
            return numbers[:0]
        if o.valid_index:
            named = read_index(one_file(o.valid_index), len(rows)) % (len(rows) // o.copies)
            return np.intersect1d(named, numbers)
        labels, share = rows.first_labels[numbers], (o.valid_share, o.seed, at_least_one)
        if self.task.kind != "match":
            return numbers[stratified_share(labels, *share)]
        # All of a query's pairs go together, or the score would be of queries that were learnt.
        whole = numbers[labels != UNLABELLED]
        distinct, queries = np.unique(
            row_keys(r[:1] for r in rows.pick(whole)), return_inverse=True
        )
        return np.asarray(
            whole[np.isin(queries, stratified_share(np.zeros(len(distinct)), *share))]
        )

    def _roles_by_position(self) -> Array:
        """The split of a run of 0.2.0 or before, which knew neither copies nor ancestors."""
        originals = np.arange(len(self.rows) // self.options.copies)
        roles = np.where(np.isin(originals, self._held_among(originals)), VALID, TRAIN)
        return np.tile(roles, self.options.copies)

    def _roles_by_content(self, keys: RowKeys, before: Lineage) -> Array:
        o, name, known = self.options, self.options.data[0], keys.roles(before)
        if not self.task.holds_out:
            return np.full(len(known), TRAIN)
        labels = self.rows.first_labels
        is_labelled = labels != UNLABELLED
        trained, held = (int(np.sum(is_labelled & (known == role))) for role in (TRAIN, VALID))
        lineage.report_kept(name, trained, held, int(is_labelled.sum()), "rows")
        # A language model's last tenth can hold whole classes, which still have to be learnt.
        known[~is_labelled | ~np.isin(labels, labels[known != VALID])] = NEW
        if not (before.is_complete or o.valid_index):
            known[known == NEW] = TRAIN
        unique = np.where(is_labelled, keys.keys, np.arange(len(labels), dtype=np.uint64))

        def of_variants(roles: Array) -> Array:
            return np.asarray(roles.reshape(o.copies, -1).max(axis=0))

        originals = unique[: len(unique) // o.copies]
        choose = partial(self._held_among, at_least_one=not known.any())
        roles = np.tile(lineage.split(originals, of_variants(known), choose), o.copies)
        while True:  # one row's variant can be a copy of another's
            shared = np.tile(
                of_variants(Lineage().including(unique, roles).roles(unique)), o.copies
            )
            if np.array_equal(shared, roles):
                break
            roles = shared
        if o.valid_index:
            named = self._held_among(np.arange(len(originals)))
            if not is_labelled[named].any():
                raise InputError(o.valid_index, "it names no labelled row", "List some that are")
            seen = int(np.sum(roles[named] == TRAIN))
            lineage.report_seen(o.valid_index, seen, len(named), "rows")
        return roles

    def added_to(self, before: Lineage) -> Lineage:
        """With the roles that this run gives its rows."""
        keys = RowKeys.of(self.rows)
        is_old = self.options.reading < 3
        roles = self._roles_by_position() if is_old else self._roles_by_content(keys, before)
        own = keys.added_to(before, np.where(self.rows.first_labels == UNLABELLED, NEW, roles))
        return RowKeys.of(self._given_valid).added_to(own, VALID) if self.options.valid else own

    @cached_property
    def _lineage(self) -> Lineage | None:
        return Lineage.load(self._workspace.assets)

    @cached_property
    def _is_held(self) -> Array:
        o, rows = self.options, self.rows
        if self._lineage is None:
            is_held = self._roles_by_position() == VALID
        else:
            identity = files.digest(rows.identity, "keys")
            [keys] = cached_arrays(self._cache, identity, [np.uint64], lambda: [[row_keys(rows)]])
            is_held = (self._lineage.roles(keys) == VALID) & (rows.first_labels != UNLABELLED)
        if is_held.all():
            problem = "no row is left to train on"
            raise InputError(o.valid_index or o.data[0], problem, "Hold out fewer, or give more")
        return np.asarray(is_held)

    @cached_property
    def train(self) -> Rows:
        return self.rows.pick(np.flatnonzero(~self._is_held)).labelled(self.options.data[0])

    @cached_property
    def valid(self) -> Rows:
        """It is empty if every row has been trained on."""
        o = self.options
        if not o.valid:
            held = self.rows.pick(np.flatnonzero(self._is_held))
            return held if self._lineage else held.labelled(o.valid_index or o.data[0])
        return _unseen(self._given_valid, lineage_for_valid(o, self._workspace), o.valid)

    @cached_property
    def scored(self) -> dict[str, Rows]:
        """The parts that have rows, by the word that their scores start with."""
        parts, path = {"val": self.valid}, self.options.test
        if path and _is_there(path):  # a run is also scored on other data, where this is not
            parts["test"] = _unseen(self._given("test"), self._lineage or Lineage(), path)
        return {name: rows for name, rows in parts.items() if len(rows)}

    def counts(self) -> Counts:
        """For `inspect`."""
        rows = len(self.train) + len(self.scored.get("val", ())) * self.task.holds_out
        return {"rows": rows} | ({"classes": len(self.task.classes)} if self.task.classes else {})


def _is_there(pattern: str) -> bool:
    with suppress(InputError):
        return bool(expand(pattern))
    return False


def _unseen(rows: Rows, known: Lineage, name: str) -> Rows:
    is_seen = RowKeys.of(rows).roles(known) == TRAIN
    lineage.report_seen(name, int(is_seen.sum()), len(is_seen), "rows")
    return rows.pick(np.flatnonzero(~is_seen))


class Dataset(Splits[OwnFinetuning]):
    """For a head. It fits the options that depend on the labels."""

    def __init__(self, options: OwnFinetuning, workspace: Workspace):
        super().__init__(options, workspace, Task.find)
        task = self.task
        suited = {"task": task.name, "select_by": "accuracy" if task.classes else "loss"}
        if task.kind == "pair":
            suited["pair_head"] = "symmetric" if task.symmetric else "ordered"
        if task.is_multilabel or task.is_skewed:  # accuracy would reward ignoring a rare class
            suited["select_by"] = "f1"
        if task.rarest_share < options.weighted_below and "class_weights" in workspace.unset:
            log.info("A class is rare, so --class-weights is balanced and F1 picks the best model.")
            suited["class_weights"] = "balanced"
        self.options = fitted(options, workspace, suited)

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
        return np.asarray(weights * counts.sum() / (weights * counts).sum(), np.float32)


def inspect(options: FinetuneOptions, workspace: Workspace) -> Counts:
    data = Dataset(options, workspace)
    _ = data.class_weights
    return data.counts()


def recovered_lineage(options: FinetuneOptions, workspace: Workspace, before: Lineage) -> Lineage:
    """Of a run that kept none. `workspace` holds its export."""
    return Dataset(options, workspace).added_to(before)
