"""Runs trainshed as users do, in a process of its own, and reads what it leaves."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainshed.api.processes.children import ATTACHED
from trainshed.api.processes.fork_server import run_module
from trainshed.contract.options import as_flags as flags
from trainshed.kernels.library import VARIABLE

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "trainshed"]
_BY_THE_CLOCK = re.compile(r"^[A-Z][\w ]+ for \d+ s(: .*)?\n", re.MULTILINE)  # after a silence
FUSES_MULTIPLY_AND_ADD = """
from trainshed.engine.devices import runtime
flags = (flag.replace("=AVX", "=AVX2") for flag in runtime._BESIDE_KERNELS)
runtime._BESIDE_KERNELS = tuple(flag.replace("mcr=false", "mcr=true") for flag in flags)
"""
NEED_TENSORFLOW = (
    "train",
    "resume",
    "verify",
    "eval",
    "export",
    "sample",
    "predict",
)


def trainshed(*arguments, code=0, fault=None, env=None, stdin=None, **options):
    """`fault` is a signal and the moment for it, as the fault injector takes them."""
    module = ["trainshed.cli.fault_injector", *fault] if fault else ["trainshed"]
    words = list(map(str, [*module, *arguments, *flags(options)]))
    if arguments and arguments[0] in NEED_TENSORFLOW and (env or {}).keys() <= {VARIABLE}:
        done = _forked(words, env or {})  # which saves importing it
    else:
        streams = {"capture_output": True, "text": True, "input": stdin or ""}
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, env=os.environ | (env or {}), timeout=900, **streams)
    done.stderr = _BY_THE_CLOCK.sub("", done.stderr)
    assert done.returncode in (code if isinstance(code, tuple) else [code]), done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _forked(words, env):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        env, deadline = os.environ | env | {ATTACHED: "1"}, time.monotonic() + 900
        code = run_module(
            words, env, stdout, stderr, should_stop=lambda: time.monotonic() > deadline
        )
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(words, code, stdout.read(), stderr.read())


def at_step(signal_name, step):
    """The run must log that step."""
    return signal_name, "log", rf"^step {step}/"


def result(run):
    return json.loads((run / "result.json").read_text())


def manifest(run):
    return json.loads((run / "manifest.json").read_text())


def json_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def logged(run, kind="train"):
    return [entry for entry in json_lines(run / "metrics.jsonl") if entry["kind"] == kind]


def contents(folder):
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest() for p in found}


def wait_until(condition, what, seconds=600, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value
