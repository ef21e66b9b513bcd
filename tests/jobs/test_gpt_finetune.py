"""The loss against NumPy, the batches, and the commands. Tables are in test_gpt_finetune_tables."""

import itertools
import json

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import gpt_reference as reference
from support import small
from support.commands import logged, result, trainshed
from support.jobs import build_job
from trainshed.api.trained_run import TrainedRun
from trainshed.data.buckets import bucket_widths
from trainshed.jobs.common.text.labelled.answers import Answers
from trainshed.jobs.common.text.labelled.task import Columns, Task
from trainshed.runs.folder import RunFolder
from trainshed.scoring.classes import class_scores

TINY = {"layers": 1, "heads": 2, "width": 8, "context": 16, "tokenizer": "char", "dropout": 0}
ROWS = [("ab", "cab", "1"), ("c", "b", "2"), ("abca", "aa", "1")]


@pytest.mark.parametrize(
    ("flags", "frames"),
    [
        ({"text": "a"}, ["<{a}>"]),
        ({"text": "a", "text_pair": "b"}, ["<{a}|{b}>", "<{b}|{a}>"]),
        ({"text": "a", "text_pair": "b", "pair_head": "ordered"}, ["<{a}|{b}>"]),
        ({"text": "b", "choices": "a,b"}, ["<{b}|{a}>", "<{b}|{b}>"]),
    ],
    ids=["classify", "symmetric", "ordered", "choice"],
)
def test_the_loss_is_its_numpy_statement(flags, frames, placement, tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "\n".join(map(",".join, [("a", "b", "label"), *ROWS]))
    )
    flags = flags | {"data": str(path), "valid": str(path), "class_weights": "2=4", "shards": 2}
    job = build_job("gpt-finetune", tmp_path, **TINY, **flags)
    size = job.tokenizer.size
    weights = reference.random_weights(size + 3, 16, 1, 8, pre_norm=False)
    head = np.random.default_rng(1).normal(size=job.parameters()["score.weight"].shape)
    weights["score.weight"] = head.astype(np.float32)

    ids = job.tokenizer.inner.get_vocab() | {"<": size, "|": size + 1, ">": size + 2}
    task_losses, lm_losses = [], []
    for a, b, label in ROWS:
        sequences = [[ids[letter] for letter in frame.format(a=a, b=b)] for frame in frames]
        scores = np.array([reference.hidden(weights, tokens, 2)[-1] @ head for tokens in sequences])
        logits = scores[:, 0] if "choices" in flags else scores.sum(axis=0)
        task_losses.append(-reference.log_softmax(logits)[int(label) - 1])
        lm_losses += [reference.token_losses(weights, tokens, 2).mean() for tokens in sequences]

    shards = [job.loss(weights, job.batch(0, shard), None) for shard in range(2)]  # one is padded
    found = {
        name: float(sum(s[name].total for s in shards) / sum(s[name].weight for s in shards))
        for name in shards[0]
    }
    task_loss = np.average(task_losses, weights=[1, 4, 1])
    assert found == pytest.approx({"task_loss": task_loss, "lm_loss": np.mean(lm_losses)}, rel=1e-5)
    assert shards[0]["lm_loss"].scale == 0.5


def test_a_long_pair_is_cut_on_its_longer_side(tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"a,b,label\n{'a' * 30},bb,1\nb,{'a' * 30},0")
    job = build_job("gpt-finetune", tmp_path, **TINY, data=str(path), valid=str(path))
    tokens = job.train.batch(np.array([0]), 16)["tokens"][0]
    letters = [None, "\n", "a", "b", "<", "|", ">"]
    assert ["".join(letters[n] for n in row) for row in tokens] == [
        f"<{'a' * 11}|bb>",
        f"<bb|{'a' * 11}>",
    ]


def test_an_epoch_visits_each_row_once_in_batches_of_like_length(tmp_path):
    job = build_job("gpt-finetune", tmp_path, batch_size=50, shards=3)
    steps, orders = -(-job.epoch_size() // 50), []
    for epoch in range(2):
        seen, mixed = [], 0
        for step in range(epoch * steps, (epoch + 1) * steps):
            numbers, widths = zip(*(job._epochs.examples(step, s) for s in range(3)), strict=True)
            rows = [row for row in np.concatenate(numbers) if row >= 0]
            assert set(widths) == {job.train.widths[rows].max()}
            seen, mixed = seen + rows, mixed + (len(set(job.train.widths[rows])) > 1)
        assert sorted(seen) == list(range(job.epoch_size()))
        assert mixed < job.options.buckets
        orders.append(seen)
    assert orders[0] != orders[1]


@given(st.lists(st.integers(2, 12), min_size=1), st.integers(1, 4))
def test_no_other_buckets_leave_less_padding(lengths, most):
    def tokens(widths):
        return sum(min(w for w in widths if w >= length) for length in lengths)

    found = bucket_widths(np.array(lengths), most)
    others = itertools.combinations_with_replacement(set(lengths), most - 1)
    assert len(found) <= most
    assert tokens(found) == min(tokens([*widths, max(lengths)]) for widths in others)


def test_f1_is_the_positive_classs_or_the_mean_of_those_that_occur():
    truth, said = np.array([0, 0, 0, 1, 1, 3]), np.array([0, 0, 1, 1, 0, 0])
    assert class_scores(truth, said, None)["f1"] == pytest.approx((4 / 7 + 2 / 4 + 0) / 3)
    assert class_scores(truth, said, 1)["f1"] == 2 / 4
    assert class_scores(truth, said, 2)["f1"] == 0


def test_a_predicted_label_stays_text_in_a_spreadsheet():
    task = Task("classify", False, Columns(), [], 2, dict.fromkeys(["=A1", "-1", '5"'], 1))
    lines = Answers(task).lines([0, 1, 2], np.eye(3) - 2)
    assert [line.split("\t")[1] for line in lines] == ["'=A1", "-1", '"5"""']


def test_class_weights_leave_the_probabilities_true_and_a_child_keeps_the_head(placement, tmp_path):
    """Rows that all read alike, so that the true probability is the class's share."""
    rows = "".join(f"a,{'rare' if n < 4 else 'usual'}\n" for n in range(20))
    (data := tmp_path / "rows.csv").write_text(f"text,label\n{rows}")
    given = TINY | {"data": str(data), "valid": str(data), "lm_coef": 0, "select_every": "never"}
    small.train(run := tmp_path / "run", given, job="gpt-finetune", steps=40, lr=0.02)
    trained = TrainedRun(RunFolder.open(run))
    assert trained.job.options.class_weights == "balanced"
    _, line, *_ = trained.predict(trained.spec.predict_options.parse({"data": str(data)}))
    assert float(line.split("\t")[2]) == pytest.approx(0.2, abs=0.02)

    def first_values(name, labels):
        (path := tmp_path / f"{name}.csv").write_text("text,label\n" + labels * 2)
        child = build_job("gpt-finetune", tmp_path / name, data=str(path), init=str(run))
        return dict(child.initial_values())

    head = first_values("same", "aa,usual\naaa,rare\n")["score.weight"]
    np.testing.assert_array_equal(head, trained.model.read("score.weight"))
    assert "score.weight" not in first_values("other", "aa,usual\naaa,odd\n")


def test_a_regression_predicts_in_the_labels_own_unit(placement, tmp_path):
    texts = ["".join(letters) for letters in itertools.product("ab", repeat=6)]
    rows = "".join(f"{text},{2000 + 10 * text.count('a')}\n" for text in texts)
    (data := tmp_path / "rows.csv").write_text(f"text,year\n{rows}")
    given = TINY | {"data": str(data), "task": "regression", "label": "year", "width": 32}
    given |= {"steps": 150, "lr": 0.005, "lm_coef": 0, "select_every": "never"}
    done = small.train(run := tmp_path / "run", given, job="gpt-finetune")
    assert done.metrics["val_r2"] > 0.8
    trained = TrainedRun(RunFolder.open(run))
    header, *lines = trained.predict(trained.spec.predict_options.parse({"data": str(data)}))
    values = [float(line.split("\t")[1]) for line in lines]
    assert header == "index\tvalue"
    assert np.median(np.abs([2000 + 10 * text.count("a") for text in texts] - np.array(values))) < 3


@pytest.mark.thorough
def test_a_moved_run_predicts_scores_and_exports_without_its_data(placement, tmp_path):
    texts = [
        "".join(letters) for size in (3, 4, 5) for letters in itertools.product("ab", repeat=size)
    ]
    rows = [f"{t}\tvowel\n{t.translate({97: 'x', 98: 'z'})}\tconsonant\n" for t in texts]
    (data := tmp_path / "rows.tsv").write_text("".join(rows))
    settings = TINY | {"width": 32, "steps": 60, "lr": 0.01, "buckets": 1, "select_by": "loss"}
    trainshed("train", "gpt-finetune", data=data, out=tmp_path / "run", threads=2, **settings)
    assert result(tmp_path / "run")["metrics"]["train_accuracy"] == 1
    data.unlink()
    run = (tmp_path / "run").rename(tmp_path / "moved")

    (tmp_path / "new.txt").write_text(f"zzxx\n\n{'ab' * 500}\nb\u2028ab\nxzx")
    output = trainshed("predict", run, data=tmp_path / "new.txt").stdout
    header, *lines = (line.split("\t") for line in output.splitlines())
    assert header == ["index", "prediction", "p_consonant", "p_vowel"]
    assert [line[0] for line in lines] == list("01234")
    assert [lines[n][1] for n in (0, 2, 3, 4)] == ["consonant", "vowel", "vowel", "consonant"]
    assert [float(p) + float(q) for _, _, p, q in lines] == pytest.approx([1] * 5, abs=1e-5)

    new = "ababab\tvowel\nxzxzxz\tconsonant\nzxzxzx\tvowel\nbababa\tvowel\n"
    (tmp_path / "new.tsv").write_text(new + rows[0] + rows[1])  # which it has trained on
    trained = TrainedRun(RunFolder.open(run), {"valid": str(tmp_path / "new.tsv")})
    assert trained.evaluate()["val_accuracy"] == 0.75

    trained.export()
    config = json.loads((run / "export/transformers/config.json").read_text())
    assert config["id2label"] == {"0": "consonant", "1": "vowel"}
    arrays = joblib.load(run / "export/best_params.jl")
    shapes = [arrays[n].shape for n in (0, 1, -2, -1)]
    assert shapes == [(config["vocab_size"] + 16, 32), (1, 32, 96), (32, 2), (2,)]


@pytest.mark.slow
def test_the_confusion_matrix_is_that_of_the_exported_step(tmp_path):
    """The validation rows have the opposite labels, so the best step is an early one."""
    texts = ["".join(letters) for letters in itertools.product("ab", repeat=5)]
    for name, own, labels in (("data", texts[::2], "yn"), ("valid", texts[1::2], "ny")):
        rows = (f"{t}\t{labels[0]}\n{t.translate({97: 'x', 98: 'z'})}\t{labels[1]}\n" for t in own)
        (tmp_path / f"{name}.tsv").write_text("text\tlabel\n" + "".join(rows))
    inputs = {name: str(tmp_path / f"{name}.tsv") for name in ("data", "valid")}
    settings = TINY | {"width": 32, "steps": 40, "lr": 0.01, "buckets": 1, "select_every": 1}
    found = small.train(tmp_path / "run", settings | inputs, job="gpt-finetune", warmup=4)
    last = logged(tmp_path / "run", "eval")[-1]["val_accuracy"]
    counts = json.loads(RunFolder.open(tmp_path / "run").showcase_file.read_text())["confusion"]
    assert np.trace(counts) / np.sum(counts) == found.metrics["val_accuracy"] > last
