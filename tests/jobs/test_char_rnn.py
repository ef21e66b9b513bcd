import shutil

import h5py
import numpy as np
import pytest

from support.commands import logged, result, trainshed
from support.jobs import build_job, initialised
from trainshed.contract import SampleOptions
from trainshed.errors import UsageError

pytestmark = pytest.mark.usefixtures("placement")
VERSE = "月が出た 🌙 and so to bed\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("char-rnn")
    (folder / "verse.txt").write_text(VERSE * 200, "utf-8")
    small = {"cell": "lstm", "layers": 1, "width": 24, "batch_size": 4, "lr": 0.03, "epochs": 3}
    trainshed("train", "char-rnn", data=folder / "verse.txt", out=folder / "run", **small)
    (folder / "verse.txt").unlink()
    return folder / "run"


def test_it_validates_first_and_decays_by_epoch(trained):
    assert [entry["step"] for entry in logged(trained, "eval")] == [0, 19, 38, 57]
    assert logged(trained)[-1]["lr"] == pytest.approx(0.03 * 0.7**2)
    assert result(trained)["metrics"]["val_loss"] < 0.1


def test_a_sample_goes_on_from_a_prompt_of_any_length(trained):
    prompt = VERSE * 15 + VERSE[:7]
    told = trainshed("sample", trained, prompt=prompt, length=600, temperature=0).stdout
    assert told == (VERSE * 60)[: len(prompt) + 600] + "\n"


def test_a_warm_start_keeps_the_shape_weights_and_alphabet(trained, tmp_path, placement, caplog):
    parent = shutil.copytree(trained, tmp_path / "parent")
    (tmp_path / "more.txt").write_text("Ω" + VERSE * 50, "utf-8")
    given = {"data": str(tmp_path / "more.txt"), "init": str(parent)}
    with pytest.raises(UsageError, match="has --cell lstm"):
        build_job("char-rnn", tmp_path, cell="gru", **given)
    job = build_job("char-rnn", tmp_path, **given)
    shutil.rmtree(parent)
    assert job.evaluate(initialised(job, placement)[1])["val_loss"] < 0.2
    with pytest.raises(UsageError, match=r"no model\.safetensors"):
        build_job("char-rnn", tmp_path / "other", **given)


def test_samples_follow_the_seed_and_hold_more_than_256_characters(tmp_path, placement):
    alphabet = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))
    (tmp_path / "wide.txt").write_text(alphabet * 2, "utf-8")
    job = build_job("char-rnn", tmp_path, data=str(tmp_path / "wide.txt"), width=4)
    _, model = initialised(job, placement)
    first, again, other = (
        job.sample(model, SampleOptions.parse({"seed": seed, "length": 3000})) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert len(first) == 3000
    assert 256 < len(set(first) & set(alphabet)) == len(set(first))


def write_fuel(path, text, train_rows):
    """As Python 2 and Fuel wrote it, in windows of four."""
    alphabet = sorted(set(text), reverse=True)
    ids = np.array([alphabet.index(character) for character in text], np.uint8)
    names = (f'{n}: !!python/unicode "\\u{ord(c):04x}"' for n, c in enumerate(alphabet))
    ranges = {"dev": (train_rows, len(text) // 4), "train": (0, train_rows)}
    records = [(k, source, *r) for k, r in ranges.items() for source in ("features", "targets")]
    with h5py.File(path, "w") as file:
        file["features"], file["targets"] = ids[:-1].reshape(-1, 4), ids[1:].reshape(-1, 4)
        file["targets"].attrs["ix_to_char"] = "{" + ", ".join(names) + "}"
        fields = [("split", "S5"), ("source", "S8"), ("start", "i8"), ("stop", "i8")]
        file.attrs["split"] = np.array(records, fields)


def test_fuel_windows_give_back_their_text_and_split(tmp_path):
    text, path = "née née\nnée née\nnée e", tmp_path / "input.hdf5"
    write_fuel(path, text, train_rows=3)
    corpus = build_job("char-rnn", tmp_path, data=str(path), context=4).corpus
    assert corpus.tokenizer.decode(corpus.train.tokens) == text[:13]
    assert corpus.tokenizer.decode(corpus.valid.tokens) == text[12:]


@pytest.mark.parametrize("damage", ["cut short", "no targets", "code in the alphabet"])
def test_a_damaged_fuel_file_is_refused(tmp_path, damage):
    path = tmp_path / "input.hdf5"
    write_fuel(path, "abcdabcda", train_rows=1)
    with h5py.File(path, "a") as file:
        if damage == "no targets":
            del file["targets"]
        elif damage == "code in the alphabet":
            call = "!!python/object/apply:builtins.chr [97]"
            file["targets"].attrs["ix_to_char"] = f"{{0: {call}, 1: b, 2: c, 3: d}}"
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UsageError, match=r"input\.hdf5: it is no whole Fuel data set"):
        build_job("char-rnn", tmp_path, data=str(path))
