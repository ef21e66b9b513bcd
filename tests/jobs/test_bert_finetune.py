"""Each type of encoder against NumPy, as a parent and as an export, and what is refused."""

from pathlib import Path

import numpy as np
import pytest
import scipy.special

from support import small
from support.bert_reference import TYPES, Eager, Reference, write_model
from support.jobs import build_job
from support.llama_reference import random_model
from support.llama_reference import write_model as write_llama
from trainshed.api.trained_run import TrainedRun
from trainshed.errors import UsageError
from trainshed.runs.folder import RunFolder

LONG = "the quick brown fox jumps over the lazy dog"
PAIRS = [("A cat", "sat down", "no"), (LONG, "b", "yes"), (LONG, f"{LONG} too", "yes")]
PAIRS += [("c", LONG, "no"), (LONG, LONG, "no")]


def table(path, rows, header=("text", "text_pair", "label")):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))
    return str(path)


@pytest.mark.parametrize("kind", TYPES)
def test_the_loss_is_numpys_with_the_parents_head_and_the_export_is_the_parent(kind, tmp_path):
    parent, data = (
        write_model(tmp_path / "parent", kind, ["YES", "NO"]),
        table(tmp_path / "a.csv", PAIRS),
    )
    given = {"data": data, "valid": data, "init": parent, "context": 40, "shards": 2}
    job = build_job("bert-finetune", tmp_path, **given)
    model, reference = Eager(job), Reference(Path(parent))
    logits = np.array([reference.logits(a, b) for a, b, _ in PAIRS])
    expected = -scipy.special.log_softmax(logits, 1)[range(5), [int(y == "no") for *_, y in PAIRS]]

    batches = [job.batch(0, shard) for shard in range(2)]
    terms = [job.loss(model.params(batch), batch, None)["task_loss"] for batch in batches]
    assert sum(term.weight for term in terms) == 5
    assert float(sum(term.total for term in terms)) == pytest.approx(expected.sum(), rel=1e-5)

    job.conversions()["transformers"](model, tmp_path)
    exported = Reference(tmp_path / "transformers")
    assert exported.config["id2label"] == {"0": "no", "1": "yes"}
    np.testing.assert_allclose([exported.logits(a, b)[::-1] for a, b, _ in PAIRS], logits)


def predictions(run, data):
    trained = TrainedRun(RunFolder.open(run))
    _, *lines = trained.predict(trained.spec.predict_options.parse({"data": data}))
    trained.export()
    return [line.split("\t")[1:] for line in lines], Reference(run / "export/transformers")


@pytest.mark.slow
@pytest.mark.slow
def test_a_lora_run_is_exported_as_it_predicts_and_a_child_goes_on_from_it(placement, tmp_path):
    rows = [(f"{a}{b} x", "rare" if a == "a" else "usual") for a in "abcdefghijkl" for b in "abc"]
    data = table(tmp_path / "a.csv", rows, ["text", "label"])
    given = {"data": data, "test": table(tmp_path / "b.csv", [("az x", "rare")], ["text", "label"])}
    given |= {"init": write_model(tmp_path / "parent", "roberta"), "lora_rank": 2, "steps": 4}
    done = small.train(run := tmp_path / "run", given, job="bert-finetune")
    assert {"val_f1", "test_accuracy"} <= done.metrics.keys() & done.baselines.keys()
    assert (run / "export/class-weights.json").exists()
    lines, exported = predictions(run, data)
    expected = [scipy.special.softmax(exported.logits(text)) for text, _ in rows]
    np.testing.assert_allclose(np.array(lines)[:, 1:].astype(float), expected, atol=1e-5)

    child = build_job("bert-finetune", tmp_path / "child", data=data, init=str(run))
    child.conversions()["transformers"](Eager(child), tmp_path / "child")
    again = Reference(tmp_path / "child/transformers")
    np.testing.assert_allclose(again.logits("ab x"), exported.logits("ab x"), atol=1e-6)
    with pytest.raises(UsageError, match="it holds an encoder"):
        build_job("gpt-finetune", tmp_path / "gpt", data=data, init=str(run))


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["regression", "choice", "several"])
def test_the_other_tasks_are_exported_as_they_predict(task, placement, tmp_path):
    labels = {"regression": lambda n: 2000.5 + n, "choice": lambda n: n % 2 + 1}
    label = labels.get(task, lambda n: ["a", "b", "a|b"][n % 3])
    rows = [(f"{chr(97 + n)} x", "so y", f"or {chr(97 + n)}", label(n)) for n in range(20)]
    data = table(tmp_path / "a.csv", rows, ["text", "one", "two", "label"])
    given = {"data": data, "init": write_model(tmp_path / "parent"), "steps": 4, "text": "text"}
    given |= {"choices": "one,two"} if task == "choice" else {}
    small.train(run := tmp_path / "run", given, job="bert-finetune")
    lines, exported = predictions(run, data)
    text, *options, _ = rows[3]
    expected = {
        "regression": exported.logits(text),
        "several": scipy.special.expit(exported.logits(text)),
        "choice": scipy.special.softmax([exported.logits(text, o)[0] for o in options]),
    }[task]
    found = np.array(lines[3][-len(expected) :], float)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "given", "message"),
    [
        ({"model_type": "mpnet"}, {}, "its model_type is mpnet, which is not implemented"),
        ({"hidden_act": "relu"}, {}, "its hidden_act is relu, which is not implemented"),
        ({"position_embedding_type": "relative_key"}, {}, "position_embedding_type is relative"),
        ({"hidden_size": "wide"}, {}, "its hidden_size is wide"),
        ({"num_attention_heads": 5}, {}, "5 heads do not divide"),
        ({"intermediate_size": 41}, {}, "it lacks encoder.layer.0.intermediate.dense.weight"),
        ({"num_hidden_layers": 2}, {}, "it has encoder.layer.2."),
        ({"vocab_size": 9}, {}, "rows for 9 tokens"),
        ({}, {"layers": 2}, "--layers is 2, and .* has 3"),
        ({}, {"context": 43}, "has 42 positions"),
        ({}, {"freeze": "mlp"}, "--freeze mlp matches no parameter"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(changes, given, message, tmp_path):
    parent = write_model(tmp_path / "parent", **changes)
    with pytest.raises(UsageError, match=message):
        dict(build_job("bert-finetune", tmp_path, init=parent, **given).initial_values())


def test_a_model_of_the_other_kind_is_sent_to_its_job(tmp_path):
    llama = write_llama(tmp_path / "llama", *random_model("llama"))
    with pytest.raises(UsageError, match="goes to gpt-finetune"):
        build_job("bert-finetune", tmp_path / "one", init=llama)
    with pytest.raises(UsageError, match="Give it to bert-finetune"):
        build_job("gpt-finetune", tmp_path / "two", init=write_model(tmp_path / "bert"))


@pytest.mark.slow
def test_freezing_and_a_small_tables_length(tmp_path):
    given = {"data": table(tmp_path / "a.csv", PAIRS), "init": write_model(tmp_path / "parent")}
    job = build_job("bert-finetune", tmp_path, **given, freeze="embeddings,layer.0")
    trained = {name for name, param in job.parameters().items() if not param.frozen}
    layers = {".".join(name.split(".")[:3]) for name in trained if name.startswith("e")}
    assert (layers, job.options.epochs) == ({"encoder.layer.1", "encoder.layer.2"}, 20)
