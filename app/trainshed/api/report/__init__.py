"""`report`: one self-contained page about some runs. It reads only their folders."""

from collections.abc import Sequence
from pathlib import Path

from trainshed import files, host
from trainshed.api.report.page import MARK, page
from trainshed.errors import UsageError
from trainshed.runs.folder import RunFolder


def write_report(runs: Sequence[RunFolder], out: Path) -> Path:
    if out.is_dir() or (out.exists() and MARK.encode() not in out.read_bytes()[:300]):
        raise UsageError(f"{out} exists, and is not a report. Name a new file with --out.")
    if not host.is_writable(out.parent):
        raise UsageError(f"{out.parent} cannot be written. Name another file with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(out, page(runs))
    return out
