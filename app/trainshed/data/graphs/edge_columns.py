"""Which columns of a table are an edge's two ends, its weight and its time."""

import logging
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.data.readers.table import NUMBER, Table, column_name, strings
from trainshed.data.readers.text_files import first_bytes
from trainshed.errors import InputError

log = logging.getLogger(__name__)
Types = tuple[str, str] | None  # of the two ends, if they differ
ROLES = "SOURCE,TARGET[,WEIGHT]"
_SOURCE = ("source", "src", "from", "sourceid", "srcid", "fromnodeid", "node1", "id1", "head")
_TARGET = (
    "target",
    "dst",
    "to",
    "targetid",
    "dstid",
    "tonodeid",
    "node2",
    "id2",
    "destination",
    "tail",
)
_WEIGHT = ("weight", "weights")
_RELATION = ("relation", "rel", "relationid", "predicate", "type", "edgetype", "interaction", "r")
_SOURCE_WORDS, _TARGET_WORDS = {"source", "src", "from"}, {"target", "dst", "to"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "year", "created", "updated"}
_PLAIN_WORDS = {*_SOURCE_WORDS, *_TARGET_WORDS, "id", "idx", "name", "node", *"abijuvxy"}
_PLAIN_WORDS |= {"start", "end", "left", "right"}
_KINDS = {"user", "item", "movie", "product", "customer", "author", "paper", "book", "artist"}
_KINDS |= {"song", "track", "userid", "itemid", "movieid", "uid", "iid"}
_PEERS = re.compile(
    r"friend|follow|parent|child|cit(ing|ed)|send|receiv|recipient|trust|neighbo|manag"
)


class EdgeColumns(NamedTuple):
    source: int
    target: int
    weight: int | None = None
    time: int | None = None

    def announce(self, table: Table) -> None:
        table.use(**{role: [n] for role, n in self._asdict().items() if n is not None})


def header_names(types: Types) -> tuple[tuple[str, ...], ...]:
    """For the source, the target and the weight. A header may name the ends by their types."""
    own = [(name, f"{name}id") for name in map(column_name, types)] if types else [(), ()]
    return (*own[0], *_SOURCE), (*own[1], *_TARGET), _WEIGHT


def edge_columns(table: Table, layout: str, types: Types) -> EdgeColumns:
    found = _ends_and_weight(table, layout, types)
    if table.source.before is None:
        return found
    if named := table.source.time_column:
        times = [table.resolve(named, "--time-column")]
    else:
        times = [n for n in _columns(table) if n not in found and _is_time(table, n)]
    if len(times) > 1 or {*times} & {found.source, found.target}:
        problem = f"it is not clear which of its columns ({table.titles()}) holds the edges' times"
        raise InputError(table.path, problem, "Name it with --time-column")
    weight = None if found.weight in times else found.weight
    return found._replace(weight=weight, time=times[0] if times else None)


def _ends_and_weight(table: Table, layout: str, types: Types) -> EdgeColumns:
    """By `--columns`, by the header, by `--format`, or by what the columns hold."""
    if chosen := table.chosen(ROLES, (2, 3)):
        return EdgeColumns(*chosen)
    if layout == "cites":
        return EdgeColumns(1, 0)  # LINQS writes the cited paper first
    if not table.header and layout == "auto":
        _require_no_header(table)
    source, target, weight = map(table.find, header_names(types))
    if source is None or target is None:
        source, target = (_with_word(table, words) for words in (_SOURCE_WORDS, _TARGET_WORDS))
        is_named = False
    else:
        is_named = True
    if source is None or target is None or source == target:
        source, target = _unnamed_ends(table, layout, weight)
    if not types:
        _require_one_kind(table, source, target)
    others = [n for n in _columns(table) if n not in (source, target)]
    if layout == "edgelist":
        weight = None
    elif weight is None and layout == "weighted":
        weight = others[0] if others else 2
    elif weight is None and not is_named:
        weight = _unnamed_weight(table, others)
    return EdgeColumns(source, target, weight)


def _require_no_header(table: Table) -> None:
    """Where nearly every node comes twice, two words that never come again may be no edge."""
    top = table.row(0)[:2]
    if len(table) < 20 or len(top) < 2 or any(map(NUMBER.fullmatch, top)):
        return
    counted = pc.value_counts(pa.chunked_array([table.cells(0), table.cells(1)]))
    lone = counted.field("values").filter(pc.equal(counted.field("counts"), 1))
    if len(lone) < 0.2 * len(counted) and pc.is_in(lone, strings(top)).true_count == 2:
        named, placed = (table.source.columns_flag(roles) for roles in (",".join(top), "1,2"))
        remedy = f"Pass {named} if it is a header, or {placed} if it is an edge"
        raise table.error(0, "this could be a header or an edge", remedy)


def _words(title: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", title)]


def _with_word(table: Table, words: set[str]) -> int | None:
    found = [n for n, title in enumerate(table.header or ()) if words & {*_words(title)}]
    return found[0] if len(found) == 1 else None


def _kind(title: str) -> str:
    """What a column holds, less its direction: protein, for protein1 and protein_b."""
    return " ".join(word for word in _words(title) if word not in _PLAIN_WORDS)


def _columns(table: Table) -> list[int]:
    """Without one that numbers the rows."""
    is_id = table.names[:1] in (["id"], ["edgeid"]) and table.distinct(0) == len(table)
    return list(range(max(0, min(table.index_width or is_id, table.width - 2)), table.width))


def _is_time(table: Table, column: int) -> bool:
    cells, named = table.sample(column), table.source.time_column
    if named and table.resolve(named, "--time-column") == column:
        return True
    if _TIME_WORDS & {*_words(table.title(column))}:
        return True
    return bool(cells) and sum(map(_is_moment, cells)) >= 0.9 * len(cells)


def _is_moment(cell: str) -> bool:
    """A date, or the time since 1970 in any unit from seconds to nanoseconds, from 1973 on."""
    if not NUMBER.fullmatch(cell):
        return bool(re.match(r"\d{4}-\d\d-\d\d", cell))
    return any(1e8 <= float(cell.replace(",", ".")) / 1000**n < 3e9 for n in range(4))


def _is_numeric(table: Table, column: int) -> bool:
    cells = table.sample(column)
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _unnamed_ends(table: Table, layout: str, weight: int | None) -> tuple[int, int]:
    unclear, columns = table.unclear("are the two ends of an edge", ROLES), _columns(table)
    if table.header:
        titles = {n: table.title(n) for n in columns if n != weight}
        if len(titles) > 2:
            titles = {
                n: title
                for n, title in titles.items()
                if column_name(title) not in _RELATION and not _TIME_WORDS & {*_words(title)}
            }
        kinds = {n: _kind(title) for n, title in titles.items()}
        alike = [(a, b) for a in kinds for b in kinds if a < b and kinds[a] == kinds[b]]
        if len(alike) == 1:
            return alike[0]
        if len(titles) < 2 or (len(titles) > 3 and layout == "auto"):
            raise unclear
        columns = list(titles)
    if len(columns) == 3 and layout == "auto":
        if _is_relation(table, *columns):
            log.info("%s: took the middle column for a relation between the two ends.", table.path)
            return columns[0], columns[2]
        if _holds_other_ids(table, *columns):
            raise unclear
        if _could_be_an_end(table, *columns):
            problem = (
                "its third column could be weights, or the targets of triples (head, relation, "
                "tail) or of numbered rows"
            )
            flag = table.source.columns_flag(ROLES)
            raise InputError(table.path, problem, f"Pass --format weighted, or {flag}")
    if table.header and any("." in c and NUMBER.fullmatch(c) for c in table.sample(columns[0])[:1]):
        raise unclear
    return (columns[0], columns[1]) if len(columns) > 1 else (0, 1)


def _is_relation(table: Table, first: int, middle: int, last: int) -> bool:
    """A few words, between two columns of ids."""
    if _is_numeric(table, middle) or table.distinct(middle) >= table.distinct(last):
        return False
    if _is_numeric(table, last) and not _is_numeric(table, first):
        return False  # user, genre, rating
    return _overlap(table, last, first) > 0 and _overlap(table, middle, first) == 0


def _holds_other_ids(table: Table, first: int, middle: int, last: int) -> bool:
    """Whether the third column is neither weights nor a few kinds of edge."""
    if not _is_numeric(table, last):
        is_varied = table.distinct(last) > min(10, table.distinct(middle))
        return not _is_time(table, last) and (is_varied or _overlap(table, last, middle) > 0)
    if not all(map(str.isdecimal, table.sample(last))) or table.distinct(last) <= 10:
        return False
    leads = table.distinct(last) > 2 * table.distinct(first) or _is_time(table, first)
    return leads and _overlap(table, last, middle) > 0.5


def _could_be_an_end(table: Table, first: int, middle: int, last: int) -> bool:
    if not all(map(str.isdecimal, table.sample(last))) or table.distinct(last) <= 10:
        return False
    top = table.pick(slice(1000)).column(first)
    if any(top == [str(n + start) for n in range(len(top))] for start in (0, 1)):
        return 2 * table.distinct(last) > table.distinct(middle) and not _is_time(table, last)
    return table.distinct(last) > 2 * table.distinct(middle) and _overlap(table, last, first) > 0.5


def _overlap(table: Table, column: int, other: int) -> float:
    """The share of a column's distinct values that the other holds too."""
    values = pc.unique(table.cells(column))
    return float(np.mean(pc.is_in(values, pc.unique(table.cells(other))).to_numpy(False)))


def _unnamed_weight(table: Table, others: list[int]) -> int | None:
    times = [n for n in others if _is_time(table, n)]
    if times and table.source.before is None:
        flag = table.source.columns_flag(ROLES)
        message = "%s: column %s holds times, not weights. %s would make it the weight."
        log.info(message, table.path, table.titles(times), flag)
    numeric = [
        n
        for n in others
        if n not in times
        and column_name(table.title(n)) not in _RELATION
        and any(map(NUMBER.fullmatch, table.sample(n)))
    ]
    if not table.header and (len(numeric) > 1 or len(others) - len(times) > 1):
        problem = f"{table.width} fields, which is no known layout"
        remedy = f"Pass {table.source.columns_flag(ROLES)}, or --format adjlist"
        raise table.error(0, problem, remedy)
    if times and numeric and not (table.header or table.source.tag):
        message = "%s: if these are users' ratings of items, keep them apart with user:item=%s."
        log.info(message, table.path, table.path)
    return numeric[0] if len(numeric) == 1 else None


def _require_one_kind(table: Table, source: int, target: int) -> None:
    """User 1 is not item 1."""
    titles = table.title(source), table.title(target)
    kinds = [_kind(title).removesuffix("s") for title in titles]
    is_rated = table.find(("rating", "ratings", "grade", "stars")) is not None
    are_ids = all("id" in _words(title) for title in titles)
    differ = all(kinds) and kinds[0] != kinds[1] and not _PEERS.search(" ".join(kinds))
    is_declared = first_bytes(table.source.path).startswith(b"% bip")  # as KONECT says it
    if (is_declared or (differ and (are_ids or is_rated or _KINDS & {*kinds}))) and _overlap(
        table, target, source
    ):
        one, other = ["user", "item"] if is_declared else [k.replace(" ", "_") for k in kinds]
        problem = f"columns {' and '.join(titles)} name two kinds of thing, and share some ids"
        remedy = (
            f"Keep them apart with --data {one}:{other}={table.path} or, if they are one kind, "
            f"pass {table.source.columns_flag(','.join(titles))}"
        )
        raise InputError(table.path, problem, remedy)
