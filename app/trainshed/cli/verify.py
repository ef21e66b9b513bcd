"""`verify` and `check`."""

import itertools
import logging
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from trainshed.api import catalog
from trainshed.api.starting import settings
from trainshed.api.tools import verifying
from trainshed.api.tools.check import Check
from trainshed.cli.display import display, say
from trainshed.cli.flags import job_flags, named_job, parse_flags, subject
from trainshed.cli.train import CommandHooks
from trainshed.contract import Role
from trainshed.errors import UsageError


def verify(
    context: typer.Context,
    replay: Annotated[bool, typer.Option("--replay", help="Train again, and compare.")] = False,
    from_step: Annotated[int, typer.Option(min=0, help="Replay from this checkpoint.")] = 0,
    to_step: Annotated[int | None, typer.Option(min=1, help="And up to this one.")] = None,
) -> None:
    """Check a run or an export: verify RUN [--replay], or verify EXPORT --data FILE [--replay].

    An export needs only its folder and its inputs. A run's replay takes flags for moved inputs.
    """
    path, arguments = subject(context, "RUN or EXPORT")
    found, job, given = verifying.subject_at(path), named_job(arguments), {}
    if arguments:
        spec, roles = verifying.job_of(found, job), [Role.INPUT, Role.PLACE]
        extra = verifying.asked_for(found, spec)
        command, about = f"trainshed verify {path}", "Check it against these inputs."
        given = parse_flags(spec.options, arguments, command, about, roles=roles, extra=extra)
    logging.getLogger("trainshed.api").setLevel(logging.WARNING)  # each leg is a resume
    steps = from_step, to_step
    try:
        for line in verifying.verify(found, job, given, CommandHooks(), replay=replay, steps=steps):
            display.end_progress()
            say(line)
    finally:
        display.end_progress()


def check(
    context: typer.Context,
    spread: Annotated[bool, typer.Option("--spread", help="Also on devices and clusters.")] = False,
) -> None:
    """Test that a job keeps the promise: check JOB [--spread] [FLAGS]. Default: its example."""
    name, arguments = subject(context, "JOB")
    spec = catalog.find(name)
    trials = {trial.name: trial for trial in spec.trials}
    extra = {"trial": f"One of: {', '.join(trials) or 'none'}."}
    flags = job_flags(spec, arguments, "check", extra)
    chosen = flags.pop("trial", None)
    if chosen and chosen not in trials:
        raise UsageError(f"{spec.name} has no trial {chosen}. {extra['trial']}")
    given = {k: v for k, v in settings.gather(spec, flags).items() if k != "out"}
    on_example = given.get("data", "example") in ("example", ["example"])
    trial = trials.get(chosen or next(iter(trials), "")) if chosen or on_example else None
    with tempfile.TemporaryDirectory(prefix="trainshed-check-") as scratch:
        tests = Check(spec, trial, given, Path(scratch))
        for shown in itertools.chain(
            tests.on_one_process(), tests.on_any_hardware() if spread else ()
        ):
            say(f"ok: {shown}")
    say(f"{spec.name} keeps the promise.")
