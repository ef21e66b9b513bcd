"""Writes a tiny, half-finished run of each job that has none yet in tests/fixtures/format-N.

What each one exports goes into old-outputs.json. Run this at a release, after raising the version.
A fixture is never rewritten: it stands for the folders that users already have.
"""

import importlib
import json
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from trainshed.api import catalog, trainer
from trainshed.engine.hooks import Hooks
from trainshed.errors import Interrupted
from trainshed.runs.records import FORMAT

FIXTURES = Path(__file__).resolve().parents[1] / f"tests/fixtures/format-{FORMAT}"
OUTPUTS = FIXTURES.with_name("old-outputs.json")
WORDS = ["red", "green", "blue", "black", "white", "grey"]
INPUTS = {
    "text.txt": "the cat sat on the mat.\n" * 12,
    "table.tsv": "text\tlabel\n"
    + "".join(f"a {a} and {b} hat\t{int(a < b)}\n" for a in WORDS for b in WORDS),
    "pairs.tsv": "".join(f"{a} {b}\t{b} {a}\n" for a in WORDS for b in WORDS),
    "near.txt": "".join(f"{n} {(n + hop) % 20}\n" for n in range(20) for hop in (1, 2)),
    "far.txt": "".join(f"{n} {(n + hop) % 20}\n" for n in range(20) for hop in (5, 7)),
    "labels.txt": "".join(f"{n} {n // 10}\n" for n in range(20)),
}
TEXT = {"data": "text.txt", "layers": 1, "width": 4, "context": 8}
ENCODER = TEXT | {"init": "none", "heads": 1, "tokenizer": "word"}
GRAPH = {"data": "near.txt", "dim": 2}
JOBS = {
    "gpt-lm": TEXT | {"heads": 1},
    "gpt-finetune": TEXT | {"data": "table.tsv", "heads": 1, "tokenizer": "word", "buckets": 1},
    "bert-finetune": ENCODER | {"data": "table.tsv"},
    "text-embed": ENCODER | {"data": "pairs.tsv"},
    "char-rnn": TEXT,
    "seq2seq": {"data": "pairs.tsv", "width": 4, "tokenizer": "word", "max_target": 4},
    "deepwalk": GRAPH | {"walks": 2, "walk_length": 4},
    "line": GRAPH,
    "hetero-walk": GRAPH | {"data": "a:b=near.txt"},
    "sdne": GRAPH | {"hidden": "4"},
    "gcn": GRAPH | {"labels": "labels.txt", "hidden": "4"},
    "graphsage": GRAPH | {"labels": "labels.txt", "fanouts": "2", "id_dim": 2},
    "decgcn": GRAPH | {"data": ["sim=near.txt", "cor=far.txt"], "fanouts": "2", "id_dim": 2},
    "lightgcn": GRAPH | {"data": "user:item=near.txt", "negatives": 4},
    "adapter": {"data": "text.txt", "rows": 16},
}
OWN_JOBS = {"adapter": FIXTURES.parents[1] / "support/adapter_job.py"}  # with frozen parameters


def make(name: str, scratch: Path) -> None:
    hooks, run = Hooks(), scratch / name
    hooks.pause_at = 4
    options = JOBS[name] | {"steps": 8, "batch_size": 4, "log_every": 2, "threads": 2}
    with suppress(Interrupted):
        trainer.train(catalog.find(OWN_JOBS.get(name, name)), run, options, hooks)
    shutil.rmtree(run / "summaries")  # each start writes them afresh
    for record in (run / "run.toml", run / "manifest.json"):
        record.write_text(record.read_text().replace(str(FIXTURES / "data"), "/data"))
    shutil.copytree(run, FIXTURES / name)


def record_outputs(name: str, scratch: Path) -> None:
    """Appends to the file as text, so that the earlier entries keep their bytes."""
    sys.path.append(str(FIXTURES.parents[1]))
    run = f"{FIXTURES.name}/{name}"
    outputs = importlib.import_module("support.old_runs").outputs(run, scratch / f"{name}-outputs")
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(v)}" for key, v in outputs.items())
    before = OUTPUTS.read_text().rstrip().removesuffix("}").rstrip()
    OUTPUTS.write_text(f'{before},\n "{run}": {{\n{lines}\n }}\n}}\n')


if __name__ == "__main__":
    (FIXTURES / "data").mkdir(parents=True, exist_ok=True)
    with chdir(FIXTURES / "data"), tempfile.TemporaryDirectory() as scratch:
        for file, text in INPUTS.items():
            if not Path(file).exists():
                Path(file).write_text(text)
        for job in JOBS:
            if not (FIXTURES / job).exists():
                make(job, Path(scratch))
                record_outputs(job, Path(scratch))
