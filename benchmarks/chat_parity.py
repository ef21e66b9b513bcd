"""Compares a chat model's tokens and greedy replies with those of the tools that it exports to."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import peer

import trainshed
from trainshed.api.trained_run import TrainedRun
from trainshed.data.readers.inputs import Input
from trainshed.data.text.conversations import read_conversations
from trainshed.runs.folder import RunFolder

_ASKED, _LENGTH = 12, 24


def _answer(question: str, model: object, conversations: Any, *more: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (given := Path(folder, "in.json")).write_text(json.dumps(conversations))
        peer("llama_outputs.py", question, model, given, *more, out := Path(folder, "out.json"))
        return json.loads(out.read_text())


def llama_cpp_reply(model: Path, question: str) -> str:
    """By the tokenizer and template in the file. `llama-completion` must be on the path."""
    # Its cache of keys and values is float16 otherwise, which is a rounding of its own.
    exact = "--temp 0 --cache-type-k f32 --cache-type-v f32 --flash-attn off --ctx-size 512"
    once = f"--jinja --single-turn --no-display-prompt --no-escape --predict {_LENGTH} --threads 1"
    command = ["llama-completion", "--model", model, "--prompt", question, *exact.split()]
    done = subprocess.run([*command, *once.split()], capture_output=True, check=True)
    return done.stdout.decode(errors="replace").replace("[end of text]", "").strip()


def shares_equal(run: Path, original: str | Path, data: Path) -> dict[str, float]:
    """Of all conversations' tokens, and of the replies to the last few questions."""
    trained = TrainedRun(RunFolder.open(run), {"export_dtype": "float32"})
    job: Any = trained.job
    records = list(read_conversations([Input(data)]))
    conversations = [found.messages for found in records]
    tokens = [[*job.corpus.template.examples(one, sys.maxsize)][-1][0].tolist() for one in records]
    # Training stops at the token that ends the last reply.
    whole = zip(tokens, _answer("tokens", original, conversations), strict=True)
    shares = {"same_tokens": _share(tokens, [ids[: len(own)] for own, ids in whole])}

    asked, opened = [turns[:1] for turns in conversations[-_ASKED:]], trainshed.load(run)
    ours = [opened.chat(turns[0]["content"], length=_LENGTH) for turns in asked]
    with tempfile.TemporaryDirectory() as name:
        for kind in ("transformers", "peft"):
            folder = trained.export(Path(name, kind), kind) / kind
            shares[f"same_in_{kind}"] = _share(ours, _answer("replies", folder, asked, _LENGTH))
        for file in sorted(trained.export(Path(name, "gguf"), "gguf").glob("gguf/*.gguf")):
            kind = file.stem.removeprefix("model-")
            theirs = [llama_cpp_reply(file, turns[0]["content"]) for turns in asked]
            shares[f"same_in_{kind}"] = _share([reply.strip() for reply in ours], theirs)
    return shares


def _share(ours: list[Any], theirs: list[Any]) -> float:
    pairs = list(zip(ours, theirs, strict=True))
    for a, b in [pair for pair in pairs if pair[0] != pair[1]][:3]:
        print(f"{a!r} is there {b!r}", file=sys.stderr)
    return float(np.mean([a == b for a, b in pairs]))
