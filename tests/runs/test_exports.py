"""Everything in export/ is the run's present model."""

import shutil
from unittest.mock import ANY

import pytest

import trainshed as ts
from support import old_runs, small
from support.commands import contents, result
from trainshed.api import run_status
from trainshed.runs.folder import RunFolder


def problems(run):
    return run_status.verify(RunFolder(run))[1]


@pytest.fixture(scope="module")
def exported(tmp_path_factory, placement):
    folder = tmp_path_factory.mktemp("exported")
    small.train(folder / "run", small.small_text(folder), job="gpt-lm", steps=5)
    ts.load(folder / "run", **small.HERE).export()
    return folder / "run"


def test_a_longer_run_keeps_no_format_of_the_earlier_model(exported, tmp_path):
    run = shutil.copytree(exported, tmp_path / "run")
    assert "transformers/model.safetensors" in contents(run / "export")
    assert problems(run) == []
    small.resume(run, steps=10)
    assert contents(run / "export") == result(run)["exports"] | {"README.md": ANY}
    assert not (run / "export/transformers").exists()
    assert not (run / "set-aside").exists()
    assert problems(run) == []

    earlier = exported / "export/transformers"
    shutil.copytree(earlier, run / "export/transformers")
    [problem] = problems(run)
    assert "transformers is stale" in problem
    ts.load(run, **small.HERE).export(format="transformers")
    assert problems(run) == []
    shutil.copytree(earlier, run / "export/transformers", dirs_exist_ok=True)
    [problem] = problems(run)
    assert "transformers/model.safetensors does not match" in problem


def test_formats_of_the_same_model_stay(exported, tmp_path):
    run = shutil.copytree(exported, tmp_path / "run")
    small.resume(run, from_step=0)
    assert contents(run / "export") == contents(exported / "export")


def test_an_earlier_releases_format_is_set_aside_since_nothing_proves_it_ours(tmp_path):
    run, inputs = old_runs.copy("format-2/deepwalk", tmp_path)
    (earlier := run / "export/savedmodel/saved_model.pb").parent.mkdir(parents=True)
    earlier.write_text("of step 4")
    small.resume(run, **inputs)
    assert not earlier.parent.exists()
    assert (run / "set-aside/1/export/savedmodel/saved_model.pb").read_text() == "of step 4"
    assert problems(run) == []
