"""What can be wrong with a machine's GPUs, and what its user is told."""

import re
from pathlib import Path

import pytest

from support import small
from support.commands import at_step, manifest, result, trainshed
from trainshed.engine.devices import cuda

pytestmark = [pytest.mark.standin, pytest.mark.xdist_group("standin")]


@pytest.fixture
def train(standin, tmp_path):
    options = small.small_graph(tmp_path) | {"out": tmp_path / "run", "device": "gpu", "shards": 1}
    options |= {"cache_dir": tmp_path / "cache"}

    def run(code=0, fault=None, **env):
        env = standin | {"STANDIN_GPUS": "1"} | {name: str(value) for name, value in env.items()}
        return trainshed("train", "deepwalk", **options, code=code, fault=fault, env=env).stderr

    return run


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("error", "name"),
    [(214, "ECC_UNCORRECTABLE"), pytest.param(719, "LAUNCH_FAILED", marks=pytest.mark.thorough)],
)
def test_a_fault_asks_for_another_try(error, name, train, tmp_path):
    told = train(140, SPY_LAUNCH_ERROR=error, SPY_SOUND_LAUNCHES=16 * 25)
    assert f"The GPU failed with CUDA_ERROR_{name}" in told
    assert result(tmp_path / "run")["status"] != "failed"
    assert "Resuming from step 20" in train()


@pytest.mark.thorough
def test_a_lack_of_memory_is_final_and_names_the_remedies(train):
    assert re.search("Out of memory.*--shards.*--recompute", train(1, SPY_LAUNCH_ERROR=2))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("error", "code", "advice"), [(100, 140, "nvidia-smi"), (35, 2, "Install 525 or later")]
)
def test_a_driver_that_does_not_start(error, code, advice, train):
    assert advice in train(code, SPY_INIT_ERROR=error)


@pytest.mark.thorough
def test_a_resume_on_another_model_warns_and_compiles_anew(train, tmp_path):
    assert "no code for" not in train(143, at_step("SIGTERM", 5))
    told = train(STANDIN_CC=80)
    assert re.search("moved from Stand-in sm_90 to Stand-in sm_80.*exactness", told)
    assert "stand-in:" not in told
    record = manifest(tmp_path / "run")
    starts = [start["cuda"] for start in (record, *record["restarts"])]
    assert [start["compute capability"] for start in starts] == ["9.0", "8.0"]
    assert {"driver", "nvidia-cuda-nvcc-cu12"} < starts[0].keys()


@pytest.mark.thorough
def test_mixed_models_are_refused(train):
    assert "several models (Another GPU, Stand-in sm_90)" in train(2, STANDIN_GPUS=2, SPY_MIXED=1)


@pytest.mark.thorough
def test_a_gpu_newer_than_the_wheel_is_warned_of(standin, tmp_path):
    env = standin | {"STANDIN_CC": "120", "CUDA_CACHE_PATH": str(kept := tmp_path / "driver")}
    shown = trainshed("doctor", tmp_path, env=env).stdout
    assert re.search(f"no code for compute capability 12.0.*{kept} is kept", shown)


@pytest.mark.thorough
def test_a_cluster_of_gpus_trains_but_refuses_tf32(standin, tmp_path):
    options = small.small_text(tmp_path) | {"device": "gpu", "cache_dir": tmp_path / "cache"}
    options |= {"select_every": "never"}  # a stand-in's scores are not numbers
    options |= {"local_cluster": "ps=1,worker=1", "out": tmp_path / "run", "env": standin}
    assert "Use bf16" in trainshed("train", "gpt-lm", precision="tf32", code=2, **options).stderr
    assert "2 x Stand-in sm_90" in trainshed("train", "gpt-lm", **options).stderr


def test_the_gpus_that_are_listed_are_the_wheels(standin):
    site = Path(standin["PYTHONPATH"].split(":")[0])
    config = next(site.glob("tensorflow/include/**/cuda_config.h")).read_text()
    listed = re.search(r"#define TF_CUDA_COMPUTE_CAPABILITIES (.*)", config)[1]
    assert set(map(int, listed.split(","))) == set(cuda.BUILT_FOR)


@pytest.mark.thorough
def test_a_missing_management_library_is_named(standin, train, tmp_path):
    only_cuda = {"LD_LIBRARY_PATH": standin["LD_LIBRARY_PATH"].split(":")[0]}
    doctor = trainshed("doctor", tmp_path, env=standin | only_cuda, code=1).stderr
    for told in (doctor, train(2, **only_cuda)):
        assert re.search("libnvidia-ml.so.1.*NVIDIA_DRIVER_CAPABILITIES", told)
