"""`train` and `resume`: from resolved options to a running loop."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed import cache, files
from trainshed.api import catalog, places, tracking
from trainshed.api.starting import grown_inputs, inputs, job_code, new_run, restart
from trainshed.api.starting.inputs import Inputs
from trainshed.api.starting.launch import Launch, Values
from trainshed.contract import Abilities, Job, JobSpec, Workspace
from trainshed.contract.abilities import check_method_names
from trainshed.engine import hardware, timeline
from trainshed.engine.devices import allocators, cuda
from trainshed.engine.devices.placement import Placement
from trainshed.engine.hooks import Hooks
from trainshed.errors import InputError, RunBusyError, TrainshedError, UsageError
from trainshed.kernels import library
from trainshed.runs import earlier_formats
from trainshed.runs.checkpoints import Checkpoints
from trainshed.runs.control import Control
from trainshed.runs.folder import FROZEN_FILE, RunFolder
from trainshed.runs.lock import BUSY
from trainshed.runs.records import Result
from trainshed.storage.urls import Place, with_urls

if TYPE_CHECKING:
    from trainshed.engine.step.runners import Runner
    from trainshed.engine.step.state import TrainState

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    run: RunFolder
    result: Result


def train(spec: JobSpec, out: str | Place, given: Values, hooks: Hooks) -> Outcome:
    """Starts the run in `out`, or goes on with the one that is there."""
    spec.resolve(given)  # the command must be a whole one, every time
    run = places.run_at(out, given)
    if run.exists():
        return resume(catalog.require_same_name(run, spec), run, given, hooks)
    run.require_safe_checkpoints(given.get("checkpoint_dir"))
    return _start(run, Launch.first(spec, given), hooks)


def _start(run: RunFolder, launch: Launch, hooks: Hooks) -> Outcome:
    new_run.require_vacant(run, launch)
    is_tracked = tracking.is_wanted(launch)
    options, found = launch.options, inputs.identify(launch.options)
    with ExitStack() as stack:
        run = _still_new(stack.enter_context(run.reserved(launch.access)))
        placement = stack.enter_context(hardware.opened(options, launch.cache, hooks))
        devices = placement.workers[0] if options.async_ else placement.devices
        launch = replace(launch, options=options.replace(shards=options.shards or len(devices)))
        assets = stack.enter_context(cache.scratch_folder(launch.cache)) / "assets"
        job, found = _read_inputs(launch, found, assets)
        launch = launch.fitted(job.options)
        state, runners = _allocate(job, placement)
        state.params.initialise(job)
        _show_first_weights(job, state, hooks)
        if state.params.frozen:
            state.params.save(assets / FROZEN_FILE, state.params.frozen)

        run = _still_new(stack.enter_context(run.held(launch.access, new_run.folder_mode(found))))
        new_run.create(run, launch, found, assets, placement)
        shutil.rmtree(assets)  # a kill would leave this copy behind for good
        assets.symlink_to(run.assets.absolute())
        if is_tracked:
            stack.enter_context(tracking.following(run))
        return _train(job, state, runners, run, Control(run, launch.options), hooks)


def _read_inputs(launch: Launch, found: Inputs, assets: Path) -> tuple[Job, Inputs]:
    """Builds a new run's job. A log that grows meanwhile is read again, from a copy."""
    try:
        job = _build(launch, assets)
        if inputs.identify(launch.options) == found:
            return job, found
    except InputError:  # perhaps at half of a line
        if inputs.identify(launch.options) == found:
            raise
    now = inputs.identify(launch.options)
    growing = [name for name in now if now[name] != found[name]]
    now |= {name: grown_inputs.whole_lines(now[name], found[name]) for name in growing}
    launch = launch.as_at_first(now, growing)
    inputs.require_unchanged(now, inputs.identify(launch.options))
    shutil.rmtree(assets)
    return _build(launch, assets), now


def _build(launch: Launch, assets: Path) -> Job:
    assets.mkdir()
    with allocators.reading_inputs():
        job = launch.spec.build(
            launch.options, Workspace(assets, launch.cache, launch.unset, is_new=True)
        )
        _require_trainable(job)
    return job


def _still_new(run: RunFolder) -> RunFolder:
    if run.exists():
        raise RunBusyError(f"{BUSY} has just started {run.place}.")
    return run


def resume(
    spec: JobSpec, run: RunFolder, given: Values, hooks: Hooks, from_step: int | None = None
) -> Outcome:
    run.require_safe_checkpoints(given.get("checkpoint_dir"))
    with ExitStack() as stack:
        run = stack.enter_context(run.held(places.access(given))).existing()
        job_code.require_same_training(run, spec)
        launch = Launch.later(spec, run, given).as_at_first(run.manifest.inputs)
        is_tracked = tracking.is_wanted(launch)
        inputs.require_unchanged(run.manifest.inputs, inputs.identify(launch.options))
        control = Control(run, launch.options)
        restart.apply_command_line(run, control, launch)
        is_edited = job_code.is_edited(run, spec)
        job_code.adopt_edits(run, spec)
        has_work = is_edited or from_step is not None or control.pending()
        if run.result().status == "finished" and not has_work:
            log.info("%s is already finished. More --steps or --epochs make it longer.", run.place)
            if is_tracked:
                stack.enter_context(tracking.following(run))
            return Outcome(run, run.result())

        earlier_formats.upgrade(run)
        run.write_options(spec.name, launch.recorded)
        with _marking_failure(run):
            start = restart.starting_point(run, from_step)
        step = start.progress.step if start else 0
        if is_edited and start and start.progress.best_step:
            log.warning(
                "The earlier code's scores selected step %d as the best. If the edit changes those "
                "scores, exactness no longer holds; `resume --from-step 0` selects anew.",
                start.progress.best_step,
            )
        run.mark("running", step=step)
        Checkpoints.of(run).set_aside_after(step)
        run.flush()  # or a later checkpoint could outlive the changes that it was trained under
        hooks.resumed()
        if is_tracked:
            stack.enter_context(tracking.following(run))
        with _marking_failure(run), hardware.opened(launch.options, launch.cache, hooks) as placed:
            restart.record_restart(run, step, new_run.platform(placed, launch.options))
            job = spec.build(launch.options, Workspace(run.assets, launch.cache))
            if is_edited:
                check_method_names(job)
            state, runners = _allocate(job, placed)
            if start:
                state.restore(start)
            else:
                state.params.initialise(job)
            state.params.load_frozen(run)
            return _train(job, state, runners, run, control, hooks)


def _require_trainable(job: Job) -> None:
    check_method_names(job)
    timeline.phases(job)  # reads the data
    if job.options.patience and not (job.options.select_every and Abilities(job).selection()):
        raise UsageError("--patience needs --select-every, and a job with data to validate on.")


def _allocate(job: Job, placement: Placement) -> tuple["TrainState", list["Runner"]]:
    from trainshed.engine.devices.memory import require_activations_fit
    from trainshed.engine.step.parameters import Parameters
    from trainshed.engine.step.runners import choose_runner
    from trainshed.engine.step.state import TrainState

    phases = timeline.phases(job)
    state = TrainState.at_start(Parameters(job, placement), phases)
    runners = [choose_runner(job, phase, state) for phase in phases]
    if not (placement.remote or placement.on_gpus):
        require_activations_fit(runners[-1].graph())
    return state, runners


def _show_first_weights(job: Job, state: "TrainState", hooks: Hooks) -> None:
    from trainshed.engine.model import PlacedModel

    with cuda.explaining_errors():
        Abilities(job).before_training(PlacedModel(state.params, hooks))


def _train(
    job: Job,
    state: "TrainState",
    runners: list["Runner"],
    run: RunFolder,
    control: Control,
    hooks: Hooks,
) -> Outcome:
    from trainshed.engine.cluster.chief import require_same_bytes
    from trainshed.engine.loop import TrainLoop

    with _marking_failure(run):
        run.mark("running")
        run.stamp(run.checkpoints, "--checkpoint-dir")
        run.stamp(run.summaries, "--summary-dir")
        for folder in (run.path, run.checkpoints, run.summaries, run.export):
            files.remove_partial_files(folder)
        loop = TrainLoop(job, state, runners, run, control, hooks)
        main = loop.timeline.main
        if run.manifest.lr_file:
            control.offer_lr_file(Path(run.manifest.lr_file), main.epoch)
        _announce(run.manifest.job, job, state, main.epoch)
        if not job.options.async_:
            require_same_bytes(state.params.placement, loop.runners[main.start].probe)
        cache.trim(cache.cache_folder(job.options.cache_dir), job.options.cache_limit)
        loop.train()
    run.flush()  # so that no tracker hears of the end before the bucket does
    return Outcome(run, run.result())


def _announce(name: str, job: Job, state: "TrainState", steps_an_epoch: int) -> None:
    o, params, placement = job.options, state.params, state.params.placement
    total, frozen = (sum(p.size for p in of.values()) for of in (params.declared, params.frozen))
    log.info(
        "%s: %s parameters%s; %s steps an epoch; --shards %d --threads %d; %d x %s.",
        *(name, f"{total:,}", f", {frozen:,} of them frozen" * bool(frozen), f"{steps_an_epoch:,}"),
        *(o.shards, o.threads, len(placement.devices), placement.processor),
    )
    if not library.is_available() and not placement.on_gpus:
        log.warning("%s", library.narrower_promise())
    if o.precision == "tf32" and not placement.has_tf32:
        log.warning("Only GPUs since Ampere have TensorFloat-32, so this run computes in float32.")
    if o.log_placement:
        log.info("%s", "\n".join(placement.describe(params.declared, o.shards)))
    if o.async_:
        log.warning("--async: this run is not repeatable.")


@contextmanager
def _marking_failure(run: RunFolder) -> Iterator[None]:
    try:
        with cuda.explaining_errors():
            yield
    except BaseException as error:
        can_go_on = isinstance(error, KeyboardInterrupt) or getattr(error, "exit_code", 1) > 1
        with suppress(OSError, TrainshedError):  # the first error is the one to report
            if run.result().status != "finished":
                cause = None if can_go_on else with_urls(error)
                run.mark("interrupted" if can_go_on else "failed", error=cause)
        raise
