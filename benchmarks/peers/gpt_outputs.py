"""What `transformers` computes for a model. It runs in the peers' environment.

python gpt_outputs.py logits MODEL TEXT WINDOWS WIDTH OUT.npz
python gpt_outputs.py classify MODEL TEXTS.json OUT.npz
python gpt_outputs.py random_gpt1 TEXT FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers


def logits(name: str, text: str, windows: str, width: str, out: str) -> None:
    shape = int(windows), int(width)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(Path(text).read_text()[:50_000], add_special_tokens=False, verbose=False)
    tokens = torch.tensor(ids["input_ids"][: shape[0] * shape[1]]).reshape(shape)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    np.savez(out, tokens=tokens, logits=model(tokens).logits)


def classify(name: str, texts: str, out: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    batch = tokenizer(*json.loads(Path(texts).read_text()), padding=True, return_tensors="pt")
    np.savez(out, logits=model(**batch).logits)


def random_gpt1(text: str, folder: str) -> None:
    """A small OpenAIGPTModel, in FOLDER/transformers and, as OpenAI lays it out, FOLDER/openai."""
    theirs, openai = Path(folder, "transformers"), Path(folder, "openai")
    openai.mkdir(exist_ok=True)
    words = sorted(set(Path(text).read_text().lower().split()))[::40]
    letters = sorted(set(Path(text).read_text().lower()) - set(" \n"))
    pairs = sorted({(word[0], word[1]) for word in words if len(word) > 2})
    tokens = ["<unk>", *letters, *(f"{letter}</w>" for letter in letters), *map("".join, pairs)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.OpenAIGPTTokenizer(vocabulary, pairs).save_pretrained(theirs)
    written = tokenizers.models.BPE(vocabulary, pairs).save(str(openai))
    for path, name in zip(written, ("encoder_bpe_40000.json", "vocab_40000.bpe"), strict=True):
        Path(path).replace(openai / name)

    torch.manual_seed(0)
    shape = {"n_positions": 128, "n_embd": 64, "n_layer": 3, "n_head": 4}
    model = transformers.OpenAIGPTModel(
        transformers.OpenAIGPTConfig(vocab_size=len(tokens), **shape)
    )
    for values in model.parameters():  # so that no gain is 1 and no bias is 0
        values += 0.2 * torch.randn_like(values)
    model.save_pretrained(theirs)
    arrays = [model.positions_embed.weight, model.tokens_embed.weight]
    arrays += [values[None] if values.ndim == 2 else values for values in model.h.parameters()]
    (openai / "params_shapes.json").write_text(json.dumps([values.shape for values in arrays]))
    flat = torch.cat([values.ravel() for values in arrays]).numpy()
    for number, piece in enumerate(np.array_split(flat, 10)):
        np.save(openai / f"params_{number}.npy", piece)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    {f.__name__: f for f in (logits, classify, random_gpt1)}[sys.argv[1]](*sys.argv[2:])
