"""When each edge was made, from Unix times or ISO 8601."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.contract import Array
from trainshed.data.readers.table import NUMBER, Table

_REMEDY = "Write every time as a Unix time, or every time like 2026-03-01T09:30:00Z"
_DAY, _CLOCK = r"^(\d{4}-\d\d-\d\d)", r"[T ]\d\d(?::\d\d){0,2}(?:\.\d+)?"
_UNITS = np.array([1, 1e3, 1e6, 1e9])
_WITH_ZONE = [
    (r" ?UTC$", "Z"),
    (r" ([-+]\d\d:?\d\d)$", r"\1"),
    (f"{_DAY}$", r"\1T00"),
    (f"({_CLOCK})$", r"\1Z"),
]


def read_times(table: Table, column: int) -> Array:
    """Seconds, as float64. A time with no zone is taken for UTC."""
    cells = table.required(column, "time")
    is_unix = bool(NUMBER.fullmatch(cells[0].as_py()))
    if is_unix:
        texts = pc.replace_substring(cells, ",", ".") if table.decimal_comma else cells
        kind = pa.float64()
    else:
        texts, kind = cells, pa.timestamp("ns", "UTC")
        for pattern, replacement in _WITH_ZONE:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    try:
        numbers = texts.cast(kind).to_numpy().astype(np.float64)
        bad = int(np.isfinite(numbers).argmin()) if not np.isfinite(numbers).all() else None
    except pa.ArrowInvalid:
        bad = _first_invalid(texts, kind)
    if bad is not None:
        raise table.error(bad, f"the time {cells[bad].as_py()[:40]!r} cannot be read", _REMEDY)
    if not is_unix:
        return np.asarray(numbers / 1e9)
    # Logs count in any unit down to nanoseconds, and two files need not agree.
    return np.asarray(numbers / _UNITS[np.searchsorted(1e11 * _UNITS[:-1], np.abs(numbers))])


def _first_invalid(texts: pa.Array, kind: pa.DataType) -> int:
    first, end = 0, len(texts)
    while end - first > 1:
        try:
            texts[first : (middle := (first + end) // 2)].cast(kind)
            first = middle
        except pa.ArrowInvalid:
            end = middle
    return first
