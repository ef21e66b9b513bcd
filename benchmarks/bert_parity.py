"""Compares published encoders, and Trainshed's exports of them, with their usual libraries.

python benchmarks/bert_parity.py [JOB=MODEL ...]

A gap is the largest difference of any one logit, under a random head, or of any one number in a
vector. It downloads the models, and installs the peers.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import peer, print_table

from trainshed.contract import Workspace
from trainshed.engine.devices import runtime
from trainshed.engine.devices.placement import Placement
from trainshed.jobs import find_job

CASES = [
    "bert-finetune=sentence-transformers/all-MiniLM-L6-v2",
    "bert-finetune=distilbert/distilbert-base-uncased",
    "bert-finetune=FacebookAI/roberta-base",
    "text-embed=sentence-transformers/all-MiniLM-L6-v2",
]
ROWS = [
    ("Where is my card?", "It hasn't arrived, and I've waited 2 weeks!", "a"),
    ("Naïve café-goers paid €3.50 in 東京 🙂", "No.", "b"),
    (
        "This one is far too long, and has to be cut. " * 29 + "End.",
        "So is this. " * 39 + "End.",
        "a",
    ),
]


def ours(job_name: str, model_name: str, folder: Path, placement: Placement) -> Any:
    from trainshed.engine.hooks import Hooks
    from trainshed.engine.model import PlacedModel
    from trainshed.engine.step.parameters import Parameters

    with (table := folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "text_pair", "label"), *ROWS])
    given = {"data": str(table), "valid": str(table), "init": model_name, "label": "label"}
    given |= {"text": "text"} if job_name == "text-embed" else {"context": "128"}
    spec = find_job(job_name)
    unset = frozenset(spec.options.model_fields.keys() - given.keys())
    job: Any = spec.build(spec.resolve(given), Workspace(folder, folder, unset, is_new=True))
    params = Parameters(job, placement)
    params.initialise(job)
    if job_name == "bert-finetune":
        head = np.random.default_rng(0).normal(0, 0.2, (job.net.width, 2)).astype(np.float32)
        params.assign([("classifier.weight", head)])
    job.conversions()["transformers"](model := PlacedModel(params, Hooks()), folder)
    columns = list(zip(*ROWS, strict=True))[:2]
    (folder / "case.json").write_text(json.dumps([job_name, model_name, columns]))

    def logits(params: Any, batch: Any) -> Any:
        return {"outputs": job.net.classify(params, batch, None)}

    forward = job._forward if job_name == "text-embed" else logits
    return job.encoder.outputs(model, forward, job.train)


def main(cases: list[str]) -> None:
    placement, found = runtime.start(threads=0, device="cpu", devices=1, gpu_memory=0), {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(cases):
            (folder := Path(scratch, str(number))).mkdir()
            found[folder] = case.split("="), ours(*case.split("="), folder, placement)
        peer("encoder.py", "outputs", scratch)
        rows = [
            [*case, *(f"{np.abs(own - theirs).max():.0e}" for theirs in np.load(f / "theirs.npy"))]
            for f, (case, own) in found.items()
        ]
    print_table(["Job", "Model", "Gap to the published model", "Gap to the export"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
