"""`verify`, for a run or for an export that has only its card."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed import jobs
from trainshed.api import catalog, places, run_status
from trainshed.api.starting import inputs, settings
from trainshed.api.tools import given_inputs
from trainshed.api.tools.export_files import Export
from trainshed.api.tools.export_replay import ExportReplay
from trainshed.api.tools.replay import replay as replay_run
from trainshed.api.trained_run import PLACE_OPTIONS
from trainshed.contract import JobSpec, Role
from trainshed.contract.options import flag
from trainshed.engine.hooks import Hooks
from trainshed.errors import InputError, TrainshedError, UsageError
from trainshed.runs.cards.page import page
from trainshed.runs.cards.record import CARD_FILE, Card
from trainshed.runs.folder import RunFolder
from trainshed.storage.urls import Url, place, with_urls

Values = Mapping[str, Any]
_MOST_NAMED = 5  # files in a sentence


def subject_at(where: str | Path) -> RunFolder | Export:
    """A card comes first, so that a stranger's export cannot pass for a run, which is trusted."""
    found = place(where)
    if isinstance(found, Path):
        run, export = RunFolder(found), Export.at(found)
        if run.exists() and not (export and found in export.cards):
            return run
    elif (run := places.run_at(found)).exists():
        return run
    else:
        export = _downloaded(found)
    if not export:
        raise UsageError(
            f"{found} is not a run, nor an export with Trainshed's {CARD_FILE}. Name the folder "
            "that `train --out` or `export` made. `trainshed export` gives an earlier one its card."
        )
    return export


def _downloaded(url: Url) -> Export | None:
    with suppress(InputError):
        places.access().local(str(url / CARD_FILE))  # before all that may lie under a wrong prefix
        return Export.at(Path(places.access().local(str(url))))
    return None


def job_of(subject: RunFolder | Export, named: str | Path | None) -> JobSpec:
    """A card can name only a built-in job. Any other code is the user's to name."""
    if isinstance(subject, RunFolder):
        return catalog.job_of(subject, named)
    card = subject.card
    if not card.job_sha256:
        if card.job not in jobs.NAMES:
            raise UsageError(f"The card's job, {card.job!r}, is not known. Upgrade Trainshed.")
        return jobs.find_job(card.job)
    wanted = f"the file whose SHA-256 is {card.job_sha256[:16]}"
    if not named:
        raise UsageError(
            f"{card.job!r} is not a built-in job, and no code is run unasked. If you "
            f"trust {wanted}, pass it with --job."
        )
    spec = catalog.find(named)
    if not spec.source or spec.source.sha256 != card.job_sha256:
        raise InputError(named, "this is not the card's job", f"Give --job {wanted}")
    return spec


def asked_for(subject: RunFolder | Export, spec: JobSpec) -> dict[str, str]:
    """The options that a replay takes from the user, beside inputs and where to run."""
    if isinstance(subject, RunFolder):
        return {}
    card, declared = subject.card, spec.options
    asked = dict.fromkeys(card.withheld, "As the run was given it. The card withholds it.")
    asked |= {"init": "The model that it was trained from."} if card.parent else {}
    return {
        name: text
        for name, text in asked.items()
        if name in declared.model_fields and declared.role_of(name) in (Role.LIVE, Role.IDENTITY)
    }


def verify(
    subject: RunFolder | Export,
    job: str | Path | None,
    given: Values,
    hooks: Hooks,
    *,
    replay: bool,
    steps: tuple[int, int | None] = (0, None),
) -> Iterator[str]:
    """Yields each finding, and raises at the first check that fails."""
    if elsewhere := sorted(given.keys() & {"checkpoint_dir", "summary_dir", "lr_file"}):
        raise UsageError(f"A replay writes only to $TMPDIR, and takes no {elsewhere[0]}.")
    if isinstance(subject, RunFolder):
        return _of_a_run(subject, job, given, hooks, replay, steps)
    if any(steps):
        raise UsageError("An export has no checkpoints, so it is replayed whole. Name no step.")
    return map(with_urls, _of_an_export(subject, job, given, hooks, replay))


def _of_a_run(
    run: RunFolder,
    job: str | Path | None,
    given: Values,
    hooks: Hooks,
    replay: bool,
    steps: tuple[int, int | None],
) -> Iterator[str]:
    if not replay and (given or any(steps)):
        raise UsageError("Without --replay, verify takes only the run.")
    checkpoints, problems = run_status.verify(run)
    if problems:
        raise TrainshedError(f"{run.place} is damaged: {'; '.join(problems)}.")
    yield f"{checkpoints} checkpoints, the assets and the exports match their checksums."
    if replay:
        with tempfile.TemporaryDirectory(prefix="trainshed-replay-") as scratch:
            yield from replay_run(job_of(run, job), run, given, steps, Path(scratch), hooks)
        yield f"The bytes are equal, replayed from step {steps[0]}."


def _of_an_export(
    export: Export, job: str | Path | None, given: Values, hooks: Hooks, replay: bool
) -> Iterator[str]:
    card = export.card
    yield f"{export.require_sound()} files match the card's checksums."
    yield from _beyond_the_cards(export)
    if replay and card.options.get("async_"):
        raise UsageError(f"{export.path} was trained with --async, so it cannot be replayed.")
    spec = job_of(export, job) if given or job or replay else None
    given = _matched(export, spec, given) if spec else {}
    if checked := [name for name in card.inputs if name in given]:
        yield f"The files of {', '.join(map(flag, checked))} are the ones that the card lists."
    lacking = [name for name in card.inputs if name not in given]
    if spec and (replay or (card.parent and "init" in given)):  # only its job can read a parent
        _require_none_lacking(card, lacking)
        with tempfile.TemporaryDirectory(prefix="trainshed-replay-") as scratch:
            again = ExportReplay(export, spec, given, Path(scratch), hooks)
            again.start()
            if card.parent:
                yield "The parent has the weights that the card says."
            if replay:
                yield from again.finish()
    elif lacking := lacking + ["init"] * bool(card.parent):
        named = ", ".join(flag(name) if name.isidentifier() else repr(name) for name in lacking)
        yield f"Not given, and so not checked: {named}."
    if replay:
        fingerprint = f", and the fingerprint is {card.fingerprint}" if card.fingerprint else ""
        yield f"These weights came from this data{fingerprint}."
    else:
        yield "Anyone can write a card. Only --replay shows that the weights came from this data."


def _beyond_the_cards(export: Export) -> Iterator[str]:
    for folder, card in export.cards.items():
        if (folder / CARD_FILE).read_bytes() != page(card).encode():
            yield f"{folder / CARD_FILE} has been edited. Only its trainshed metadata is checked."
    if unlisted := export.unlisted():
        names = [repr(path.relative_to(export.path).as_posix()) for path in unlisted[:_MOST_NAMED]]
        more = f" and {len(unlisted) - _MOST_NAMED} more" * (len(unlisted) > _MOST_NAMED)
        yield f"No card lists {', '.join(names)}{more}."


def _matched(export: Export, spec: JobSpec, given: Values) -> dict[str, Any]:
    """The user's options, with each input as the run had it."""
    declared, asked = spec.options, asked_for(export, spec)
    variables = settings.from_environment(declared, warn=False)
    found = {name: value for name, value in variables.items() if name in PLACE_OPTIONS}
    found |= {declared.name_of(key): value for key, value in given.items()}
    access = places.access(found)
    if spec.example and found.get("data") in ("example", ["example"]):
        choosing = export.card.options.keys() & {"reading", *spec.example.variants}
        options = spec.resolve({n: export.card.options[n] for n in choosing} | {"data": "example"})
        example = inputs.with_example_files(spec, options, access.cache).values(Role.INPUT)
        found = example | {name: value for name, value in found.items() if name != "data"}
    for name, value in found.items():
        if (role := declared.role_of(name)) is Role.INPUT:
            values = list(map(str, value)) if isinstance(value, list) else str(value).splitlines()
            files = given_inputs.matched(name, values, export.card.inputs.get(name, []), access)
            found[name] = files[0] if len(files) == 1 and not isinstance(value, list) else files
        elif role is not Role.PLACE and name not in asked:
            raise UsageError(f"A replay takes {flag(name)} from the card. Leave it out.")
    return found


def _require_none_lacking(card: Card, names: list[str]) -> None:
    lacking = [
        f"{flag(name) if name.isidentifier() else repr(name)}, {given_inputs.described(files[0])}"
        + f", and {len(files) - 1} more" * (len(files) > 1)
        for name in names
        if (files := card.inputs[name])
    ]
    if lacking:
        raise UsageError(f"The run also read {'; and '.join(lacking)}. Give every input.")
