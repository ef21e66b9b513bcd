"""Replies are scored by `eval`, and before and after tuning in a run's summary."""

import json
import shutil

import pytest

import trainshed
from support import small
from support.commands import json_lines
from support.llama_reference import TOKENIZER, random_model, write_model
from trainshed.api.language_model import LanguageModel
from trainshed.api.pretrained_model import PretrainedModel
from trainshed.data.text.chat_template import ChatFormat
from trainshed.data.text.conversations import conversation_of
from trainshed.errors import Interrupted, UsageError
from trainshed.formats.gpt import GptWeights
from trainshed.jobs.gpt_lm.chat import Turn
from trainshed.jobs.gpt_lm.requests import ReplyOptions
from trainshed.jobs.gpt_lm.review import Exam
from trainshed.runs.folder import RunFolder

TURN = Turn(GptWeights({}, TOKENIZER, 1, chat=ChatFormat()), ReplyOptions())


def write(path, numbers, reply="[1]"):
    lines = (json.dumps({"prompt": f"to {n} be", "completion": reply}) + "\n" for n in numbers)
    with path.open("a") as file:
        file.writelines(lines)
    return str(path)


def options_in(folder):
    parent = write_model(folder / "parent", *random_model("llama"))
    data, valid = write(folder / "a.jsonl", range(10, 40)), write(folder / "b.jsonl", range(50, 53))
    write(folder / "b.jsonl", [53], "be")
    return {"data": data, "valid": valid, "init": parent, "steps": 40, "lr": 0.01, "context": 32}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    options = options_in(folder := tmp_path_factory.mktemp("tuned"))
    small.train(folder / "run", options, job="gpt-lm", lora_rank=4, batch_size=8)
    return RunFolder(folder / "run"), options


def test_the_summary_has_what_eval_finds_for_the_model_and_for_its_parent(tuned):
    run, options = tuned
    result, showcase = run.result(), run.showcase()
    assert (result.metrics["exact_match"], result.metrics["valid_json"]) == (3 / 4, 1)
    assert result.splits["chrf"] == "val"
    assert trainshed.load(run.path, **small.HERE).evaluate() == result.metrics

    parent = LanguageModel(PretrainedModel(options["init"]), small.HERE)
    before = parent.evaluate({"valid": options["valid"], "length": 8})
    assert {name: b["value"] for name, b in result.baselines.items()} == pytest.approx(before)
    assert {b["name"] for b in result.baselines.values()} == {"parent"}
    assert before["exact_match"] == 0

    assert [list(example) for example in showcase.examples] == 3 * [
        ["prompt", "before", "after", "reference"]
    ]
    assert {example["after"] for example in showcase.examples} == {"[1]"}
    assert "[1]" not in {example["before"] for example in showcase.examples}
    assert "on 4 held-out conversations" in showcase.note


def test_eval_writes_the_wrong_replies_and_scores_nothing_that_was_trained_on(tuned, tmp_path):
    write(path := tmp_path / "c.jsonl", [10, 11, 60])
    write(path, [61], "not")
    opened, wrong = trainshed.load(tuned[0].path, **small.HERE), tmp_path / "wrong.jsonl"
    assert opened.evaluate(valid=path, wrong=wrong)["exact_match"] == 1 / 2
    assert json_lines(wrong) == [
        {"place": f"{path}, line 4", "prompt": "to 61 be", "reference": "not", "reply": "[1]"}
    ]
    with pytest.raises(UsageError, match=r"--wrong .* exists"):
        opened.evaluate(wrong=wrong)
    assert [json.loads(line)["reply"] for line in opened.predict(path)] == 4 * ["[1]"]


@pytest.mark.slow
@pytest.mark.thorough
def test_a_wholly_tuned_model_reads_its_parent_again_and_can_do_without(tuned, tmp_path, messages):
    options = options_in(tmp_path) | {"steps": 2}
    found = small.train(tmp_path / "run", options, job="gpt-lm").baselines
    for name, baseline in tuned[0].result().baselines.items():
        assert found[name] == {"name": "parent", "value": pytest.approx(baseline["value"])}

    with pytest.raises(Interrupted):
        small.train(tmp_path / "orphan", options, small.At(stop=1), job="gpt-lm")
    shutil.rmtree(options["init"])
    assert small.resume(tmp_path / "orphan").baselines["val_loss"]["name"] == "unigram"
    assert "The parent cannot be read again" in messages.text


def test_a_summary_scores_as_many_replies_as_its_budget_allows():
    def exam(budget, reply="or not", order=1):
        records = ({"prompt": f"to {n} be", "completion": reply} for n in range(300)[::order])
        return Exam.for_summary(map(conversation_of, records), TURN, budget)

    few, more, most = map(exam, (1, 8000, 10**9))
    assert 8 <= len(few.questions) < len(more.questions) < len(most.questions) == 256
    assert few.questions == more.questions[: len(few.questions)] == exam(1, order=-1).questions
    for only_shown in (exam(0), exam(1, "or not " * 200)):
        assert (len(only_shown.questions), only_shown.scores(["", "", ""])) == (3, {})


def test_a_reference_is_the_last_reply_without_its_reasoning_or_else_its_call():
    call = {"role": "assistant", "tool_calls": [{"name": "look", "arguments": {"for": "a"}}]}
    thought = {"role": "assistant", "content": "<think>hm</think> or not"}
    asked = {"role": "user", "content": "to be"}
    records = [{"messages": [asked, thought, asked, last]} for last in (thought, call)]
    assert [one.reference for one in Exam.of(map(conversation_of, records), TURN).questions] == [
        "or not",
        '<tool_call>{"name": "look", "arguments": {"for": "a"}}</tool_call>',
    ]
