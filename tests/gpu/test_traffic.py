"""What each job asks of a GPU: kernels, waits, copies and memory."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.commands import at_step, logged, manifest, result, trainshed
from trainshed.jobs import NAMES

pytestmark = [pytest.mark.standin, pytest.mark.xdist_group("standin"), pytest.mark.long]
QUICK = (("deepwalk", 2),)
FUSED = ("deepwalk", "hetero-walk", "line")  # their batches go up 256 at a time
# For a step on one GPU: the most kernels, and the most kilobytes of batches. A window
# of steps may see the batches of two go up, since they are copied ahead.
BUDGETS = {
    "bert-finetune": (290, 20),
    "char-rnn": (2000, 65),
    "decgcn": (380, 330),
    "deepwalk": (30, 35),
    "gcn": (85, 150),
    "gpt-finetune": (240, 10),
    "gpt-lm": (190, 20),
    "graphsage": (85, 2200),
    "hetero-walk": (31, 40),
    "lightgcn": (70, 35),
    "line": (45, 70),
    "sdne": (65, 300),
    "seq2seq": (700, 30),
    "text-embed": (290, 25),
}


def traffic(standin, job, run, window=16, **options):
    given = {"data": "example", "device": "gpu", "devices": 1, "select_every": "never"}
    given |= {"log_every": window, "steps": 4 * window, "cache_dir": str(run.with_name("cache"))}
    script = Path(__file__).with_name("traffic.py")
    command = [sys.executable, script, job, run, json.dumps(given | options)]
    env = os.environ | standin
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    assert "stand-in:" not in done.stderr  # which starts the driver's complaints
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("job", "gpus"),
    [
        pytest.param(job, gpus, marks=[pytest.mark.thorough] * ((job, gpus) not in QUICK))
        for job in NAMES
        for gpus in (1, 2)
    ],
)
def test_an_example_trains_resumes_and_exports_within_its_budgets(job, gpus, standin, tmp_path):
    window = 256 if job in FUSED else 16
    step = traffic(standin, job, run := tmp_path / "run", window, devices=gpus, shards=gpus)
    print(step)
    assert result(run)["status"] == "finished"
    assert len(manifest(run)["restarts"]) == 1
    assert logged(run, "eval")
    # Each GPU compiles for itself, and gpt-finetune does so for each of four lengths.
    assert step["seconds"] < (120 if job == "gpt-finetune" else 60) * gpus

    kernels, kilobytes = BUDGETS[job]
    assert 0 < step["kernels"] < kernels * (gpus + 0.2 * (gpus > 1))
    assert step["to_device"] < 1000 * kilobytes
    # The host reads one short row for each step, and waits for it only at the end of a block.
    assert step["waits"] == step["copies_to_host"] == step["blocks"]
    assert step["to_host"] <= 64
    assert step["all"]["tf32_products"] == 0
    # Each parameter and its gradient cross once at most. A table's padded rows add a little.
    size = sum(x.nbytes for x in load_file(run / "export/model.safetensors").values())
    assert (step["between_devices"] > 0) == (gpus > 1)
    assert step["between_devices"] < 2.05 * size


@pytest.mark.thorough
def test_a_table_is_loaded_and_saved_in_bytes_like_its_own(standin, tmp_path):
    (edges := tmp_path / "ring.txt").write_text("".join(f"{n} {n + 1}\n" for n in range(60_000)))
    options = {"data": str(edges), "dim": 512, "refine": 0}
    everything = traffic(standin, "deepwalk", tmp_path / "run", **options)["all"]
    tables = 2 * 60_001 * 512 * 4  # of several slices each
    # They are set once, restored once, and filled with zeros before each.
    assert 2 * tables < everything["to_device"] < 2.2 * tables
    assert everything["within_device"] < 2.2 * tables
    assert everything["to_host"] < 6 * tables


@pytest.mark.thorough
def test_tf32_reaches_cublas(standin, tmp_path):
    assert traffic(standin, "gpt-lm", tmp_path / "run", precision="tf32")["all"]["tf32_products"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "gigabytes"),
    [({}, 10), ({"precision": "bf16"}, 7), ({"recompute": True}, 4.5)],
    ids=["float32", "bf16", "recompute"],
)
def test_gpt2_fits(options, gigabytes, standin, tmp_path):
    words = ("".join(chr(ord("a") + int(digit)) for digit in str(n)) for n in range(50_400))
    (text := tmp_path / "words.txt").write_text(f"{' '.join(words)}\n" * 3)
    options |= {"layers": 12, "heads": 12, "width": 768, "context": 1024, "batch_size": 8}
    options |= {"tokenizer": "word", "vocab_size": 50_257, "norm": "pre", "dropout": 0.1}
    options |= {"data": text, "devices": 1, "log_every": 1, "cache_dir": tmp_path / "cache"}
    dump = {"XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_module_re=shard_gradient"}
    stop = {"fault": at_step("SIGKILL", 1), "code": -9}
    told = trainshed("train", "gpt-lm", out=tmp_path / "run", env=standin | dump, **stop, **options)
    assert "124,439,808 parameters" in told.stderr
    [report] = tmp_path.glob("*memory-usage-report.txt")
    # That program holds the parameters and their gradients. Adam has two more copies.
    needed = int(re.search(r"Total bytes: (\d+)", report.read_text())[1]) + 2 * 4 * 124_439_808
    print(f"{needed / 1e9:.1f} GB")
    assert needed < gigabytes * 1e9
