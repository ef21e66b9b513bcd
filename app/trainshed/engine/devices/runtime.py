"""Starts TensorFlow with the settings that repeatable results need. They hold for the process."""

import functools
import gc
import importlib
import logging
import os
import platform
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from trainshed import host
from trainshed.engine.devices import allocators, cuda, environment
from trainshed.engine.devices.placement import Placement
from trainshed.errors import UsageError
from trainshed.kernels import library

log = logging.getLogger(__name__)
_XLA_FLAGS = (
    "--xla_cpu_enable_concurrency_optimized_scheduler=false",  # keeps temporaries in cache
    "--xla_gpu_exclude_nondeterministic_ops=true",
    "--xla_gpu_autotune_level=0",  # autotuning would pick kernels by the clock
)
# What XLA compiles between the kernels must round alike on every processor. So it gets an
# instruction set that is under any host's, and fuses no multiply-add. AVX has none to fuse into.
_ON_ARM = ("--xla_cpu_max_isa=NEON", "--xla_backend_extra_options=-aarch64-enable-mcr=false")
_BESIDE_KERNELS = (
    *(_ON_ARM if platform.machine() == "aarch64" else ["--xla_cpu_max_isa=AVX"]),
    "--xla_cpu_enable_platform_dependent_math=false",  # Intel's and AMD's estimates differ
    "--xla_cpu_experimental_ynn_fusion_type=",  # that library picks its loops as it runs
)
_WITH_TWINS = ("--xla_cpu_prefer_vector_width=512",)  # used only where there are such registers
_CACHE_FLAG = "--tf_xla_persistent_cache_directory="
_VARIABLES = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Otherwise an assignment to a remote variable can be overtaken by the next step.
    "TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE": "false",
    "GRPC_FAIL_FAST": "true",  # a dead peer is an error, not an endless wait
}
# TensorFlow imports these if it can. Only its legacy code uses the last two.
_OPTIONAL = ("keras", "h5py", "fsspec")
_cache_flags: list[str] = []
_started: dict[str, Any] = {}
_kernels = library.TWINS


def load(compile_cache: Path | None = None) -> Any:
    """Imports TensorFlow, quietly, and without yet making a device."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # at 2, a CUDA build with no GPU complains
    environment.set_variables(_VARIABLES)
    flags = [*_XLA_FLAGS, *(_BESIDE_KERNELS if library.is_available() else _WITH_TWINS)]
    with suppress(metadata.PackageNotFoundError):  # ptxas and libdevice, from the CUDA wheels
        nvcc = metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc")
        flags.append(f"--xla_gpu_cuda_data_dir='{nvcc}'")
    environment.set_flags("XLA_FLAGS", flags, _BESIDE_KERNELS + _WITH_TWINS)
    # A parent's folder must not be inherited, since this process has not checked its entries.
    _cache_flags[:] = [f"{_CACHE_FLAG}'{compile_cache}'"] if compile_cache else _cache_flags
    environment.set_flags("TF_XLA_FLAGS", _cache_flags, [_CACHE_FLAG])  # read at the first compile
    tf = _imported()
    library.register(Path(tf.__file__).parent)
    return tf


@functools.cache
def _imported() -> Any:
    allocators.keep_freed()
    _import_without_keras()
    tf = importlib.import_module("tensorflow")
    tf.get_logger().setLevel(logging.ERROR)
    tf.config.experimental.enable_op_determinism()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    # Grappler may merge or reorder what the engine has kept apart on purpose.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    return tf


def start(threads: int, device: str, devices: int, gpu_memory: int) -> Placement:
    """Makes this process's devices."""
    tf = load()
    gpus = choose_gpus(device, devices)
    kind, count = "GPU" if gpus else "CPU", len(gpus) or devices or 1
    pool_size = share_threads(threads)
    wanted = {"threads": pool_size, kind: count, "gpu_memory": gpu_memory}
    if wanted != _started:
        try:
            # A change fails once anything has run, and so with XLA's flags perhaps not ours.
            for pool in (pool_size + 1, pool_size):
                tf.config.threading.set_intra_op_parallelism_threads(pool)
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                if gpu_memory:
                    limit = tf.config.LogicalDeviceConfiguration(memory_limit=gpu_memory)
                    tf.config.set_logical_device_configuration(gpu, [limit])
                else:
                    tf.config.experimental.set_memory_growth(gpu, True)
            cpus = [tf.config.LogicalDeviceConfiguration()] * (1 if gpus else count)
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0], cpus
            )
        except RuntimeError:
            raise UsageError(
                f"TensorFlow has already started here, with {_started or 'other settings'}, and "
                f"this run needs {wanted}. That would change the result, so use a new process, and "
                "run nothing in TensorFlow before Trainshed."
            ) from None
        _started.update(wanted)
    names = tuple(f"/device:{kind}:{index}" for index in range(count))
    kernels, versions = choose_kernels(on_gpus=bool(gpus)), cuda.versions() if gpus else {}
    return Placement((names,), names, processor(gpus), kernels, cuda=versions)


def share_threads(threads: int) -> int:
    """Gives the threads to the kernels, and returns how many TensorFlow's own pool gets.

    Beside the kernels that is one, since XLA would compile other code for each number.
    """
    threads = threads or host.cpu_allowance()
    library.set_threads(threads)
    return 1 if library.is_available() else threads


def choose_kernels(*, on_gpus: bool) -> str:
    """Decides what programs are traced with from now on: an instruction set, or the twins."""
    global _kernels
    _kernels = library.TWINS if on_gpus else library.instruction_set()
    return _kernels


def uses_kernels() -> bool:
    return _kernels != library.TWINS


def choose_gpus(device: str, count: int) -> list[Any]:
    tf = load()
    gpus = [] if device == "cpu" else list(tf.config.list_physical_devices("GPU"))
    if not gpus:
        if device == "gpu":
            reason = cuda.why_no_gpu()
            raise type(reason)(f"--device gpu: {reason}")
        if device == "auto" and cuda.lacks_nvml():
            log.warning("The GPUs are left unused: %s", cuda.NO_NVML)
        return []
    if count > len(gpus):
        raise UsageError(f"--devices {count}: only {len(gpus)} GPUs are visible.")
    chosen = gpus[: count or None]
    if len({processor([gpu]) for gpu in chosen}) > 1:
        raise UsageError(
            f"The GPUs are of several models ({processor(chosen)}), which would round differently. "
            "Choose those of one model with CUDA_VISIBLE_DEVICES."
        )
    if warning := cuda.slow_first_start():
        log.warning("%s", warning)
    return chosen


def processor(gpus: list[Any]) -> str:
    details = map(load().config.experimental.get_device_details, gpus)
    return ", ".join(sorted({gpu.get("device_name", "GPU") for gpu in details})) or host.processor()


def _import_without_keras() -> None:
    """Keras and the garbage collector are two fifths of the import. Keras can be had later."""
    hidden, collecting = [name for name in _OPTIONAL if name not in sys.modules], gc.isenabled()
    gc.disable()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        if collecting:
            gc.enable()
