"""Gathers a card from a run's records."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from trainshed.contract import Options, Role
from trainshed.kernels.library import TWINS
from trainshed.runs import journal
from trainshed.runs.cards.privacy import is_public
from trainshed.runs.cards.record import HUB_NAME, Card, Change, Input, Parent, Score
from trainshed.runs.folder import RunFolder
from trainshed.runs.records import Manifest, Result

_FITTED = ("micro_f1", "macro_f1")  # by an optimizer that amplifies the rounding of BLAS


def describe(run: RunFolder, options: Options, result: Result) -> Card:
    """`result` is the finished run's, or else has only the step of the exported weights."""
    manifest, declared, is_own = run.manifest, type(options), bool(run.manifest.job_sha256)

    def public(values: dict[str, Any]) -> dict[str, Any]:
        return {n: v for n, v in values.items() if is_public(declared, n, v, is_own_job=is_own)}

    values = options.values(Role.LIVE, Role.IDENTITY)
    if not is_own:  # the parent stands for these
        values = {name: v for name, v in values.items() if name not in ("init", "init_fingerprint")}
        if values.get("tokenizer") == "init":
            del values["tokenizer"]
    shown = public(values)
    # A change at a step follows that step, so there it matters only to where the run ends.
    last = result.step - (result.status != "finished")
    return Card(
        job=manifest.job,
        job_sha256=manifest.job_sha256,
        **_arithmetic(manifest),
        parent=None if is_own else _parent(run, options),
        inputs={
            name: [Input(tag=file.tag, sha256=file.sha256, size=file.size) for file in named]
            for name, named in sorted(manifest.inputs.items())
        },
        options=shown,
        withheld=[
            name
            for name, value in values.items()
            if name not in shown and value != declared.model_fields[name].default
        ],
        changes=[
            Change(step=entry["step"], values=public(entry["values"]))
            for entry in journal.read(run.changes_file)
            if entry["step"] <= last
        ],
        step=result.step,
        best_step=result.best_step,
        fingerprint=result.fingerprint,
        scores={name: _score(result, name) for name in sorted(result.metrics)},
    )


def _arithmetic(manifest: Manifest) -> dict[str, Any]:
    """The image is the one that gives these bytes, whether or not the run was in a container."""
    starts = [manifest, *manifest.restarts]
    versions, kind = [s.versions["trainshed"] for s in starts], "gpu" if manifest.cuda else "cpu"
    on_twins = [start for start in starts if start.kernels == TWINS]
    return {
        "version": _in_turn(versions),
        "image": f"trainshed:{versions[0]}-{kind}",
        "processor": _in_turn(start.processor for start in on_twins) or None,
        "threads": on_twins[0].threads if on_twins else None,
    }


def _in_turn(values: Iterable[str]) -> str:
    return ", then ".join(dict.fromkeys(values))


def _parent(run: RunFolder, options: Options) -> Parent | None:
    """Each family of jobs keeps its own record of what `--init` named."""
    assets = run.manifest.assets
    if sha256 := getattr(options, "init_fingerprint", None) or assets.get("init.safetensors"):
        return Parent(sha256=sha256)
    for name in assets.keys() & {"init.json", "encoder.json"}:
        record = json.loads((run.assets / name).read_bytes())
        if parent := record.get("parent", record):
            is_on_hub = re.fullmatch(HUB_NAME, parent["source"])  # a path is kept as absolute
            return Parent(name=parent["source"] if is_on_hub else None, sha256=parent["sha256"])
    return None


def _score(result: Result, name: str) -> Score:
    cheap = result.baselines.get(name)
    methods = {cheap["name"]: cheap["value"], **cheap.get("others", {})} if cheap else {}
    return Score(
        value=_rounded(name, result.metrics[name]),
        split=result.splits.get(name),
        baselines={
            method: _rounded(name, value)
            for method, value in sorted(methods.items())
            if value is not None and math.isfinite(value)
        },
    )


def decimals(name: str) -> int:
    """Of a score that a card shows. Later ones can depend on the processor."""
    return 2 if name in _FITTED else 3


def _rounded(name: str, score: float) -> float:
    """To no more than four digits in all, since a perplexity or an error can be large."""
    return float(f"{round(score, decimals(name)):.4g}") + 0.0  # which turns -0.0 into 0.0
