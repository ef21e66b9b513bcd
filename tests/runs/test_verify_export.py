"""`verify EXPORT` needs only the folder and the inputs, and trusts nothing that the card says."""

import json
import re
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

import trainshed as ts
from support import recorded, small
from support.cards import claims, forge, metadata, tamper
from support.commands import ROOT, contents, result, trainshed
from support.manual import DOCS, blocks
from trainshed.api import run_status
from trainshed.api.tools.given_inputs import matched
from trainshed.errors import Interrupted, TrainshedError, UsageError
from trainshed.formats import gpt_sources
from trainshed.jobs import NAMES
from trainshed.runs.cards.record import Input
from trainshed.runs.folder import RunFolder
from trainshed.storage.transfers import Access

PROVED = "These weights came from this data"


def replayed(folder, **given):
    return "\n".join(ts.verify(folder, replay=True, **small.HERE | given))


@pytest.fixture
def export(unbroken, tmp_path):
    return shutil.copytree(unbroken / "export", tmp_path / "published")


@pytest.fixture
def edges(graph):
    return graph["data"]


@pytest.mark.thorough
def test_a_replay_makes_the_live_changes_at_their_steps(graph, edges, tmp_path):
    with pytest.raises(Interrupted):
        small.train(run := tmp_path / "run", graph, small.At(stop=25))
    run_status.change(RunFolder(run), {"lr": 0.01})
    early = ts.load(run, **small.HERE).export(tmp_path / "early")
    small.resume(run)
    fingerprint = small.resume(run, steps=70).fingerprint
    export = shutil.move(run / "export", tmp_path / "published")
    shutil.rmtree(run)
    moved, before = shutil.move(edges, tmp_path / "moved.txt"), contents(export)
    assert f"{PROVED}, and the fingerprint is {fingerprint}." in replayed(export, data=moved)
    assert contents(export) == before
    assert replayed(early, data=moved).endswith(f"{PROVED}.")

    forge(export, changes=[{"step": 26, "values": {"lr": 0.01}}, claims(export)["changes"][1]])
    with pytest.raises(TrainshedError, match=r"did not come from this data.*fingerprint is"):
        replayed(export, data=moved)


@pytest.mark.parametrize(
    "name", ["model.safetensors", pytest.param("vectors.npy", marks=pytest.mark.thorough)]
)
def test_only_a_replay_catches_an_edited_file_with_an_edited_checksum(name, export, edges):
    tamper(export, name)
    assert "Only --replay shows" in ts.verify(export, data=edges)[-1]
    with pytest.raises(TrainshedError, match=f"{name} is not the file that the replay") as raised:
        replayed(export, data=edges)
    assert raised.value.exit_code == 1


@pytest.mark.thorough
def test_it_catches_an_edited_score(graph, edges, tmp_path):
    small.train(tmp_path / "run", graph, hold_out=0.2, steps=2)
    true = claims(export := tmp_path / "run/export")["scores"]["link_auc"]
    forge(export, scores={"link_auc": true | {"value": true["value"] + 0.02}})
    with pytest.raises(TrainshedError, match="weights are equal, but the card's score link_auc"):
        replayed(export, data=edges)


@pytest.mark.thorough
def test_another_version_proves_a_card_right_but_never_wrong(export, edges):
    forge(export, version="0.0.1")
    assert PROVED in replayed(export, data=edges)
    forge(export, options={"seed": 1})
    with pytest.raises(UsageError, match=r"proves nothing.*Trainshed '0\.0\.1' trained it"):
        replayed(export, data=edges)


def test_without_a_replay_it_checks_the_files(export):
    (export / "known.npy").unlink()  # as the manual advises
    for name in ("LICENSE", "model.sig", ".gitattributes"):
        (export / name).touch()
    told = ts.verify(export)
    assert told[1:3] == ["No card lists 'LICENSE'.", "Not given, and so not checked: --data."]

    (export / "ids.json").unlink()
    (export / "vectors.txt").write_text("1 1\na 0\n")
    (export / "pytorch_model.bin").touch()
    named = "ids.json is missing.*vectors.txt does not match.*model.bin could be loaded as weights"
    with pytest.raises(TrainshedError, match=named):
        ts.verify(export)


def test_a_missing_or_wrong_input_is_named(export, edges, tmp_path):
    wanted = claims(export)["inputs"]["data"][0]["sha256"][:16]
    with pytest.raises(UsageError, match=f"also read --data, with .* {wanted}"):
        replayed(export)
    with pytest.raises(
        UsageError, match=r"edges\.txt: the card does not list this file as --labels"
    ):
        ts.verify(export, data=edges, labels=edges)
    with pytest.raises(UsageError, match="takes --seed from the card"):
        ts.verify(export, data=edges, seed=1)
    Path(edges).write_text(Path(edges).read_text() + "n0 n9\n")
    with pytest.raises(UsageError, match=rf"edges\.txt: the card does not list .* {wanted}"):
        ts.verify(export, data=edges)


def test_inputs_get_the_cards_order_and_tags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    for name in ("parts/a", "parts/b", "c"):
        Path(name).write_text(name)
    hashes = contents(tmp_path)

    def match(values, *listed):
        files = [Input(tag=n.rpartition("=")[0], sha256=hashes[n.split("=")[-1]]) for n in listed]
        return matched("data", values, files, Access())

    assert match(["c", "parts"], "x=parts/a", "x=parts/b", "y=c") == ["x=parts", "y=c"]
    assert match(["parts"], "parts/b", "parts/a") == ["parts/b", "parts/a"]
    assert match(["c"], "x=c", "y=c") == ["x=c", "y=c"]
    with pytest.raises(UsageError, match="the card has 'x' as its tag, and not 'y'"):
        match(["y=c", "x=parts/a"], "x=c", "y=parts/a")
    with pytest.raises(UsageError, match="--data lacks file 2 of 2, with the tag 'y'"):
        match(["c"], "x=c", "y=parts/a")


@pytest.mark.parametrize(
    ("forged", "refusal"),
    [
        ({"options": {"summary_dir": "written"}}, "sets 'summary_dir'"),
        ({"options": {"Cache-Dir": "written"}}, "sets 'Cache-Dir'"),
        ({"options": {"labels": "private.txt"}}, "sets 'labels'"),
        ({"options": {"init": "private"}}, "sets 'init'"),
        ({"job": "gpt-lm", "options": {"tokenizer": "private.txt"}}, "The card sets"),
        ({"changes": [{"step": 1, "values": {"lr_file": "written"}}]}, "sets 'lr_file'"),
        ({"changes": [{"step": 1, "values": {"seed": 1}}]}, "sets 'seed'"),
        ({"parent": {"name": "private", "sha256": "0" * 64}}, "Name that with --init"),
        ({"parent": {"name": "../private", "sha256": "0" * 64}}, "parent.name' is missing or"),
        ({"job": "job.py"}, "is not known"),
        ({"job": "job.py", "job_sha256": "0" * 64}, "no code is run unasked"),
        ({"files": {"../private.txt": "0" * 64}}, "lies outside"),
        ({"files": {"link": "0" * 64}}, "lies outside"),
        ({"files": {"a\0b": "0" * 64}}, "lies outside"),
        ({"step": "last"}, "step' is missing or damaged"),
        ({"options": {"async_": True}}, "cannot be replayed"),
    ],
)
def test_a_card_names_no_path_and_no_code(forged, refusal, export, edges, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text("open('written', 'w')")
    Path("private.txt").write_text("n0 a\n")
    (export / "link").symlink_to(tmp_path / "private.txt")
    forge(export, **forged)
    with pytest.raises(TrainshedError, match=refusal):
        replayed(export, data=edges)
    assert not Path("written").exists()


@pytest.mark.parametrize("tag", ["../private", "private.txt\nx", "a=b"])
def test_nor_does_its_tag_for_an_input(tag, export, edges):
    forge(export, inputs={"data": [claims(export)["inputs"]["data"][0] | {"tag": tag}]})
    with pytest.raises(UsageError, match="is not one that a run can have"):
        replayed(export, data=edges)


@pytest.mark.parametrize(
    ("value", "refusal"),
    [
        ("!!python/object/apply:os.mkdir [written]", "line 2: its metadata is not YAML"),
        ("[&a [1], *a]", "has an alias"),
        ("[" * 30 + "]" * 30, "nested too deep"),
    ],
    ids=["code", "alias", "deep"],
)
def test_nor_does_its_yaml(value, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("README.md").write_text(f"---\ntrainshed: {value}\n---\n")
    with pytest.raises(UsageError, match=refusal):
        ts.verify(tmp_path)
    assert not Path("written").exists()


def test_an_export_cannot_pass_for_a_run(export, unbroken):
    shutil.copytree(unbroken, export, dirs_exist_ok=True)
    (export / "model.safetensors").write_text("forged")
    with pytest.raises(TrainshedError, match=r"model\.safetensors does not match"):
        ts.verify(export)


@pytest.mark.thorough
def test_a_parent_run_is_matched_by_its_fingerprint(unbroken, graph, edges, tmp_path):
    small.train(child := tmp_path / "child", graph, init=str(unbroken), steps=2)
    assert claims(child / "export")["parent"] == {"sha256": result(unbroken)["fingerprint"]}
    assert unbroken.parent.name not in (child / "export/README.md").read_text()
    assert PROVED in replayed(child / "export", data=edges, init=unbroken)
    with pytest.raises(UsageError, match=r"from a local model.*Name that with --init"):
        replayed(child / "export", data=edges)
    with pytest.raises(UsageError, match="is not the card's parent"):
        ts.verify(child / "export", data=edges, init=child, **small.HERE)


@pytest.mark.slow
def test_the_command(export, edges):
    assert "Only --replay shows" in trainshed("verify", export, data=edges).stdout
    assert PROVED in trainshed("verify", export, "--replay", data=edges).stdout
    tamper(export, "model.safetensors")
    assert "did not come from" in trainshed("verify", export, "--replay", data=edges, code=1).stderr
    assert "is not a run, nor an export" in trainshed("verify", export / "projector", code=2).stderr


@pytest.mark.thorough
def test_each_format_is_replayed_by_itself(tmp_path, monkeypatch):
    options = recorded.options("gpt-lm:chat", tmp_path) | {"optimizer": "adamw", "context": 8}
    options |= {"data": small.small_text(tmp_path)["data"], "steps": 2, "batch_size": 4}
    given = {name: options[name] for name in ("data", "init")}
    run = ts.train("gpt-lm", out=tmp_path / "run", **options, **small.HERE)
    top = (run.path / "export/README.md").read_text()
    run.export(dtype="bfloat16")
    run.export(format="savedmodel")
    assert (run.path / "export/README.md").read_text() == top
    assert ts.verify(run.path)
    assert replayed(run.path / "export", **given).count("exports the same files") == 4

    out = run.export(tmp_path / "out", "peft")
    assert contents(out / "peft") == contents(run.path / "export/peft")
    assert metadata(out / "peft")["library_name"] == "peft"
    assert [p for p in out.rglob("README.md") if tmp_path.name in p.read_text()] == []
    given["init"] = shutil.move(given["init"], tmp_path / "moved")
    assert PROVED in replayed(out / "peft", **given)
    tamper(out / "peft", "adapter_model.safetensors")
    with pytest.raises(TrainshedError, match=r"adapter_model\.safetensors is not the file"):
        replayed(out / "peft", **given)
    tamper(served := run.path / "export/savedmodel", "variables/variables.data-00000-of-00001")
    with pytest.raises(TrainshedError, match="00001 is not the file"):
        replayed(served, **given)

    monkeypatch.setattr(gpt_sources, "_from_hub", lambda *_: given["init"])
    named = ts.train("gpt-lm", out=tmp_path / "named", **options | {"init": "a/b"}, **small.HERE)
    folder = named.export(format="peft") / "peft"
    assert metadata(folder)["base_model"] == "a/b"
    assert PROVED in replayed(folder, data=given["data"])
    assert PROVED in replayed(folder, **given)
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="Name that with --init"):
        replayed(folder, data=given["data"])


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*NAMES, *recorded.VARIANTS, *recorded.OWN_JOBS])
def test_every_job(name, tmp_path):
    options, job = recorded.options(name, tmp_path), recorded.job_of(name)
    own = {"job": (job := ROOT / name)} if name in recorded.OWN_JOBS else {}
    run = ts.train(job, out=tmp_path / "run", **options, **small.HERE)
    given = {
        key: options[key]
        for key in ("data", "labels", "init")
        if options.get(key, "none") != "none"
    }
    if isinstance(given["data"], list):
        given["data"] = [value.partition("=")[2] for value in reversed(given["data"])]
    assert tmp_path.name not in (run.path / "export/README.md").read_text()
    assert PROVED in replayed(run.path / "export", **given, **own)


@pytest.mark.thorough
def test_weighted_data_in_any_order_and_a_tokenizer_from_a_path(tmp_path):
    options = small.small_text(tmp_path) | {"steps": 3}
    first = ts.train("gpt-lm", out=tmp_path / "first", **options, **small.HERE)
    (more := tmp_path / "more.txt").write_text("the hen sat on the tan cat. " * 20)
    given = {"valid": options["valid"], "tokenizer": first.path / "export/tokenizer.json"}
    options |= given | {"data": [options["data"], more], "data_weights": "3,1"}
    export = ts.train("gpt-lm", out=tmp_path / "run", **options, **small.HERE).export()
    assert tmp_path.name not in (export / "README.md").read_text()
    with pytest.raises(UsageError, match="withholds --tokenizer"):
        replayed(export, data=options["data"], valid=options["valid"])
    assert PROVED in replayed(export, data=options["data"][::-1], **given)
    (export / "model_lm.params").write_text("a pickle")
    with pytest.raises(TrainshedError, match=r"model_lm\.params is not the file"):
        replayed(export, data=options["data"], **given)


@pytest.mark.thorough
def test_a_prompt_is_withheld_and_found_in_the_folder(tmp_path):
    options = recorded.options("text-embed", tmp_path) | {"query_prompt": "find zebras: "}
    export = ts.train("text-embed", out=tmp_path / "run", **options, **small.HERE).export()
    for folder in (export, export / "transformers"):
        assert "zebras" not in (folder / "README.md").read_text()
        assert PROVED in replayed(folder, data=options["data"])


@pytest.mark.thorough
def test_a_job_of_your_own_keeps_its_text_and_must_be_named(tmp_path):
    code = (ROOT / "examples/own_job.py").read_text()
    code += """
from dataclasses import replace
class Private(SPEC.options):
    key: str = __import__("trainshed").option("", "A secret.")
    home: str = __import__("trainshed").option("/home/ada", "A path.")
SPEC = replace(SPEC, options=Private)
"""
    (job := tmp_path / "job.py").write_text(code)
    options = {"data": "example", "key": "hunter2"} | small.HERE
    export = ts.train(job, out=tmp_path / "run", steps=2, **options).path / "export"
    text = (export / "README.md").read_text()
    assert [word for word in ("hunter2", "/home/ada", "job.py") if word in text] == []
    assert PROVED in replayed(export, job=job, **options)
    with pytest.raises(UsageError, match="withholds --key"):
        replayed(export, job=job, data="example")
    with pytest.raises(UsageError, match="this is not the card's job"):
        replayed(export, job=ROOT / "examples/own_job.py", data="example")


@pytest.mark.thorough
def test_the_manuals_commands_sign_an_export(export, edges, tmp_path):
    venv.create(tools := tmp_path / "tools", with_pip=True)
    packages = re.search("`pip install ([^`]+)`", (DOCS / "guides/cards.md").read_text())[1]
    subprocess.run([tools / "bin/pip", "install", "--quiet", *packages.split()], check=True)
    signing, checking = (b for b in blocks(DOCS / "guides/cards.md") if "model_signing" in b)

    def run(script):
        env = {"PATH": f"{tools}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
        return subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env).returncode

    assert (run(signing), run(checking)) == (0, 0)
    assert json.loads((export / "model.sig").read_text())["dsseEnvelope"]["signatures"]
    assert PROVED in replayed(export, data=edges)
    forge(export, step=61)
    assert run(checking) == 1
