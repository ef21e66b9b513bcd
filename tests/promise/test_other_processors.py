"""The same bytes on emulated processors. docs/design/contributing.md says how to set them up."""

import functools
import os
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest

from support import comparable, recorded
from support.commands import ROOT, at_step, flags, manifest, result, trainshed
from support.emulated import ARM, X86, Emulated, python_on
from support.tasks import KEY, Tasks
from trainshed.jobs import NAMES
from trainshed.kernels import build, library

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.long,
    pytest.mark.xdist_group("emulated"),
    pytest.mark.skipif(not library.is_available(), reason="the promise is narrower here"),
]
CASES = (*NAMES, *recorded.OWN_JOBS, *recorded.VARIANTS)
COMMITTED = recorded.committed("fingerprints.json")
NARROW = {  # so that the emulator can afford many steps
    "deepwalk": {"dim": 8, "batch_size": 4},
    "line": {"dim": 8, "batch_size": 32},
    "gcn": {"dim": 8, "hidden": "8", "select_every": 250},
    "lightgcn": {"dim": 8, "batch_size": 16, "negatives": 8},
    "gpt-lm": {"layers": 1, "width": 8, "context": 8, "batch_size": 2, "select_every": 250},
}
N1 = ARM[0]
on_arm = pytest.mark.parametrize("processor", ARM)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    """A folder for each processor, since the emulator shows them the host's /proc/cpuinfo."""
    build.build("aarch64")
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(scope="module")
def emulated(caches):
    with ExitStack() as stack:
        yield functools.cache(
            lambda name: stack.enter_context(closing(Emulated(name, caches / name)))
        )


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def options_of(name, folder, out="run"):
    return recorded.options(name, folder) | {"out": folder / out, "device": "cpu", "threads": 2}


@on_arm
@pytest.mark.parametrize(
    "name",
    ["functions", "initial_values", "rotary_angles", "samplers", "schedules", "xla_operations"],
)
def test_millions_of_values(name, processor, emulated):
    function = getattr(comparable, name)
    assert emulated(processor)(function) == function()


@on_arm
def test_optimizers_keep_away_from_where_the_two_flush_differently(processor, emulated):
    function = comparable.optimizers_near_the_smallest_normal_number
    (here, plain_here), (there, plain_there) = function(), emulated(processor)(function)
    assert (plain_here != plain_there).any(axis=(1, 2)).all()
    assert here == there


@on_arm
@pytest.mark.parametrize("name", CASES)
def test_an_unbroken_run(name, processor, emulated, tmp_path):
    found = emulated(processor)(comparable.trained, name, options_of(name, tmp_path))
    assert manifest(tmp_path / "run")["kernels"] == "neon"
    assert found == COMMITTED[name]


@pytest.mark.parametrize("processor", [*X86, N1])
@pytest.mark.parametrize("name", CASES)
def test_a_run_that_is_killed_here_and_resumed_there(name, processor, emulated, tmp_path):
    options, fault = options_of(name, tmp_path), at_step("SIGKILL", 3)
    trainshed("train", recorded.job_of(name), **options, checkpoint_every=1, fault=fault, code=-9)
    threads = 1 if processor == X86[0] else 3
    found = emulated(processor)(comparable.trained, name, options | {"threads": threads})
    [restart] = manifest(tmp_path / "run")["restarts"]
    assert (restart["kernels"], 0 < restart["from_step"] <= 3) == (
        emulated(processor).kernels,
        True,
    )
    assert found == COMMITTED[name]


@pytest.mark.parametrize("name", ["gpt-lm", "deepwalk"])
def test_a_run_that_is_killed_on_arm_and_resumed_here(name, caches, tmp_path):
    options, (python, env) = options_of(name, tmp_path), python_on(N1, caches / N1)
    command = ["-m", "trainshed.cli.fault_injector", *at_step("SIGKILL", 7), "train", name]
    words = flags(options | {"checkpoint_every": 2})
    killed = subprocess.run([*python, *command, *words], env=os.environ | env)
    assert killed.returncode == -signal.SIGKILL
    assert comparable.trained(name, options) == COMMITTED[name]
    [restart] = (record := manifest(tmp_path / "run"))["restarts"]
    assert (record["kernels"], restart["from_step"] > 0) == ("neon", True)


def assert_alike(name, options, emulator, folder):
    there = emulator(comparable.trained, name, options | {"out": folder / "there"})
    assert there == comparable.trained(name, options | {"out": folder / "here"})


@on_arm
@pytest.mark.parametrize("name", NARROW)
def test_a_thousand_steps(name, processor, emulated, tmp_path):
    options = options_of(name, tmp_path) | NARROW[name]
    options |= {"steps": 1000, "log_every": 100, "schedule": "cosine"}
    assert_alike(name, options, emulated(processor), tmp_path)


@on_arm
@pytest.mark.parametrize("name", ["deepwalk", "lightgcn"])
def test_an_update_with_new_nodes(name, processor, emulated, tmp_path):
    comparable.trained(name, options := options_of(name, tmp_path, "parent"))
    with (tmp_path / options["data"].rpartition("/")[2]).open("a") as edges:
        edges.writelines(f"{n} {n - 7}\n{n} {n - 30}\n" for n in range(240, 290))
    assert_alike(name, options | {"init": tmp_path / "parent"}, emulated(processor), tmp_path)


@on_arm
def test_replies(processor, emulated, tmp_path):
    comparable.trained("gpt-lm:chat", options_of("gpt-lm:chat", tmp_path))
    (prompts := tmp_path / "prompts.txt").write_text("the work\nany terms of\nyou\n")
    greedy, sampled = here = comparable.replies(tmp_path / "run", prompts)
    assert greedy != sampled
    assert emulated(processor)(comparable.replies, tmp_path / "run", prompts) == here


def test_a_cluster_of_both_architectures(caches, tmp_path, monkeypatch):
    """One shard's gradient and every update are computed on Arm."""
    monkeypatch.setenv("TRAINSHED_CLUSTER_KEY", KEY)
    options, (python, env) = (
        options_of("sdne", tmp_path) | {"shards": 2},
        python_on(N1, caches / N1),
    )
    with closing(Tasks(tmp_path)) as tasks:
        servers = [tasks.serve(name, python=python, env=env) for name in ("ps0", "worker1")]
        tasks.serve("worker0")
        patience = {"wait": 900, "peer_timeout": 300}
        tasks.start("train", "sdne", **options, **tasks.flags, **patience).ends_with(0)
        for server in servers:
            server.ends_with(0)
    alone = comparable.trained("sdne", options | {"out": tmp_path / "alone"})
    assert recorded.bytes_of(result(tmp_path / "run")) == alone
