"""Changes to a run: by `set`, control.toml, --lr-file or another command line."""

import pytest

from support.commands import json_lines, logged, result
from support.small import At, resume, train
from trainshed.api.run_status import change
from trainshed.engine import loop
from trainshed.errors import Interrupted, UsageError
from trainshed.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def _look_at_every_step(placement, monkeypatch):
    monkeypatch.setattr(loop, "_POLL_SECONDS", 0)


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def rates(run):
    return {entry["step"]: entry["lr"] for entry in logged(run)}


@pytest.mark.slow
def test_a_change_applies_at_its_step_again_after_a_resume_from_earlier(graph, run, unbroken):
    options = graph | {"lr": 0.025, "keep": 10}
    halve = {25: lambda: change(RunFolder(run), {"lr": "0.0125", "epochs": "7"})}
    first = train(run, options, At(halve))
    assert json_lines(run / "changes.jsonl") == [
        {"step": 25, "values": {"lr": 0.0125, "epochs": 7}}
    ]
    assert first.step == 70
    assert rates(run)[25] == rates(unbroken)[25]
    assert rates(run)[26] == pytest.approx(0.0125 * (0.004 + 0.996 * (1 - 25 / 70)))

    with pytest.raises(Interrupted):
        resume(run, At(stop=12), from_step=10)
    assert len(list((run / "checkpoints/set-aside").iterdir())) == 6
    assert train(run, options) == first  # the old command line does not undo the change
    assert len(json_lines(run / "changes.jsonl")) == 1


@pytest.mark.thorough
def test_a_finished_run_can_be_made_longer(graph, run, unbroken, messages):
    options = graph | {"schedule": "constant"}
    train(run, options, steps=30)
    assert (
        train(run, options, steps=60).fingerprint
        == train(run.with_name("whole"), options).fingerprint
    )
    change(RunFolder(run), {"steps": "65"})
    assert train(run, options, steps=60).step == 65
    assert "jumps" not in messages.text


def test_a_new_length_that_moves_the_rate_says_so(graph, run, messages):
    train(run, graph, At({30: lambda: change(RunFolder(run), {"steps": "40"})}))
    assert "From step 30: steps = 40; the rate jumps from 0.0126 to 0.00633" in messages.text


def test_only_whole_valid_edits_of_control_toml_count(graph, run, messages):
    bad = {
        b"lr = 0.025\nsteps = 6": "line 2: it may be half saved",
        b"": "it is empty",
        b"lr = \n": "line 1",
        b"lr = -1\n": "--lr cannot be -1",
        b"lr = 0.5\nsede = 1\n": "Did you mean seed",
        b"lr = 0.5\nseed = 1\n": "--seed cannot change",
        b"steps = 20\nepochs = 3\n": "not both",
        b"lr = 0.5 # \xe9\n": "is not UTF-8",
    }
    notepad = "LR = 0.01\r\ndecay-every = '1epochs'\r\n".encode("utf-16")
    edits = {
        n: lambda text=text: (run / "control.toml").write_bytes(text)
        for n, text in enumerate([*bad, notepad], 1)
    }
    assert train(run, graph, At(edits)).step == 60
    warnings = [record.getMessage() for record in messages.records if record.levelname == "WARNING"]
    for expected, warning in zip(bad.values(), warnings, strict=True):
        assert expected in warning
        assert "control.toml" in warning
    assert json_lines(run / "changes.jsonl") == [
        {"step": len(bad) + 1, "values": {"lr": 0.01, "decay_every": "1epochs"}}
    ]


def test_the_lr_file_follows_upstream(graph, run, tmp_path, messages):
    path = tmp_path / "lr.info"
    options = graph | {"schedule": "constant", "lr_file": str(path)}

    def first_edit():
        assert path.read_text().split() == ["0.025", "0.0", "0.1", "6.0"]
        path.write_text("1e-9\n")  # half saved

    edits = {3: first_edit, 5: lambda: path.write_text("1e-9\n1\n0.5\n")}
    with pytest.raises(Interrupted):
        train(run, options, At(edits, stop=20))
    assert "it holds 1 numbers" in messages.text
    change(RunFolder(run), {"decay_rate": "0.25"})
    path.write_text("1e-9\n1\n0.5\n4\n")  # only its new line counts
    assert train(run, options).step == 40
    expected = {5: 0.025, 6: 1e-9, 15: 1e-9, 16: 5e-10, 21: 2.5e-10, 26: 6.25e-11}
    assert {step: rates(run)[step] for step in expected} == pytest.approx(expected, abs=0)


def test_set_refuses_what_cannot_change(unbroken):
    before = (unbroken / "control.toml").read_text()
    for values, message in [
        ({"seed": "1"}, "--seed cannot change"),
        ({"lr": "nan"}, "--lr cannot be"),
    ]:
        with pytest.raises(UsageError, match=message):
            change(RunFolder(unbroken), values)
    assert (unbroken / "control.toml").read_text() == before
    assert result(unbroken)["status"] == "finished"
