"""Each export folder's README.md says how it was made, and nothing private."""

import shutil

import pytest
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import trainshed as ts
from support import old_runs, small
from support.cards import claims
from support.commands import contents, manifest, result
from trainshed.api import run_status
from trainshed.contract import Role
from trainshed.errors import Interrupted
from trainshed.jobs import all_jobs
from trainshed.runs.cards import privacy, record
from trainshed.runs.cards.page import page
from trainshed.runs.folder import RunFolder


def card_of(run):
    return (run / "export/README.md").read_text()


def problems(run):
    return run_status.verify(RunFolder(run))[1]


def test_it_says_what_the_run_recorded(unbroken):
    card = ModelCard.load(unbroken / "export/README.md")
    said, [edges] = card.data.trainshed, manifest(unbroken)["inputs"]["data"]
    assert said["inputs"] == {"data": [{"sha256": edges["sha256"], "size": edges["size"]}]}
    assert said["options"] == manifest(unbroken)["identity"]
    assert said["files"] == result(unbroken)["exports"]
    assert (said["step"], said["image"]) == (60, f"trainshed:{ts.__version__}-cpu")
    assert said["fingerprint"] == result(unbroken)["fingerprint"]
    assert all(text in card.text for text in (said["fingerprint"], edges["sha256"], "`--window`"))
    assert str(unbroken.parent) not in card.content
    assert "edges.txt" not in card.content


@pytest.mark.thorough
def test_scores_stand_beside_their_baselines(graph, tmp_path):
    found = small.train(tmp_path / "run", graph, hold_out=0.2, steps=2)
    card = ModelCard.load(tmp_path / "run/export/README.md")
    listed = {score.metric_type: score.metric_value for score in card.data.eval_results}
    assert listed == pytest.approx(found.metrics, abs=5e-4)
    cheap, said = found.baselines["link_auc"], card.data.trainshed["scores"]["link_auc"]
    assert said["baselines"] == {cheap["name"]: pytest.approx(cheap["value"], abs=5e-4)}
    assert f"`val` | {said['value']:g} | `{cheap['name']}` " in card.text


def test_its_bytes_do_not_depend_on_stops_paths_reports_or_the_container(
    unbroken, graph, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRAINSHED_IMAGE", "0.0.0-cpu@revision")
    moved, run = shutil.move(graph["data"], tmp_path / "other name.dat"), tmp_path / "run"
    with pytest.raises(Interrupted):
        small.train(run, graph, small.At(stop=25), data=str(moved), eval_every=7, keep=5)
    assert (claims(run / "export")["step"], "fingerprint" in claims(run / "export")) == (20, False)
    RunFolder(run).update_manifest(processor="Z80", threads=3)
    small.resume(run, checkpoint_every=9)
    assert card_of(run) == card_of(unbroken)
    assert (ts.load(run, **small.HERE).export(tmp_path / "out") / "README.md").read_text() == (
        card_of(unbroken)
    )


@pytest.mark.thorough
def test_a_longer_run_gets_a_new_card_unless_the_user_has_edited_it(unbroken, tmp_path, messages):
    run = shutil.copytree(unbroken, tmp_path / "run")
    small.resume(run, steps=61)
    assert claims(run / "export")["changes"] == [{"step": 60, "values": {"steps": 61}}]
    assert "README" not in messages.text

    (run / "export/README.md").write_text(edited := card_of(run) + "\nLicence: MIT\n")
    ts.load(run, **small.HERE).export()
    assert (card_of(run), problems(run)) == (edited, [])
    small.resume(run, steps=62)
    assert card_of(run) == edited
    assert "README.md is not as Trainshed wrote it, so it stays" in messages.text
    assert ["describes another model" in problem for problem in problems(run)] == [True]

    (run / "export/README.md").write_text("My notes")
    small.resume(run, steps=63)
    assert (card_of(run), problems(run)) == ("My notes", [])
    assert not (run / "set-aside").exists()
    (run / "export/README.md").unlink()
    ts.load(run, **small.HERE).export()
    assert claims(run / "export")["files"] == result(run)["exports"]


def test_a_released_run_gets_a_card_that_names_its_own_version(tmp_path):
    run, _ = old_runs.copy("format-1/deepwalk", tmp_path)
    (run / "export").mkdir(exist_ok=True)
    said = claims(ts.load(run, **small.HERE).export())
    assert (said["version"], said["step"], said["options"]["reading"]) == ("0.1.0", 4, 2)
    assert said["files"].keys() == contents(run / "export").keys() - {"README.md"}
    assert problems(run) == []


def test_each_option_of_free_text_is_shown_or_withheld_on_purpose():
    free = {
        name
        for spec in all_jobs()
        for name, field in spec.options.model_fields.items()
        if spec.options.role_of(name) in (Role.LIVE, Role.IDENTITY)
        and privacy.is_free_text(field.annotation)
    }
    never = {"init", "init_fingerprint", "query_prompt", "document_prompt"}
    assert free == privacy.PUBLIC_TEXT.keys() | never


@pytest.mark.parametrize(
    ("name", "shown", "withheld"),
    [
        ("tokenizer", "bpe", "vocabularies/bpe"),
        ("class_weights", "balanced", "fraud=3,fine=1"),
        ("template_args", "enable_thinking=false", "enable_thinking=false,name=Ada"),
    ],
)
def test_some_values_of_an_option_are_private(name, shown, withheld):
    declared = next(spec.options for spec in all_jobs() if name in spec.options.model_fields)
    assert privacy.is_public(declared, name, shown, is_own_job=False)
    assert not privacy.is_public(declared, name, withheld, is_own_job=False)
    assert not privacy.is_public(declared, name, shown, is_own_job=True)


MARKUP = [
    "\n---\n",
    "`",
    "|",
    "\\",
    "<img src=x>",
    "[a](b)",
    "\n# ",
    "*a*",
    "!!python/none",
    "\x85",
]
TEXTS = st.lists(st.sampled_from([*MARKUP, "1e5", "no"]) | st.text(max_size=3), min_size=1)


def outline(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    return [(token.type, [child.type for child in token.children or ()]) for token in tokens]


@given(TEXTS.map("".join).filter(bool))
def test_users_text_stays_text(tmp_path_factory, text):
    def saying(words):
        return record.Card(
            job=words,
            version="1",
            image="trainshed",
            inputs={"data": [record.Input(tag=words, sha256="0" * 64)]},
            options={"columns": words},
            step=1,
            scores={words: record.Score(value=1e-5, split=words, baselines={words: 0.5})},
        )

    folder = tmp_path_factory.mktemp("card")
    (folder / "README.md").write_bytes(page(card := saying(text)).encode())
    loaded = ModelCard.load(folder / "README.md")
    assert record.read(folder) == card == record.Card(**loaded.data.trainshed)
    assert outline(loaded.text) == outline(ModelCard(page(saying("plain"))).text)
    assert "<" not in page(card)
