"""Imported weights against `transformers`. A step at rate 0 makes them a run, and changes none."""

import json
from functools import partial
from pathlib import Path

import chat_parity
import gpt_parity
from harness import Case, peer

TEXT, INSTRUCTIONS = "tinyshakespeare/input.txt", "instructions/instruction-data.json"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ("llama", "mistral", "qwen2", "qwen3")
REPLIES = [f"same_in_{tool}" for tool in ("transformers", "peft", "f16", "q8_0")]
UNTRAINED = ["--data={scratch}/text.txt", "--steps=1", "--lr=0", "--batch-size=1", "--context=128"]


def short_text(scratch: Path, data: Path) -> None:
    (scratch / "text.txt").write_text((data / TEXT).read_text()[:2000])


def random_gpt1(scratch: Path, data: Path) -> None:
    short_text(scratch, data)
    if not (scratch / "openai" / "params_9.npy").exists():
        peer("gpt_outputs.py", "random_gpt1", data / TEXT, scratch)


def against(original: str | None, run: Path, data: Path) -> dict[str, float]:
    model = original or run.parent / "inputs" / "transformers"
    return gpt_parity.language_model(run, model, data / TEXT)


def random_llama(kind: str, scratch: Path, data: Path) -> None:
    short_text(scratch, data)
    records = json.loads((data / INSTRUCTIONS).read_text())
    (scratch / "chats.json").write_text(json.dumps(records[:40]))
    if not (scratch / "transformers" / "tokenizer.json").exists():
        peer("llama_outputs.py", "random", kind, SMOL, scratch / "transformers")


def tuned_random_llama(run: Path, data: Path) -> dict[str, float]:
    inputs = run.parent / "inputs"
    return chat_parity.shares_equal(run, inputs / "transformers", inputs / "chats.json")


CASES = [
    Case(
        "gpt-lm",
        "distilgpt2 as imported, on 64 windows of Tiny Shakespeare",
        [*UNTRAINED, "--init=distilbert/distilgpt2"],
        ["loss", "logit_gap", "export_gap"],
        published="4.789 (transformers)",
        prepare=short_text,
        more=partial(against, "distilbert/distilgpt2"),
    ),
    *(
        Case(
            "gpt-lm",
            f"A random OpenAIGPTModel, imported from {label}",
            [*UNTRAINED, "--init={scratch}/" + folder, "--heads=4"],
            ["logit_gap", "export_gap"],
            prepare=random_gpt1,
            more=partial(against, None),
        )
        for label, folder in [("its folder", "transformers"), ("OpenAI's pieces", "openai")]
    ),
    Case(
        "gpt-lm",
        "SmolLM2-135M-Instruct as imported",
        [*UNTRAINED, f"--init={SMOL}", "--lora-rank=1"],
        ["loss", "logit_gap", "export_gap"],
        prepare=short_text,
        more=partial(against, SMOL),
    ),
    *(
        Case(
            "gpt-lm",
            f"A random {kind} as imported",
            [*UNTRAINED, "--init={scratch}/transformers"],
            ["logit_gap", "export_gap"],
            prepare=partial(random_llama, kind),
            more=partial(against, None),
        )
        for kind in TYPES
    ),
    *(
        Case(
            "gpt-lm",
            f"A random {kind}, tuned with LoRA",
            ["--data={scratch}/chats.json", "--init={scratch}/transformers", "--lora-rank=4"],
            REPLIES,
            prepare=partial(random_llama, kind),
            more=tuned_random_llama,
        )
        for kind in TYPES
    ),
    Case(
        "gpt-lm",
        "SmolLM2-135M-Instruct, tuned with LoRA on 1,100 instructions",
        ["--data={data}/" + INSTRUCTIONS, f"--init={SMOL}", "--lora-rank=8"],
        ["val_loss", "same_tokens", *REPLIES],
        more=lambda run, data: chat_parity.shares_equal(run, SMOL, data / INSTRUCTIONS),
    ),
]
