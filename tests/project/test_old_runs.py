"""Run folders of every released format open, resume and export, SavedModels included."""

import json
import subprocess
import sys

import numpy as np
import pytest

import trainshed as ts
from support import old_runs, recorded, small
from support.commands import contents, trainshed
from support.old_runs import RUNS
from trainshed.api import run_status
from trainshed.jobs import NAMES
from trainshed.runs.folder import RunFolder
from trainshed.runs.records import FORMAT

pytestmark = pytest.mark.xdist_group("old runs")
# The oldest format is the furthest from today's, so one fixture of each other is enough in CI.
CASES = [
    pytest.param(name, marks=[pytest.mark.thorough] * (not is_oldest and "adapter" not in name))
    for name in RUNS
    for is_oldest in [name.startswith("format-1/")]
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("old")

    def finish(name):
        if not (scratch / name).exists():
            path, inputs = old_runs.copy(name, scratch)
            assert run_status.verify(RunFolder(path)) == (1, [])
            assert run_status.status(RunFolder(path))["status"] == "interrupted"
            small.resume(path, **inputs)
        return ts.load(scratch / name)

    return finish


def test_a_new_version_has_a_fixture_of_todays_format_for_every_job():
    versions = {RunFolder(old_runs.FIXTURES / run).manifest.versions["trainshed"] for run in RUNS}
    is_new = ts.__version__ not in versions or any(f"format-{FORMAT}/" in run for run in RUNS)
    lacking = {f"format-{FORMAT}/{job}" for job in NAMES} - {*RUNS}
    assert not (is_new and lacking), "run scripts/make_fixtures.py"


@pytest.mark.parametrize("earlier", [pytest.param(1, marks=pytest.mark.thorough), 2])
def test_a_run_keeps_its_format_until_a_resume_is_about_to_write(earlier, tmp_path, monkeypatch):
    """So its own release either opens it, or refuses it by its format."""
    run, inputs = old_runs.copy(f"format-{earlier}/deepwalk", tmp_path)
    ts.load(run, **small.HERE).export()
    assert RunFolder(run).manifest.format == earlier
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_options", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            small.resume(run, **inputs)
    assert RunFolder(run).manifest.format == FORMAT == 3
    assert small.resume(run, **inputs).step == 8
    assert RunFolder(run).options()["reading"] == 2
    assert run_status.verify(RunFolder(run))[1] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_it_opens_resumes_and_exports(name, finished, tmp_path):
    run = finished(name)
    assert [restart.from_step for restart in RunFolder(run.path).manifest.restarts] == [4]
    assert (run.status()["status"], RunFolder(run.path).manifest.format) == ("finished", FORMAT)
    assert [entry["step"] for entry in run.history if entry["kind"] == "train"][:4] == [2, 4, 6, 8]
    exported = run.export(tmp_path / "out") / "model.safetensors"
    assert exported.read_bytes() == (run.path / "export/model.safetensors").read_bytes()


@pytest.mark.parametrize("name", CASES)
def test_it_exports_and_predicts_what_its_own_release_did(name, tmp_path):
    found, expected = old_runs.outputs(name, tmp_path), recorded.committed("old-outputs.json")[name]
    assert {key: found[key][0] for key in expected} == {k: t for k, (t, _) in expected.items()}
    for key, (_, numbers) in expected.items():
        np.testing.assert_allclose(found[key][1], numbers, rtol=1e-5, atol=2e-6, err_msg=key)


def test_a_run_of_the_first_release_warns_and_is_replayed_only_by_it(tmp_path, messages):
    run, inputs = old_runs.copy("format-1/deepwalk", tmp_path)
    small.resume(run, **inputs, checkpoint_every=2, keep=4)
    assert "moved from trainshed 0.1.0 to" in messages.text
    assert "exactness no longer holds" in messages.text
    told = trainshed("verify", run, "--replay", code=2).stderr
    assert "Steps 1 to 4" in told
    assert "needs 0.1.0" in told
    assert "differs" not in told
    assert "The exports are equal" in trainshed("verify", run, "--replay", from_step=4).stdout
    assert small.resume(run, steps=10).step == 10  # its rewritten run.toml is not taken for an edit


SERVER = """
import json, sys
sys.modules["trainshed"] = None
import tensorflow as tf
answers = {}
for folder, inputs in json.load(sys.stdin).items():
    loaded = tf.saved_model.load(folder)
    found = loaded.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
    answers[folder] = {k: v.numpy().tolist() for k, v in found.items()}
print(json.dumps(list(answers.values()), default=bytes.decode))
"""


@pytest.mark.thorough
def test_saved_models_answer_alike_in_a_process_without_trainshed(finished, tmp_path):
    names = ("gpt-lm", "char-rnn", "gpt-finetune", "seq2seq", "gcn", "graphsage")
    runs = gpt, rnn, classifier, translator, *graphs = [finished(f"format-1/{n}") for n in names]
    texts, prompt = ["a red and blue hat", "grey"], "the c"
    (table := tmp_path / "texts.tsv").write_text("\n".join(["text", *texts]))
    (sources := tmp_path / "sources.txt").write_text("red blue\ngrey\n")
    (nodes := tmp_path / "nodes.txt").write_text("3\n12\n")

    def rows(sequences):
        width = max(map(len, sequences))
        return [[*map(int, ids), *[0] * (width - len(ids))] for ids in sequences]

    words, corpus = classifier._trained.job.tokenizer, translator._trained.job.corpus
    framed = [[words.size, *words.encode(text), words.size + 2] for text in texts]
    asked = corpus.source.encode_typed(sources.read_text().splitlines())
    requests = [
        *({"tokens": rows([r._trained.job.corpus.tokenizer.encode(prompt)] * 2)} for r in runs[:2]),
        {"tokens": [[row] for row in rows(framed)], "lengths": [[len(ids)] for ids in framed]},
        {"tokens": rows(asked), "lengths": list(map(len, asked))},
        *[{"ids": ["3", "12"]}] * 2,
    ]
    folders = [
        run.export(tmp_path / n, "savedmodel") / "savedmodel"
        for n, run in zip(names, runs, strict=True)
    ]
    for folder in folders:  # TensorFlow Serving takes the same model from a numbered folder
        plain = {name: sha for name, sha in contents(folder).items() if not name.startswith("1/")}
        assert contents(folder / "1") | {"README.md": plain["README.md"]} == plain
    folders[1::2] = [folder / "1" for folder in folders[1::2]]
    request = json.dumps(dict(zip(map(str, folders), requests, strict=True)))
    served = subprocess.run(
        [sys.executable, "-c", SERVER], input=request, capture_output=True, text=True
    )
    assert served.returncode == 0, served.stderr
    answers = dict(zip(runs, json.loads(served.stdout), strict=True))

    for run, given in zip((gpt, rnn), requests, strict=False):
        tokens, logits = np.array(given["tokens"], np.int32), np.array(answers[run]["logits"])
        losses = np.logaddexp.reduce(logits, -1)[0, :-1] - logits[0, range(4), tokens[0, 1:]]
        batch = {"tokens": tokens[:1, :-1], "targets": tokens[:1, 1:], "mask": np.ones((1, 4), "f")}
        [ours] = run._trained.model.run(run._trained.job._score, [batch])
        assert losses.sum() == pytest.approx(ours["loss"], abs=1e-4)
    chances = [list(map(float, line.split("\t")[2:])) for line in classifier.predict(table)[1:]]
    np.testing.assert_allclose(answers[classifier]["probabilities"], chances, atol=1e-5)
    translated = [corpus.target.decode(np.array(ids)) for ids in answers[translator]["tokens"]]
    assert translated == translator.predict(sources)
    for run in graphs:
        found = zip(answers[run]["classes"], answers[run]["probabilities"], strict=True)
        served_lines = [f"{names[np.argmax(row)]}\t{max(row):.4f}" for names, row in found]
        assert served_lines == [line.partition("\t")[2] for line in run.predict(nodes)]
