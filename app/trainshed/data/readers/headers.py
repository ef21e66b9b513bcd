"""Tells a delimited file's titles and header from its rows."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from trainshed.data.readers.delimited import TITLE_ROWS
from trainshed.data.readers.table import NUMBER, Table, column_name, strings

log = logging.getLogger(__name__)
_TOP_ROWS = 1000
_PROSE_NAME = re.compile(
    r"(text|sentence|question|answer|premise|hypothesis|label|class|category|sentiment|review"
    r"|source|target|src|tgt|input|output|prompt|response|reply|completion|translation|context"
    r"|id|idx|index|en|english|fr|french|de|german|es|spanish|zh|chinese)[ _]?[\dab]?",
    re.IGNORECASE,
)


def has_prose_names(row: list[str], names: Collection[str] = ()) -> bool:
    """Mostly the usual ones, or any of `names`."""
    filled = set(filter(None, row))
    usual = sum(bool(_PROSE_NAME.fullmatch(cell)) for cell in filled)
    return 2 * usual > len(filled) or any(column_name(cell) in names for cell in filled)


def head_of_prose(table: Table, names: Collection[str], header: bool | None) -> Table:
    filled = [(n, row) for n in range(min(len(table), _TOP_ROWS)) if any(row := table.row(n))]
    if header is False or not filled:
        return table
    rows = [row for _, row in filled]
    width = int(np.bincount(table.counts).argmax())
    titles = 0
    while width > 1 and titles < min(TITLE_ROWS, len(rows) - 2) and not any(rows[titles][1:]):
        titles += 1
    if not has_prose_names(rows[0], names) or titles:
        for number, row in enumerate(rows[:TITLE_ROWS]):
            could_be_titles = (
                sum(all(above) and len(above) == len(row) for above in rows[:number]) < 2
            )
            if sum(map(bool, row)) > 1 and has_prose_names(row) and could_be_titles:
                return _below(table, filled[number][0])
    top, *body = rows[titles:]
    if not (header or has_prose_names(top, names)) and _heads_sentences(top, body):
        log.info("%s: took it for a header.", table.place(filled[titles][0]))
        header = True
    if header or has_prose_names(top, names) or _heads_prose(top, body):
        return _below(table, filled[titles][0])
    return table


def _heads_prose(top: list[str], body: list[list[str]]) -> bool:
    """A short cell above numbers, or above a few other values."""
    if not body or any(len(c) > 40 or c.endswith((".", "!")) or c.isdecimal() for c in top):
        return False
    for title, cells in zip(top, zip(*body, strict=False), strict=False):
        numeric = all(map(NUMBER.fullmatch, cells)) and not NUMBER.fullmatch(title)
        if numeric or (len(set(cells)) <= min(20, len(cells) / 4) and title not in cells):
            return True
    return False


def _heads_sentences(top: list[str], body: list[list[str]]) -> bool:
    """A few words that never come again, above a column of whole sentences."""
    if len(top) < 2 or len(body) < 8 or _is_numbered(top, body):
        return len(top) > 1 and len(body) >= 8
    columns = list(zip(top, zip(*body, strict=False), strict=False))
    if any(t in cells or len(t.split()) > 3 or not t[-1:].isalpha() for t, cells in columns):
        return False
    return any(
        sum(len(cell.split()) > 3 or cell.endswith((".", "!", "?")) for cell in cells)
        > 0.95 * len(cells)
        for _, cells in columns
    )


def _is_numbered(top: list[str], body: list[list[str]]) -> bool:
    """Whether pandas has named the columns 0, 1 and so on, above words."""
    titles = list(filter(None, top))
    is_words = not any(all(map(NUMBER.fullmatch, row[len(top) - len(titles) :])) for row in body)
    return len(titles) > 1 and titles == list(map(str, range(len(titles)))) and is_words


def head_of_ids(table: Table, names: Collection[str], gaps: Collection[str] = ()) -> Table:
    """A row with two of `names` is the header, as is one that is unlike those below it.

    A cell that is one of `gaps` stands for a missing value, and makes no row unlike the others.
    """
    top = [table.row(n) for n in range(min(len(table), 200, 2 + 100_000 // table.width))]
    chosen = {column_name(word) for word in table.source.columns if not word.isdecimal()}
    for number, row in enumerate(top[:TITLE_ROWS]):
        spelled = set(map(column_name, row))
        is_named = (chosen and chosen <= spelled) or len(spelled & {*names}) >= 2
        if is_named and all(row[1:]) and (number == 0 or _is_unique(table, row)):
            return _below(table, number)
    top = _with_gaps_filled(top, gaps)
    titles = _title_rows(top)
    if "" in gaps:  # a row whose last cells are empty is short, and says nothing of the header
        above, below = top[: titles or 1], top[titles or 1 :]
        full = [row for row in below if len(row) >= len(above[-1])]
        top = above + full if 2 * len(full) > len(below) else top
    # The last title is the header if it is as wide as a row, or lacks only R's row names.
    if titles and 0 <= len(top[titles]) - len(top[titles - 1]) <= _has_row_names(top[titles:]):
        return _below(table, titles - 1)
    first, *body = top[titles:]
    is_numbered = len(body) >= 8 and _is_numbered(first, body) and not NUMBER.fullmatch(body[0][0])
    if is_numbered or (
        body and (_heads_an_index(first, body) or _has_another_shape(table, first, body))
    ):
        return _below(table, titles)
    return _below(table, titles, has_header=False)


def _with_gaps_filled(top: list[list[str]], gaps: Collection[str]) -> list[list[str]]:
    """From a whole row. The header that pandas writes above its index also begins with a gap."""
    whole = next((row for row in reversed(top) if not any(cell in gaps for cell in row)), [])

    def filled(row: list[str]) -> list[str]:
        is_numbered = len(row) > 2 and row == ["", *map(str, range(len(row) - 1))]
        if len(row) != len(whole) or is_numbered or not (row[0] or NUMBER.fullmatch(row[-1])):
            return row
        return [other if cell in gaps else cell for cell, other in zip(row, whole, strict=True)]

    return list(map(filled, top))


def _title_rows(top: list[list[str]]) -> int:
    """Words above rows that start with numbers, or odd rows above even ones."""
    numeric, widths = [bool(NUMBER.fullmatch(row[0])) for row in top], list(map(len, top))
    for number in range(1, min(TITLE_ROWS, len(top) // 2) + 1):
        is_even = len(set(widths[number:])) == 1 and widths[number] not in widths[:number]
        if not any(numeric[:number]) and (
            all(numeric[number:]) or (is_even and len(top) > TITLE_ROWS)
        ):
            return number
    return 0


def _has_row_names(rows: list[list[str]]) -> bool:
    """Distinct numbers, before what is not an edge's target and its fractional weight."""
    firsts = {row[0] for row in rows if row[0].isdecimal()}
    is_weighted = any(len(row) == 3 and re.fullmatch(r"\d*\.\d+", row[2]) for row in rows)
    return len(rows[0]) > 2 and len(firsts) == len(rows) and not is_weighted


def _heads_an_index(first: list[str], body: list[list[str]]) -> bool:
    return not first[0] and all(first[1:]) and all(row[0] for row in body)


def _has_another_shape(table: Table, first: list[str], body: list[list[str]]) -> bool:
    """As drug1 has above DB00017, or score above 0.5."""
    if any(map(NUMBER.fullmatch, first)) or {len(row) for row in body} != {len(first)}:
        return False
    differing, above_numbers = 0, False
    for title, cells in zip(first, zip(*body, strict=True), strict=True):
        above_numbers |= len(body) > 1 and all(map(NUMBER.fullmatch, cells))
        for shape in (_without_digits, _letter_case):
            shapes = set(map(shape, cells))
            if len(body) >= 8 and len(shapes) <= 2 and shape(title) not in shapes:
                differing += 1
                break
    return (above_numbers or differing >= min(2, len(first))) and _is_unique(table, first)


def _without_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _letter_case(cell: str) -> tuple[bool, ...]:
    return cell[:1].isupper(), any(map(str.islower, cell)), any(map(str.isdigit, cell))


def _is_unique(table: Table, row: list[str]) -> bool:
    """Whether none of its cells comes again, as a node would."""
    cells = list(filter(None, row))
    return bool(pc.is_in(table.values, strings(cells)).true_count == len(cells))


def _below(table: Table, number: int, *, has_header: bool = True) -> Table:
    for above in range(number):
        if title := " ".join(table.row(above)).strip()[:60]:
            log.info("%s: took %r for a title.", table.place(above), title)
    body = table.pick(slice(number + has_header, None))
    if not has_header:
        return body
    if not len(body):
        problem = "it is empty: no row follows the header"
        raise table.error(number, problem, "Check that it was copied whole")
    header = table.row(number)
    top = map(body.row, range(min(len(body), _TOP_ROWS)))
    if (body.counts == len(header) + 1).all() and _has_row_names(list(top)):
        header = ["", *header]
    return without_repeats(replace(body, header=header))


def without_repeats(table: Table) -> Table:
    """Files that were joined with `cat` repeat their header."""
    assert table.header
    suspects = np.flatnonzero(pc.equal(table.cells(0), table.header[0]).to_numpy(False))
    repeats = [n for n in suspects[:10_000] if table.row(n) == table.header]
    if not repeats or len(table.header) < 2 or len(repeats) == len(table):
        return table
    log.info("%s: left out %d repeats of the header.", table.place(repeats[0]), len(repeats))
    return table.pick(np.delete(np.arange(len(table)), repeats))
