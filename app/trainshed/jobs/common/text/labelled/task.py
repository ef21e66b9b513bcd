"""What a table means: which columns are texts and labels, the task, and the classes."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path

import numpy as np

from trainshed import files
from trainshed.contract import Array
from trainshed.contract.options import flag
from trainshed.data.label_syntax import LabelSyntax
from trainshed.data.readers.table import NUMBER, Table
from trainshed.data.spelling import plain_number
from trainshed.errors import InputError
from trainshed.jobs.common.text.labelled.options import (
    ROLES,
    FinetuneOptions,
    TableOptions,
    column_flags,
)

log = logging.getLogger(__name__)
FILE = "task.json"
_LABELS = (
    *("gold_label", "label", "labels", "is_duplicate", "quality", "answerrightending"),
    *("class", "category", "sentiment", "target", "intent", "topic"),
)
_QUANTITY = re.compile(r"(.*[ _])?(score|rating|similarity|relatedness|price|value|amount|age)s?")
_AMOUNT = re.compile(r"-?[$€£¥]? ?-?\d[\d.,' ]*[$€£¥%]?")  # as a spreadsheet shows it
_TEXTS = ("text", "sentence", "review", "content")
_PAIRS = (
    *((f"{word}1", f"{word}2") for word in ("sentence", "question", "text")),
    ("#1 string", "#2 string"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
)
_CHOICE = re.compile(r"(choice|option|ending|randomfifthsentencequiz)[ _]?(\d+|[a-e])")
_ID_NAME = re.compile(r"(.*[ _]|q|pair|.*story)?(id|idx|index)\d?|unnamed: 0|")
_NOT_WORDS = re.compile(r"[-+]?[\d.,:e+-]*|(?=.*\d)[a-z\d_.:-]+", re.IGNORECASE)  # a number, a code
Blocks = Callable[[], Iterable[Table]]  # reads a table from its start
_POSITIVE = ("1", "true", "yes", "positive", "pos")
_NO_LABEL = ("", "-", "nan", "NaN")  # SNLI writes "-" where its raters disagreed


@dataclass(frozen=True)
class Columns:
    """Column numbers for each role. The columns of a text are joined with spaces."""

    text: tuple[int, ...] = ()
    text_pair: tuple[int, ...] = ()
    choices: tuple[int, ...] = ()
    label: tuple[int, ...] = ()
    negatives: tuple[int, ...] = ()

    @property
    def inputs(self) -> list[int]:
        return sorted({*self.text, *self.text_pair, *self.choices, *self.negatives})

    def moved(self, places: Mapping[int, int]) -> "Columns":
        return Columns(*(tuple(places[n] for n in role if n in places) for role in astuple(self)))

    def describe(self, table: Table) -> str:
        """As the flags that would choose them."""
        roles = zip(ROLES, astuple(self), strict=True)
        names = table.header or [str(number + 1) for number in range(table.width)]
        return " ".join(f"{flag(k)} {','.join(names[n] for n in v)!r}" for k, v in roles if v)


def titles(table: Table) -> list[str]:
    return [title.casefold() for title in table.header or ()]


def named_columns(table: Table, flags: Mapping[str, str | None]) -> Columns:
    return Columns(*(_resolve(table, role, flags.get(role)) for role in ROLES))


def chosen_columns(table: Table, has_label: bool) -> Columns | None:
    """As `--columns` names them: the text, its pair or its options, and last the label."""
    if not (chosen := table.chosen("TEXT[,PAIR],LABEL")):
        return None
    has_label = has_label and len(chosen) > 1
    text, *others = chosen[: len(chosen) - has_label]
    pair, choices = (others, []) if len(others) == 1 else ([], others)
    return Columns((text,), tuple(pair), tuple(choices), tuple(chosen[-1:] * has_label))


def _resolve(table: Table, role: str, value: str | None) -> tuple[int, ...]:
    if value is None:
        return ()
    words = [value] if value.casefold() in titles(table) else map(str.strip, value.split(","))
    return tuple(table.resolve(word, flag(role)) for word in words)


def find_columns(table: Table, named: Columns, task: str | None) -> Columns:
    """Completes what the flags have named."""
    label = named.label or (() if task == "lm" else label_column(table, named.inputs, task))
    if not label and task != "lm" and (task or table.width > 1):
        raise _unclear(
            table, "the label", "Pass --label, or if there is none gpt-finetune --task lm"
        )
    task = None if task == "regression" else task  # of a text, or of a pair
    if named.text or named.choices:
        return Columns(named.text, named.text_pair, named.choices, label)
    texts, names = (
        [n for n in text_columns(table) if n not in (*label, *named.inputs)],
        titles(table),
    )
    options = tuple(n for n, name in enumerate(names) if _CHOICE.fullmatch(name))
    pair = next((p for p in _PAIRS if set(p) <= set(names)), None)
    single = [names.index(name) for name in _TEXTS if name in names]
    if len(options) > 1 and task in (None, "choice"):
        return Columns(tuple(n for n in texts if n not in options), (), options, label)
    if named.text_pair and len(single or texts) == 1:
        return Columns(tuple(single or texts), named.text_pair, (), label)
    if pair and task in (None, "pair") and not named.text_pair:
        return Columns((names.index(pair[0]),), (names.index(pair[1]),), (), label)
    if len(single or texts) == 1 and task in (None, "classify", "lm"):
        return Columns(tuple(single or texts), (), (), label)
    if len(texts) == 2 and task in (None, "pair") and not named.text_pair:
        return Columns((texts[0],), (texts[1],), (), label)
    raise _unclear(table, "the text", "Pass --text, and --text-pair or --choices if there are more")


def text_columns(table: Table, labels: Collection[str] = ()) -> list[int]:
    """Those that hold words, and not numbers, ids, a few categories or some of `labels`."""
    if table.width == 1:
        return [0]
    found, names = [], titles(table)
    for number in range(table.width):
        cells = table.sample(number)
        is_id = bool(names and _ID_NAME.fullmatch(names[number]))
        words = sum(not (_NOT_WORDS.fullmatch(cell) or cell in labels) for cell in cells)
        if 2 * words > len(cells) and not is_id and not _is_categorical(cells):
            found.append(number)
    return found


def _is_categorical(cells: list[str]) -> bool:
    values = set(cells)
    is_short = all(len(v.split()) <= 3 and len(v.encode()) <= 40 for v in values)
    return is_short and len(values) <= min(len(cells) / 2, 4 * math.sqrt(len(cells)))


def label_column(table: Table, taken: list[int], task: str | None) -> tuple[int, ...]:
    """The one of classes or, failing that, of numbers. Regression looks for the numbers first."""
    classes, numbers = _class_column(table, taken), _number_column(table, taken)
    return numbers or classes if task == "regression" else classes or numbers


def _number_column(table: Table, taken: list[int]) -> tuple[int, ...]:
    """The only one with a name that says so, or the only one with fractions."""
    names = titles(table)
    samples = {
        n: [*filter(label_of, table.sample(n))] for n in range(table.width) if n not in taken
    }
    numeric = [n for n, cells in samples.items() if _are_numbers(cells)]
    named = [
        n
        for n, cells in samples.items()
        if names and ((n in numeric and names[n] in _LABELS) or _are_amounts(cells, names[n]))
    ]
    fractions = [
        n for n in numeric if not all(label_of(c).lstrip("-").isdecimal() for c in samples[n])
    ]
    return tuple(found) if len(found := named or fractions) == 1 and table.width > 1 else ()


def _are_numbers(cells: Collection[str]) -> bool:
    """A few may be mistakes, which are named when they are read."""
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > 0.9 * len(cells)


def _are_amounts(cells: Collection[str], title: str) -> bool:
    """Under a quantity's name, `$1,200` is meant as a number, and is refused when it is read."""
    fitting = sum(bool(NUMBER.fullmatch(cell) or _AMOUNT.fullmatch(cell)) for cell in cells)
    return bool(_QUANTITY.fullmatch(title)) and fitting > 0.9 * len(cells)


def _class_column(table: Table, taken: list[int]) -> tuple[int, ...]:
    """A column with a label's name, the one of categories or, with no header, of numbered ones."""
    names = titles(table)
    samples = {n: table.sample(n) for n in range(table.width) if n not in taken}
    if known := [names.index(name) for name in _LABELS if name in names]:
        flags = [n for n, cells in samples.items() if {*cells} == {"0", "1"}]
        is_one_of_many = known[0] in flags and len(flags) > 2 and "label" not in names[known[0]]
        return () if is_one_of_many else (known[0],)
    found = [n for n, cells in samples.items() if len(set(cells)) > 1 and _is_categorical(cells)]
    if len(found) > 1 and names:
        found = [n for n in found if any(word in names[n] for word in _LABELS)]
    elif len(found) > 1:
        found = [n for n in found if all(cell.isdecimal() for cell in samples[n])]
    return tuple(found) if len(found) == 1 and table.width > 1 else ()


def _unclear(table: Table, what: str, remedy: str) -> InputError:
    columns = table.titles() if table.header else f"1 to {table.width}"
    return InputError(table.path, f"it is not clear which column of {columns} is {what}", remedy)


def label_of(cell: str) -> str:
    """Empty if there is none. A spreadsheet's 1.0 is 1."""
    return "" if cell in _NO_LABEL else plain_number(" ".join(cell.split()))


@dataclass(frozen=True)
class Spread:
    """Of the numbers that a regression learns."""

    mean: float
    deviation: float
    least: float
    most: float

    def resembles(self, other: "Spread") -> bool:
        is_near = abs(self.mean - other.mean) < self.deviation / 2
        return is_near and 0.5 < self.deviation / other.deviation < 2


@dataclass(frozen=True)
class Task:
    kind: str  # classify, pair, choice, lm, or match: pairs that belong together, with no label
    symmetric: bool
    columns: Columns
    header: list[str]  # of the training table, in lower case; empty if it has none
    width: int
    classes: dict[str, int]  # each label and its rows; for choice, the options' labels in order
    holds_out: bool = False  # whether some of its rows are kept for validation
    syntax: LabelSyntax = field(default_factory=LabelSyntax)
    is_multilabel: bool = False
    spread: Spread | None = None  # if the label of a text or a pair is a number, and no class

    @classmethod
    def find(cls, blocks: Blocks, options: FinetuneOptions) -> "Task":
        """The first block shows the columns, and all of them the classes."""
        table, asked = next(iter(blocks())), options.task
        named = named_columns(table, column_flags(options))
        columns = find_columns(table, chosen_columns(table, asked != "lm") or named, asked)
        if not (columns.label or options.can_model_text):
            raise InputError(table.path, "it has no labels", "Give a table of texts and labels")
        kind = "choice" if columns.choices else "pair" if columns.text_pair else "classify"
        kind = kind if columns.label else "lm"
        fits = (None, kind, "regression") if kind in ("classify", "pair") else (None, kind)
        if asked not in fits or len(columns.choices) == 1:
            problem = f"{columns.describe(table)} does not make a {asked or kind} task"
            remedy = "pair takes --text and --text-pair; choice takes two or more --choices"
            raise InputError(table.path, problem, f"Name the columns: {remedy}")
        task = cls.of(kind, columns, blocks, options, asked == "regression" if asked else None)
        classes = task.classes
        words = " ".join([*classes, *(titles(table)[n] for n in columns.inputs if table.header)])
        entails = len(classes) > 2 or re.search(r"entail|premise|question sentence", words.lower())
        is_symmetric = options.tries_both_orders and not entails
        head = options.pair_head or ("symmetric" if is_symmetric else "ordered")
        flags = columns.describe(table) + f" --pair-head {head}" * (kind == "pair")
        log.info("Reading %s as --task %s %s.", table.path, task.name, flags)
        table.use(**asdict(columns))
        return replace(task, symmetric=kind == "pair" and head == "symmetric")

    @classmethod
    def of(
        cls,
        kind: str,
        columns: Columns,
        blocks: Blocks,
        options: TableOptions,
        has_numbers: bool | None,  # or else classes; None leaves that to the labels
    ) -> "Task":
        table = next(iter(blocks()))
        is_one_column = has_numbers or columns.choices
        if set(columns.label) & set(columns.inputs) or (is_one_column and columns.label[1:]):
            problem = f"in {columns.describe(table)}, the label is not one column of its own"
            raise InputError(table.path, problem, "Name it with --label")
        if not any(row[n] for row in table.rows for n in columns.inputs):
            problem = f"{columns.describe(table)} finds no text"
            raise InputError(table.path, problem, "Name its column with --text")
        task = cls(kind, False, columns, titles(table), table.width, {}, not options.valid)
        if not columns.label:
            return task
        cells = Counter(label_of(c) for block in blocks() for c in block.column(columns.label[0]))
        del cells[""]
        if has_numbers is None and kind != "choice" and not columns.label[1:]:
            has_numbers = _are_quantities(cells, table.title(columns.label[0]).casefold())
        syntax = LabelSyntax.of(cells, table.source)
        task = replace(task, syntax=LabelSyntax(syntax.marks) if has_numbers else syntax)
        if marks := task.syntax.marks:
            log.info(
                "%s: took %s for no label; --literal does not.", table.path, " and ".join(marks)
            )
        return (
            task._with_spread(table, blocks) if has_numbers else task._with_classes(table, blocks)
        )

    def _with_spread(self, table: Table, blocks: Blocks) -> "Task":
        numbers = np.concatenate([self.numbers_in(b, self.columns) for b in blocks()], dtype=float)
        numbers = numbers[~np.isnan(numbers)]
        if len(np.unique(numbers)) < 2:
            problem = f"{self.columns.describe(table)} finds no two numbers that differ"
            raise InputError(table.path, problem, "Give --label a column that varies")
        mean = math.fsum(numbers) / len(numbers)
        deviation = math.sqrt(math.fsum(np.square(numbers - mean)) / len(numbers))
        return replace(self, spread=Spread(mean, deviation, numbers.min(), numbers.max()))

    def numbers_in(self, table: Table, columns: Columns) -> Array:
        """Each row's, or NaN if it has none."""
        cells = table.column(columns.label[0])
        filled = np.flatnonzero([bool(self.syntax.labels(label_of(cell))) for cell in cells])
        found = np.full(len(table), np.nan, np.float32)
        if filled.size:
            found[filled] = table.pick(filled).numbers(columns.label, "label")[:, 0]
        return found

    def _with_classes(self, table: Table, blocks: Blocks) -> "Task":
        tally, several = _Tally(), bool(self.columns.label[1:])
        for block in blocks():
            tally.add(block, labels := self.labels_in(block, self.columns))
            several = several or any(len(own) != 1 for own in labels if own is not None)
        if several and self.kind == "choice":
            raise InputError(table.path, "a row has several labels", "Mark one option as right")
        if several:
            log.info("%s: a row may have several labels, or none.", table.path)
        return replace(self, classes=_classes(table, self.columns, tally), is_multilabel=several)

    def labels_in(self, table: Table, columns: Columns) -> list[list[str] | None]:
        """Each row's classes, or None if it has no label. Several columns each flag a class."""
        if not columns.label[1:]:
            cells = table.column(columns.label[0])
            meant = {cell: self.syntax.labels(label_of(cell)) for cell in set(cells)}
            return [meant[cell] for cell in cells]
        flags = table.numbers(columns.label, "label")
        if (odd := ~np.isin(flags, (-1, 0, 1)).all(axis=1)).any():
            remedy = "Give --label one column of classes, or several of ones and zeros"
            raise table.error(int(odd.argmax()), "a label is neither 0 nor 1", remedy)
        names = np.array(
            [self.header[n] if self.header else str(n + 1) for n in self.columns.label]
        )
        return [None if row.min() < 0 else names[row == 1].tolist() for row in flags]

    def save(self, path: Path) -> None:
        record = asdict(self)
        if self.syntax == LabelSyntax() and not self.is_multilabel:
            del record["syntax"], record["is_multilabel"]
        if not self.spread:
            del record["spread"]
        if not self.columns.negatives:
            del record["columns"]["negatives"]
        files.write_json(path, record)

    @classmethod
    def load(cls, path: Path) -> "Task":
        record = json.loads(path.read_bytes())
        columns = Columns(**{role: tuple(v) for role, v in record["columns"].items()})
        syntax = LabelSyntax(**record.get("syntax", {}))
        spread = Spread(**record["spread"]) if "spread" in record else None
        return cls(**record | {"columns": columns, "syntax": syntax, "spread": spread})

    @property
    def name(self) -> str:
        """As --task takes it."""
        return "regression" if self.spread else self.kind

    @property
    def outputs(self) -> list[str]:
        """What the head scores: each class, a number or, for a choice, one option at a time."""
        return ["score"] if self.kind == "choice" or self.spread else list(self.classes)

    @property
    def sequences(self) -> int:
        """That a head reads for each row."""
        return len(self.classes) if self.kind == "choice" else 1 + self.symmetric

    def outputs_among(self, other: "Task | Sequence[str]") -> list[int]:
        """Where another task's head, or one with these labels, has our outputs, if it has."""
        if isinstance(other, Task):
            spreads = self.spread, other.spread
            is_alike = spreads[0].resembles(spreads[1]) if spreads[0] and spreads[1] else True
            other = other.outputs if is_alike and self.name == other.name else []
        for spelt in (str, str.casefold):
            own, theirs = list(map(spelt, self.outputs)), list(map(spelt, other))
            if sorted(own) == sorted(theirs):
                return list(map(theirs.index, own))
        return []

    @property
    def positive(self) -> int | None:
        """The class that F1 is about, if there are two: "1" or its like, or else the rarer."""
        if len(self.classes) != 2 or self.kind == "choice" or self.is_multilabel:
            return None
        ranks = [(label.lower() not in _POSITIVE, rows) for label, rows in self.classes.items()]
        return ranks.index(min(ranks))

    @property
    def rarest_share(self) -> float:
        """The rows of the rarest class, over those of an average one."""
        counts = self.classes.values()
        is_one_of_several = self.name in ("classify", "pair") and not self.is_multilabel
        return min(counts) * len(counts) / sum(counts) if is_one_of_several else 1.0

    @property
    def is_skewed(self) -> bool:
        return self.rarest_share < 0.5

    def chosen_in(self, table: Table) -> Columns | None:
        """As `--columns` names them."""
        chosen = chosen_columns(table, bool(self.columns.label))
        if chosen and chosen.choices and self.kind == "match":
            return Columns(chosen.text, chosen.choices[:1], negatives=chosen.choices[1:])
        return chosen

    def columns_in(self, table: Table) -> Columns | None:
        """The same columns in another table, whose labels may be missing."""
        own, names = self.columns, titles(table)
        if self.header and names:
            same = {n: names.index(name) for n, name in enumerate(self.header) if name in names}
            if same.keys() >= set(own.inputs):
                return own.moved(same)
        labelled = [n for n in range(table.width) if self._holds_labels(table, n)]
        by_position = not (self.header and names) and table.width == self.width
        if by_position and set(own.label) <= set(labelled):
            return own
        texts = text_columns(table, self.classes)
        if len(texts) == len(own.inputs):
            labelled = [n for n in labelled if n not in texts]
            places = dict(zip(own.inputs, texts, strict=True))
            if len(labelled) == 1:
                places |= dict.fromkeys(own.label, labelled[0])
            return own.moved(places)
        if len(own.inputs) == 1 and "text" in names and not own.label:
            return own.moved({own.inputs[0]: names.index("text")})
        if not names and own.label and table.width == self.width - 1:
            return own.moved({n: n - (n > own.label[0]) for n in own.inputs})
        return None

    def _holds_labels(self, table: Table, column: int) -> bool:
        if self.spread:
            return _are_numbers([*filter(label_of, table.sample(column))])
        labels = [self.syntax.labels(label_of(cell)) or [] for cell in table.column(column)]
        is_flag = {"0", "1"} if self.columns.label[1:] else set()
        return 2 * sum({*own} <= self.classes.keys() | is_flag for own in labels) > len(labels)


@dataclass
class _Tally:
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, str] = field(default_factory=dict)  # where each label first stands

    def add(self, block: Table, labels: list[list[str] | None]) -> None:
        self.rows += len(block)
        for row, own in enumerate(labels):
            self.counts.update(own or ())
            self.places |= {new: block.place(row) for new in own or () if new not in self.places}


def _are_too_many(counts: Counter[str]) -> bool:
    """For classes."""
    fractions = sum(bool(re.fullmatch(r"-?\d*\.\d+", label)) for label in counts)
    return fractions > 10 or len(counts) > max(10, counts.total() / 2)


def _are_quantities(cells: Counter[str], title: str) -> bool:
    """Up to ten numbers, as with stars, are classes. So are more whole ones, but for a name."""
    has_name = len(cells) > 10 and _are_amounts(cells, title)
    return has_name or (_are_numbers(cells) and _are_too_many(cells))


def _classes(table: Table, columns: Columns, tally: _Tally) -> dict[str, int]:
    counts = tally.counts
    if count := len(columns.choices):
        first = "0" if "0" in counts else next((a for a in "Aa" if a in counts), "1")
        labels = [
            str(int(first) + n) if first in "01" else chr(ord(first) + n) for n in range(count)
        ]
        return {label: counts[label] for label in labels}
    if len(counts) < 2 or _are_too_many(counts):
        problem = f"{columns.describe(table)} finds {len(counts)} labels in {tally.rows} rows"
        remedy = "Give --label a column of two or more classes, or numbers for --task regression"
        raise InputError(table.path, problem, remedy)
    spellings = Counter(label.casefold() for label in counts)
    for label, count in counts.items():
        if count == 1 or spellings[label.casefold()] > 1:
            doubt = "has only this row" if count == 1 else "differs from another only in case"
            log.warning("%s: the class %r %s.", tally.places[label], label, doubt)
    return {label: counts[label] for label in sorted(counts, key=_numbers_by_value)}


def _numbers_by_value(label: str) -> tuple[int, str]:
    return int(label) if re.fullmatch(r"-?\d{1,18}", label) else 0, label
