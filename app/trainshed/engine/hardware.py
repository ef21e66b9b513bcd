"""Opens the hardware that the options ask for: this process's devices, or a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trainshed.activity import doing
from trainshed.contract import Options, Role
from trainshed.engine.cluster import topology
from trainshed.engine.cluster.channel import Channel, read_key
from trainshed.engine.cluster.local import local_servers
from trainshed.engine.devices import code_cache, cuda, runtime
from trainshed.engine.devices.placement import Placement
from trainshed.engine.hooks import Hooks
from trainshed.errors import UsageError
from trainshed.kernels import library


@doing("Loading TensorFlow")
def load_tensorflow(options: Options, cache: Path) -> None:
    model = options.replace(seed=0, shards=0).values(Role.IDENTITY)
    tf = runtime.load(code_cache.activate(cache, model, options.threads, options.device))
    tf.config.experimental.enable_tensor_float_32_execution(options.precision == "tf32")


def local(options: Options, cache: Path) -> Placement:
    load_tensorflow(options, cache)
    return _checked(
        runtime.start(options.threads, options.device, options.devices, options.gpu_memory)
    )


def _checked(placement: Placement) -> Placement:
    from trainshed.engine.devices import rounding

    rounding.require_portable(placement)
    return placement


def would_use_kernels(options: Options, cache: Path) -> bool:
    """Whether `local` would. It finds that out without TensorFlow."""
    cuda.keep_compiled_code_in(cache)  # which the driver must know before it is asked anything
    is_on_cpu = options.device == "cpu" or (options.device == "auto" and not cuda.gpus())
    return is_on_cpu and library.is_available()


def uses_cluster(options: Options) -> bool:
    return bool(options.local_cluster or topology.find(options.ps, options.workers, options.chief))


@contextmanager
def opened(options: Options, cache: Path, hooks: Hooks) -> Iterator[Placement]:
    with ExitStack() as stack:
        stack.enter_context(cuda.explaining_errors())
        stack.callback(code_cache.write_checksums)
        cluster = topology.find(options.ps, options.workers, options.chief)
        if options.local_cluster:
            if options.device == "gpu":  # fail here, and not in every server
                load_tensorflow(options, cache)
                runtime.choose_gpus(options.device, options.devices)
            channel = Channel()
            cluster = stack.enter_context(local_servers(options, channel))
        elif cluster:
            channel = Channel(read_key(options.cluster_key_file), cluster.leader.port)
        else:
            yield local(options, cache)
            return
        load_tensorflow(options, cache)
        from trainshed.engine.cluster.chief import leading

        placement = stack.enter_context(leading(cluster, channel, options, hooks))
        if options.precision == "tf32" and placement.on_gpus:
            raise UsageError("--precision tf32 cannot be switched on in a worker task. Use bf16.")
        yield _checked(placement)
