"""Compares a GPT run with `transformers`. A gap is the largest difference of any one number."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import peer

from trainshed.api.trained_run import TrainedRun
from trainshed.runs.folder import RunFolder

WIDTH = 128
_COMPARED = 4  # windows; each has 26 MB of GPT-2's logits
_UNROUNDED = {"export_dtype": "float32"}


def _answer(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        peer("gpt_outputs.py", *arguments, out := Path(folder, "out.npz"))
        return dict(np.load(out))


def language_model(run: Path, original: str | Path, text: Path) -> dict[str, float]:
    """The loss on the text's first 64 windows, and the gaps to `original` and to the export."""
    trained = TrainedRun(RunFolder.open(run), _UNROUNDED)
    job: Any = trained.job

    def forward(params: Any, batch: Any) -> Any:
        return {"logits": job.net.logits(params, job.net.hidden(params, batch["tokens"]))}

    def logits(tokens: Any) -> Any:
        return next(trained.model.run(forward, [{"tokens": tokens.astype(np.int32)}]))["logits"]

    def gap(model: str | Path) -> float:
        theirs = _answer("logits", model, text, _COMPARED, WIDTH)
        return float(np.abs(logits(theirs["tokens"]) - theirs["logits"]).max())

    losses = []
    tokens = job.corpus.tokenizer.encode(text.read_text()[:50_000])[: 64 * WIDTH]
    for windows in tokens.reshape(-1, _COMPARED, WIDTH):
        scores = logits(windows)[:, :-1]
        scores -= scores.max(axis=-1, keepdims=True)
        right = np.take_along_axis(scores, windows[:, 1:, None], -1)[..., 0]
        losses.append(np.log(np.exp(scores).sum(axis=-1)) - right)
    with tempfile.TemporaryDirectory() as folder:
        export_gap = gap(trained.export(Path(folder), "transformers") / "transformers")
    return {"loss": float(np.mean(losses)), "logit_gap": gap(original), "export_gap": export_gap}


def classifier(run: Path, rows: list[list[str]]) -> dict[str, float]:
    """The gap between `predict` and the export in `transformers`, as log-probabilities."""
    trained = TrainedRun(RunFolder.open(run), _UNROUNDED)
    columns = [list(column) for column in zip(*rows, strict=True)]
    with tempfile.TemporaryDirectory() as name:
        table, texts = Path(name, "rows.jsonl"), Path(name, "texts.json")
        model = trained.export(Path(name, "export"), "transformers") / "transformers"
        table.write_text("\n".join(json.dumps(dict(zip("ab", row, strict=False))) for row in rows))
        _, *lines = trained.predict(trained.spec.predict_options.parse({"data": str(table)}))
        logits = 0
        for order in (columns, columns[::-1])[: len(columns)]:  # a symmetric head adds both
            texts.write_text(json.dumps(order))
            logits = logits + _answer("classify", model, texts)["logits"]
    ours = np.log([[float(cell) for cell in line.split("\t")[2:]] for line in lines])
    theirs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return {"export_gap": float(np.abs(ours - theirs).max())}
