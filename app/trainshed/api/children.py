"""Trainshed in a process of its own, for the commands that need several runs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from trainshed.contract.options import as_flags
from trainshed.engine.hooks import Hooks

ATTACHED = "_TRAINSHED_ATTACHED"
"""Tells a child to stop when its standard input closes, as it does however its parent dies."""


class Ending(NamedTuple):
    code: int
    log: str

    @property
    def cause(self) -> str:
        last = self.log.strip().rpartition("\n")[2].removeprefix("error: ")
        return last or f"It exited with {self.code}."


def run_child(
    arguments: Sequence[object],
    options: Mapping[str, Any],
    *,
    trip: Sequence[object] = (),
    hooks: Hooks | None = None,
) -> Ending:
    """`trip` is a signal and the moment for it, as `trainshed.cli.tripwire` takes them."""
    module = ["trainshed.cli.tripwire", *trip] if trip else ["trainshed"]
    command = [sys.executable, "-m", *map(str, [*module, *arguments]), *as_flags(options)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        with subprocess.Popen(command, env=os.environ | {ATTACHED: "1"}, **streams) as child:
            while child.returncode is None:
                if hooks and hooks.stop_requested:
                    child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)
        log.seek(0)
        return Ending(child.returncode, log.read())
