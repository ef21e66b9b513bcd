"""What it takes to open the run folders that earlier releases wrote."""

from typing import Any

from trainshed.contract import Options
from trainshed.contract.file_options import FileOptions
from trainshed.runs.cards.record import CARD_FILE
from trainshed.runs.exports import format_files
from trainshed.runs.folder import MODEL_FILE, RunFolder
from trainshed.runs.records import FORMAT, ExportedFile

# By job: what a run did, if it began before it could record this option.
_BEFORE_THE_OPTION: dict[str, dict[str, Any]] = {
    "decgcn": {"rule": False},
    "gcn": {"blend": False},
    "graphsage": {"blend": False},
    "lightgcn": {"rule": False, "counts": False, "group_size": 0},
}


def implied_options(run: RunFolder, declared: type[Options]) -> dict[str, Any]:
    """The options that make this release go on with a run as its own release would have."""
    before = _BEFORE_THE_OPTION.get(run.manifest.job, {})
    lacking = declared.model_fields.keys() - run.manifest.identity.keys()
    return {name: before[name] for name in before.keys() & lacking} | _reading(run, declared)


def _reading(run: RunFolder, declared: type[Options]) -> dict[str, Any]:
    if not issubclass(declared, FileOptions) or "reading" in run.manifest.identity:
        return {}
    if run.manifest.versions["trainshed"] == "0.1.0":
        return {"reading": 2, "literal": True}
    return {"reading": 2}


def upgrade(run: RunFolder) -> None:
    """Comes before a resume writes options and checkpoints that an older Trainshed cannot read."""
    list_exports(run)
    run.update_manifest(format=FORMAT)


def list_exports(run: RunFolder) -> None:
    """Starts the list of exported files. Other formats had no checksums, so none proves them."""
    if run.manifest.exported is not None:
        return
    run.fetch(run.export)
    usual = run.result().exports
    model = usual.get(MODEL_FILE, "")
    listed = [ExportedFile(name=name, sha256=sha, model=model) for name, sha in usual.items()]
    model = "" if run.manifest.restarts else model  # they may be from before it was made longer
    others = [name for name in format_files(run) if not name.endswith(f"/{CARD_FILE}")]
    listed += [ExportedFile(name=name, sha256="", model=model) for name in others]
    run.update_manifest(exported=listed)
