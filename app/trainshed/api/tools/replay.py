"""`verify --replay`: trains a run again in a scratch folder, and compares the bytes."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import trainshed
from trainshed.api import trainer
from trainshed.api.starting.launch import recorded_options
from trainshed.api.tools.diff import first_other_loss
from trainshed.contract import JobSpec
from trainshed.engine.hooks import Hooks
from trainshed.errors import Interrupted, TrainshedError, UsageError
from trainshed.runs import journal
from trainshed.runs.checkpoints import Checkpoint, Checkpoints
from trainshed.runs.control import Changes, write_control
from trainshed.runs.folder import RunFolder


def replay(
    spec: JobSpec,
    run: RunFolder,
    given: Mapping[str, Any],
    steps: tuple[int, int | None],
    scratch: Path,
    hooks: Hooks,
) -> Iterator[str]:
    """Yields each thing that is equal, and raises at the first that is not."""
    if not run.manifest.repeatable:
        raise UsageError(f"{run.path} was trained with --async, so it cannot be replayed.")
    first, last = steps
    _require_this_version(run, first, last)
    kept, result = Checkpoints.of(run), run.result()
    for step in filter(None, steps):
        kept.require(step)
    # Opened now, since a live run may prune them.
    expected = [kept.open(step) for step in kept.steps() if first < step <= (last or step)]
    if not expected:
        raise UsageError(f"{run.path} has no checkpoint after step {first} to compare with.")
    copy = _copy(spec, run, first, scratch)
    for checkpoint in expected:
        step = checkpoint.progress.step
        to_the_end = result.status == "finished" and step == result.step
        train_until(None if to_the_end else step, spec, copy, given, hooks)
        _require_equal(run, checkpoint, copy)
        yield f"Step {step}: the parameters and the optimizer's state are equal."
        if to_the_end:
            replayed = copy.result()
            if other := [n for n, sha in result.exports.items() if replayed.exports.get(n) != sha]:
                raise TrainshedError(f"The replay's export/{other[0]} differs.")
            yield f"The exports are equal, and the fingerprint is {replayed.fingerprint}."


def train_until(
    step: int | None, spec: JobSpec, run: RunFolder, given: Mapping[str, Any], hooks: Hooks
) -> None:
    """Starts or resumes a scratch run, and stops after `step` or at its end."""
    hooks.pause_at, given = step, {**given, "track": "none"}
    with suppress(Interrupted):
        if run.exists():
            trainer.resume(spec, run, given, hooks)
        else:
            trainer.train(spec, run.path, given, hooks)
    if hooks.stop_requested:
        raise Interrupted("The replay was stopped, and proves nothing.")


def schedule_changes(spec: JobSpec, run: RunFolder, changes: list[journal.Entry]) -> None:
    """A scratch run will make each of these live changes when it reaches the change's step."""
    journal.rewrite(run.changes_file, changes)
    latest = Changes(run.changes_file, recorded_options(spec, run)).options_at()
    write_control(run.control_file, latest)


def _require_this_version(run: RunFolder, first: int, last: int | None) -> None:
    """Another version's arithmetic gives other bytes, and that is no fault of the run."""
    end = last or run.result().step
    for start in (*reversed(run.manifest.restarts), run.manifest):
        began, version = getattr(start, "from_step", 0), start.versions["trainshed"]
        if max(first, began) < end and version != trainshed.__version__:
            raise UsageError(
                f"Steps {began + 1} to {end} of {run.path} were trained by Trainshed {version}, "
                f"and this is {trainshed.__version__}. Replaying them needs {version}."
            )
        end = min(end, began)  # a later start trained the rest again


def _copy(spec: JobSpec, run: RunFolder, first: int, scratch: Path) -> RunFolder:
    """The run as it stood at step `first`, with its later changes still to come."""
    copy = RunFolder(scratch)
    run.fetch(run.assets)
    shutil.copytree(run.assets, copy.assets) if run.assets.exists() else copy.assets.mkdir()
    shutil.copyfile(run.options_file, copy.options_file)
    elsewhere = dict.fromkeys(("checkpoint_dir", "summary_dir", "lr_file", "exported"))
    run.manifest.model_copy(update=elsewhere).save(copy.manifest_file)
    schedule_changes(spec, copy, journal.read(run.changes_file))
    kept = Checkpoints.of(run)
    for step in filter(None, {first, first and kept.open(first).progress.best_step}):
        shutil.copytree(kept.open(step).path, Checkpoints(copy.checkpoints).path(step))
    return copy


def _require_equal(run: RunFolder, expected: Checkpoint, copy: RunFolder) -> None:
    step, replayed = expected.progress.step, Checkpoints(copy.checkpoints)
    if step not in replayed.steps():
        difference = f"it ended at step {copy.result().step}, before step {step}"
    elif name := expected.first_difference(replayed.open(step)):
        difference = f"at step {step}, {name} has other bytes"
    else:
        return
    copy = RunFolder(copy.path)  # as the replay has left it
    other_loss, now, then = first_other_loss(run, copy), copy.manifest.restarts[-1], run.manifest
    parting = f"They first part at {other_loss}." if other_loss else "No logged loss differs."
    hint = "".join(f" The replay has moved from {change}." for change in then.differences(now))
    raise TrainshedError(f"The replay differs: {difference}. {parting}{hint}")
