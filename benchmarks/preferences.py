"""DPO beside TRL's, on the same split, for docs/reference/benchmarks.md.

Each side has one thread, and is timed by the processor time of its whole process.
"""

import argparse
import json
import resource
from pathlib import Path

import harness
import numpy as np

MODEL, THREADS = "HuggingFaceTB/SmolLM2-135M-Instruct", 1
HELD_OUT = 104  # whole batches of TRL's, which averages their means
SCORES = ("val_preference_accuracy", "val_preference_margin", "val_loss")


def write_split(pairs: Path, scratch: Path, most: int | None) -> None:
    """In TRL's conversational layout, with one pair for each prompt."""
    by_prompt = {}
    for record in json.loads(pairs.read_text()):
        prompt = "\n\n".join(filter(None, [record["instruction"], record["input"]]))
        if record["chosen"] != record["rejected"]:
            by_prompt[prompt.casefold()] = {"prompt": [{"role": "user", "content": prompt}]} | {
                side: [{"role": "assistant", "content": record[side]}]
                for side in ("chosen", "rejected")
            }
    lines = [json.dumps(record) + "\n" for record in by_prompt.values()]
    shuffled = np.random.default_rng(0).permutation(lines)
    (scratch / "valid.jsonl").write_text("".join(shuffled[:HELD_OUT]))
    (scratch / "train.jsonl").write_text("".join(shuffled[HELD_OUT:][:most]))


def processor_seconds(*command: object) -> tuple[float, str]:
    """And its output."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = harness.measure(*command).output
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def row(name: str, scores: dict[str, float], seconds: float) -> list[str]:
    return [name, *(f"{scores[score]:.3f}" for score in SCORES), f"{seconds:.0f}"]


def main(data: Path, scratch: Path, pairs: int | None) -> None:
    scratch.mkdir(parents=True)
    write_split(data / "preferences/pairs.json", scratch, pairs)
    run, train, valid = scratch / "run", scratch / "train.jsonl", scratch / "valid.jsonl"
    flags = f"--init={MODEL} --lora-rank=8 --threads={THREADS} --cache-dir={scratch}/cache"
    paths = f"--data={train}", f"--valid={valid}", f"--out={run}"
    ours, _ = processor_seconds(*harness.TRAINSHED, "train", "gpt-lm", *paths, *flags.split())
    script, rate = harness.HERE / "peers/dpo.py", harness.recorded(run)["lr"]
    theirs, output = processor_seconds(harness.peer_python(), script, train, valid, rate, THREADS)
    rows = [
        row("Trainshed", harness.result(run)["metrics"], ours),
        row("TRL", json.loads(output), theirs),
    ]
    harness.print_table(["By", *SCORES, "Processor seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=lambda text: Path(text).absolute())
    parser.add_argument("--pairs", type=int, help="train on only so many")
    main(**vars(parser.parse_args()))
