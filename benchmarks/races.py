"""The work that speed.py times. In arguments, {data} holds the data sets and {scratch} the rest."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np

from trainshed.api.trained_run import TrainedRun
from trainshed.data.nodes.labels import read_labels
from trainshed.data.readers.inputs import Input
from trainshed.formats.vectors import open_vectors
from trainshed.runs.folder import RunFolder
from trainshed.scoring.classes import probe


@dataclass(frozen=True)
class Peer:
    name: str
    command: str  # a script in peers/, and its arguments
    timed_by: str = "seconds"  # of its whole process, or "training_seconds" of that part alone


@dataclass(frozen=True)
class Race:
    label: str
    job: str
    arguments: str
    metric: str
    peers: tuple[Peer, ...]
    labels: str = ""  # both sides' vectors are scored on these, outside the timing
    vectors: str = "export"
    for_peers: Callable[[Path, Path], None] | None = None  # fills {scratch} from our run
    is_dense: bool = False
    has_like_steps: bool = True  # whether the two sides' rates count the same thing
    unit: str = "steps"  # of the rate
    in_a_step: Callable[[Path], float] = lambda run: 1  # of that unit, in our run


def arguments_of(race: Race, data: Path, scratch: Path) -> list[str]:
    if "sst2.tsv" in race.arguments:
        lines = (data / "sst2/train.tsv").read_bytes().splitlines(keepends=True)
        (scratch / "sst2.tsv").write_bytes(b"".join(lines[:2001]))
    return [word.format(data=data, scratch=scratch) for word in race.arguments.split()]


def micro_f1(ids: list[str], vectors: np.ndarray, path: Path) -> float:
    labels = read_labels(Input(path), ids)
    return probe(vectors[labels.nodes], labels.members)["micro_f1"]


def exported_f1(folder: Path, labels: Path) -> float:
    return micro_f1(*open_vectors(folder), labels)


def same_batches(run: Path, scratch: Path) -> None:
    folder = RunFolder.open(run)
    job = TrainedRun(folder).job
    corpus = job.corpus
    parts = {
        "train": (job.batch(step, 0) for step in range(folder.result().step)),
        "valid": corpus.valid.batches(64)
        if hasattr(corpus, "references")
        else corpus.valid_batches(4096),
    }
    named = {
        f"{part}/{number}/{name}": values
        for part, batches in parts.items()
        for number, batch in enumerate(batches)
        for name, values in batch.items()
    }
    np.savez(scratch / "batches.npz", **named)


def same_conversations(run: Path, scratch: Path) -> None:
    job = TrainedRun(RunFolder.open(run)).job
    parts = {"train": job.corpus.train.examples, "valid": job.corpus.valid.examples}
    listed = {
        part: [np.array(examples[n], int).tolist() for n in range(len(examples))]
        for part, examples in parts.items()
    }
    settings = {"lr": job.options.lr, "steps": job.options.steps}
    (scratch / "examples.json").write_text(json.dumps(listed | settings))


def tokens_in_a_step(run: Path) -> float:
    last = harness.logged(run)[-1]
    return last["tokens_per_second"] / last["examples_per_second"] * batch_size(run)


def batch_size(run: Path) -> float:
    return harness.recorded(run)["batch_size"]


_BLOGS, _BLOG_LABELS = "{data}/blogcatalog/edges.txt", "{data}/blogcatalog/bc_labels.txt"
_SKIPGRAM, _BATCHES = "skipgram.py {scratch}/vectors.npz", "{scratch}/batches.npz"
_PLAYS, _CORA = "--data={data}/tinyshakespeare/input.txt", "{data}/cora-planetoid"
_BANKING, _STS = "{data}/banking77", "{data}/stsb"
_PAIRS, _LASTFM = "{data}/tatoeba-eng-fra", "{data}/lastfm-hetrec"


def _gpt(width: int, context: int, steps: int) -> Race:
    command = f"gpt.py {_BATCHES} 10 {width}"
    return Race(
        f"gpt-lm, width {width}",
        "gpt-lm",
        f"{_PLAYS} --width={width} --context={context} --steps={steps} --warmup=50 --lr=0.001 "
        "--log-every=10",
        "val_loss",
        (
            Peer("PyTorch", f"{command} eager"),
            Peer("torch.compile", f"{command} compile"),
        ),
        for_peers=same_batches,
        is_dense=True,
    )


def _lora(length: str, flag: str, window: int) -> Race:
    return Race(
        f"LoRA on SmolLM2-135M, {length}",
        "gpt-lm",
        f"--data={{data}}/instructions/instruction-data.json --lora-rank=8 --log-every={window} "
        f"--init=HuggingFaceTB/SmolLM2-135M-Instruct {flag}",
        "val_loss",
        (Peer("transformers + peft", f"lora.py {{scratch}}/examples.json {window}"),),
        for_peers=same_conversations,
        unit="tokens",
        in_a_step=tokens_in_a_step,
    )


def _char_rnn(cell: str) -> Race:
    return Race(
        f"char-rnn, {cell}",
        "char-rnn",
        f"{_PLAYS} --cell={cell.lower()} --steps=300 --no-eval-at-start --log-every=20 "
        "--clip-step=0 --clip=5",
        "val_loss",
        (Peer("PyTorch", f"char_rnn.py {_BATCHES} 20 {cell}"),),
        for_peers=same_batches,
        is_dense=True,
    )


def _on_cora(job: str, select_every: str) -> Race:
    return Race(
        f"{job}, Cora",
        job,
        f"--data={_CORA}/edges.txt --features={_CORA}/features.svmlight --steps=200 "
        f"--labels={_CORA}/labels.txt --split={_CORA}/split.txt --preset=plain "
        f"--select-every={select_every} --log-every=20",
        "test_accuracy",
        (Peer("PyG", f"graph_network.py {_CORA} 20 200 {job}"),),
    )


RACES = [
    Race(
        "deepwalk, BlogCatalog, 40 walks of 40",
        "deepwalk",
        f"--data={_BLOGS} --preset=plain",
        "micro_f1",
        (Peer("gensim's training", f"{_SKIPGRAM} numpy 40 40 {_BLOGS}", "training_seconds"),),
        labels=_BLOG_LABELS,
        unit="walks",
        in_a_step=batch_size,
    ),
    Race(
        "node2vec, BlogCatalog, 10 walks of 80",
        "deepwalk",
        f"--data={_BLOGS} --p=0.25 --q=0.25 --preset=node2vec",
        "micro_f1",
        (Peer("PecanPy", f"{_SKIPGRAM} pecanpy 10 80 {_BLOGS}"),),
        labels=_BLOG_LABELS,
        unit="walks",
        in_a_step=batch_size,
    ),
    Race(
        "hetero-walk, ACM",
        "hetero-walk",
        "--data=paper:author={data}/acm/pa.txt --data=paper:subject={data}/acm/ps.txt "
        "--dim=128 --epochs=65 --log-every=8192 --preset=plain",
        "micro_f1",
        (
            Peer(
                "walks + gensim",
                _SKIPGRAM + " numpy 10 80 {data}/acm/pa.txt {data}/acm/ps.txt",
            ),
        ),
        labels="{data}/acm/labels.txt",
        vectors="export/types/paper",
        has_like_steps=False,
    ),
    _gpt(128, 64, 200),
    _gpt(256, 128, 70),
    Race(
        "gpt-finetune, distilgpt2 on 2,000 rows of SST-2",
        "gpt-finetune",
        "--data={scratch}/sst2.tsv --valid={data}/sst2/dev.tsv --init=distilbert/distilgpt2 "
        "--epochs=1 --lm-coef=0 --log-every=5 --checkpoint-every=never",
        "val_accuracy",
        (Peer("transformers", "finetune.py {scratch}/sst2.tsv {data}/sst2/dev.tsv 5"),),
        is_dense=True,
    ),
    _lora("ten steps", "--steps=10", 2),
    _lora("an epoch", "--epochs=1", 10),
    Race(
        "bert-finetune, MiniLM on Banking77",
        "bert-finetune",
        f"--data={_BANKING}/train.csv --test={_BANKING}/test.csv --log-every=10",
        "test_accuracy",
        (Peer("transformers", f"encoder.py classify {_BANKING}/train.csv {_BANKING}/test.csv 3"),),
    ),
    Race(
        "text-embed, MiniLM on STS",
        "text-embed",
        f"--data={_STS}/train.csv --valid={_STS}/dev.csv --test={_STS}/test.csv --log-every=10",
        "test_spearman",
        (Peer("sentence-transformers", f"encoder.py similar {_STS}/train.csv {_STS}/test.csv 2"),),
    ),
    _char_rnn("GRU"),
    _char_rnn("LSTM"),
    Race(
        "seq2seq, Tatoeba",
        "seq2seq",
        f"--data={_PAIRS}/train.tsv --valid={_PAIRS}/valid.tsv --steps=330 --log-every=20",
        "val_loss",
        (Peer("PyTorch", f"seq2seq.py {_BATCHES} 20 300"),),  # it learns a little more in a step
        for_peers=same_batches,
        is_dense=True,
    ),
    Race(
        "lightgcn, Last.fm",
        "lightgcn",
        f"--data={_LASTFM}/train.tsv --test={_LASTFM}/test.tsv --select-every=never "
        "--no-rule --no-counts --log-every=50",
        "recall_20",
        (Peer("PyG", f"lightgcn.py {_LASTFM}/train.tsv {_LASTFM}/test.tsv 50 1050"),),
    ),
    _on_cora("gcn", "5"),
    _on_cora("graphsage", "never"),
]
