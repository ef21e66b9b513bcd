"""Node features: svmlight, rows of numbers with or without ids, LINQS tables and matrix files."""

import bisect
import logging
import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from safetensors.numpy import load_file

from trainshed.data.graphs.graph import save_arrays
from trainshed.data.nodes.labels import LABEL_COLUMNS, Labels, is_linqs, is_number
from trainshed.data.nodes.node_ids import number_ids
from trainshed.data.nodes.node_index import NODE_COLUMNS, NodeIndex, once_each
from trainshed.data.nodes.numbers import Numbers
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.matrix_files import matrix_format, read_matrix
from trainshed.data.readers.records import has_records
from trainshed.data.readers.table import Table, strings
from trainshed.data.readers.tables import read_ids
from trainshed.data.spelling import plain_number, plain_numbers
from trainshed.errors import InputError

log = logging.getLogger(__name__)
Features: TypeAlias = Any  # float32 [nodes, width]: a SciPy CSR array, or a NumPy array
FEATURES_FILE = "features.safetensors"
_SPARSE_BELOW = 0.1
_HEADING_LINES = 20
_LABEL = re.compile(r"(.*[\s_.-])?(label|target)s?([\s_-].*|\d+)?|class(es|[\s_-]?id)?", re.I)
_LINE_WITH_A_PAIR = re.compile(r"^(?!#)(\S*[ \t]+)?(qid:\S+[ \t]+)?\d+:\S", re.MULTILINE)
# A row may have no label. Labels hold no colon, so the first pair is never taken for one.
_NOT_A_PAIR = re.compile(r"#.*|qid:\S+|^\s*[^\s:#]+(?![^\s#])")


def read_user_features(source: Input, ids: list[str], learnt: Labels | Numbers | None) -> Features:
    """What the model is to learn must not be among them."""
    features = read_features(source, ids)
    if isinstance(learnt, Numbers):
        require_no_number_column(features, learnt, source)
    elif learnt:
        require_no_label_column(features, learnt, source)
    return features


def read_features(
    source: Input, ids: list[str], width: int | None = None, *, partial: bool = False
) -> Features:
    """A row for each of `ids`: zeros where the file has none.

    The result is sparse if the file is, or if under a tenth of it is not zero. `width` is that of
    a trained model, which the file must fit. A `partial` file is not expected to hold every node.
    """
    named, path, index = None, Path(source.pattern), NodeIndex(source, ids)
    if matrix_format(source.path):
        names = "features", "attributes", "Attributes", "x"
        matrix = _as_float32(path, read_matrix(source.only_path(), names))
    else:
        if is_svmlight(source):
            matrix = _read_svmlight(source)
        else:
            named, matrix = _from_table(read_ids(source, (*NODE_COLUMNS, *LABEL_COLUMNS)), index)
        if scipy.sparse.issparse(matrix):  # it does not list the empty columns at its right
            matrix.resize((matrix.shape[0], max(matrix.shape[1], width or 0)))
    if matrix.shape[1] > max(1 << 24, 100 * matrix.size):
        problem = f"it has {matrix.shape[1]:,} columns of features, and {matrix.size:,} values"
        raise InputError(path, problem, "Number the features without gaps")
    if not matrix.shape[1] or matrix.shape[1] != (width or matrix.shape[1]):
        problem = f"it has {matrix.shape[1]} columns of features"
        raise InputError(path, problem, f"The run has {width}" if width else "Give one or more")
    if not scipy.sparse.issparse(matrix) and np.count_nonzero(matrix) < _SPARSE_BELOW * matrix.size:
        matrix = scipy.sparse.csr_array(matrix)
    kind = "sparse" if scipy.sparse.issparse(matrix) else "dense"
    log.info(
        "Read %s: %s rows of %d %s features.", path, f"{matrix.shape[0]:,}", matrix.shape[1], kind
    )
    return _in_order_of(index, named, matrix, source, partial)


def _as_float32(path: Path, matrix: Any) -> Features:
    matrix = scipy.sparse.csr_array(matrix) if scipy.sparse.issparse(matrix) else matrix
    if matrix.size and abs(matrix).max() > np.finfo(np.float32).max:
        raise InputError(path, "it holds a number too large for float32", "Scale the features")
    return matrix.astype(np.float32)


def _in_order_of(
    index: NodeIndex, named: Any, matrix: Features, source: Input, partial: bool
) -> Features:
    ids, hint = index.ids, "With no ids, row i belongs to the node named i. " * (named is None)
    rows = index.rows(index.by_position(matrix.shape[0]) if named is None else named, hint)
    known = np.flatnonzero(rows >= 0)
    if len(np.unique(rows[known])) < len(known):
        twice = ids[np.bincount(rows[known]).argmax()]
        raise InputError(str(source), f"{twice!r} has two rows, spelt in two ways", "Keep one")
    if not partial and (missing := np.setdiff1d(np.arange(len(ids)), rows)).size:
        message = "%s: %d nodes of the graph, such as %r, have no row; their features are 0."
        log.warning(message, source, missing.size, ids[missing[0]])
    picks = (np.ones(known.size, np.float32), (rows[known], known))
    ordered = scipy.sparse.csr_array(picks, (len(ids), matrix.shape[0])) @ matrix
    if scipy.sparse.issparse(ordered):
        ordered.sort_indices()
    return ordered


def _from_table(table: Table, index: NodeIndex) -> tuple[Any, Features]:
    """The column of ids, if there is one, and the numbers."""
    while table.lines[0] <= _HEADING_LINES and _has_heading(table, index.ids):
        log.info("%s: took it for a header.", table.place(0))
        table = replace(table.pick(slice(1, None)), header=table.row(0))
    width = int(np.bincount(table.counts).argmax())
    if (odd := table.counts != width).any():
        problem = f"{table.counts[odd.argmax()]} fields where other lines have {width}"
        raise table.error(int(odd.argmax()), problem, "Give every node all of its features")
    if len(table.header or ()) != width:
        table = replace(table, header=None)

    node: int | None
    if chosen := table.chosen("NODE,FEATURE,...", range(2, width + 1)):
        node, *columns = chosen
    else:
        node = _node_column(table, index)
        labels = (n for n, title in enumerate(table.header or ()) if _LABEL.fullmatch(title))
        left_out = {node, *labels, *range(table.index_width)}
        left_out |= {width - 1} if is_linqs(table) else set()
        columns = [n for n in range(width) if n not in left_out]
    if node is not None and _is_long_form(table, node, columns):
        return _from_long_form(table, node, *columns)
    table.use(node=[] if node is None else [node], feature=columns)
    named = None if node is None else table.required(node, "node")
    values = table.numbers(columns, "feature")
    if named is None:
        return None, values
    is_first = once_each(table, named, values, "has other features")
    return (named, values) if is_first.all() else (named.filter(is_first), values[is_first])


def _has_heading(table: Table, ids: list[str]) -> bool:
    """Names of columns, the numbers that pandas gives them, or word2vec's count and size."""
    top = table.row(0)
    is_named = top[0].lower() in ("", *NODE_COLUMNS) and top[0] not in ids
    if len(table.header or ()) == len(top) or len(table) < 2:
        if len(table) == 1 and not table.header and (is_named or not any(map(is_number, top))):
            raise table.error(0, "it is empty: no row follows the header", "Check that it is whole")
        return False
    width = int(table.counts[1])
    is_odd_one_out = len(table) == len(ids) + 1 or "." in "".join(table.row(1))
    return (
        is_named
        or not any(map(is_number, top))
        or (width > 2 and top == [str(n) for n in range(width)] and is_odd_one_out)
        or (width > 2 and top == [str(len(table) - 1), str(width - 1)])
    )


def _node_column(table: Table, index: NodeIndex) -> int | None:
    """Words are ids. So are numbers that mostly name nodes, and nearly all differ."""
    if table.width == 1:
        return None
    if table.find(NODE_COLUMNS) is not None:
        return index.column_in(table)
    column = index.column_in(table)
    sample, cells = table.sample(column), table.cells(column)
    if ".content" in table.source.path.suffixes or 2 * sum(map(is_number, sample)) < len(sample):
        return column
    could_be_long = table.width == 3 and len(table) > len(index.ids) + 1
    is_distinct = table.distinct(column) > 0.9 * _distinct_rows(table, column)
    return column if (is_distinct or could_be_long) and index.covers(cells) else None


def _is_long_form(table: Table, node: int, columns: list[int]) -> bool:
    """Whether a row is a node, a feature and its value."""
    if len(columns) != 2:
        return False
    is_named = bool(re.match("feat|attr|key", table.title(columns[0]).lower()))
    is_named &= table.title(columns[1]).lower() in ("value", "val", "count", "weight")
    is_key = all(plain_number(c).isdecimal() or not is_number(c) for c in table.sample(columns[0]))
    return is_named or (is_key and table.distinct(node) < 0.9 * _distinct_rows(table, node))


def _from_long_form(table: Table, node: int, feature: int, value: int) -> tuple[Any, Features]:
    """Feature `i` is column `i`, as in svmlight. Features with names are numbered in order."""
    table.use(node=[node], feature=[feature], value=[value])
    nodes, keys = table.required(node, "node"), plain_numbers(table.required(feature, "feature"))
    values = table.numbers([value], "value")
    pairs = pc.binary_join_element_wise(nodes, keys, strings([" "])[0])
    is_first = once_each(table, pairs, values, "has another value")
    nodes, keys, values = nodes.filter(is_first), keys.filter(is_first), values[is_first, 0]
    (named, [rows]), (names, [columns]) = number_ids(nodes), number_ids(keys)
    if all(re.fullmatch("[0-9]{1,9}", name) for name in names):
        columns = np.array(names, np.int64)[columns]
    return strings(named), scipy.sparse.csr_array((values, (rows, columns)))


def _distinct_rows(table: Table, node: int) -> int:
    """A row that repeats says nothing about the layout."""
    if table.source.reading < 3 or table.distinct(node) > 0.9 * len(table):
        return len(table)
    columns = {str(n): table.cells(n) for n in range(min(table.width, 64))}
    return len(pa.table(columns).group_by(list(columns), use_threads=False).aggregate([]))


def save_features(path: Path, features: Features) -> None:
    if scipy.sparse.issparse(features):
        parts = {"values": features.data, "columns": features.indices, "offsets": features.indptr}
        save_arrays(path, **parts, shape=np.array(features.shape))
    else:
        save_arrays(path, dense=features)


def load_features(path: Path) -> Features:
    found = load_file(path)
    if "dense" in found:
        return found["dense"]
    parts = (found["values"], found["columns"], found["offsets"])
    return scipy.sparse.csr_array(parts, tuple(found["shape"]))


def require_no_label_column(features: Features, labels: Labels, source: Input) -> None:
    """A column that has one value for each class would give the model the answer."""
    if source.columns or source.literal or labels.is_multilabel or len(labels.nodes) < 20:
        return
    some = slice(0, None, 1 + len(labels.nodes) // 5000)
    known = scipy.sparse.csr_array(features[labels.nodes[some]])
    _, firsts, classes = np.unique(
        labels.members[some].argmax(axis=1), return_index=True, return_inverse=True
    )
    by_class = known[firsts]
    same = np.setdiff1d(by_class.indices, (known != by_class[classes]).indices)
    for column, values in zip(same, by_class[:, same].toarray().T, strict=True):
        if len(np.unique(values)) == len(values) > 1:
            problem = f"feature {column + 1} has one value for each class, so it is the label"
            remedy = f"Remove it, or choose the columns with {source.columns_flag('NODE,A,B,...')}"
            raise InputError(str(source), problem, remedy)


def require_no_number_column(features: Features, numbers: Numbers, source: Input) -> None:
    """A column that is the number to learn, in any unit, would give the model the answer."""
    some = slice(0, None, 1 + len(numbers.nodes) // 5000)
    values = numbers.values[some] - numbers.values[some].mean(dtype=np.float64)
    if source.columns or source.literal or len(values) < 20:
        return
    known = features[numbers.nodes[some]].astype(np.float64)
    spreads = (known * known).sum(axis=0) - known.sum(axis=0) ** 2 / len(values)
    explained = (values @ known) ** 2
    is_answer = (explained > (1 - 1e-6) * spreads * (values @ values)) & (spreads > 0)
    is_varied = (known != known[np.zeros(len(values), int)]).sum(axis=0) > 0
    if (found := np.flatnonzero(is_answer & is_varied)).size:
        remedy = f"Remove it, or choose the columns with {source.columns_flag('NODE,A,B,...')}"
        raise InputError(str(source), f"feature {found[0] + 1} is the number to learn", remedy)


# svmlight (libsvm) files: a label, which is ignored, then `index:value` pairs


def is_svmlight(source: Input) -> bool:
    if has_records(source.path, source.reading):
        return False
    return any(map(_LINE_WITH_A_PAIR.match, source.first_lines(1000)))


def _read_svmlight(source: Input) -> Any:
    """Index `i` is column `i`, whether the file counts from 0 or 1, so that any two files agree."""
    lines = enumerate("".join(source.chunks()).split("\n"), 1)
    rows = {number: line for number, line in lines if line and not line.lstrip().startswith("#")}
    texts = list(rows.values())
    if (matrix := _parsed(texts)) is not None:
        return matrix
    bad = bisect.bisect(range(len(texts)), False, key=lambda n: _parsed(texts[: n + 1]) is None)
    raise InputError(source.path, *_problem(_pairs(texts[bad])), list(rows)[bad])


def _pairs(line: str) -> list[str]:
    """In order of index, which files do not always keep."""
    pairs = _NOT_A_PAIR.sub("", line).split()
    return sorted(pairs, key=lambda pair: pair.partition(":")[0].zfill(10))


def _parsed(lines: Sequence[str]) -> Any:
    """None if any line is faulty. scikit-learn's reader would take a second to import."""
    columns, values, ends = array("i"), array("f"), [0]
    try:
        for line in lines:
            for pair in _pairs(line):
                index, _, value = pair.partition(":")
                columns.append(int(index))
                values.append(float(value))
            ends.append(len(columns))
    except (ValueError, OverflowError):
        return None
    indices, data = np.array(columns, np.int32), np.array(values, np.float32)
    shape = len(lines), int(indices.max(initial=0)) + 1
    matrix = scipy.sparse.csr_array((data, indices, ends), shape)
    is_sound = np.isfinite(data).all() and (indices >= 0).all() and matrix.has_canonical_format
    return matrix if is_sound else None


def _problem(pairs: list[str]) -> tuple[str, str]:
    """And its remedy."""
    for pair, later in zip(pairs, [*pairs[1:], ""], strict=True):
        index, _, value = pair.partition(":")
        if not re.fullmatch(r"[0-9]{1,9}:[^:]+", pair):
            return f"{pair[:40]!r} is not a pair of an index and a value", "Write it like 12:0.5"
        if index.zfill(10) == later.partition(":")[0].zfill(10) and later:
            return f"index {int(index)} comes twice", "Keep one value"
        if _parsed([pair]) is None:
            remedy = "Write it like 0.5, or drop the line"
            return f"the value {value[:40]!r} is not a finite number", remedy
    return "it is not a list of pairs", "Write each like 12:0.5"
