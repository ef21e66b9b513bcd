"""`check`: puts any job through the promise, with real processes and signals."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainshed import host
from trainshed.api.processes.children import run_child
from trainshed.api.starting.inputs import with_example_files
from trainshed.api.tools.diff import first_other_loss
from trainshed.contract import Abilities, Array, Job, JobSpec, Trial, Workspace
from trainshed.contract.options import overlay
from trainshed.data.randomness import generator
from trainshed.engine.devices import runtime
from trainshed.errors import TrainshedError, UsageError
from trainshed.kernels.library import TWINS
from trainshed.runs.checkpoints import Checkpoint, Checkpoints
from trainshed.runs.folder import RunFolder, checksums
from trainshed.runs.journal import Entry, read_metrics

log = logging.getLogger(__name__)
_SPREAD_STEPS = 24
_CODES = {"SIGTERM": 143, "SIGKILL": -9}
_STEPS = 4


class Check:
    """Each test yields what it has shown, or raises what went wrong."""

    def __init__(self, spec: JobSpec, trial: Trial | None, given: Mapping[str, Any], scratch: Path):
        self._spec, self._trial, self._scratch = spec, trial, scratch
        fixed = {"data": "example", "cache_dir": str(scratch / "cache")}  # cold for the first run
        self._options = overlay(fixed, trial.options if trial else {}, given)
        self._seed = spec.resolve(self._options).seed

    def on_one_process(self) -> Iterator[str]:
        reference = self._train("reference", log_every=1, eval_at_start=True)
        history = _logged(reference)
        often = {"eval_every": len(history) // 3 or 1, "checkpoint_every": len(history) // 7 or 1}
        busy = self._train("busy", log_every=1, **often, **_other_threads(reference))
        self._require_same(reference, busy, "A second run, with more evaluations and saves,")
        yield "a second run, with more evaluations and saves and a warm cache, gives the same bytes"

        reseeded = self._train("reseeded", seed=self._seed + 1)
        if reseeded.result().fingerprint == reference.result().fingerprint:
            raise TrainshedError("Another seed gives the same bytes. The job ignores options.seed.")
        yield "another seed gives other bytes"
        if self._trial:
            yield _learning(reference, self._trial)
        yield from self._killed(reference, history)

    def _killed(self, reference: RunFolder, history: list[Entry]) -> Iterator[str]:
        inputs, own = self._scratch / "inputs", {}
        inputs.mkdir()
        if self._spec.example and self._options["data"] in ("example", ["example"]):
            example = self._spec.example.suited(self._options)
            written = example.write(inputs)  # a copy that can be taken away afterwards
            own = overlay(example.options, self._options, written)
        plan, save_every = kill_plan(history)
        own |= {"log_every": 1, "checkpoint_every": save_every}
        for stop in plan:
            self._train("killed", stop, **own)
        killed = self._train("killed", **own)
        self._require_same(reference, killed, "A run that was killed and resumed")
        for (name, step), restart in zip(plan, killed.manifest.restarts, strict=True):
            earliest = step if name == "SIGTERM" else step - 2 * save_every
            if not earliest <= restart.from_step <= step:
                raise TrainshedError(f"After {name} at {step}, it resumed at {restart.from_step}.")
        stops = " and ".join(f"{name} at step {step}" for name, step in plan)
        yield f"{stops} leave the bytes, the exports and the logged losses alone"

        shutil.rmtree(inputs)
        moved, exported = killed.path.rename(self._scratch / "moved"), self._scratch / "exported"
        ending = run_child(["export", moved], {"out": exported, "job": self._spec.argument})
        if ending.code or not checksums(exported).items() >= reference.result().exports.items():
            raise TrainshedError(
                f"A moved run does not export the same files. {ending.cause} The constructor, "
                "`parameters` and `export` may read only what `workspace.asset` has kept."
            )
        yield "the moved run exports the same files"

    def on_any_hardware(self) -> Iterator[str]:
        fixed = {"shards": 4, "threads": 2, "steps": _SPREAD_STEPS, "log_every": 1, "device": "cpu"}
        alone = self._train("alone", **fixed)
        first, second = (alone.result().step * third // 3 for third in (1, 2))
        self._train("moving", ("SIGTERM", first), **fixed, devices=4)
        self._train(
            "moving", ("SIGTERM", second), **fixed, devices=2, local_cluster="ps=1,worker=2"
        )
        moving = self._train("moving", **fixed, local_cluster="ps=2,worker=3")
        self._require_same(alone, moving, "A run that moved over devices and clusters")
        if (starts := [r.from_step for r in moving.manifest.restarts]) != [first, second]:
            raise TrainshedError(f"It stopped at {first} and {second}, and resumed at {starts}.")
        yield "four devices, 1 ps + 2 workers, then 2 ps + 3 workers give one process's bytes"

    def _train(self, name: str, stop: tuple[str, int] | None = None, /, **more: Any) -> RunFolder:
        out, fault = self._scratch / name, (stop[0], "log", f"^step {stop[1]}/") if stop else ()
        options = overlay(self._options, more, {"out": out})
        is_reference = name in ("reference", "alone")  # forks of one process share a hash seed
        ending = run_child(["train", self._spec.argument], options, fault=fault, cold=is_reference)
        if ending.code == UsageError.exit_code:
            raise UsageError(ending.cause)
        if ending.code != (_CODES[stop[0]] if stop else 0):
            raise TrainshedError(f"Training failed: {ending.cause}")
        return RunFolder(out)

    def _require_same(self, expected: RunFolder, found: RunFolder, what: str) -> None:
        ours, theirs = expected.result(), found.result()
        if other_loss := first_other_loss(expected, found):
            difference = f"parts from the first at {other_loss}"
        elif ours.fingerprint != theirs.fingerprint:
            difference = "ends with other parameters"
        elif name := _last_checkpoint(expected).first_difference(_last_checkpoint(found)):
            difference = f"ends with another {name}"
        elif ours != theirs:
            difference = "has the same parameters, but other scores or exports"
        else:
            return
        causes = hidden_state(self._spec, self._options, self._scratch / "diagnosis")
        raise TrainshedError(" ".join([f"{what} {difference}.", *causes]))


def _other_threads(run: RunFolder) -> dict[str, int]:
    """Wherever the promise covers them."""
    manifest = run.manifest
    return {} if manifest.kernels == TWINS else {"threads": (manifest.threads or 1) % 3 + 1}


def kill_plan(history: Sequence[Entry]) -> tuple[list[tuple[str, int]], int]:
    """Stops inside every phase and just past an epoch's end, and how often to save for them."""
    starts = [a["step"] for a, b in itertools.pairwise(history) if b["epoch"] <= a["epoch"]]
    *earlier, (start, end) = itertools.pairwise([0, *starts, history[-1]["step"]])
    if end - start < 6:
        raise UsageError(f"{end - start} steps are too few to stop twice. Pass more --steps.")
    aim = start + int(0.7 * (end - start)) - 1
    ends = [e["step"] for e in history[start + 2 : end - 2] if float(e["epoch"]).is_integer()]
    if not ends:
        log.warning("No epoch ends inside the run, so no kill crosses one. Pass --epochs 1.5.")
    late = min(ends, key=lambda step: abs(step - aim), default=aim)
    plan = [("SIGKILL", (first + last + 1) // 2) for first, last in earlier]
    plan += [("SIGTERM", (start + late) // 2), ("SIGKILL", late + 1)]
    gaps = [b - a for a, b in itertools.pairwise([0, *(step for _, step in plan)])]
    return plan, max(1, min(gaps) // 3)  # two saves fall between any two stops


def _last_checkpoint(run: RunFolder) -> Checkpoint:
    return Checkpoints(run.checkpoints).open(run.result().step)


def _logged(run: RunFolder, kind: str = "train") -> list[Entry]:
    return [entry for entry in read_metrics(run.metrics_file) if entry["kind"] == kind]


def _learning(run: RunFolder, trial: Trial) -> str:
    if trial.metric not in run.result().metrics:
        raise TrainshedError(f"The trial names {trial.metric}, which `evaluate` does not return.")
    before, after = _logged(run, "eval")[0][trial.metric], run.result().metrics[trial.metric]
    moved = f"training moves {trial.metric} from {before:.3f} to {after:.3f}"
    if (after - before) / trial.gain < 1:
        raise TrainshedError(f"The job learns too little: {moved}, not by {trial.gain}.")
    return moved


def hidden_state(spec: JobSpec, given: Mapping[str, Any], scratch: Path) -> list[str]:
    """A sentence for each cause that two fresh copies of the job show."""
    runtime.load()
    options = with_example_files(spec, spec.resolve(given), scratch)
    options = options.replace(shards=options.shards or 1, threads=host.cpu_allowance())
    one, other = (scratch / name for name in ("one", "other"))
    jobs = []
    for assets in (one, other):
        assets.mkdir(parents=True)
        jobs.append(spec.build(options, Workspace(assets, scratch, is_new=True)))
    return [*_in_first_values(*jobs), *_in_batches(*jobs), *_in_the_loss(jobs[0])] or [
        "First values, batches and the loss look pure. Look for the clock, the order of a set, "
        "or something that `evaluate` or `export` draws or changes."
    ]


def _differing(one: Mapping[str, Array], other: Mapping[str, Array]) -> str | None:
    return next((name for name in one if not np.array_equal(one[name], other.get(name, ()))), None)


def _in_first_values(one: Job, other: Job) -> Iterator[str]:
    def first_values(job: Job) -> dict[str, Array]:
        drawn = {name: p.init(generator(0), p.shape) for name, p in job.parameters().items()}
        return drawn | dict(Abilities(job).initial_values())

    if name := _differing(first_values(one), first_values(other)):
        yield (
            f"Hidden random state: {name} starts from other values each time. Draw them from the "
            "generator that its initialiser is given."
        )


def _in_batches(one: Job, other: Job) -> Iterator[str]:
    forwards = [one.batch(step, 0) for step in range(_STEPS)]
    for step in reversed(range(_STEPS)):
        if name := _differing(forwards[step], other.batch(step, 0)):
            yield (
                f"Hidden random state: batch({step}, 0) gives another {name!r} when it is asked "
                "again or out of order. Use trainshed.Epochs, or a generator made anew from "
                "(options.seed, step, shard), and keep no generator or iterator."
            )
            return


def _in_the_loss(job: Job) -> Iterator[str]:
    tf, batch = runtime.load(), job.batch(0, 0)
    constants = Abilities(job).constants()
    shapes = {
        name: (*batch[name].shape, *p.shape[1:]) if p.table else p.shape
        for name, p in job.parameters().items()
        if not p.table or name in batch
    }

    def traced() -> Any:
        def loss() -> None:
            params = {name: tf.zeros(shape) for name, shape in shapes.items()}
            inputs, fixed = tf.nest.map_structure(tf.constant, (batch, dict(constants)))
            job.loss(params | fixed, inputs, tf.zeros([2], tf.int32))

        return tf.function(loss, autograph=False).get_concrete_function().graph

    graph, remedy = traced(), "Draw from `key`, with trainshed.nn.dropout or tf.random.stateless_*."
    if stateful := {op.type for op in graph.get_operations() if op.op_def.is_stateful}:
        yield f"Hidden random state: the loss uses {', '.join(sorted(stateful))}. {remedy}"
    elif graph.as_graph_def() != traced().as_graph_def():
        yield f"Hidden random state: the loss is another program each time it is traced. {remedy}"
