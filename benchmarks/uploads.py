"""What a bucket costs a step: runs in a folder and in SeaweedFS on this machine take turns.

It needs scripts/install-services. The server gets a core to itself, since a real one takes none
of the run's. The run, with its uploads, gets the rest.
"""

import argparse
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness import HERE, print_row, print_table

from trainshed.api import catalog, trainer
from trainshed.engine.hooks import Hooks
from trainshed.errors import Interrupted

sys.path.append(str(HERE.parent / "tests"))
from support import services

CASES = {"gpt-lm": {"width": 256, "layers": 4}, "deepwalk": {"dim": 2048, "refine": 0}}
SHARED = {"data": "example", "steps": 10**8, "eval_every": "never", "select_every": "never"}


def uploading_seconds() -> float:
    """The processor time of our two threads and of obstore's."""
    ours = {str(t.native_id) for t in threading.enumerate() if t.name in ("mirror", "lease")}
    total = 0
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if task.name in ours or (task / "comm").read_text().startswith("tokio"):
                total += int((task / "schedstat").read_text().split()[0])
    return total / 1e9


def keep_to(cores: list[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)


class Window(Hooks):
    """Measures from the first block of steps on, and then stops the run."""

    def __init__(self, seconds: float):
        super().__init__()
        self._seconds, self._began = seconds, ()

    def progressed(self, step: int, last_step: int, values: Mapping[str, float]) -> None:
        if self._began and time.monotonic() < self._began[0] + self._seconds:
            return
        now = time.monotonic(), step, time.process_time(), uploading_seconds()
        if self._began:
            seconds, steps, busy, uploading = (b - a for a, b in zip(self._began, now, strict=True))
            self.a_step, self.share = seconds / steps, uploading / busy
            self.stop_requested = True
        self._began = now


def measure(job: str, out: object, every: float) -> Window:
    """Over four saves."""
    options, window = CASES[job] | SHARED | {"checkpoint_every": f"{every}s"}, Window(4.5 * every)
    with suppress(Interrupted):
        trainer.train(catalog.find(job), str(out), options, window)
    return window


def main(rounds: int, every: float, scratch: Path) -> None:
    print_table(["Job", "A checkpoint, MB", "Uploads' share of the CPU", "Change in a step's time"])
    servers, *ours = os.sched_getaffinity(0)
    keep_to([servers])
    with services.s3_server(scratch / "s3") as port:
        keep_to(ours)
        os.environ.update(services.environment(f"http://127.0.0.1:{port}"))
        for job in CASES:
            shares, changes = [], []
            for number in range(rounds):
                local, url = scratch / f"{job}-{number}", services.Folder(port).url
                turns = [local, url][:: -1 if number % 2 else 1]
                found = {out: measure(job, out, every) for out in turns}
                shares.append(found[url].share)
                changes.append(found[url].a_step / found[local].a_step - 1)
            size = sum(path.stat().st_size for path in max(local.glob("checkpoints/s*")).iterdir())
            spreads = (
                f"{statistics.median(of):.1%} ({min(of):.1%} to {max(of):.1%})"
                for of in (shares, changes)
            )
            print_row([job, f"{size / 1e6:.0f}", *spreads])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--every", type=float, default=8, help="seconds between checkpoints")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.rounds, arguments.every, Path(scratch))
