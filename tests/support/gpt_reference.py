"""GPT in plain float64 NumPy, one sequence and one head at a time, and random weights for it."""

import numpy as np

ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "relu": lambda x: np.maximum(x, 0),
    "swish": lambda x: x / (1 + np.exp(-x)),
}


def random_weights(vocabulary, context, layers, width, *, pre_norm, seed=0):
    """In upstream's order. No gain is 1 and no bias 0, so that a mix-up shows."""
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (context, width)}
    block = {
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_1": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
        "ln_2": (width,),
    }
    named = {f"h.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    for name, shape in (named | {"ln_f": (width,)} if pre_norm else named).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(seed)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def hidden(weights, tokens, heads, activation="gelu"):
    def dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(block, x):
        parts = np.split(dense(f"{block}.attn.c_attn", x), 3, axis=1)
        mixed = []
        for q, k, v in zip(*(np.split(part, heads, axis=1) for part in parts), strict=True):
            scores = np.where(np.tri(len(x)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
            mixed.append(np.exp(log_softmax(scores)) @ v)
        return dense(f"{block}.attn.c_proj", np.hstack(mixed))

    def mlp(block, x):
        return dense(f"{block}.mlp.c_proj", ACTIVATIONS[activation](dense(f"{block}.mlp.c_fc", x)))

    pre_norm = "ln_f.weight" in weights
    x = weights["wte.weight"][list(tokens)].astype(float) + weights["wpe.weight"][: len(tokens)]
    for block in (f"h.{n}" for n in range(sum(name.endswith("ln_1.bias") for name in weights))):
        for layer, name in ((attention, f"{block}.ln_1"), (mlp, f"{block}.ln_2")):
            x = x + layer(block, norm(name, x)) if pre_norm else norm(name, x + layer(block, x))
    return norm("ln_f", x) if pre_norm else x


def logits(weights, tokens, heads, activation="gelu"):
    return hidden(weights, tokens, heads, activation) @ weights["wte.weight"].T


def token_losses(weights, tokens, heads):
    return -log_softmax(logits(weights, tokens[:-1], heads))[range(len(tokens) - 1), tokens[1:]]
