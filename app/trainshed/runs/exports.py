"""Keeps `RUN/export` to the run's present model.

The manifest lists each exported file with its checksum and the model that it came from. That list
is the proof under which a file is replaced or deleted. Any other file that is in the way, such as
one that the user has edited, is moved to `RUN/set-aside`. Only a README.md stays where it is, since
users write those.
"""

import itertools
import logging
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from trainshed import files
from trainshed.errors import InputError
from trainshed.runs.cards import record
from trainshed.runs.cards.page import pages
from trainshed.runs.cards.record import ADAPTER_FILE, Card
from trainshed.runs.folder import MODEL_FILE, RunFolder, checksums, mismatches, publishing
from trainshed.runs.records import ExportedFile

log = logging.getLogger(__name__)
FORMAT_FOLDERS = ("transformers", "peft", "gguf", "savedmodel")
_WEIGHTS = (".safetensors", ".gguf", ".pb")


@contextmanager
def exporting(run: RunFolder) -> Iterator[Path]:
    """A folder to export the model into. Its files then take the place of any other model's."""
    with publishing(run.export) as scratch:
        yield scratch
        written, before = checksums(scratch), run.manifest.exported or []
        model = written[MODEL_FILE]
        new = [ExportedFile(name=n, sha256=sha, model=model) for n, sha in written.items()]
        stale = {file.name for file in before if file.model != model} - written.keys()
        # Both are listed while the files change, so that a kill loses the proof of neither.
        run.update_manifest(exported=[*before, *new])
        known = {(file.name, file.sha256) for file in (*before, *new)}
        cards = {file.name for file in before if file.is_card} & stale
        _set_aside(run, _unproven(run, (stale - cards) | written.keys(), known))
        edited = _unproven(run, cards, known)
        run.remove(*sorted({run.export / name for name in stale} - edited.keys()))
    if run.summaries.is_dir():
        with publishing(run.summaries) as scratch:
            for name, copy in _tensorboards_copies(written).items():
                shutil.copyfile(run.export / name, scratch / copy)
    kept = [file for file in before if file.name not in stale and file.name not in written]
    run.update_manifest(exported=[*kept, *new])
    if removed := sorted({name.partition("/")[0] for name in stale - cards}):
        log.info(
            "Removed the earlier model's %s from export/. `trainshed export` writes this one's.",
            ", ".join(removed),
        )


def write_cards(run: RunFolder, card: Card, usual: Mapping[str, str]) -> None:
    """Follows `exporting`. `usual` has the checksums of the files that every export has."""
    before, model = run.manifest.exported or [], usual[MODEL_FILE]
    run.fetch(*(run.export / f.name for f in before if f.is_card or f.name.endswith(ADAPTER_FILE)))
    tops = {path.name for path in run.export.iterdir()}  # a user may have deleted a format
    listed = (f for f in before if f.sha256 and not f.is_card and f.name.split("/")[0] in tops)
    texts = pages(card, run.export, usual, {file.name: file.sha256 for file in listed})
    for path in _unproven(run, texts, {(file.name, file.sha256) for file in before}):
        del texts[path.relative_to(run.export).as_posix()]
        log.warning(
            "%s is not as Trainshed wrote it, so it stays. For the model's card, move it away and "
            "run `trainshed export`.",
            path,
        )
    new = [
        ExportedFile(name=name, sha256=sha256(text.encode()).hexdigest(), model=model, is_card=True)
        for name, text in texts.items()
    ]
    run.update_manifest(exported=[*before, *new])  # both, as above
    with publishing(run.export) as scratch:
        for name, text in texts.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_bytes(text.encode())
    run.update_manifest(exported=[*(file for file in before if not file.is_card), *new])


def problems(run: RunFolder) -> list[str]:
    """Exports that are damaged, or are not the finished run's model."""
    result, listed = run.result(), run.manifest.exported
    run.fetch(run.export)
    found = mismatches(run.export, result.exports)
    if result.status != "finished":
        return found
    # An earlier release listed no formats. They are sure to be current only if it never resumed.
    if listed is None and not run.manifest.restarts:
        return found
    found += _untrue_card(run, result.exports)
    listed = [file for file in listed or () if not file.is_card]
    present = {f.name: f.sha256 for f in listed if f.model == result.exports[MODEL_FILE]}
    others = {name: sha for name, sha in present.items() if sha and name not in result.exports}
    # A user may delete those.
    found += mismatches(
        run.export, {n: sha for n, sha in others.items() if (run.export / n).exists()}
    )
    stale = {f.name for f in listed if f.name not in present} | {
        name for name in format_files(run) if name.endswith(_WEIGHTS)
    }
    current = {name.partition("/")[0] for name in present}
    tops = {name.partition("/")[0] for name in stale if (run.export / name).exists()} - current
    return found + [
        f"{run.export / top} is stale, as it is not known to hold the run's present model. "
        "Delete it, or write it again with `trainshed export`"
        for top in sorted(tops)
    ]


def _untrue_card(run: RunFolder, usual: Mapping[str, str]) -> list[str]:
    """A user may add to a card, or write another README.md. It must not describe other files."""
    try:
        card = record.read(run.export)
    except InputError as error:
        return [str(error).rstrip(".")]
    if not card or card.files.get(MODEL_FILE) == usual[MODEL_FILE]:
        return []
    path = run.export / record.CARD_FILE
    return [f"{path} describes another model. Move it away, and run `trainshed export`"]


def format_files(run: RunFolder) -> list[str]:
    found = (path for name in FORMAT_FOLDERS for path in sorted((run.export / name).rglob("*")))
    return [path.relative_to(run.export).as_posix() for path in found if path.is_file()]


def _tensorboards_copies(names: Iterable[str]) -> dict[str, str]:
    """The projector's files are copied into the summaries, since TensorBoard may see only those."""
    return {name: Path(name).name for name in names if name.startswith("projector/")}


def _unproven(
    run: RunFolder, names: Collection[str], known: set[tuple[str, str]]
) -> dict[Path, str]:
    """The files in the way, each with its place in the run."""
    places = {run.export / name: (name, f"export/{name}") for name in sorted(names)}
    for name, copy in _tensorboards_copies(names).items():
        places[run.summaries / copy] = name, f"summaries/{copy}"
    run.fetch(*places)
    return {
        path: place
        for path, (name, place) in places.items()
        if path.exists() and not (path.is_file() and (name, files.sha256(path)) in known)
    }


def _set_aside(run: RunFolder, names: dict[Path, str]) -> None:
    if not names:
        return
    run.fetch(run.set_aside)
    folders = (run.set_aside / str(number) for number in itertools.count(1))
    aside = next(folder for folder in folders if not folder.exists())
    for path, name in names.items():
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, aside / name)
    log.warning(
        "Moved %s%s to %s, since the run has no record of writing that.",
        *(next(iter(names.values())), f" and {len(names) - 1} more" * (len(names) > 1), aside),
    )
