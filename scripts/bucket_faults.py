"""The part of faults.py that trains in a real S3 server, behind a proxy that makes trouble."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trainshed.runs.folder import RunFolder
from trainshed.runs.records import Result

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import services

_KILLS = {
    "in a run's first upload": r"^PUT .*/(assets/|run\.toml|control\.toml)",
    "in a checkpoint's upload": r"^PUT .*/checkpoints/.*safetensors",
    "before a checkpoint's manifest goes up": r"^PUT .*/checkpoints/.*manifest",
    "while old objects are deleted": r"^DELETE |\?delete",
    "in an export's upload": r"^PUT .*/export/",
}


class BucketSubject:
    """One job's short run. Every start of it has an empty disk."""

    def __init__(self, command: list[str], expected: Result, scratch: Path, stack: ExitStack):
        self._command, self._expected = command, expected
        self._scratch, self._stack = scratch, stack
        self._port = stack.enter_context(services.s3_server(scratch / "s3"))
        self.proxy = stack.enter_context(services.Proxy(self._port))
        self.folder = services.Folder(self._port)

    def start(self, *flags: str, **variables: str) -> "subprocess.Popen[str]":
        return self._process([*self._command, f"--out={self.folder.url}", *flags], variables)

    def _process(self, words: list[str], variables: Mapping[str, str]) -> "subprocess.Popen[str]":
        env = os.environ | services.environment(self.proxy.url) | variables
        env["TRAINSHED_CACHE_DIR"] = str(self._new_folder())
        streams: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-m", "trainshed", *words], env=env, **streams)
        self._stack.callback(process.kill)
        return process

    def expect(self, process: "subprocess.Popen[str]", *codes: int, says: str = "") -> None:
        log = process.communicate(timeout=900)[1]
        assert (process.returncode in codes, says in log) == (True, True), log
        assert not any(word in log for word in ("Traceback", services.SECRET)), log

    def sound_copy(self) -> RunFolder:
        if (run := RunFolder(self.folder.copy_to(self._new_folder()))).exists():
            self.expect(self._process(["verify", self.folder.url], {}), 0)
        return run

    def finish(self, *flags: str, says: str = "") -> None:
        self.expect(self.start(*flags), 0, says=says)
        self.require_unbroken()

    def require_unbroken(self) -> None:
        run = self.sound_copy()
        assert run.result() == self._expected, f"{self.folder.url} has another result"
        steps = [entry["step"] for entry in run.history() if entry["kind"] == "train"]
        assert steps == list(range(1, self._expected.step + 1))
        self.folder, self.proxy.rule = services.Folder(self._port), lambda _: None

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def _kills(subject: BucketSubject, draws: random.Random) -> Iterator[str]:
    for moment, pattern in _KILLS.items():
        _kill(subject, pattern, is_lost=draws.random() < 0.5, threads=draws.randint(1, 3))
        yield f"SIGKILL {moment}"
    subject.finish()


def _kill(subject: BucketSubject, pattern: str, is_lost: bool, threads: int) -> None:
    """The request is on its way as its sender dies."""

    def kill(request: services.Request) -> None:
        doomed.kill()
        request.is_dropped = is_lost

    subject.proxy.at(pattern, kill)
    doomed = subject.start("--peer-timeout=1", f"--threads={threads}")
    subject.expect(doomed, -signal.SIGKILL)
    assert not (run := subject.sound_copy()).exists() or run.result().status != "finished"


def _stores(subject: BucketSubject) -> Iterator[str]:
    proxy = subject.proxy
    proxy.rule = lambda _: time.sleep(1)
    subject.finish()
    yield "A store that takes a second for each request"
    proxy.dropping(requests=3, answers=5)
    subject.finish()
    yield "A store that loses requests and answers"
    proxy.at("^PUT .*/checkpoints/", lambda _: proxy.down_for(60))
    subject.finish(says="answers again")
    yield "A store that is down for a minute"
    proxy.at("^PUT .*/export/", lambda _: proxy.down_for(1000))
    subject.expect(subject.start("--wait=5", "--peer-timeout=3"), 140, says="No answer")
    proxy.down_for(0)
    yield "A store that stays down (exit 140)"
    subject.expect(subject.start(AWS_SECRET_ACCESS_KEY="wrong"), 2, says="credentials")
    subject.finish(says="Resuming from step")
    yield "Wrong credentials (refused)"


def _writers(subject: BucketSubject) -> Iterator[str]:
    for process in (both := [subject.start(), subject.start()]):
        subject.expect(process, 0, 140)
    assert 0 in [process.returncode for process in both]
    subject.require_unbroken()
    yield "Two processes on one run in a bucket"

    for pattern in ("^PUT .*/checkpoints/.*manifest", "^PUT .*/export/", "^PUT .*/result.json"):
        _freeze_and_wake(subject, pattern)
        yield "A writer frozen past its lease, with a write on its way"


def _freeze_and_wake(subject: BucketSubject, pattern: str) -> None:
    is_frozen, is_awake = threading.Event(), threading.Event()

    def freeze(_: services.Request) -> None:
        sleeper.send_signal(signal.SIGSTOP)
        is_frozen.set()
        is_awake.wait()

    subject.proxy.at(pattern, freeze)
    sleeper = subject.start("--peer-timeout=3")
    assert is_frozen.wait(600), "a hang"
    subject.expect(subject.start(), 0, says="is leased")
    before = subject.folder.tags()
    is_awake.set()
    sleeper.send_signal(signal.SIGCONT)
    subject.expect(sleeper, 140, says="has taken")
    assert before.items() <= subject.folder.tags().items()
    subject.require_unbroken()


def campaign(
    command: list[str], expected: Result, draws: random.Random, with_outages: bool, scratch: Path
) -> Counter[str]:
    with ExitStack() as stack:
        subject = BucketSubject(command, expected, scratch, stack)
        survived = Counter(_kills(subject, draws))
        if with_outages:
            survived.update([*_stores(subject), *_writers(subject)])
        return survived
