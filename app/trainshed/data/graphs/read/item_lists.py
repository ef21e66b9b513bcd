"""The files of `--only` and `--exclude`: an item on each line, or a user and an item."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.contract import Array
from trainshed.data.graphs.read.edge_columns import columns_named, header_signs
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.records import has_records
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import read_ids
from trainshed.errors import InputError

EVERYONE = ""  # in place of a user
_ID_NAMES = ("id", "node", "nodeid", "other")


def read_item_list(
    source: Input, types: tuple[str, str], find: Callable[[Any], Array]
) -> tuple[Any, Any]:
    """Arrow arrays of users and of items. `find` gives the rows of items, or -1."""
    if not has_records(source.path, source.reading):
        if not source.only_path().stat().st_size:
            return strings([]), strings([])
        lines = [bare for line in source.lines() if (bare := line.strip())]
        spaced = [line for line in lines if re.search(r"[\s,;|]", line)]
        if (len(lines) < 2 and not spaced) or (find(strings(spaced)) >= 0).any():
            return _for_everyone(strings(lines))  # ids may hold spaces and commas
    table = read_ids(source, {*header_signs(source, types)[0], *_ID_NAMES, "rank"}, gaps=[""])
    if table.width == 1:  # a first id that is unlike the others passes for a header
        titles = strings(table.header or [])
        return _for_everyone(pa.concat_arrays([titles.filter(find(titles) >= 0), table.cells(0)]))
    if not table.header:
        return _by_position(table, find)
    user, item = _named_columns(table, types)
    if user is None:
        return _for_everyone(table.cells(item))
    return table.required(user, "user"), table.required(item, "item")


def _for_everyone(items: Any) -> tuple[Any, Any]:
    items = items.filter(pc.not_equal(items, ""))
    return strings(np.full(len(items), EVERYONE)), items


def _by_position(table: Table, find: Callable[[Any], Array]) -> tuple[Any, Any]:
    first, second = table.cells(0), table.cells(1)
    is_alone = pc.equal(second, "")
    if (find(second) < 0).all() and (find(first) >= 0).all():
        remedy = "Write an item alone on each line, or name the columns in a header"
        raise InputError(table.path, "its second column holds no item that the run knows", remedy)
    return pc.if_else(is_alone, EVERYONE, first), pc.if_else(is_alone, first, second)


def _named_columns(table: Table, types: tuple[str, str]) -> tuple[int | None, int]:
    """The users' and the items'. A catalogue has no users, but such as titles and prices."""
    if {"id", "other"} <= {*table.names}:  # as `recommend` writes them
        return table.names.index("id"), table.names.index("other")
    users, items = columns_named(table, *types)
    items = items or [n for n, name in enumerate(table.names) if name in _ID_NAMES]
    if len(items) == 1 and len(users) < 2 and users != items:
        return (users[0] if users else None), items[0]
    if table.width > 2:
        problem = f"it is not clear which of its columns ({table.titles()}) holds the items"
        remedy = f"Call that one {types[1]}, and any column of users {types[0]}"
        raise InputError(table.path, problem, remedy)
    return (1, 0) if users == [1] else (0, 1)
