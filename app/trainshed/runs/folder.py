"""Where a run keeps what, and the care that nothing of anyone else's is overwritten."""

import json
import os
import shutil
import tomllib
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from trainshed import files, host
from trainshed.data.readers.text_files import read_settings
from trainshed.errors import InputError, RunBusyError, UsageError
from trainshed.runs.journal import Entry, read_metrics
from trainshed.runs.lock import BUSY, LOCK, is_locked, locked
from trainshed.runs.records import Manifest, Result, Showcase
from trainshed.storage.transfers import Access
from trainshed.storage.urls import Place

MODEL_FILE = "model.safetensors"  # among the exports
FROZEN_FILE = "frozen-parameters.safetensors"  # among the assets
_STAMP = ".trainshed-run"


class RunFolder:
    """A run on a file system. `BucketRun` keeps one of these in step with a bucket."""

    def __init__(self, path: Path):
        self.path = path
        self.place: Place = path  # what the user calls it
        self.options_file = path / "run.toml"
        self.manifest_file = path / "manifest.json"
        self.control_file = path / "control.toml"
        self.changes_file = path / "changes.jsonl"
        self.metrics_file = path / "metrics.jsonl"
        self.result_file = path / "result.json"
        self.showcase_file = path / "showcase.json"
        self.assets = path / "assets"
        self.export = path / "export"
        self.set_aside = path / "set-aside"

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        return cls(Path(path)).existing()

    def existing(self) -> Self:
        if not self.exists():
            raise UsageError(f"{self.place} is not a run. Name the folder that `train --out` made.")
        return self

    def exists(self) -> bool:
        return self.manifest_file.is_file() and self.options_file.is_file()

    def reserved(self, access: Access) -> AbstractContextManager["RunFolder"]:
        """For a new run, while its inputs are read. Bad input must leave no folder behind."""
        return nullcontext(self)

    @contextmanager
    def held(self, access: Access, mode: int = 0o777) -> Iterator["RunFolder"]:
        """Keeps other writers out. Yields the run afresh, as the last one may have changed it."""
        require_file_system(self.path, "The run")
        require_usable(self.path, "The run", ours=True)
        self.path.mkdir(mode, parents=True, exist_ok=True)
        with locked(self.path):
            yield RunFolder(self.path)

    def is_held(self) -> bool:
        return is_locked(self.path)

    def raise_if_lost(self) -> None:
        """Raises, without waiting, if the holder has learnt that it may write no more."""

    def require_held(self) -> None:
        """Like `raise_if_lost`, but finds out."""

    def fetch(self, *paths: Path) -> None:
        """Comes before any reading of these files or folders. The small records need none."""

    def flush(self) -> None:
        """Returns once all that has been written would outlive this machine."""

    def remove(self, *paths: Path) -> None:
        """Deletes files that are proved to be the run's own, and the folders that this empties."""
        for path in paths:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # not empty
                for folder in path.relative_to(self.path).parents[:-1]:
                    (self.path / folder).rmdir()

    def edit_control(self, edited: Callable[[], str]) -> None:
        files.write_text(self.control_file, edited())

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.load(self.manifest_file)

    def update_manifest(self, **changes: Any) -> None:
        updated = self.manifest.model_copy(update=changes)
        if updated != self.manifest:
            updated.save(self.manifest_file)
            self.manifest = updated

    @property
    def job_file(self) -> Path:
        """The run's copy of a job of the user's own."""
        return self.assets / self.manifest.job_file

    @property
    def checkpoints(self) -> Path:
        return Path(self.manifest.checkpoint_dir or self.path / "checkpoints")

    @property
    def summaries(self) -> Path:
        return Path(self.manifest.summary_dir or self.path / "summaries")

    def options(self) -> dict[str, Any]:
        try:
            values = tomllib.loads(read_settings(self.options_file))
        except ValueError as error:
            raise InputError(self.options_file, str(error), "Undo the edit") from None
        return {key: value for key, value in values.items() if key != "job"}

    def write_options(self, job: str, values: Mapping[str, Any]) -> None:
        named = {name.strip("_"): value for name, value in values.items()}
        heading = "# Repeat this run with: trainshed train JOB --config run.toml --out NEW\n"
        files.write_text(self.options_file, heading + tomli_w.dumps({"job": job, **named}))

    def result(self) -> Result:
        if not self.result_file.exists():
            return Result(job=self.manifest.job, status="interrupted")
        return Result.load(self.result_file)

    def showcase(self) -> Showcase:
        self.fetch(self.showcase_file)
        return Showcase.load(self.showcase_file) if self.showcase_file.exists() else Showcase()

    def observed_result(self) -> Result:
        """The result as an onlooker should see it: a run that nobody holds is not running."""
        held = self.is_held()
        result = self.result()
        if result.status == "running" and not held:
            result.status = "interrupted"
        return result

    def history(self) -> list[Entry]:
        self.fetch(self.metrics_file)
        return read_metrics(self.metrics_file)

    def mark(self, status: str, **fields: Any) -> None:
        known = {"job": self.manifest.job, "step": self.result().step}
        Result.model_validate({**known, "status": status, **fields}).save(self.result_file)

    def require_vacant(self) -> None:
        """A new run needs an empty folder, or one that a kill left half made."""
        if self.is_held():
            raise RunBusyError(f"{BUSY} holds {self.path}. Wait for it, or stop it.")
        if (self.path / LOCK).exists() and (
            self.metrics_file.exists() or self.result_file.exists()
        ):
            raise UsageError(
                f"{self.path} has lost manifest.json or run.toml. Restore it, or use another --out."
            )
        require_file_system(self.path, "--out")
        require_usable(
            self.path, "--out", allowed={self.path / LOCK, *_half_moved(self.path, "run")}
        )

    def require_safe_checkpoints(self, folder: object) -> None:
        """`folder` is what --checkpoint-dir names, if anything."""
        if folder:
            require_file_system(Path(str(folder)), "--checkpoint-dir")

    @contextmanager
    def making(self) -> Iterator["RunFolder"]:
        """A run to fill, whose files then move here. Until its manifest has, this is no run."""
        with filling(self.path, "run", last=self.manifest_file.name) as staged:
            yield RunFolder(staged)

    def stamp(self, folder: Path, flag: str) -> None:
        """Ties a checkpoint or summary folder to this run, or refuses one that is not its own."""
        stamp = folder / _STAMP
        require_usable(folder, flag, ours=stamp.exists() or folder.parent == self.path)
        if not stamp.exists():
            folder.mkdir(parents=True, exist_ok=True)
            files.write_text(stamp, self.manifest.id)
        elif stamp.read_text().strip() != self.manifest.id:
            raise UsageError(f"{flag} {folder} belongs to another run. Give each run its own.")


def require_usable(
    folder: Path, flag: str, *, ours: bool = False, allowed: Container[Path] = ()
) -> None:
    """Unless it is `ours`, it may hold only the `allowed` files and our partial ones."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{flag} {folder} is a file. Name a folder.")
    if not host.is_writable(folder):
        raise UsageError(
            f"{flag} {folder} cannot be written by user {os.getuid()}. Change its owner, mount it "
            "read-write, or run as its owner (docker run --user)."
        )
    if ours:
        return
    if (folder / _STAMP).exists():
        raise UsageError(f"{flag} {folder} belongs to another run. Give each run its own.")
    for parent, children, names in os.walk(folder):  # empty folders are often mount points
        children[:] = [name for name in children if not name.startswith(files.PARTIAL)]
        paths = (Path(parent, name) for name in names if not name.startswith(files.PARTIAL))
        strangers = [path for path in paths if path not in allowed]
        if strangers:
            raise UsageError(
                f"{flag} {folder} already holds {strangers[0]}, which is not part of "
                "this run. Name a new or empty folder."
            )


def require_file_system(folder: Path, flag: str) -> None:
    if driver := host.bucket_driver(folder):
        raise UsageError(
            f"{flag} {folder} is in a bucket that {driver} has mounted, where neither a rename nor "
            "a lock is safe. Name the run by its URL instead, as in --out s3://BUCKET/RUN."
        )


@contextmanager
def filling(folder: Path, owner: str, last: str = "") -> Iterator[Path]:
    """As `publishing`, into a new folder. One that `owner` left half filled counts as new."""
    leftovers = _half_moved(folder, owner)
    require_usable(folder, "--out", allowed={folder / LOCK, *leftovers})
    RunFolder(folder).remove(*leftovers)
    files.remove_partial_files(folder)
    with publishing(folder, last) as scratch:
        yield scratch
        files.write_json(folder / f"{files.PARTIAL}{owner}", checksums(scratch))
    files.remove_partial_files(folder)


def _half_moved(folder: Path, owner: str) -> list[Path]:
    """The files that a killed `filling` had put in place, and that are still as it wrote them."""
    try:
        listed = json.loads((folder / f"{files.PARTIAL}{owner}").read_bytes())
    except (OSError, ValueError):
        return []
    return [folder / name for name, sha in listed.items() if not mismatches(folder, {name: sha})]


@contextmanager
def publishing(folder: Path, last: str = "") -> Iterator[Path]:
    """A scratch folder whose files move into `folder`, each in one step, once all are whole."""
    scratch = folder / f"{files.PARTIAL}{os.urandom(4).hex()}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        written = sorted(path for path in scratch.rglob("*") if path.is_file())
        for paths in ([p for p in written if p != scratch / last], {scratch / last} & {*written}):
            targets = {path: folder / path.relative_to(scratch) for path in paths}
            for path, target in targets.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                files.sync(path)
                path.replace(target)
            for parent in {target.parent for target in targets.values()}:
                files.sync(parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def checksums(folder: Path, known: Mapping[str, str] = {}) -> dict[str, str]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix() for path in found)
    return {name: known.get(name) or files.sha256(folder / name) for name in names}


def mismatches(folder: Path, expected: Mapping[str, str]) -> list[str]:
    """What is wrong with the listed files. A listed name cannot lead out of the folder."""
    problems = []
    for name, checksum in expected.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            problems.append(f"{name!r} lies outside {folder}")
        elif not path.is_file():
            problems.append(f"{path} is missing")
        elif files.sha256(path) != checksum:
            problems.append(f"{path} does not match its checksum")
    return problems
