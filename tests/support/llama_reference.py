"""Llama's family in float64 NumPy, from Hugging Face's config and tensors, and random models."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from support.gpt_reference import log_softmax
from trainshed.data.text.tokenizer import Tokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENIZER = (
    Tokenizer.train("bpe", ["user assistant to be or not to be"], 270)
    .with_special("<|im_start|>")
    .with_special("<|im_end|>")
)
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
TYPES = {
    "llama": {"rope_scaling": LLAMA_3, "rope_theta": 500.0},
    "mistral": {"sliding_window": 5},
    "qwen2": {"tie_word_embeddings": True, "vocab_size": TOKENIZER.size + 7},
    "qwen3": {"tie_word_embeddings": True, "head_dim": 12},
}


def random_model(kind, **changes):
    """A config, and tensors that bfloat16 holds exactly. No gain is 1 and no bias 0."""
    config = {
        "model_type": kind,
        "vocab_size": TOKENIZER.size,
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 64,
        "rms_norm_eps": 0.01,
        "rope_theta": 10_000.0,
    } | TYPES[kind]
    size, table = config["head_dim"], (config["vocab_size"], 32)
    heads = {"q": 4 * size, "k": 2 * size, "v": 2 * size}
    block = {f"self_attn.{n}_proj.weight": (rows, 32) for n, rows in heads.items()} | {
        "self_attn.o_proj.weight": (32, 4 * size),
        "mlp.gate_proj.weight": (40, 32),
        "mlp.up_proj.weight": (40, 32),
        "mlp.down_proj.weight": (32, 40),
        "input_layernorm.weight": (32,),
        "post_attention_layernorm.weight": (32,),
    }
    block |= {f"self_attn.{n}_proj.bias": (heads[n],) for n in "qkv" if kind == "qwen2"}
    block |= {f"self_attn.{n}_norm.weight": (size,) for n in "qk" if kind == "qwen3"}
    shapes = {f"model.layers.{n}.{name}": shape for n in (0, 1) for name, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": table, "model.norm.weight": (32,)}
    shapes |= {} if config.get("tie_word_embeddings") else {"lm_head.weight": table}
    random = np.random.default_rng(0)
    drawn = {name: random.normal("norm" in name, 0.25, shape) for name, shape in shapes.items()}
    return config | changes, {name: v.astype(ml_dtypes.bfloat16) for name, v in drawn.items()}


def write_model(folder, config, tensors):
    """In two shards."""
    folder.mkdir(parents=True)
    index = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for shard in set(index.values()):
        save_file({name: v for name, v in tensors.items() if index[name] == shard}, folder / shard)
    described = {
        "config.json": config,
        "model.safetensors.index.json": {"weight_map": index},
        "tokenizer_config.json": {"chat_template": CHATML, "eos_token": "<|im_end|>"},
    }
    for name, content in described.items():
        (folder / name).write_text(json.dumps(content))
    TOKENIZER.save(folder / "tokenizer.json")
    return str(folder)


def _frequency(config, pair):
    frequency, s = (
        config["rope_theta"] ** (-2 * pair / config["head_dim"]),
        config.get("rope_scaling"),
    )
    if not s:
        return frequency
    turns = s["original_max_position_embeddings"] / (2 * np.pi / frequency)
    bounds = s["low_freq_factor"], s["high_freq_factor"]
    return np.interp(turns, bounds, [frequency / s["factor"], frequency])


def logits(config, tensors, tokens):
    weights = {name.removeprefix("model."): v.astype(float) for name, v in tensors.items()}
    size, places = config["head_dim"], np.arange(len(tokens))
    turns = np.exp(1j * np.outer(places, [_frequency(config, n) for n in range(size // 2)]))
    back = places[:, None] - places
    is_seen = (back >= 0) & (back < (config.get("sliding_window") or np.inf))

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        scale = np.sqrt(np.mean(x**2, -1, keepdims=True) + config["rms_norm_eps"])
        return x / scale * weights[f"{name}.weight"]

    def head(name, x, number):
        x = linear(f"{name}_proj", x)[:, number * size : (number + 1) * size]
        return norm(f"{name}_norm", x) if f"{name}_norm.weight" in weights else x

    def turned(x):
        return (x[:, : size // 2] + 1j * x[:, size // 2 :]) * turns

    def attention(name, x):
        heads, mixed = config["num_attention_heads"], []
        for n in range(heads):
            group = n * config["num_key_value_heads"] // heads
            q, k = turned(head(f"{name}.q", x, n)), turned(head(f"{name}.k", x, group))
            scores = np.where(is_seen, (q @ k.conj().T).real / np.sqrt(size), -np.inf)
            mixed.append(np.exp(log_softmax(scores)) @ head(f"{name}.v", x, group))
        return linear(f"{name}.o_proj", np.hstack(mixed))

    x = weights["embed_tokens.weight"][list(tokens)]
    for block in (f"layers.{n}" for n in range(config["num_hidden_layers"])):
        x = x + attention(f"{block}.self_attn", norm(f"{block}.input_layernorm", x))
        normed = norm(f"{block}.post_attention_layernorm", x)
        gate, up = (linear(f"{block}.mlp.{n}_proj", normed) for n in ("gate", "up"))
        x = x + linear(f"{block}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return norm("norm", x) @ weights.get("lm_head.weight", weights["embed_tokens.weight"]).T


def greedy(config, tensors, prompt, length, stop=None):
    tokens = list(prompt)
    for _ in range(length):
        token = int(logits(config, tensors, tokens)[-1, : TOKENIZER.size].argmax())
        if token == stop:
            break
        tokens.append(token)
    return tokens[len(prompt) :]
