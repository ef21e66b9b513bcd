"""Calls a kernel from inside an XLA program."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from trainshed.contract import Tensor

Shape = Sequence[int]

_active = ContextVar("kernels", default=False)
_TYPES = {tf.float32: "f32", tf.int32: "i32", tf.bfloat16: "bf16"}
# XlaCustomCallV2 cannot reach a handler of XLA's FFI, so the call is a module of one line.
_MODULE = """module {{ func.func public @main({parameters}) -> ({results}) {{
  {names} = "stablehlo.custom_call"({arguments}) {{call_target_name = "trainshed",
    api_version = 4 : i32, backend_config = {{{config}}}, output_operand_aliases = [{aliases}],
    operand_layouts = [{operand_layouts}], result_layouts = [{result_layouts}]
  }} : ({operands}) -> ({results})
  return {names} : {results} }} }}"""


def active() -> bool:
    """Whether what is being traced may call kernels. Otherwise it uses their twins."""
    return _active.get()


@contextmanager
def activated() -> Iterator[None]:
    token = _active.set(True)
    try:
        yield
    finally:
        _active.reset(token)


def call(
    kernel: str,
    inputs: Sequence[Any],
    outputs: Sequence[Shape | tf.TensorSpec],
    *,
    in_place: int = 0,
    **numbers: float,
) -> list[Tensor]:
    """An output is float32 unless it says otherwise. The first `in_place` overwrite the inputs."""
    given = list(map(tf.convert_to_tensor, inputs))
    made = [out if isinstance(out, tf.TensorSpec) else tf.TensorSpec(out) for out in outputs]
    config = (f"{k} = 0x{struct.pack('>d', v).hex()} : f64" for k, v in numbers.items())
    aliases = (
        f"#stablehlo.output_operand_alias<output_tuple_indices = [{n if len(made) > 1 else ''}], "
        f"operand_index = {n}, operand_tuple_indices = []>"
        for n in range(in_place)
    )
    lists = {
        "parameters": (f"%in{n}: {stablehlo_type(tensor)}" for n, tensor in enumerate(given)),
        "arguments": (f"%in{n}" for n in range(len(given))),
        "names": (f"%out{n}" for n in range(len(made))),
        "operands": map(stablehlo_type, given),
        "results": map(stablehlo_type, made),
        "operand_layouts": map(_row_major, given),
        "result_layouts": map(_row_major, made),
        "config": (f'kernel = "{kernel}"', *config),
        "aliases": aliases,
    }
    module = _MODULE.format_map({name: ", ".join(items) for name, items in lists.items()})
    types, shapes = [out.dtype for out in made], [out.shape for out in made]
    with tf.name_scope(kernel):
        found = xla.call_module(
            given, version=9, module=module, Tout=types, Sout=shapes, platforms=["CPU"]
        )
    return list(found)


def differentiable(
    kernel: str,
    variables: Sequence[Tensor],
    outputs: Sequence[Shape],
    *,
    inputs: Sequence[Any] | None = None,
    saved: Sequence[Shape] = (),
    **numbers: float,
) -> list[Tensor]:
    """As `call`, with `<kernel>_gradient` giving the gradient of each of `variables`.

    Both kernels take `inputs`, by default the variables. If the first has further outputs that are
    `saved` for it, the second takes all of its outputs next. The gradients of `outputs` come last.
    """

    def forward(*variables: Tensor) -> Any:
        given = variables if inputs is None else inputs
        found = call(kernel, given, [*outputs, *saved], in_place=0, **numbers)

        def backward(*upstream: Tensor) -> list[Tensor]:
            known = [*given, *(found if saved else ()), *upstream]
            shapes = [variable.shape for variable in variables]
            return call(f"{kernel}_gradient", known, shapes, in_place=0, **numbers)

        return found[: len(outputs)], backward

    return list(tf.custom_gradient(forward)(*variables))


def stablehlo_type(tensor: Any) -> str:
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{_TYPES[tensor.dtype]}>"


def _row_major(tensor: Any) -> str:
    rank = len(tensor.shape)
    return f"dense<{list(reversed(range(rank))) or ''}> : tensor<{rank}xindex>"
