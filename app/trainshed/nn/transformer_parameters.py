"""A transformer's parameters. They are named as in Hugging Face's files, less the outer prefix.

Every layer's weight is [inputs, outputs], and every table has a row for each token.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from trainshed.contract import Param
from trainshed.contract.architecture import (
    GPT_TOKENS,
    LATER_POSITIONS,
    LLAMA_TOKENS,
    LM_HEAD,
    POSITIONS,
    Llama,
)
from trainshed.nn.initializers import normal, ones, uniform, zeros
from trainshed.nn.layers import dense_parameters, norm_parameters

if TYPE_CHECKING:
    from trainshed.nn.transformer import Transformer


def gpt_parameters(net: "Transformer") -> dict[str, Param]:
    width, init = net.width, normal(0.02)
    # GPT-2 shrinks what feeds the residual stream, since nothing normalises that stream.
    residual = normal(0.02 / math.sqrt(2 * net.layers)) if net.pre_norm else init
    params = {
        GPT_TOKENS: Param((net.vocabulary, width), init),
        POSITIONS: Param((net.context, width), init),
    }
    if net.later_positions:
        params[LATER_POSITIONS] = Param((net.later_positions, width), init, frozen=True)
    for block in net.blocks:
        params |= dense_parameters(f"{block}.attn.c_attn", width, 3 * width, init)
        params |= dense_parameters(f"{block}.attn.c_proj", width, width, residual)
        params |= norm_parameters(f"{block}.ln_1", width)
        params |= dense_parameters(f"{block}.mlp.c_fc", width, 4 * width, init)
        params |= dense_parameters(f"{block}.mlp.c_proj", 4 * width, width, residual)
        params |= norm_parameters(f"{block}.ln_2", width)
    return params | norm_parameters("ln_f", width) if net.pre_norm else params


def llama_parameters(
    net: "Transformer", llama: Llama, is_frozen: Callable[[str], bool]
) -> dict[str, Param]:
    """Zeros in the head and in each block's last products make the first steps count for more."""

    def layer(name: str, inputs: int, outputs: int, bias: bool = False) -> dict[str, Param]:
        is_zero = name.endswith(("o_proj", "down_proj")) and not is_frozen(f"{name}.weight")
        init = zeros if is_zero else uniform(1 / math.sqrt(inputs))
        return dense_parameters(name, inputs, outputs, init, bias=bias)

    def gain(name: str, size: int) -> dict[str, Param]:
        return {f"{name}.weight": Param((size,), ones)}

    width, size, table = net.width, llama.head_size, (net.vocabulary, net.width)
    params = {LLAMA_TOKENS: Param(table, normal(0.02 if llama.tied else 1))}
    for block in net.blocks:
        attention = f"{block}.self_attn"
        for part, heads in (("q", net.heads), ("k", llama.kv_heads), ("v", llama.kv_heads)):
            params |= layer(f"{attention}.{part}_proj", width, heads * size, llama.has_qkv_bias)
        params |= layer(f"{attention}.o_proj", net.heads * size, width)
        if llama.has_qk_norm:
            params |= gain(f"{attention}.q_norm", size) | gain(f"{attention}.k_norm", size)
        params |= layer(f"{block}.mlp.gate_proj", width, llama.mlp_width)
        params |= layer(f"{block}.mlp.up_proj", width, llama.mlp_width)
        params |= layer(f"{block}.mlp.down_proj", llama.mlp_width, width)
        params |= gain(f"{block}.input_layernorm", width)
        params |= gain(f"{block}.post_attention_layernorm", width)
    head = Param(table, normal(1 / math.sqrt(width)) if is_frozen(LM_HEAD) else zeros)
    return params | gain("norm", width) | ({} if llama.tied else {LM_HEAD: head})
