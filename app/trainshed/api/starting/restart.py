"""Holds a later start to the run's record, and finds the checkpoint that it goes on from."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainshed.api.starting import new_run
from trainshed.api.starting.launch import FOLDER_OPTIONS, Launch
from trainshed.contract import Role
from trainshed.contract.options import flag, overlay
from trainshed.errors import TrainshedError, UsageError
from trainshed.runs.checkpoints import Checkpoint, Checkpoints, DamagedError
from trainshed.runs.control import Control
from trainshed.runs.folder import RunFolder
from trainshed.runs.records import Restart

log = logging.getLogger(__name__)


def apply_command_line(run: RunFolder, control: Control, launch: Launch) -> None:
    """Only what differs from the last command line counts, so a restart undoes no live change."""
    previous, locations = run.manifest.command, launch.locations
    live = {
        name: value
        for name, value in launch.stated.items()
        if launch.options.role_of(name) is Role.LIVE and previous.get(name) != value
    }
    if live:
        control.request(live)
    command = overlay(previous, launch.stated)
    command.pop("threads", None)  # 0.1.0 kept those for the run
    if "data" in launch.given and (left_out := sorted(command.keys() - launch.stated.keys())):
        log.info("Keeping the run's own %s.", ", ".join(map(flag, left_out)))
    if "checkpoint_dir" in locations and Path(locations["checkpoint_dir"]) != run.checkpoints:
        _require_checkpoints(run, Path(locations["checkpoint_dir"]), UsageError)
    for name in FOLDER_OPTIONS:
        if name in locations:
            run.stamp(Path(locations[name]), flag(name))
    run.update_manifest(command=command, **locations)


def starting_point(run: RunFolder, from_step: int | None) -> Checkpoint | None:
    """Sets later checkpoints aside, whether they are damaged or the user is going back."""
    checkpoints = Checkpoints.of(run)
    if from_step is None:
        _require_checkpoints(run, run.checkpoints, TrainshedError)
        return checkpoints.newest_sound()
    if from_step == 0:
        return None
    checkpoints.require(from_step)
    try:
        return checkpoints.open(from_step)
    except DamagedError as error:
        raise TrainshedError(f"{error}. Choose another --from-step.") from None


def record_restart(run: RunFolder, step: int, platform: Mapping[str, Any]) -> None:
    restart, first = Restart(from_step=step, time=new_run.now(), **platform), run.manifest
    if changes := first.differences(restart):
        log.warning(
            "The run has moved from %s. It goes on, but exactness no longer holds: the result may "
            "differ from an unbroken run's.",
            " and from ".join(changes),
        )
    run.update_manifest(restarts=[*first.restarts, restart])
    log.info("Resuming from step %d.", step)


def _require_checkpoints(run: RunFolder, folder: Path, error: type[TrainshedError]) -> None:
    if (step := run.result().step) and not Checkpoints(folder).steps():
        raise error(
            f"The run had reached step {step}, but {folder} holds no checkpoint. Name their folder "
            "with --checkpoint-dir, or start over with `trainshed resume RUN --from-step 0`."
        )
