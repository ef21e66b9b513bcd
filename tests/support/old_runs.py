"""What a run folder of a released format has to say, through the public API alone."""

import json
import re
import shutil

import numpy as np
from safetensors.numpy import load_file

import trainshed as ts
from support.recorded import TESTS
from trainshed.api import catalog

FIXTURES = TESTS / "fixtures"
RUNS = sorted(str(path.parent.relative_to(FIXTURES)) for path in FIXTURES.glob("*/*/run.toml"))
_ASKED = {
    "gpt-finetune": "text\na red and blue hat\ngrey\n",
    "bert-finetune": "text\na red and blue hat\ngrey\n",
    "seq2seq": "red blue\ngrey\n",
    "gcn": "3\n12\n",
    "graphsage": "3\n12\n",
}
_DECIMAL = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]?\d+")


def copy(name, scratch):
    """The copy's path, and options that name its inputs where they are now."""
    path = shutil.copytree(FIXTURES / name, scratch / name)
    inputs = json.loads((path / "manifest.json").read_text())["inputs"]
    if (own := path / "assets/job.py").exists():
        catalog.find(own)  # a run's copy of a job runs only once it has been named
    data = (FIXTURES / name).with_name("data")

    def located(file):
        return f"{file['tag']}{'=' * bool(file['tag'])}{data / file['path'].rpartition('/')[2]}"

    return path, {option: "\n".join(map(located, files)) for option, files in inputs.items()}


def outputs(name, scratch):
    """Each export, prediction and score, as what must be equal and the numbers that may round."""
    path, inputs = copy(name, scratch)
    run, job = ts.load(path, device="cpu", devices=1), path.name
    folder = run.export(scratch / "out")
    found = {
        str(file.relative_to(folder)): _read(file)
        for file in sorted(folder.rglob("*"))
        if file.suffix in (".safetensors", ".npy", ".txt", ".tsv")
    }
    if job in _ASKED:
        (asked := scratch / "asked.tsv").write_text(_ASKED[job])
        found["predict"] = _split("\n".join(run.predict(asked)))
    if job in ("gpt-lm", "char-rnn"):
        found["sample"] = _split(run.sample("the c", length=12))
        scores = run.evaluate(**inputs)
        found["eval"] = [" ".join(scores), list(scores.values())]
    return found


def _read(file):
    if file.suffix in (".txt", ".tsv"):
        return _split(file.read_text())
    arrays = load_file(file) if file.suffix == ".safetensors" else {"": np.load(file)}
    shapes = " ".join(f"{name}{list(arrays[name].shape)}" for name in sorted(arrays))
    return [shapes, [float(f"{x:.7g}") for name in sorted(arrays) for x in arrays[name].ravel()]]


def _split(text):
    return [_DECIMAL.sub("#", text), list(map(float, _DECIMAL.findall(text)))]
