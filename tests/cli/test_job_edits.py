"""Which edits to a job of one's own its run can take."""

import pytest

import trainshed as ts
from support import small
from support.commands import ROOT, manifest, result, trainshed
from trainshed.api.starting.job_code import same_training_code

CODE = (ROOT / "examples/own_job.py").read_text()
SCORE = 'return {"val_accuracy": '
OPTIONS = {"data": "example", "steps": 5, "hidden": 8, **small.HERE}


def edit(*pairs):
    code = CODE
    for old, new in pairs:
        assert old in code
        code = code.replace(old, new)
    return code


@pytest.mark.parametrize(
    "pairs",
    [
        [("A job from scratch", "My job"), ("class Classifier:", "class Classifier:  # mine")],
        [("import glorot", "import glorot, ones"), (SCORE, 'return {"one": ones, "score": ')],
        [
            ("import numpy as np", "import math\nimport numpy as np"),
            ("def write_digits", "TOP = 3\ndef top():\n    return math.e * TOP\ndef write_digits"),
            (SCORE, 'return {"top": top(), "val_accuracy": '),
        ],
        [("    def evaluate(", "    def baselines(self):\n        return {}\n    def evaluate(")],
    ],
    ids=["comments", "evaluate", "helpers", "baselines"],
)
def test_edits_that_leave_training_alone(pairs):
    assert same_training_code(edit(*pairs).encode(), CODE.encode())


@pytest.mark.parametrize(
    "pairs",
    [
        [("hidden, 0.2", "hidden, 0.3")],  # in a method that `evaluate` shares with the loss
        [("* 4 // 5", "* 3 // 5")],
        [('"lr": 0.01', '"lr": 0.02')],
        [("np.float32, delimiter", "np.float16, delimiter")],
        [("    def evaluate(", "    def constants(self):\n        return {}\n    def evaluate(")],
        [
            ("def write_digits", "SEED = tf.random.set_seed(1)\ndef write_digits"),
            (SCORE, 'return {"seed": SEED, "val_accuracy": '),
        ],
    ],
    ids=["shared", "epoch", "defaults", "data", "constants", "side-effect"],
)
def test_edits_that_may_change_training(pairs):
    assert not same_training_code(edit(*pairs).encode(), CODE.encode())


def test_a_mended_call_of_a_helper_and_an_override_that_a_base_class_calls():
    job = "class Job{}:\n def evaluate(self): return self.{}()\n def total(self): return {}\n"
    assert same_training_code(*(job.format("", name, 1).encode() for name in ("totl", "total")))
    assert not same_training_code(*(job.format("(Base)", "total", n).encode() for n in (1, 2)))


@pytest.mark.thorough
def test_a_run_whose_evaluation_failed_finishes_once_that_is_mended(tmp_path):
    job, run = tmp_path / "job.py", tmp_path / "run"
    job.write_text(edit(("outputs[", "output[")))
    assert "NameError" in trainshed("train", job, out=run, **OPTIONS, code=1).stderr
    job.write_text(CODE)
    assert "not its training code" in trainshed("train", job, out=run, **OPTIONS).stderr
    assert [restart["from_step"] for restart in manifest(run)["restarts"]] == [5]
    assert result(run) == result(ts.train(job, out=tmp_path / "unbroken", **OPTIONS).path)

    job.write_text(edit(("hidden, 0.2", "hidden, 0.3"), (SCORE, 'return {"score": ')))
    assert ts.load(run).evaluate() == result(run)["metrics"]  # with the run's mended copy
    assert ts.load(run, job).evaluate() == {"score": result(run)["metrics"]["val_accuracy"]}
    with pytest.raises(ts.UsageError, match="more than its evaluation"):
        ts.train(job, out=run, **OPTIONS | {"steps": 9})
    with pytest.raises(ts.UsageError, match="Pass --out"):
        ts.load(run, job).export()
    job.write_text(edit((SCORE, 'return {"score": ')))
    assert list(ts.train(job, out=run, **OPTIONS).metrics) == ["score"]
    job.write_text(edit(("(o.hidden, o.classes)", "(o.hidden, 3)")))
    with pytest.raises(ts.TrainshedError, match="does not fit the job: output"):
        ts.load(run, job).evaluate()


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (
            ("def evaluate(", "def baseline(self): ...\n    def evaluate("),
            r"line \d+: .* baselines",
        ),
        (("model.run(self.logits", "model.run(lambda p, b: b['rows']"), "must return a dict"),
    ],
)
def test_a_slip_is_explained(pair, message, tmp_path):
    (job := tmp_path / "job.py").write_text(edit(pair))
    with pytest.raises(ts.UsageError, match=message):
        ts.train(job, out=tmp_path / "run", **OPTIONS)
