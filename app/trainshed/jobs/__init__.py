"""Our jobs. Each is a folder whose `options` module holds a SPEC and imports no TensorFlow."""

import importlib
from pathlib import Path

from trainshed.contract import JobSpec
from trainshed.errors import UsageError

NAMES = sorted(p.parent.name.replace("_", "-") for p in Path(__file__).parent.glob("*/options.py"))


def find_job(name: str) -> JobSpec:
    if name not in NAMES:
        raise UsageError(f"This Trainshed has no job {name}. Upgrade it.")
    spec: JobSpec = importlib.import_module(f"{__name__}.{name.replace('-', '_')}.options").SPEC
    return spec


def all_jobs() -> list[JobSpec]:
    return [find_job(name) for name in NAMES]
