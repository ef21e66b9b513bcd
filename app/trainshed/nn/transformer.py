"""GPT-1 (post-norm), GPT-2 (pre-norm) and Llama's family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from trainshed.contract import Param, Tensor, Tensors
from trainshed.contract.architecture import (
    GPT_TOKENS,
    LATER_POSITIONS,
    LLAMA_TOKENS,
    LM_HEAD,
    POSITIONS,
    Llama,
)
from trainshed.nn.attention import attend, attend_after
from trainshed.nn.dropout import dropout
from trainshed.nn.layers import gelu, layer_norm, project, rms_norm, swiglu
from trainshed.nn.lora import adapted_dense
from trainshed.nn.recompute import recomputed
from trainshed.nn.rotary import Turns, rotate, turns_at
from trainshed.nn.softmax import output_loss
from trainshed.nn.sparse import lookup
from trainshed.nn.transformer_parameters import gpt_parameters, llama_parameters

Cache = dict[str, Tensor]  # by block, as `attend_after` takes it

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    "relu": tf.nn.relu,
    "swish": lambda x: x * tf.sigmoid(x),
}


@dataclass(frozen=True)
class _Pass:
    """What the blocks of one pass share."""

    key: Tensor | None
    reach: Tensor  # [batch, time]: how many earlier tokens each one sees
    turns: Turns | None
    cache: Cache | None
    start: Tensor  # the first token's row in the cache


@dataclass(frozen=True)
class Transformer:
    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int
    pre_norm: bool = False
    activation: str = "gelu"
    dropout: float = 0.0
    recompute: bool = False
    llama: Llama | None = None
    later_positions: int = 0  # of a pretrained GPT, past the context that it is trained on here
    lora_scale: float = 1.0

    @property
    def blocks(self) -> list[str]:
        return [f"{'layers' if self.llama else 'h'}.{number}" for number in range(self.layers)]

    @property
    def positions(self) -> int:
        """The longest sequence that it can read."""
        return self.llama.positions if self.llama else self.context + self.later_positions

    @property
    def output_table(self) -> str:
        return (LLAMA_TOKENS if self.llama.tied else LM_HEAD) if self.llama else GPT_TOKENS

    def parameters(self, is_frozen: Callable[[str], bool] = lambda _: False) -> dict[str, Param]:
        """Without adapters. `is_frozen` keeps what will never move from starting at zero."""
        return llama_parameters(self, self.llama, is_frozen) if self.llama else gpt_parameters(self)

    def hidden(
        self,
        params: Tensors,
        tokens: Tensor,
        key: Tensor | None = None,
        cache: Cache | None = None,
        start: Tensor = 0,
        positions: Tensor | None = None,
    ) -> Tensor:
        """The last block's output for [batch, time] tokens. Dropout is on if there is a `key`.

        With a `cache`, the tokens of one row follow the first `start` that it holds. Where
        `positions` go back to 0, an example begins that sees nothing before it.
        """
        x = lookup(self._table(params, LLAMA_TOKENS if self.llama else GPT_TOKENS, key), tokens)
        is_packed, time = positions is not None, tokens.shape[1]
        if not is_packed:
            positions = tf.broadcast_to(start + tf.range(time), tokens.shape)
        reach, turns = positions, None
        if self.llama:
            longest = cache[self.blocks[0]].shape[0] if cache else time
            turns = turns_at(positions, self.llama, longest)
            reach = tf.minimum(reach, self.llama.window - 1) if self.llama.window else reach
        else:
            places = self._table(params, POSITIONS, key)
            if cache and self.later_positions:
                places = tf.concat([places, params[LATER_POSITIONS]], 0)
            x += (
                lookup(places, positions) if is_packed else tf.slice(places, [start, 0], [time, -1])
            )
        if self.pre_norm:
            x = dropout(x, self.dropout, key, "embedding")
        for block in self.blocks:
            own = {name: value for name, value in params.items() if name.startswith(f"{block}.")}
            layers = partial(self._block, block, _Pass(key, reach, turns, cache, start))
            x = recomputed(layers, own, x) if self.recompute and key is not None else layers(own, x)
        return self._norm(params, "norm" if self.llama else "ln_f", x) if self.pre_norm else x

    def logits(self, params: Tensors, hidden: Tensor, key: Tensor | None = None) -> Tensor:
        return project(hidden, self._table(params, self.output_table, key), transposed=True)

    def loss(
        self,
        params: Tensors,
        hidden: Tensor,
        targets: Tensor,
        token_weights: Tensor,
        key: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """As `output_loss`, of `logits`."""
        table = self._table(params, self.output_table, key)
        return output_loss(hidden, table, targets, token_weights, transposed=True)

    def cache_shapes(self, capacity: int) -> dict[str, tuple[int, ...]]:
        size = self.llama.head_size if self.llama else self.width // self.heads
        return dict.fromkeys(self.blocks, (capacity, 2 * self._kv_heads, size))

    @property
    def _kv_heads(self) -> int:
        return self.llama.kv_heads if self.llama else self.heads

    def _table(self, params: Tensors, name: str, key: Tensor | None) -> Tensor:
        """GPT-1 drops entries of the table itself, so the tied output sees the same mask."""
        rate = 0 if self.pre_norm else self.dropout
        return dropout(params[name], rate, key, name.removesuffix(".weight"))

    def _block(self, block: str, on: _Pass, params: Tensors, x: Tensor) -> Tensor:
        norms = ("input_layernorm", "post_attention_layernorm") if self.llama else ("ln_1", "ln_2")
        layers = partial(self._attention, params, block, on), partial(self._mlp, params, block)
        for norm, layer in zip((f"{block}.{name}" for name in norms), layers, strict=True):
            if self.pre_norm:
                x += dropout(layer(self._norm(params, norm, x)), self.dropout, on.key, norm)
            else:
                x = self._norm(params, norm, x + dropout(layer(x), self.dropout, on.key, norm))
        return x

    def _norm(self, params: Tensors, name: str, x: Tensor) -> Tensor:
        if self.llama:
            return rms_norm(params, name, x, self.llama.epsilon)
        return layer_norm(params, name, x)

    def _dense(self, params: Tensors, name: str, x: Tensor) -> Tensor:
        return adapted_dense(params, name, x, self.lora_scale)

    def _mlp(self, params: Tensors, block: str, x: Tensor) -> Tensor:
        if self.llama:
            gate, up = (self._dense(params, f"{block}.mlp.{n}_proj", x) for n in ("gate", "up"))
            return self._dense(params, f"{block}.mlp.down_proj", swiglu(gate, up))
        inner = _ACTIVATIONS[self.activation](self._dense(params, f"{block}.mlp.c_fc", x))
        return self._dense(params, f"{block}.mlp.c_proj", inner)

    def _attention(self, params: Tensors, block: str, on: _Pass, x: Tensor) -> Tensor:
        name = f"{block}.{'self_attn' if self.llama else 'attn'}"
        if on.turns:
            joined = tf.concat([self._heads(params, name, part, x) for part in "qkv"], axis=2)
            joined = rotate(joined, on.turns, self.heads + self._kv_heads)
        else:
            joined = self._dense(params, f"{name}.c_attn", x)
        if on.cache:
            mixed, on.cache[block] = attend_after(joined, on.cache[block], on.start, on.reach[0])
        else:
            mixed = attend(joined, self.heads, self.dropout, on.key, name, self._kv_heads, on.reach)
        return self._dense(params, f"{name}.{'o_proj' if self.llama else 'c_proj'}", mixed)

    def _heads(self, params: Tensors, name: str, part: str, x: Tensor) -> Tensor:
        """Llama's queries, keys or values."""
        found = self._dense(params, f"{name}.{part}_proj", x)
        if (gain := params.get(f"{name}.{part}_norm.weight")) is None:
            return found
        by_head = tf.reshape(found, [-1, gain.shape[0]])
        return tf.reshape(self._norm(params, f"{name}.{part}_norm", by_head), found.shape)
