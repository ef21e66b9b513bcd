import json
from collections import Counter

import numpy as np
import pytest

from support.commands import logged, result, trainshed
from support.jobs import build_job
from trainshed.errors import UsageError
from trainshed.jobs.seq2seq.corpus import hold_out
from trainshed.jobs.seq2seq.job import decayed_rate, table_rate
from trainshed.jobs.seq2seq.vocabulary import Vocabulary, make_tokenizer

pytestmark = pytest.mark.usefixtures("placement")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return str(folder)


CORPUS = {
    "Augment0/a.txt": "Q: What is your name ?\nA: I do n't know .\n===\n",
    "Augment2/b.txt": "#== A comment\nQ: _unk_\nA: Come again ?\nQ: Good night !\nA: Sleep well .",
    "Test/samples.txt": "This is no part of it\n",
}


@pytest.mark.thorough
def test_a_corpus_folder_gives_repeats_settings_and_vocabulary(tmp_path):
    hparams = {"num_units": 8, "num_layers": 3, "keep_prob": 0.8, "aug2_repeat_times": 4, "x": 1}
    more = {"hparams.json": json.dumps(hparams), "vocab.txt": "_unk_\n_bos_\n_eos_\nname\nyour\n"}
    job = build_job("seq2seq", tmp_path, data=write(tmp_path / "in", CORPUS | more), layers=1)
    o = job.options
    assert (o.width, o.layers, o.dropout, o.rate_rule, o.lr) == (8, 1, 0.2, "decay", 8e-4)
    assert job.epoch_size() == 1 + 2 * 4
    assert job.corpus.source.encode(["Your NAME please"])[0].tolist() == [4, 3, 0]
    assert job.parameters()["embedding"].shape == (6, 8)


@pytest.mark.parametrize(
    ("text", "told"),
    [('{"num_units": 0}', "--width cannot be 0"), ('{\n"a"', "line 2"), ("[]", "")],
)
def test_bad_hparams_are_named(tmp_path, text, told):
    with pytest.raises(UsageError, match=rf"hparams\.json.*{told}"):
        build_job("seq2seq", tmp_path, data=write(tmp_path / "in", CORPUS | {"hparams.json": text}))


def test_a_length_in_steps_survives_the_defaults_for_dialogue(tmp_path):
    job = build_job("seq2seq", tmp_path, data=write(tmp_path / "in", CORPUS), steps=7)
    assert (job.options.steps, job.options.tokenizer) == (7, "word")


def test_dialogue_without_spaces_is_not_cut_into_words(tmp_path):
    data = write(tmp_path / "in", {"zh.txt": "Q: 你好吗\nA: 我很好\nQ: 你是谁\nA: 我是机器人\n"})
    target = build_job("seq2seq", tmp_path, data=data).corpus.target
    assert target.decode(target.encode(["你是机器人吗"])[0]) == "你是机器人吗"


@pytest.mark.parametrize("kind", ["char", "word", "bpe"])
def test_targets_come_back_as_they_were_written(kind):
    texts = ["J'ai tellement d'idées !", "我是机器人。", "Tom, it's 3.5 km."]
    vocabulary = Vocabulary(make_tokenizer(kind, texts, 300), lowercase=False)
    padded = [[*ids, vocabulary.end, 0] for ids in vocabulary.encode(texts)]
    assert list(map(vocabulary.decode, padded)) == texts


def test_equal_sources_are_held_out_together_and_never_more_than_a_tenth():
    pairs = [(case(f"s{n}"), f"t{k}") for n in range(95) for k, case in enumerate((str, str.upper))]
    for asked, held in ((1000, 9), (4, 4), (0, 0)):
        train, valid = hold_out(pairs, asked, seed=0)
        assert (len(train), len(valid)) == (190 - 2 * held, 2 * held)
        assert not {s.lower() for s, _ in train} & {s.lower() for s, _ in valid}


def test_an_epoch_has_each_pair_whole_and_once_however_it_is_sharded(tmp_path):
    def epoch(job, number):
        steps = -(-job.epoch_size() // 50)
        for step in range(number * steps, (number + 1) * steps):
            parts = [job.batch(step, shard) for shard in range(job.options.shards)]
            assert len({(part["source"].shape, part["target"].shape) for part in parts}) == 1
            for b in parts:
                for n in np.flatnonzero(b["target_lengths"]):
                    source = b["source"][n, : b["source_lengths"][n]][::-1]
                    target = b["target"][n, 1:]
                    yield job.corpus.source.decode(source), job.corpus.target.decode(target)

    one, three = (
        build_job("seq2seq", tmp_path, batch_size=50, valid_sources=0, shards=n) for n in (1, 3)
    )
    [table] = tmp_path.glob("examples/seq2seq/*.tsv")
    expected = Counter(tuple(line.split("\t")) for line in table.read_text("utf-8").splitlines())
    first, second = list(epoch(one, 0)), list(epoch(one, 1))
    assert Counter(first) == Counter(second) == expected
    assert list(epoch(three, 0)) == first != second
    batches = (one.batch(step, 0) for step in range(40))
    assert len({(b["source"].shape, b["target"].shape) for b in batches}) == 3


def test_the_rate_rules_are_chatlearners():
    perplexities = [1.48, 1.49, 2.0, 3.0, 16, 16.1, 33, float("inf")]
    assert list(map(table_rate, perplexities)) == [
        9.6e-5,
        1e-4,
        1.2e-4,
        2e-4,
        4e-4,
        6e-4,
        8e-4,
        8e-4,
    ]
    assert [decayed_rate(p, 8e-4, 0.1) for p in (99, 32, 16)] == [7.68e-4, 6e-4, 4e-4]
    assert [decayed_rate(p, 1e-4, 0.1) for p in (99, 32, 16)] == [6e-4, 4e-4, 1e-4]
    assert [decayed_rate(2, 3.69e-4, e / 60) for e in (49, 50, 55)] == [3.54e-4, 1e-4, 9.6e-5]


@pytest.mark.thorough
def test_a_chatbot_learns_its_corpus_and_is_used_without_it(tmp_path):
    run, data = tmp_path / "run", write(tmp_path / "in", CORPUS)
    small = {"width": 16, "buckets": 1, "lr": 0.1, "epochs": 60, "select_every": "20epochs"}
    trainshed("train", "seq2seq", data=data, out=run, rate_rule="decay", log_every=1, **small)
    assert result(run)["metrics"]["train_perplexity"] < 1.1
    rates = [entry["lr"] / 0.1 * 8e-4 for entry in logged(run)]
    assert rates[0] == pytest.approx(8e-4)
    assert rates[54:56] == pytest.approx([1e-4, 9.6e-5])
    (tmp_path / "in").rename(tmp_path / "gone")

    typed = "What is your name?\n\nZzyzx\n"
    assert trainshed("chat", run, stdin=typed).stdout == "i don't know.\n\ncome again?\n"

    write(tmp_path, {"ask.txt": f"\nGood\u2028night !\n{'name ' * 5000}\n \nwhat is your name ?"})
    lines = trainshed("predict", run, data=tmp_path / "ask.txt", beam=3).stdout.split("\n")
    assert lines[:2] + lines[3:] == ["", "sleep well .", "", "i do n't know .", ""]

    write(tmp_path, {"q.txt": "What is your name?\n", "a.txt": "I do n't know .\n"})
    aligned = {"data": tmp_path / "q.txt", "valid_target": tmp_path / "a.txt"}
    scores = json.loads(trainshed("eval", run, json=True, **aligned).stdout)
    assert scores["val_bleu"] == pytest.approx(100)
