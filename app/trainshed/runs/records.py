"""The formats of manifest.json, result.json and showcase.json."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from trainshed import files
from trainshed.errors import TrainshedError, UsageError, abridged
from trainshed.kernels.library import TWINS

FORMAT = 3
_LONGEST_CELL = 240  # characters


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content.get("format", FORMAT) > FORMAT:
                raise UsageError(
                    f"{path} is of format {content['format']}, and this Trainshed reads up to "
                    f"{FORMAT}. Upgrade Trainshed."
                )
            return cls.model_validate(content)
        except (ValueError, AttributeError, TypeError):
            raise TrainshedError(f"{path} is damaged. Restore it from a copy of the run.") from None

    def save(self, path: Path) -> None:
        files.write_json(path, self.model_dump(mode="json"))


class InputFile(Record):
    path: str  # a hint; the hash decides
    tag: str  # what came before "=" in the flag
    sha256: str
    size: int | None = None  # in bytes, to find this start in a file that has grown


class ExportedFile(Record):
    name: str  # under export/
    sha256: str
    model: str  # the checksum of the model.safetensors that was exported with it
    is_card: bool = False


class Platform(Record):
    versions: dict[str, str]
    processor: str
    cuda: dict[str, str] = {}  # on GPUs: their compute capability, driver and packages
    image: str | None
    kernels: str = TWINS  # or their instruction set
    threads: int | None = None

    def differences(self, later: "Platform") -> list[str]:
        """The changes from this to `later` that the promise does not cover."""
        pairs: dict[str, tuple[object, object]]
        pairs = {name: (self.versions.get(name), v) for name, v in later.versions.items()}
        on_twins = self.kernels == TWINS, later.kernels == TWINS
        if on_twins[0] != on_twins[1]:
            pairs["arithmetic on"] = self.kernels, later.kernels
        elif all(on_twins):
            pairs[""] = self.processor, later.processor
            pairs |= {name: (self.cuda.get(name, v), v) for name, v in later.cuda.items()}
            pairs["--threads"] = self.threads or later.threads, later.threads
        return [f"{name} {a} to {b}".strip() for name, (a, b) in pairs.items() if a != b]


class Restart(Platform):
    from_step: int
    time: str


class Manifest(Platform):
    format: int = FORMAT
    id: str
    job: str
    job_sha256: str | None = None  # of the file that defines a job of the user's own
    job_file: str = "job.py"  # its copy, among the assets
    created: str
    repeatable: bool
    inputs: dict[str, list[InputFile]]
    assets: dict[str, str]
    identity: dict[str, Any]  # what run.toml said at first, to notice an edit
    command: dict[str, Any]  # the options as the last command line gave them
    checkpoint_dir: str | None = None
    summary_dir: str | None = None
    lr_file: str | None = None
    lr_file_seen: dict[str, Any] = {}
    restarts: list[Restart] = []
    exported: list[ExportedFile] | None = None  # earlier releases kept no list


class Result(Record):
    job: str
    status: Literal["running", "interrupted", "failed", "finished"]
    step: int = 0  # of the last checkpoint
    best_step: int | None = None
    fingerprint: str | None = None
    metrics: dict[str, float] = {}
    splits: dict[str, str] = {}  # what each metric was measured on: train, val or test
    baselines: dict[str, dict[str, Any]] = {}
    warnings: list[str] = []  # where the model does not beat a baseline
    error: str | None = None
    exports: dict[str, str] = {}


class Showcase(Record):
    """What a finished run has to show beside its scores."""

    text: str = ""  # a sample, or some neighbours
    examples: list[dict[str, str]] = []  # rows of a table, such as replies before and after
    note: str = ""
    labels: dict[str, str] = {}  # of some nodes, by id
    classes: list[str] = []
    confusion: list[list[int]] = []  # by true class, then predicted class

    def as_text(self) -> str:
        """With each cell of an example on a line, so that they are easy to compare."""
        width = max((len(name) for example in self.examples for name in example), default=0)
        examples = (
            "\n".join(
                f"{name:{width}}  {abridged(' '.join(text.split()), _LONGEST_CELL)}"
                for name, text in example.items()
            )
            for example in self.examples
        )
        return "\n\n".join(filter(None, [self.text, *examples, self.note]))
