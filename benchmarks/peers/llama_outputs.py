"""What `transformers` and `peft` make of conversations. It runs in the peers' environment.

python llama_outputs.py tokens MODEL CONVERSATIONS.json OUT.json
python llama_outputs.py replies MODEL CONVERSATIONS.json LENGTH OUT.json
python llama_outputs.py random TYPE TOKENIZER FOLDER
"""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers

_LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_SPECIAL_TO = {
    "llama": {"rope_parameters": _LLAMA_3, "tie_word_embeddings": False},
    "mistral": {"sliding_window": 100, "tie_word_embeddings": False},
    "qwen2": {"tie_word_embeddings": True, "vocab_size": 49_216},  # padded, as Qwen's are
    "qwen3": {"tie_word_embeddings": True, "head_dim": 32},
}


def tokens(name: str, conversations: str, out: str) -> None:
    """By the model's tokenizer.json. AutoTokenizer 5 drops its rule that digits stand alone."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    found = tokenizer.apply_chat_template(json.loads(Path(conversations).read_text()))
    Path(out).write_text(json.dumps(found["input_ids"]))


def replies(folder: str, conversations: str, length: str, out: str) -> None:
    """Greedy ones, from a whole model or from adapters on the parent that they name."""
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(folder), []
    is_whole = Path(folder, "config.json").exists()
    name = folder if is_whole else peft.PeftConfig.from_pretrained(folder).base_model_name_or_path
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = model if is_whole else peft.PeftModel.from_pretrained(model, folder)
    padding = list(range(len(tokenizer), model.config.vocab_size))  # rows that spell nothing
    for turns in json.loads(Path(conversations).read_text()):
        given = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        [ids] = model.generate(
            **given, max_new_tokens=int(length), do_sample=False, suppress_tokens=padding or None
        )
        found.append(tokenizer.decode(ids[given["input_ids"].shape[1] :], skip_special_tokens=True))
    Path(out).write_text(json.dumps(found))


def random(kind: str, tokenizer_name: str, folder: str) -> None:
    """A small model, in shards of bfloat16."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    settings = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
    }
    config = transformers.AutoConfig.for_model(kind, **settings | _SPECIAL_TO[kind])
    model = transformers.AutoModelForCausalLM.from_config(config)
    for values in model.parameters():  # so that no gain is 1 and no bias is 0
        values += 0.15 * torch.randn_like(values)
    model.bfloat16().save_pretrained(folder, max_shard_size="200KB")
    tokenizer.save_pretrained(folder)
    # Qwen's type brings its own way of cutting words, which a real model's tokenizer.json has too.
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    {f.__name__: f for f in (tokens, replies, random)}[sys.argv[1]](*sys.argv[2:])
