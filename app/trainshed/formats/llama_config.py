"""The config.json of Llama's family, as `transformers` 4 and 5 write it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from trainshed.contract.architecture import Llama, RopeScaling
from trainshed.errors import InputError

CLASSES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
_DEFAULTS: dict[str, dict[str, Any]] = {  # where a type's differ from Llama's
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen3": {"head_dim": 128},
}
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "use_sliding_window": (False,),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "rope_type": ("default", "llama3"),
    "quantization_config": (),
}


class _Settings(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt = 2048
    rms_norm_eps: PositiveFloat = 1e-6
    rope_theta: PositiveFloat = 10_000.0
    tie_word_embeddings: bool = False
    sliding_window: PositiveInt | None = None
    rope_scaling: RopeScaling | None = None


def read(path: Path, config: dict[str, Any]) -> tuple[int, Llama]:
    """The heads, and the rest."""
    kind = config["model_type"]
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError(path, f"its rope_scaling is {rope!r}", "Copy it again")
    given = _DEFAULTS.get(kind, {}) | config | {"rope_type": rope.get("type")} | rope
    _require_implemented(path, given)
    given["rope_scaling"] = rope if given["rope_type"] == "llama3" else None
    given["sliding_window"] = given["sliding_window"] if kind == "mistral" else None
    try:
        s = _Settings.model_validate(given)
    except ValidationError as error:
        name = error.errors()[0]["loc"][-1]
        problem = f"its {name} is {given.get(str(name), 'missing')}"
        raise InputError(path, problem, "Copy it again") from None
    llama = Llama(
        kv_heads=s.num_key_value_heads or s.num_attention_heads,
        head_size=s.head_dim or s.hidden_size // s.num_attention_heads,
        mlp_width=s.intermediate_size,
        positions=s.max_position_embeddings,
        model_type=kind,
        tied=s.tie_word_embeddings,
        epsilon=s.rms_norm_eps,
        rope_base=s.rope_theta,
        rope_scaling=s.rope_scaling,
        window=s.sliding_window,
        rows=s.vocab_size,
    )
    return s.num_attention_heads, llama


def _require_implemented(path: Path, given: dict[str, Any]) -> None:
    for name, values in _IMPLEMENTED.items():
        if given.get(name) is not None and given[name] not in values:
            setting = "rope_scaling's rope_type" if name == "rope_type" else name
            remedy = f"Choose a model with {' or '.join(map(str, values)) or 'none'}"
            raise InputError(
                path, f"its {setting} is {given[name]}, which is not implemented", remedy
            )
    if "sliding_attention" in str(given.get("layer_types")):
        problem = "its layer_types has sliding_attention, which is not implemented"
        raise InputError(path, problem, "Choose a model whose layers are all alike")


def written(llama: Llama, layers: int, heads: int, width: int) -> dict[str, Any]:
    """In version 4's spelling, which version 5 reads too."""
    scaling = llama.rope_scaling and {"rope_type": "llama3", **asdict(llama.rope_scaling)}
    return {
        "model_type": llama.model_type,
        "hidden_size": width,
        "intermediate_size": llama.mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": llama.kv_heads,
        "head_dim": llama.head_size,
        "hidden_act": "silu",
        "max_position_embeddings": llama.positions,
        "rms_norm_eps": llama.epsilon,
        "rope_theta": llama.rope_base,
        "rope_scaling": scaling,
        "tie_word_embeddings": llama.tied,
        "torch_dtype": "float32",
    } | ({"sliding_window": llama.window} if llama.model_type == "mistral" else {})
