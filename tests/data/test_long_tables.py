"""A table that is too large to hold is read in blocks, which give the rows of the whole."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.data.readers import tables
from trainshed.data.readers.inputs import Input
from trainshed.errors import InputError


def in_blocks(path):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"WHOLE_BYTES": 0, "BLOCK_CHUNKS": 1, "BLOCK_ROWS": 7}.items():
            patch.setattr(tables, name, value)
        patch.setattr("trainshed.data.readers.text_files.CHUNK", 256)
        return list(tables.read_prose_blocks(Input(path)))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *(row.values() for row in rows)])


WRITERS = [
    write_csv,
    lambda path, rows: path.write_text("\n".join(map(json.dumps, rows))),
    lambda path, rows: path.write_text(json.dumps(rows)),
    lambda path, rows: pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path),
]


@given(
    st.lists(st.text('ab ,"\né', max_size=9), min_size=30, max_size=50), st.sampled_from(WRITERS)
)
def test_blocks_hold_the_rows_of_the_whole_table(tmp_path_factory, middles, write):
    rows = [{"text": f"A row {m} ends.", "label": str(n % 2)} for n, m in enumerate(middles)]
    write(path := tmp_path_factory.mktemp("table") / "rows", rows)
    blocks = in_blocks(path)
    assert len(blocks) > 1
    assert {tuple(block.header) for block in blocks} == {("text", "label")}
    assert [row for block in blocks for row in block.rows] == [list(row.values()) for row in rows]


@pytest.mark.parametrize(("bad", "message"), [("a,b,c", "has 3"), ('"open,1', "double quote")])
def test_an_error_in_a_later_block_names_its_line(bad, message, tmp_path):
    rows = ["A short row.,1"] * 70
    (path := tmp_path / "rows").write_text("\n".join(["text,label", *rows, bad, *rows]))
    with pytest.raises(InputError, match=f"line 72.*{message}"):
        in_blocks(path)
