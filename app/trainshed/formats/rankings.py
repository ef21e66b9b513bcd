"""Writes each node's best others as TSV or Parquet, a block at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa

from trainshed.formats.tsv import tsv_line

SCHEMA = pa.schema(
    {"id": pa.string(), "rank": pa.int32(), "other": pa.string(), "score": pa.float32()}
)


def tsv_blocks(blocks: Iterable[pa.RecordBatch]) -> Iterator[str]:
    cell = functools.lru_cache(1 << 20)(lambda id_: tsv_line([id_]))
    yield f"{tsv_line(SCHEMA.names)}\n"
    for block in blocks:
        rows = zip(*(column.cast(pa.string()).to_pylist() for column in block), strict=True)
        yield "".join(
            f"{cell(id_)}\t{n}\t{cell(other)}\t{score}\n" for id_, n, other, score in rows
        )


def write_rankings(file: IO[bytes], blocks: Iterable[pa.RecordBatch], *, as_parquet: bool) -> None:
    if not as_parquet:
        file.writelines(text.encode() for text in tsv_blocks(blocks))
        return
    from pyarrow.parquet import ParquetWriter  # slow to import

    with ParquetWriter(file, SCHEMA) as writer:
        for block in blocks:
            writer.write_batch(block)
