"""What is known of a job without importing TensorFlow."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainshed.contract.job import Job, Workspace
from trainshed.contract.options import Declared, Options, overlay
from trainshed.contract.requests import PredictOptions
from trainshed.errors import UsageError, suggestion

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Example:
    """What `--data example` stands for."""

    writer: str  # "module:function"; it fills a folder, and returns input options that name files
    options: Values = field(default_factory=dict)  # defaults that suit so small an input

    def write(self, folder: Path) -> Values:
        write: Callable[[Path], Values] = pkgutil.resolve_name(self.writer)
        return write(folder)


@dataclass(frozen=True)
class Trial:
    """A short run on the example, for the contract test. It spans more than one epoch."""

    name: str
    options: Values
    metric: str
    gain: float  # the least that training must move the metric; negative if lower is better


@dataclass(frozen=True)
class JobSpec:
    name: str
    summary: str
    job_class: str  # "module:Class", imported only to train or use a run
    options: type[Options]
    defaults: Values  # for the options that jobs share
    example: Example
    trials: tuple[Trial, ...]  # the default first, then each variant
    scored_input: str  # the option that `trainshed eval --data` sets
    presets: Mapping[str, Values] = field(default_factory=dict)
    predict_options: type[PredictOptions] = PredictOptions
    chat_options: type[Declared] = Declared

    def preset(self, name: str) -> Values:
        if name not in self.presets:
            known = ", ".join(self.presets) or "none"
            hint = suggestion(name, self.presets)
            raise UsageError(f"{self.name} has no preset {name}; it has: {known}.{hint}")
        return self.presets[name]

    def resolve(self, given: Values) -> Options:
        for_example = self.example.options if given.get("data") in ("example", ["example"]) else {}
        return self.options.parse(overlay(self.defaults, for_example, given))

    def build(self, options: Options, workspace: Workspace) -> Job:
        job: Job = pkgutil.resolve_name(self.job_class)(options, workspace)
        return job
