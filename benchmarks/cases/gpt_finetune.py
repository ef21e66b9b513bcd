"""A test file is scored once, after the run has picked its best model on a tenth of its data."""

from pathlib import Path

import gpt_parity
import numpy as np
import tfidf
from harness import Case

from trainshed.api.trained_run import TrainedRun
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.tables import read_prose
from trainshed.runs.folder import RunFolder

MRPC = "mrpc/msr_paraphrase_{}.txt"
ATEC = "atec/atec_nlp_sim_train.csv"
STORIES = "rocstories/cloze_test_{0}__spring2016 - cloze_test_ALL_{0}.csv"


def on_test_file(run: Path, path: Path, train: tfidf.Examples, test: tfidf.Examples) -> dict:
    scores = TrainedRun(RunFolder.open(run), {"valid": str(path)}).evaluate()
    commonest = np.bincount([label for _, label in train]).argmax()
    labels = np.array([label for _, label in test])
    return tfidf.scores(train, test) | {
        "test_accuracy": scores["val_accuracy"],
        "test_f1": scores["val_f1"],
        "majority_accuracy": np.mean(labels == commonest),
        "all_positive_f1": 2 * labels.mean() / (1 + labels.mean()),
    }


def first_rows(scratch: Path, data: Path) -> None:
    lines = (data / "sst2/train.tsv").read_bytes().splitlines(keepends=True)
    (scratch / "train.tsv").write_bytes(b"".join(lines[:4001]))


def sst2(run: Path, data: Path) -> dict:
    train, dev = (
        [([text], int(label)) for text, label in read_prose(Input(path)).rows]
        for path in (run.parent / "inputs/train.tsv", data / "sst2/dev.tsv")
    )
    return tfidf.scores(train, dev) | gpt_parity.classifier(run, [texts for texts, _ in dev[:16]])


def mrpc(run: Path, data: Path) -> dict:
    paths = [data / MRPC.format(part) for part in ("train", "test")]
    train, test = (
        [(row[3:], int(row[0])) for row in read_prose(Input(path)).rows] for path in paths
    )
    short = [texts for texts, _ in test if len("".join(texts)) < 180][:16]  # so none is cut
    return on_test_file(run, paths[1], train, test) | gpt_parity.classifier(run, short)


def last_rows(scratch: Path, data: Path) -> None:
    np.save(scratch / "valid_index.npy", np.arange(18_000, 20_000))


def atec(run: Path, data: Path) -> dict:
    rows = [(row[1:3], int(row[3])) for row in read_prose(Input(data / ATEC)).rows]
    return tfidf.scores(rows[:18_000], rows[18_000:], chinese=True)


def stories(run: Path, data: Path) -> dict:
    paths = [data / STORIES.format(part) for part in ("val", "test")]
    train, test = (
        [([" ".join(row[1:5]), *row[5:7]], int(row[7]) - 1) for row in read_prose(Input(path)).rows]
        for path in paths
    )
    return on_test_file(run, paths[1], train, test)


CASES = [
    Case(
        "gpt-finetune",
        "SST-2, first 4,000 rows, distilgpt2, one epoch",
        [
            *("--data={scratch}/train.tsv", "--valid={data}/sst2/dev.tsv"),
            *("--init=distilbert/distilgpt2", "--epochs=1"),
        ],
        ["val_accuracy", "tfidf_accuracy", "export_gap"],
        published="0.825 (transformers, no language-model loss)",
        prepare=first_rows,
        more=sst2,
    ),
    Case(
        "gpt-finetune",
        "SST-2, first 4,000 rows, SmolLM2-135M, one epoch",
        [
            *("--data={scratch}/train.tsv", "--valid={data}/sst2/dev.tsv"),
            *("--init=HuggingFaceTB/SmolLM2-135M", "--epochs=1", "--lora-rank=8", "--lm-coef=0"),
        ],
        ["val_accuracy", "tfidf_accuracy", "export_gap"],
        prepare=first_rows,
        more=sst2,
    ),
    Case(
        "gpt-finetune",
        "MRPC, from scratch",
        ["--data={data}/" + MRPC.format("train")],
        [
            *("test_accuracy", "majority_accuracy", "tfidf_accuracy"),
            *("test_f1", "all_positive_f1", "tfidf_f1", "export_gap"),
        ],
        published="F1 0.823 (GPT-1, pretrained)",
        more=mrpc,
    ),
    Case(
        "gpt-finetune",
        "ATEC, from scratch, last 2,000 rows held out",
        ["--data={data}/" + ATEC, "--valid-index={scratch}/valid_index.npy"],
        ["val_f1", "tfidf_f1"],
        prepare=last_rows,
        more=atec,
    ),
    Case(
        "gpt-finetune",
        "ROCStories, from scratch",
        ["--data={data}/" + STORIES.format("val")],
        ["test_accuracy", "majority_accuracy", "tfidf_accuracy"],
        published="0.858 (GPT-1, pretrained)",
        more=stories,
    ),
]
