"""Reads tables, and lines that start with their label, into rows of texts and their labels."""

import hashlib
import itertools
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainshed.contract import Array
from trainshed.data.readers import tables as table_files
from trainshed.data.readers.inputs import Input, inputs_of
from trainshed.data.readers.records import has_records
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import each_table, read_prose_blocks
from trainshed.data.readers.text_files import first_bytes, read_chunks, read_lines
from trainshed.data.text.text_store import TextStore, as_bytes
from trainshed.data.text.token_cache import cached_arrays
from trainshed.errors import InputError
from trainshed.jobs.common.text.labelled.options import TablePredictOptions, column_flags
from trainshed.jobs.common.text.labelled.task import Columns, Task, chosen_columns, named_columns

log = logging.getLogger(__name__)
UNLABELLED = -1
_LONGEST = 1 << 16  # characters of a cell that a tokenizer learns from
_PREDICTED_AT_ONCE = 20_000  # rows
_HEADER = {"auto": None, "yes": True, "no": False}
_FASTTEXT = re.compile(r"(?<!\S)__label__([^\s,;|]+)(?: ,)?(?!\S)")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|合计|合計|итого)?:?", re.IGNORECASE)
_LINE = re.compile(r"([^\s,;|]+) +([^\t]*)")
_TREC, _NUMBERED = re.compile(r"[A-Z]+:[a-z]+"), re.compile(r"[-+]?\d{1,3}")


@dataclass(frozen=True)
class Rows:
    store: TextStore  # for each row: its text, then its pair or its options, then negatives
    numbers: Array  # of these rows in the store
    labels: Array  # a class's number, a 0 or 1 for each class, or a float that may be NaN

    @classmethod
    def of(cls, texts: list[list[str]], labels: Array) -> "Rows":
        return cls(TextStore.of(*as_bytes(texts), len(texts)), np.arange(len(texts)), labels)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[list[str]]:
        return map(self.store.row, self.numbers)

    def pick(self, numbers: Array | slice) -> "Rows":
        return Rows(self.store, self.numbers[numbers], self.labels[numbers])

    @property
    def texts(self) -> list[list[str]]:
        return list(self)

    def blocks(self, size: int) -> Iterator[list[list[str]]]:
        return (self.pick(slice(first, first + size)).texts for first in range(0, len(self), size))

    @property
    def identity(self) -> str | None:
        """Of the texts, if they are in the cache."""
        return (
            self.store.identity
            and self.store.identity + hashlib.sha256(self.numbers.tobytes()).hexdigest()
        )

    @property
    def first_labels(self) -> Array:
        """One class for each row, or UNLABELLED."""
        if self.labels.dtype.kind == "f":
            return np.where(np.isnan(self.labels), UNLABELLED, 0)
        if self.labels.ndim == 1:
            return self.labels
        return np.where(self.labels[:, 0] == UNLABELLED, UNLABELLED, self.labels.argmax(axis=1))

    def labelled(self, name: str) -> "Rows":
        kept = np.flatnonzero(self.first_labels != UNLABELLED)
        if not kept.size:
            raise InputError(name, "no row of this part has a label", "Give more labelled rows")
        if len(kept) < len(self):
            log.warning("%s: left out %d rows with no label.", name, len(self) - len(kept))
        return self.pick(kept)

    def chunks(self) -> Iterator[str]:
        """The text, for a tokenizer to train on."""
        for block in self.blocks(10_000):
            yield "\n".join(text[:_LONGEST] for row in block for text in row)


def table_blocks(
    source: Input,
    header: str,
    names: Sequence[str | None],
    task: Task | str | None = None,
    *,
    keep_empty: bool = False,
) -> Iterator[Table]:
    """`names` are column flags' values or a known header, which show that a first row is one.

    `task` is the run's or, before it has one, what --task says.
    """
    kind, classes = (task.kind, task.classes) if isinstance(task, Task) else (task, {})
    if starts_with_labels(source, kind, classes):
        return labelled_line_blocks(source)
    return read_prose_blocks(source, _HEADER[header], _words(names), keep_empty=keep_empty)


def _words(names: Sequence[str | None]) -> list[str]:
    return [word.strip() for name in names if name for word in name.split(",")]


def labelled_rows(
    tables: Iterable[Iterable[Table]], task: Task, cache: Path, identity: str
) -> Rows:
    """`tables` gives each one's blocks. They are read only if the cache lacks `identity`."""

    def read() -> Iterator[tuple[Array, Array, Array]]:
        for blocks in tables:
            columns, total = None, 0.0
            for table in blocks:
                columns = columns or task.chosen_in(table) or task.columns_in(table)
                if not columns or len(columns.label) != len(task.columns.label):
                    problem = "its columns or labels are not those of the training table"
                    raise InputError(
                        table.path, problem, "Give both tables the same header and classes"
                    )
                texts, labels = _texts(table, columns), _labels(table, columns, task)
                if task.spread and len(table):
                    total += float(np.nansum(labels, dtype=float))
                    _require_no_total(table, texts[-1], float(labels[-1]), total)
                yield *as_bytes(texts), labels

    types = np.uint8, np.int64, np.float32 if task.spread else np.int32
    content, lengths, labels = cached_arrays(cache, identity, types, read)
    labels = labels.reshape(-1, len(task.classes)) if task.is_multilabel else labels
    return Rows(
        TextStore.of(content, lengths, len(labels), identity), np.arange(len(labels)), labels
    )


def _require_no_total(table: Table, texts: list[str], last: float, total: float) -> None:
    """A spreadsheet's last row of sums would set the scale of all the numbers."""
    is_named = _TOTAL.fullmatch("".join(texts))
    if is_named and last and math.isclose(2 * last, total, rel_tol=1e-3):
        problem = "its number is the sum of those above, so this is no example"
        raise table.error(len(table) - 1, problem, "Drop the line")


def _labels(table: Table, columns: Columns, task: Task) -> Array:
    if task.spread:
        return task.numbers_in(table, columns)
    if task.kind == "match":
        return np.array([0 if all(row[:2]) else UNLABELLED for row in _texts(table, columns)])
    if not columns.label:
        return np.zeros(len(table), np.int32)
    numbers = {label: number for number, label in enumerate(task.classes)}
    found = np.zeros((len(table), len(numbers)) if task.is_multilabel else len(table), np.int32)
    for row, own in enumerate(task.labels_in(table, columns)):
        if own is None:
            found[row] = UNLABELLED
        elif not {*own} <= numbers.keys() or (len(own) != 1 and not task.is_multilabel):
            label, known = ",".join(own), ", ".join(list(task.classes)[:20])
            raise table.error(row, f"{label!r} is no class", f"Use one of {known}")
        elif task.is_multilabel:
            found[row, [numbers[label] for label in own]] = 1
        else:
            found[row] = numbers[own[0]]
    return found


def rows_to_predict(request: TablePredictOptions, task: Task) -> Iterator[tuple[list[str], Rows]]:
    """Blocks of ids and rows, blank ones too. A row's id is its number, without --id-column."""
    numbers, name = map(str, itertools.count()), request.id_column
    for source in each_table(inputs_of(request, "data")):
        for table, columns in _tables_to_predict(source, request, task):
            for first in range(0, len(table), _PREDICTED_AT_ONCE):
                block = table.pick(slice(first, first + _PREDICTED_AT_ONCE))
                ids = (
                    block.column(block.resolve(name, "--id-column"))
                    if name
                    else list(itertools.islice(numbers, len(block)))
                )
                yield ids, Rows.of(_texts(block, columns), np.full(len(block), UNLABELLED))


def _tables_to_predict(
    source: Input, request: TablePredictOptions, task: Task
) -> Iterator[tuple[Table, Columns]]:
    own, flags = task.columns, column_flags(request)
    names = [*flags.values(), request.id_column, *task.header]
    blocks = table_blocks(source, request.header, names, task, keep_empty=True)
    table = next(blocks)
    named = chosen_columns(table, False) or named_columns(table, flags)
    columns = named if named.inputs else task.columns_in(table)
    could_be_lines = len(own.inputs) == 1 and not (
        table.header or named.inputs or request.id_column
    )
    if could_be_lines and (not columns or not columns.label) and _is_plain_text(table.path):
        return zip(_line_blocks(source), itertools.repeat(Columns((0,))))  # commas are the text's
    if not columns or _layout(columns) != _layout(own):
        wanted = {"pair": "--text and --text-pair", "choice": "--text and --choices"}
        remedy = f"Name them with {wanted.get(task.kind, '--text')}"
        raise InputError(table.path, "it lacks the columns that the model reads", remedy)
    return zip(itertools.chain([table], blocks), itertools.repeat(columns))


def _lines(source: Input) -> Iterator[tuple[int, str]]:
    """Each with its number."""
    is_large = not table_files.is_read_whole(source)
    chunks = read_chunks(source.only_path(), source.encoding, streamed=is_large, inner_returns=True)
    every = (line for chunk in chunks for line in chunk.removesuffix("\n").split("\n"))
    return enumerate(map(str.strip, every), 1)


def _line_blocks(source: Input) -> Iterator[Table]:
    remaining = _lines(source)
    while block := dict(itertools.islice(remaining, _PREDICTED_AT_ONCE)):
        yield Table.of_columns(source, None, [strings(list(block.values()))], block)


def _is_plain_text(path: Path) -> bool:
    return ".csv" not in path.suffixes and b"\t" not in first_bytes(path, 1 << 16)


def _layout(columns: Columns) -> tuple[bool, bool, int]:
    return bool(columns.text), bool(columns.text_pair), len(columns.choices)


def _texts(table: Table, columns: Columns) -> list[list[str]]:
    singles = ((n,) for n in (*columns.choices, *columns.negatives))
    groups = [columns.text, *filter(None, [columns.text_pair]), *singles]
    cells = {n: table.column(n) for n in columns.inputs}
    return [
        [" ".join(cells[n][row] for n in own).strip() for own in groups]
        for row in range(len(table))
    ]


def read_index(path: Path, rows: int) -> Array:
    """Row numbers from 0, as a .npy file or as text."""
    remedy = f"List row numbers from 0 to {rows - 1}, not counting the header"
    if first_bytes(path).startswith(b"\x93NUMPY"):
        try:
            numbers = np.load(path).ravel()
        except (ValueError, EOFError):
            raise InputError(path, "it is not a whole array of numbers", remedy) from None
        found = [(str(number), None) for number in numbers.tolist()]
        return _row_numbers(path, found, rows, remedy)
    lines = enumerate(read_lines(path), 1)
    words = [(word, line) for line, text in lines for word in re.findall(r"[^\s,;\[\]]+", text)]
    return _row_numbers(path, words, rows, remedy)


def _row_numbers(
    path: Path, words: Sequence[tuple[str, int | None]], rows: int, remedy: str
) -> Array:
    for word, line in words:
        if not re.fullmatch(r"\d{1,18}(\.0+)?", word) or float(word) >= rows:
            raise InputError(path, f"{word!r} is no row of the table", remedy, line)
    return np.array([int(float(word)) for word, _ in words], np.int64)


def starts_with_labels(source: Input, task: str | None, classes: Collection[str]) -> bool:
    """A run that has `classes` knows its labels. A new one may have to be told its `task`."""
    if (
        task in ("lm", "match")
        or source.literal
        or source.columns
        or has_records(source.path, source.reading)
    ):
        return False
    lines = list(map(str.strip, source.first_lines(1000)))
    if _FASTTEXT.search(lines[0]) and 2 * sum("\t" in line for line in lines) < len(lines):
        return True
    split = [(match[1], match[2]) for match in map(_LINE.fullmatch, lines) if match]
    labels = {label for label, _ in split}
    if len(split) < 0.9 * len(lines) or ".csv" in source.path.suffixes:
        return False
    if classes or all(map(_TREC.fullmatch, labels)):
        return not classes or labels <= {*classes}
    if not 2 <= len(labels) <= len(split) / 4:
        return False
    if all(map(_NUMBERED.fullmatch, labels)):
        return True
    words = {word.casefold() for _, text in split for word in text.split()}
    if len(labels) > 20 or any(label.casefold() in words for label in labels):
        return False
    if task is None:
        problem = f"each line starts with one of {', '.join(sorted(labels))}, which may be labels"
        raise InputError(source.path, problem, "Pass --task classify if they are, or --task lm")
    return True


def labelled_line_blocks(source: Input) -> Iterator[Table]:
    """fastText's several labels on a line become a list."""
    whole = table_files.is_read_whole(source)

    def lines() -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in _lines(source) if line)

    most_labels, remaining = max(len(_FASTTEXT.findall(line)) for _, line in lines()), lines()
    while block := dict(itertools.islice(remaining, None if whole else table_files.BLOCK_ROWS)):
        cells, texts = [], []
        for line in block.values():
            label, *text = line.split(maxsplit=1)
            own = _FASTTEXT.findall(line) if most_labels else [label]
            cells.append(str(own) if most_labels > 1 and own else "".join(own))
            texts.append(_FASTTEXT.sub("", line).strip() if most_labels else "".join(text))
        yield Table.of_columns(source, ["label", "text"], [strings(cells), strings(texts)], block)
