"""Uses a run: `export`, `eval`, `sample`, `predict`, `chat` and `recommend`."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainshed import files
from trainshed.activity import doing, each_while
from trainshed.api import catalog
from trainshed.api.starting import inputs, job_code, settings
from trainshed.api.starting.launch import Launch
from trainshed.contract import Abilities, Role, SampleOptions, Workspace
from trainshed.contract.abilities import check_method_names
from trainshed.contract.file_options import FileOptions
from trainshed.contract.graph_options import GraphOptions
from trainshed.contract.options import Declared, flag
from trainshed.contract.requests import SearchRequest, SearchSpace
from trainshed.engine import hardware
from trainshed.engine.devices import code_cache
from trainshed.engine.hooks import Hooks
from trainshed.errors import InputError, RunBusyError, TrainshedError, UsageError, suggestion
from trainshed.formats.tables import Vectors
from trainshed.runs import earlier_formats
from trainshed.runs.cards.describing import describe
from trainshed.runs.cards.page import pages
from trainshed.runs.cards.record import Card
from trainshed.runs.checkpoints import Checkpoints
from trainshed.runs.exports import exporting, write_cards
from trainshed.runs.folder import (
    MODEL_FILE,
    RunFolder,
    checksums,
    filling,
    mismatches,
    require_usable,
)
from trainshed.runs.lock import BUSY
from trainshed.runs.records import InputFile, Result
from trainshed.storage.urls import Place

log = logging.getLogger(__name__)
_ONLY_IF_ASKED = {"savedmodel", "keras", "gguf"}  # slow to write, and some do not repeat
_SCORED = ("split", "valid_target", "test")
PLACE_OPTIONS = ("cache_dir", "checkpoint_dir", "threads", "device", "devices", "gpu_memory")


class TrainedRun:
    """A finished run's exported parameters or, before that, its best or newest checkpoint."""

    @doing("Loading the model")
    def __init__(
        self,
        run: RunFolder,
        given: Mapping[str, Any] | None = None,
        job: str | Path | None = None,
        *,
        to_evaluate: bool = False,
        step: int | None = None,  # the checkpoint of an unfinished run to use
    ):
        """`given` may name other inputs, and where to run. `job` is as for `catalog.job_of`."""
        self.run, self.spec, self._given = run, catalog.job_of(run, job), dict(given or {})
        variables = settings.from_environment(self.spec.options, warn=False)
        place = {name: value for name, value in variables.items() if name in PLACE_OPTIONS}
        if issubclass(self.spec.options, GraphOptions) and to_evaluate:
            place |= _links_to_score(run, self._given)
        launch = Launch.for_inference(self.spec, run, place | self._given)
        if to_evaluate:  # nothing else reads the inputs
            launch = launch.with_inputs(if_there=launch.unset)
            recorded = run.manifest.inputs
            launch = launch.as_at_first(
                {name: recorded[name] for name in recorded.keys() & launch.unset}
            )
            launch = _testing_all_other_labels(launch, run)
        self._access = launch.access
        if not job_code.trains_alike(run, self.spec):
            log.warning("%s has changed since it trained %s.", self.spec.argument, run.path)
        placement = hardware.local(launch.options, launch.cache)
        from trainshed.engine.model import PlacedModel
        from trainshed.engine.step.parameters import Parameters

        self.job = self.spec.build(launch.options, Workspace(run.assets, launch.cache))
        if job_code.is_edited(run, self.spec):
            check_method_names(self.job)
        self._abilities, self.params = Abilities(self.job), Parameters(self.job, placement)
        self.model = PlacedModel(self.params, Hooks())
        self._load(Path(launch.options.checkpoint_dir or run.checkpoints), step)

    def _load(self, checkpoint_folder: Path, step: int | None) -> None:
        result = self._loaded = self.run.result()
        if result.status == "finished":
            self.run.fetch(self.run.export / MODEL_FILE)
            problems = mismatches(self.run.export, {MODEL_FILE: result.exports[MODEL_FILE]})
            if not problems:
                self.params.load(self.run.export / MODEL_FILE, self.params.declared)
                return
            log.warning("%s; using a checkpoint.", problems[0])
        checkpoints = Checkpoints(checkpoint_folder, self.run.fetch)
        chosen = checkpoints.newest_sound()
        if chosen is None:
            raise TrainshedError(
                f"{checkpoint_folder} holds no checkpoint yet. Train the run first."
            )
        best = result.best_step if result.status == "finished" else chosen.progress.best_step
        chosen = checkpoints.open(asked) if (asked := step or best) else chosen
        self._step = chosen.progress.step
        log.info("Using the checkpoint of step %d.", chosen.progress.step)
        self.params.restore(chosen)
        self.params.load_frozen(self.run)

    @doing("Evaluating")
    def evaluate(self) -> dict[str, float]:
        """Only the inputs that are scored may be replaced. The others can have moved, or gone."""
        scored = (self.spec.scored_input, *_SCORED) if self.spec.inspector else self._given
        for name, value in self.job.options.values(Role.INPUT).items():
            try:
                found = inputs.identify_one(value)
            except InputError:
                if name in self._given:
                    raise
                continue  # the job says so, if it needs this one
            self._require_scorable(name, found, name in self._given and name in scored)
        scores = self.job.evaluate(self.model)
        code_cache.write_checksums()
        if not scores:
            raise UsageError(
                f"There is nothing to score against. Pass {flag(self.spec.scored_input)}."
            )
        return {name: float(score) for name, score in scores.items()}

    def _require_scorable(self, name: str, found: list[InputFile], is_replaced: bool) -> None:
        from trainshed.data.readers.matrix_files import matrix_format  # SciPy is slow to import

        recorded, hashes = self.run.manifest.inputs, [file.sha256 for file in found]
        is_same = hashes == [file.sha256 for file in recorded.get(name, [])]
        if name in self._given and not (is_replaced or is_same):
            raise UsageError(
                f"{flag(name)} is part of the trained model, so another cannot be scored with. "
                f"Only {flag(self.spec.scored_input)} can."
            )
        if not is_replaced:
            inputs.require_unchanged({name: recorded[name]}, {name: found})
        is_graph = name == "labels" and hashes[0] in (file.sha256 for file in recorded["data"])
        if is_graph and not (is_same or matrix_format(Path(found[0].path))):  # that may hold both
            remedy = "Give a node and its label on each line. Links go to --test"
            raise InputError(found[0].path, "these are the run's edges, not labels", remedy)

    @doing("Exporting")
    def export(self, out: Place | None = None, only: str | None = None) -> Place:
        """The run's usual exports, and its other formats: all of them, or `only` one."""
        from trainshed.engine.results import export

        conversions = self._abilities.conversions()
        if only and only not in conversions:
            known = ", ".join(conversions) or "only its usual files"
            hint = suggestion(only, conversions)
            raise UsageError(f"{self.spec.name} has no format {only}; it has {known}.{hint}")
        if out is None and job_code.is_edited(self.run, self.spec):
            raise UsageError(
                f"{self.spec.argument} has been edited, so its exports are not the run's own. Pass "
                "--out, or resume the run with it first."
            )

        def write(folder: Path) -> dict[str, str]:
            is_alone = out and only == "gguf"  # which holds all that its server needs
            usual = {} if is_alone else export(self.job, self.params, self.model, folder)
            for name in [only] if only else sorted(conversions.keys() - _ONLY_IF_ASKED):
                conversions[name](self.model, folder)
            return usual

        if out:
            self._export_to(out, write)
        else:
            self._export_in_place(write)
        return out or self.run.place / "export"

    def _card(self) -> Card:
        result = self._loaded
        if result.status != "finished":
            result = Result(job=result.job, status=result.status, step=self._step)
        return describe(self.run, self.job.options, result)

    def _export_to(self, out: Place, write: Callable[[Path], dict[str, str]]) -> None:
        with (
            self._access.written(out, is_folder=True) as folder,
            filling(folder, self.run.manifest.id) as scratch,
        ):
            usual = write(scratch)
            every = checksums(scratch, known=usual)
            for name, text in pages(self._card(), scratch, usual, every).items():
                files.write_text(scratch / name, text)

    def _export_in_place(self, write: Callable[[Path], dict[str, str]]) -> None:
        with self.run.held(self._access) as run:
            if run.result() != self._loaded:
                raise RunBusyError(f"{BUSY} has just trained {run.place} further. Export it again.")
            require_usable(run.export, "--out", ours=True)
            files.remove_partial_files(run.export)
            earlier_formats.list_exports(run)
            with exporting(run) as scratch:
                usual = write(scratch)
            write_cards(run, self._card(), usual)

    @doing("Writing")
    def sample(self, request: SampleOptions) -> str:
        text = self._able_to("sample").sample(self.model, request)
        code_cache.write_checksums()
        return text

    def predict(self, request: Declared) -> Iterator[str]:
        with doing("Predicting"):  # a job may do its work at once, or as lines are asked for
            lines = self._able_to("predict").predict(self.model, self._as_the_run_reads(request))
        return lines if isinstance(lines, Vectors) else each_while("Predicting", lines)

    def search_space(self, request: SearchRequest) -> SearchSpace:
        if request.new_nodes:
            request = replace(request, new_nodes=self._as_the_run_reads(request.new_nodes))
        return self._able_to("search_space").search_space(self.model, request)

    def conversation(self, request: Declared) -> Callable[[str], Iterator[str]]:
        """Each call answers a line, in pieces."""
        answer = self._able_to("conversation").conversation(self.model, request)

        def answer_and_keep_programs(text: str) -> Iterator[str]:
            yield from answer(text)
            code_cache.write_checksums()

        return answer_and_keep_programs

    def _as_the_run_reads(self, request: inputs.Inputted) -> inputs.Inputted:
        """Fresh files must give the ids and rows that the run's own would have given."""
        if isinstance(request, FileOptions) and isinstance(self.job.options, FileOptions):
            request = request.replace(reading=self.job.options.reading)
        return inputs.fetched(request, self._access)

    def _able_to(self, method: str) -> Abilities:
        if method not in self._abilities:
            verb = {"conversation": "chat", "search_space": "recommend"}.get(method, method)
            raise UsageError(f"{self.run.path} is a {self.spec.name} run, which cannot {verb}.")
        return self._abilities


def _testing_all_other_labels(launch: Launch, run: RunFolder) -> Launch:
    """The run's own `--split` says which of its own labels are tested on, and no more."""
    options = launch.options
    if not isinstance(options, GraphOptions) or launch.given & {"labels", "split"} != {"labels"}:
        return launch
    found, own = inputs.identify_one(options.labels or []), run.manifest.inputs.get("labels", [])
    if [file.sha256 for file in found] == [file.sha256 for file in own]:
        return launch
    return replace(launch, options=options.replace(split=None))


def _links_to_score(run: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """A file of links is scored whole, unless this command asks for its latest."""
    recorded = run.options()
    by_time = given.get("by_time", recorded.get("by_time") and "test" not in given)
    if "hold_out" in given and not by_time:
        raise UsageError(
            "A run has trained on all but its own random share. Score later links, with --test "
            "FILE or with --hold-out and --by-time."
        )
    return {"by_time": bool(by_time)}
