"""The one place where users' text files are found, opened and decoded.

Gzip is recognised by content, and every kind of line end becomes "\\n".
"""

import codecs
import glob
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from trainshed.data.readers import limits
from trainshed.errors import InputError

CHUNK = 1 << 20
_MARKS = {  # a file that starts with one has named its own encoding
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def split_tag(value: str) -> tuple[str, str]:
    """`paper:author=pa.txt` is a tag and a path. A file may also have "=" in its name."""
    tag, equals, path = value.partition("=")
    return (tag, path) if equals and "/" not in tag and not Path(value).exists() else ("", value)


def expand(pattern: str) -> list[Path]:
    """The files that a path, a folder or a glob names, in a fixed order, without hidden ones."""
    path = Path(pattern)
    roots = [path] if path.exists() else sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207 - the pattern may be absolute
    found = []
    for root in roots:
        inside = sorted(root.rglob("*")) if root.is_dir() else [root]
        found += [
            file
            for file in inside
            if file.is_file() and not any(p.startswith(".") for p in file.relative_to(root).parts)
        ]
    if not found:
        problem = "it holds no regular file" if roots else "no such file"
        raise InputError(pattern, problem, "Check the path; in a container, inputs are under /data")
    return list(dict.fromkeys(found))


def expand_all(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in expand(pattern)]


def one_file(pattern: str) -> Path:
    found = expand(pattern)
    if len(found) > 1:
        raise InputError(pattern, f"this names {len(found)} files", "Name one of them")
    return found[0]


@contextmanager
def open_bytes(path: Path, *, streamed: bool = False) -> Iterator[BinaryIO]:
    """A file that is `streamed` is never whole in memory, so it may be of any size."""
    try:
        with path.open("rb") as file:
            if not streamed:
                limits.require_fits(path, path.stat().st_size)
            if file.peek(2)[:2] != b"\x1f\x8b":
                yield file
                return
            if not streamed:  # measured first, since that is far cheaper than parsing
                whole = limits.Metered(path, _unpacked(file), streamed)
                while whole.read(CHUNK):
                    pass
                file.seek(0)
            yield io.BufferedReader(limits.Metered(path, _unpacked(file), streamed))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(path, "the gzip data is cut short or damaged", "Copy it again") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(
            path, str(error.strerror).lower(), "Check the path and its owner"
        ) from None


def _unpacked(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, gzip.GzipFile(fileobj=file))


def first_bytes(path: Path, count: int = 256) -> bytes:
    with open_bytes(path, streamed=True) as file:
        return file.read(count)


def require_no_pointer(path: Path) -> None:
    if first_bytes(path).startswith(b"version https://git-lfs"):
        raise InputError(path, "this is a Git LFS pointer, not the data", "Run `git lfs pull`", 1)


def read_chunks(
    path: Path,
    encoding: str | None = None,
    *,
    may_be_empty: bool = False,
    streamed: bool = False,
    longest: int | None = None,
    inner_returns: bool = False,
    whole_lines: bool = True,
) -> Iterator[str]:
    """The text in pieces that end with a line, cut at the same places however it was saved.

    With `inner_returns`, a lone carriage return among line feeds is a space inside its line.
    """
    require_no_pointer(path)
    head, longest = first_bytes(path, 1 << 16), longest or limits.LONGEST_LINE
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding)
    has_feeds = inner_returns and "\n" in head.decode(encoding or "utf-8", "ignore").rstrip()
    line, has_text = 1, False
    with open_bytes(path, streamed=streamed) as file:
        text = io.TextIOWrapper(
            file, encoding or "utf-8", "surrogateescape", "\n" * has_feeds or None
        )
        try:
            while chunk := text.read(CHUNK):
                rest = "" if chunk.endswith("\n") or not whole_lines else text.readline(longest)
                if len(rest) == longest:
                    problem = f"it is longer than {longest:,} characters"
                    at = line + chunk.count("\n")
                    raise InputError(path, problem, "Break it into several lines", at)
                _require_text(path, chunk := chunk + rest, line, encoding)
                line += chunk.count("\n")
                has_text = has_text or not chunk.isspace()
                yield chunk.replace("\r\n", "\n").replace("\r", " ") if has_feeds else chunk
        except UnicodeError:
            raise InputError(path, f"the {encoding} text is damaged", "Save it as UTF-8") from None
    if not has_text and not may_be_empty:
        raise InputError(path, "it is empty", "Check that it was copied whole")


def _require_text(path: Path, chunk: str, first_line: int, encoding: str | None) -> None:
    if (position := chunk.find("\0")) >= 0:
        problem = "a zero byte: this is a binary file, or UTF-16 with no byte-order mark"
        remedy = "Export it as UTF-8 text, or pass --encoding utf-16-le"
    else:
        try:
            chunk.encode()
            return
        except UnicodeEncodeError as error:
            position = error.start
        column = position - chunk.rfind("\n", 0, position)
        byte = f"0x{ord(chunk[position]) & 0xFF:02X}"
        problem = f"byte {byte} in column {column} is not {encoding or 'UTF-8'}"
        remedy = "Name its encoding, as in --encoding cp1252, or save it as UTF-8"
    raise InputError(path, problem, remedy, first_line + chunk.count("\n", 0, position))


def read_text(path: Path) -> str:
    return "".join(read_chunks(path))


def read_settings(path: Path) -> str:
    """As `read_text`, for a small file that may be empty."""
    return "".join(read_chunks(path, may_be_empty=True))


def line_of(key: str, settings: str) -> int:
    """The last line of a TOML file that sets `key`."""
    found = list(re.finditer(rf"^[ \t\[\"']*{re.escape(key)}\b", settings, re.MULTILINE))
    return settings.count("\n", 0, found[-1].end()) + 1 if found else 1


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Only the file's own kind of line end counts; U+2028 and its kin stay inside a line."""
    return "".join(read_chunks(path, encoding, inner_returns=True)).removesuffix("\n").split("\n")
