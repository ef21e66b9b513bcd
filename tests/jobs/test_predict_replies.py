"""`predict`, `chat` and `sample` with a language model: files in and out, stops, and kills."""

import csv
import json
import os
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import llama_reference as reference
from support.commands import COMMAND, json_lines, wait_until
from support.llama_reference import TOKENIZER, random_model, write_model
from trainshed.api.language_model import LanguageModel
from trainshed.api.pretrained_model import PretrainedModel, run_or_model
from trainshed.api.reply_journal import journal_for
from trainshed.contract import SampleOptions
from trainshed.data.text.chat_template import ChatFormat
from trainshed.errors import InputError, RunBusyError, UsageError
from trainshed.formats.gpt import GptWeights
from trainshed.jobs.gpt_lm.chat import Turn
from trainshed.jobs.gpt_lm.requests import AnswerOptions, ChatOptions
from trainshed.kernels import library
from trainshed.nn.decoding.decoder import Draft

STATED = random_model("qwen2", max_position_embeddings=128)
USER, ASSISTANT = ({"role": role, "content": "to be"} for role in ("user", "assistant"))
SAMPLED = {"temperature": 1, "top_k": 50, "top_p": 0.95, "seed": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("replies") / "model", *STATED)


@pytest.fixture(scope="module")
def model(folder):
    return LanguageModel(run_or_model(folder), {"threads": 2})


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def answered(model, path, **given):
    request = AnswerOptions.parse({"data": str(path), "length": 8} | given)
    return list(map(json.loads, model.predict(request)))


def stated_reply(*turns):
    """By the NumPy statement of the network, with the template spelled out."""
    start, end = (TOKENIZER.specials[f"<|im_{name}|>"] for name in ("start", "end"))
    prompt = []
    for role, content in turns:
        prompt += [start, *TOKENIZER.encode(f"{role}\n{content}"), end, *TOKENIZER.encode("\n")]
    tokens = reference.greedy(*STATED, [*prompt, start, *TOKENIZER.encode("assistant\n")], 8, end)
    return TOKENIZER.decode(token for token in tokens if token != start)


def test_every_layout_gives_the_reply_of_the_stated_network_with_or_without_an_answer(
    model, tmp_path
):
    records = [
        {"messages": [USER]},
        {"messages": [USER, ASSISTANT], "id": 7},
        {"conversations": [{"from": "human", "value": "to be"}]},
        {"prompt": "to be"},
        {"prompt": [USER]},
        {"prompt": "to be", "completion": "or not", "label": False},
        {"prompt": "to be", "chosen": "or", "rejected": "not"},
        {"chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT | {"content": "no"}]},
        {"Instruction": "to be", "input": "", "nested": {"a": [1, None]}},
        {"text": "to be", "id": 1},
        {"anything": "to be"},
    ]
    expected = stated_reply(("user", "to be"))
    assert expected
    found = answered(model, write(tmp_path / "a.jsonl", records))
    assert found == [record | {"reply": expected} for record in records]

    records = [
        {"instruction": "to", "input": "be"},
        {"messages": [USER, ASSISTANT, USER, ASSISTANT], "system": "or"},
    ]
    found = answered(model, write(tmp_path / "b.jsonl", records), system="not")
    turns = [(turn["role"], "to be") for turn in (USER, ASSISTANT, USER)]
    assert [record["reply"] for record in found] == [
        stated_reply(("system", "not"), ("user", "to\n\nbe")),
        stated_reply(("system", "or"), *turns),
    ]


@pytest.mark.parametrize(
    ("name", "text", "given"),
    [
        ("a.csv", "id,question\n1,to be\n2,or not\n", {}),
        ("a.tsv", "id\tasked\n1\tto be\n2\tor not\n", {"columns": "asked"}),
        ("a.csv", "q,a\nto be,x\nor not,y\n", {"columns": "q,a"}),
        ("a.txt", "to be\nor not\n", {}),
        ("a.json", '[{"prompt": "to be"}, {"prompt": "or not"}]', {}),
    ],
)
def test_tables_and_lists_of_prompts(name, text, given, model, tmp_path):
    (path := tmp_path / name).write_text(text)
    replies = [record["reply"] for record in answered(model, path, **given)]
    assert replies == [stated_reply(("user", asked)) for asked in ("to be", "or not")]


def test_a_record_without_a_prompt_stops_it_before_any_reply(model, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"prompt": "to"}, {"id": 1, "topic": "be"}])
    with pytest.raises(InputError, match=r"a\.jsonl, line 2.*id, topic.*--columns"):
        model.answer_into(str(tmp_path / "b.jsonl"), AnswerOptions(data=str(path)))
    assert list(tmp_path.iterdir()) == [path]


def test_an_id_is_no_prompt_and_empty_prompts_are_counted(model, tmp_path, messages):
    with pytest.raises(InputError, match=r"line 2: this record has no prompt: it has id\."):
        answered(model, write(tmp_path / "a.jsonl", [{"id": 1, "prompt": "to"}, {"id": 2}]))
    path = write(tmp_path / "b.jsonl", [{"prompt": "to"}, {"prompt": None}, {"prompt": ""}])
    assert len(answered(model, path)) == 3
    assert f"2 of 3 prompts are empty. The first is in {path}, line 2." in messages.text


@pytest.mark.parametrize("how", [{}, SAMPLED])
def test_a_reply_depends_on_neither_the_batch_nor_the_threads(how, model, tmp_path):
    records = [{"id": n, "prompt": "to be or not "[: n % 13] + "be" * (n % 5)} for n in range(70)]
    whole = answered(model, path := write(tmp_path / "a.jsonl", records), **how)
    assert len({record["reply"] for record in whole}) > 20
    for threads, batch_size in [(1, 1), (3, 7)]:
        library.set_threads(threads)
        assert answered(model, path, batch_size=batch_size, **how) == whole
    assert answered(model, write(tmp_path / "b.jsonl", records[::-3]), **how) == whole[::-3]
    assert (whole[0]["reply"] != whole[65]["reply"]) == bool(how)  # one prompt, and two ids
    assert (answered(model, path, **how | {"seed": 4}) != whole) == bool(how)


def test_all_three_commands_end_before_a_stop_string(model, tmp_path):
    path = write(tmp_path / "a.jsonl", [{"prompt": "to be"}])
    commands = [
        lambda **how: answered(model, path, **how)[0]["reply"],
        lambda **how: "".join(model.conversation(ChatOptions(**how))("to be")),
        lambda **how: model.sample(SampleOptions(prompt="to", temperature=0, **how))[2:],
    ]
    for command in commands:
        whole = command(length=30)
        stops = [whole[n : n + 3] for n in range(4, 20) if "\ufffd" not in whole[n : n + 3]]
        assert stops
        for stop in stops:
            assert command(length=30, stop=[stop, "never"]) == whole.partition(stop)[0]
        assert command(length=30, stop=stops[0][:2] + "\0never") == whole


@pytest.mark.parametrize(
    ("written", "settled", "whole"),
    [("<a", "", "<a"), ("<a> bc", "bc", "bc"), ("<ab>", "<ab>", "<ab>"), ("<a> bEN", "b", "bEN")],
)
def test_a_chat_shows_neither_the_templates_lead_nor_half_a_stop(written, settled, whole):
    template = "{% for m in messages %}{{ '<a> ' if m.role == 'assistant' }}{{ m.content }}"
    chat = ChatFormat(template + "{% endfor %}")
    turn = Turn(GptWeights({}, TOKENIZER, 1, chat=chat), ChatOptions())
    draft = Draft([0], 0, tokens=TOKENIZER.encode(written).tolist())
    assert (turn.settled(draft, ["END"]), turn.text(draft)) == (settled, whole)


def test_a_table_holds_every_field_as_text_and_an_earlier_reply_is_kept(model, tmp_path):
    stored = {"prompt": ["=1+1", "to\nbe"], "reply": ["old", None], "tags": [[1, 2], []]}
    pq.write_table(pa.table(stored), path := tmp_path / "a.parquet")
    replies = [record["reply"] for record in answered(model, path)]
    for name in ("b.csv", "b.parquet"):
        model.answer_into(str(tmp_path / name), AnswerOptions(data=str(path), length=8))
    with (tmp_path / "b.csv").open(newline="") as file:
        assert [row[:3] for row in csv.reader(file)] == [
            ["prompt", "earlier_reply", "tags"],
            ["'=1+1", "old", "[1, 2]"],
            ["to\nbe", "", "[]"],
        ]
    assert pq.read_table(tmp_path / "b.parquet")["reply"].to_pylist() == replies


def test_a_killed_predict_goes_on_to_the_same_bytes_without_tensorflow(folder, model, tmp_path):
    path = write(tmp_path / "a.jsonl", ({"id": n, "prompt": "be"} for n in range(600)))
    out, request = tmp_path / "b.jsonl", AnswerOptions(data=str(path), length=8, **SAMPLED)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SAMPLED.items()]
    command = [*COMMAND, "predict", folder, f"--data={path}", f"--out={out}", "--length=8", *flags]

    def kept():
        return [line for one in tmp_path.glob(".*replies*") for line in json_lines(one)]

    with subprocess.Popen([*command, "--batch-size=2"]) as killed:
        wait_until(lambda: kept() or killed.poll() is not None, "a reply", pause=0.005)
        killed.kill()
    count, [journal] = len(kept()), tmp_path.glob(".*replies*")
    assert 0 < count < 600
    with journal.open("a") as file:
        file.write('[599, "half of a li')
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert f"after the {count} replies" in done.stderr
    assert (" numpy\n" in done.stderr, " tensorflow\n" in done.stderr) == (True, False)
    assert out.read_text() == "".join(f"{line}\n" for line in model.predict(request))
    assert not list(tmp_path.glob(".*"))


def test_replies_are_taken_over_only_from_the_same_command(folder, model, tmp_path):
    path, out = write(tmp_path / "a.jsonl", [{"prompt": "to"}] * 3), tmp_path / "b.jsonl"
    request = AnswerOptions(data=str(path), length=8)
    fresh = [record["reply"] for record in answered(model, path)]
    other = write_model(tmp_path / "other", STATED[0] | {"rms_norm_eps": 0.0100001}, STATED[1])

    def after_a_kill(by, request):
        with pytest.raises(KeyboardInterrupt), by._journal(out, request) as journal:  # noqa: PT012
            list(journal.keeping([(1, "kept")]))
            raise KeyboardInterrupt
        out.unlink(missing_ok=True)
        model.answer_into(str(out), AnswerOptions(data=str(path), length=8))
        assert not list(tmp_path.glob(".*"))
        return [record["reply"] for record in json_lines(out)]

    assert after_a_kill(model, request.replace(batch_size=2)) == [fresh[0], "kept", fresh[2]]
    assert after_a_kill(model, request.replace(length=9)) == fresh
    assert after_a_kill(LanguageModel(PretrainedModel(other), {}), request) == fresh
    changed = write(tmp_path / "c.jsonl", [{"prompt": "be"}] * 3)
    assert after_a_kill(model, request.replace(data=str(changed))) == fresh
    with journal_for(out, "a"), pytest.raises(RunBusyError), journal_for(out, "a"):
        pass


def test_a_mistyped_run_is_not_taken_for_a_name_on_hugging_face(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert run_or_model("owner/name") == PretrainedModel("owner/name")
    for where in ("runs/typo", "runs", "typo"):
        with pytest.raises(UsageError, match="is not a run"):
            run_or_model(where)
