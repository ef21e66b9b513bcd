"""Text files joined into one stream, which is read in chunks and never held whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import trainshed
from trainshed import files
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.text_files import read_chunks
from trainshed.data.text.documents import describe_documents, document_chunks, holds_documents
from trainshed.data.text.token_cache import cached_arrays
from trainshed.errors import InputError


@dataclass(frozen=True)
class TextStream:
    """The characters from `start` to `stop`. Each file ends with a line break."""

    files: tuple[Input, ...]
    start: int = 0
    stop: int | None = None

    @classmethod
    def of(cls, inputs: list[Input]) -> "TextStream":
        return cls(tuple(file for source in inputs for file in source.files()))

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def describe(self) -> None:
        """Logs which columns of a table are left out."""
        if holds_documents(self.files[0]):
            describe_documents(self.files[0])

    @property
    def name(self) -> str:
        return str(self.paths[0]) if len(self.paths) == 1 else f"{len(self.paths)} files"

    def identity(self) -> str:
        inputs = [
            (files.input_sha256(f.path), f.encoding, f.columns, f.literal) for f in self.files
        ]
        return files.digest(inputs, self.start, self.stop)

    def __iter__(self) -> Iterator[str]:
        position = 0
        for chunk in self._whole():
            if self.stop is not None and position >= self.stop:
                return
            stop = None if self.stop is None else self.stop - position
            if piece := chunk[max(0, self.start - position) : stop]:
                yield piece
            position += len(chunk)

    def _whole(self) -> Iterator[str]:
        has_text = False
        for file in self.files:
            chunk, is_one_of_many = "\n", len(self.files) > 1
            plain = read_chunks(
                file.path, file.encoding, may_be_empty=is_one_of_many, streamed=True
            )
            for chunk in document_chunks(file) if holds_documents(file) else plain:
                has_text = True
                yield chunk
            if not chunk.endswith("\n"):
                yield "\n"
        if not has_text:
            raise InputError(self.paths[0].parent, "every file is empty", "Check the path")

    def hold_out_last_tenth(
        self, cache: Path, *, whole_lines: bool
    ) -> tuple["TextStream", "TextStream"]:
        """The cache remembers the cut, so that a resume need not read the text for it."""
        identity = files.digest(trainshed.__version__, "cut", self.identity(), whole_lines)
        [[cut]] = cached_arrays(cache, identity, ["int64"], lambda: [[self._cut(whole_lines)]])
        return TextStream(self.files, 0, int(cut)), TextStream(self.files, int(cut))

    def _cut(self, whole_lines: bool) -> int:
        cut = int(0.9 * sum(map(len, self)))
        if not whole_lines:
            return cut
        last_break, position = 0, 0  # the start of the line that the cut falls in
        for chunk in TextStream(self.files, 0, cut):
            last_break = position + chunk.rfind("\n") + 1 if "\n" in chunk else last_break
            position += len(chunk)
        return last_break
