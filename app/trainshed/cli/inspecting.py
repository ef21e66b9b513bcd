"""`jobs`, `status`, `set`, `verify` and `doctor`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from trainshed.api import doctor as examination
from trainshed.api import inspecting
from trainshed.cli.display import say, score_lines
from trainshed.errors import TrainshedError, UsageError
from trainshed.jobs import all_jobs
from trainshed.runs.folder import RunFolder

log = logging.getLogger(__name__)
Run = Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def jobs(as_json: AsJson = False) -> None:
    """List the jobs."""
    listed = [
        {"name": s.name, "summary": s.summary, "presets": list(s.presets)} for s in all_jobs()
    ]
    if as_json:
        say(json.dumps(listed, indent=2))
        return
    for job in listed:
        say(f"{job['name']:<13} {job['summary']}")


def status(run: Run, as_json: AsJson = False) -> None:
    """Show a run's state, step, metrics, checkpoints and fingerprint."""
    report = inspecting.status(RunFolder.open(run))
    if as_json:
        say(json.dumps(report, indent=2))
        return
    say(f"{report['job']}: {report['status']} at step {report['step']}")
    for line in score_lines(report["metrics"], report["baselines"]):
        say(line)
    report["checkpoints"] = " ".join(map(str, report["checkpoints"])) or "none"
    for name in ("error", "checkpoints", "best_step", "restarts", "fingerprint"):
        if report[name]:
            say(f"{name.replace('_', ' ')}: {report[name]}")
    if not report["repeatable"]:
        say("not repeatable: trained with --async")


def set_(run: Run, changes: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...")]) -> None:
    """Change lr, decay_every, decay_rate, steps or epochs, in a live or a stopped run."""
    for change in changes:
        if "=" not in change:
            raise UsageError(f"{change!r} is not a change. Write it like lr=0.001.")
    folder = RunFolder.open(run)
    live = inspecting.change(folder, dict(change.split("=", 1) for change in changes))
    say(", ".join(f"{name} = {value}" for name, value in live.items()))
    if folder.observed_result().status != "running":
        log.info("The run is not training. It takes the change at `trainshed resume %s`.", run)


def verify(run: Run) -> None:
    """Check the checksums of a run's checkpoints, assets and exports."""
    checkpoints, problems = inspecting.verify(RunFolder.open(run))
    if problems:
        raise TrainshedError(f"{run} is damaged: {'; '.join(problems)}.")
    say(f"{checkpoints} checkpoints, the assets and the exports match their checksums.")


def doctor(
    folders: Annotated[list[Path] | None, typer.Argument(help="To test for writing.")] = None,
) -> None:
    """Show versions, devices, the CPU allowance and whether the volumes can be written."""
    findings, is_well = examination.examine(folders or [])
    for topic, finding in findings.items():
        say(f"{topic:<14} {finding}")
    if not is_well:
        raise TrainshedError("A volume cannot be used. Change its owner, or run as its owner.")
