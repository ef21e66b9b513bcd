"""Which columns are found in a table, and which rows are held out."""

from functools import partial

import numpy as np
import pytest

from trainshed.contract import Workspace
from trainshed.data.readers import tables
from trainshed.errors import UsageError
from trainshed.jobs import find_job
from trainshed.jobs.common.text.labelled import rows as row_files
from trainshed.jobs.common.text.labelled.dataset import Dataset
from trainshed.jobs.common.text.labelled.options import FinetunePredictOptions

A, B, STORY = (
    "A cat {n} sat.",
    "A dog {n} ran.",
    "One {n} a.\tTwo {n} b.\tThree {n} c.\tFour {n} d.",
)
STORY_HEADER = (
    "InputStoryid\tInputSentence1\tInputSentence2\tInputSentence3\tInputSentence4\t"
    "RandomFifthSentenceQuiz1\tRandomFifthSentenceQuiz2\tAnswerRightEnding"
)


def table(path, header, row, labels="01", count=40, first=0):
    rows = [row.format(n=first + n, y=labels[n % len(labels)], third=n % 3) for n in range(count)]
    path.write_text("\n".join(filter(None, [header, *rows])))
    return str(path)


def dataset(folder, *layout, labels="01", **given):
    spec = find_job("gpt-finetune")
    given["data"] = table(folder / "data", *(layout or ("text\tlabel", f"{A}\t{{y}}")), labels)
    unset = frozenset(spec.options.model_fields.keys() - given.keys())
    return Dataset(spec.resolve(given), Workspace(folder, folder, unset, is_new=True))


def to_predict(path, task, **flags):
    request = FinetunePredictOptions.parse({"data": path, **flags})
    return [(ids, rows.texts) for ids, rows in row_files.rows_to_predict(request, task)]


@pytest.mark.parametrize(
    ("header", "row", "labels", "task", "texts"),
    [
        ("sentence\tlabel", f"{A}\t{{y}}", "01", "classify", [A]),
        (None, f"gj0{{third}}\t{{y}}\t*\t{A}", "01", "classify", [A]),
        (None, f"{{y}}\t{A}", ["very sad", "glad"], "classify", [A]),
        (None, "{n}\t怎么{n}花呗\t借呗{n}吗\t{y}", "01", "symmetric", ["怎么{n}花呗", "借呗{n}吗"]),
        (None, f"{A}\t{B}\t{{y}}", "01", "symmetric", [A, B]),
        (
            "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String",
            f"{{y}}\t7{{n}}\t8{{n}}\t{A}\t{B}",
            *("01", "symmetric", [A, B]),
        ),
        (
            "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate",
            f"{{n}}\t7{{n}}\t8{{n}}\t{A}\t{B}\t{{y}}",
            *("01", "symmetric", [A, B]),
        ),
        (
            "index\tgenre\tsentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label",
            f"{{n}}\tfiction\t( {A} )\t{A}\t{B}\tneutral\t{{y}}",
            *(["entailment", "neutral", "contradiction"], "ordered", [A, B]),
        ),
        ("index\tquestion\tsentence\tlabel", f"{{n}}\t{A}\t{B}\t{{y}}", "01", "ordered", [A, B]),
        (
            STORY_HEADER,
            f"b9-{{n}}f\t{STORY}\t{A}\t{B}\t{{y}}",
            *("12", "choice", [STORY.replace("\t", " "), A, B]),
        ),
        (None, A, "0", "lm", [A]),
    ],
    ids="sst2 cola words atec fork mrpc qqp mnli qnli rocstories lines".split(),  # noqa: SIM905
)
def test_known_layouts_are_found_unaided(header, row, labels, task, texts, tmp_path):
    other = table(tmp_path / "valid", header, row, labels, count=3, first=100)
    data = dataset(tmp_path, header, row, labels=labels, valid=other)
    assert (data.options.pair_head or data.options.task) == task
    for rows, n in ((data.train, 1), (data.valid, 101)):
        assert rows.texts[1] == [text.format(n=n) for text in texts]
        assert task == "lm" or list(data.task.classes)[rows.labels[1]] == labels[1]


@pytest.mark.parametrize(
    ("header", "row", "flags", "expected"),
    [
        ("idx\tsentence2\tsentence1", f"{{n}}\t{B}\t{A}", {}, [A, B]),
        (None, f"{{n}}\t{A}\t{B}", {}, [A, B]),  # as wide as the training table, with no label
        (None, f"{A}\t{B}", {}, [A, B]),
        ("x\ty", f"{A}\t{B}", {"text": "Y", "text_pair": "1"}, [B, A]),
    ],
)
def test_a_table_to_predict_for_may_be_laid_out_otherwise(header, row, flags, expected, tmp_path):
    task = dataset(tmp_path, "sentence1\tsentence2\tlabel", f"{A}\t{B}\t{{y}}").task
    path = table(tmp_path / "new", header, row, count=2)
    [(_, texts)] = to_predict(path, task, **flags)
    assert texts[1] == [text.format(n=1) for text in expected]


@pytest.mark.parametrize("line", ["Slow, but fine", "It cost 3,50"])
def test_commas_in_plain_lines_stay_in_the_text(line, tmp_path):
    task = dataset(tmp_path).task
    assert to_predict(table(tmp_path / "new.txt", None, line, count=1), task) == [(["0"], [[line]])]


@pytest.mark.parametrize(
    ("name", "header", "row", "flags"),
    [
        ("new.txt", None, f"{A}\n", {}),
        ("new.csv", "id,text", f"k{{n}},{A}", {"id_column": "id"}),
        ("new.jsonl", None, '{{"text": "A cat {n} sat."}}', {}),
    ],
)
def test_a_large_table_is_predicted_for_in_blocks(name, header, row, flags, tmp_path, monkeypatch):
    task, path = dataset(tmp_path).task, table(tmp_path / name, header, row)
    [(ids, texts)] = to_predict(path, task, **flags)
    monkeypatch.setattr(tables, "WHOLE_BYTES", 0)
    monkeypatch.setattr(tables, "read_prose", None)
    monkeypatch.setattr(row_files, "_PREDICTED_AT_ONCE", 7)
    blocks = to_predict(path, task, **flags)
    assert (max(len(own) for own, _ in blocks), texts[-1]) == (7, [A.format(n=39)])
    assert [id_ for own, _ in blocks for id_ in own] == ids
    assert [row for _, own in blocks for row in own] == texts


@pytest.mark.parametrize(
    ("header", "row", "given", "second"),
    [
        (None, f"{A}\t{B}\t{{n}}.25", {}, 1.25),
        ("id\ttext\tprice", f"{{n}}\t{A}\t-1{{n}}0", {}, -110),
        ("text;score", f"{A};{{n}},5", {}, 1.5),
        ("text\tkind\trating", f"{A}\t{{y}}x\t{{third}}", {"task": "regression"}, 1),
    ],
)
def test_a_column_of_numbers_makes_a_regression(header, row, given, second, tmp_path):
    other = table(tmp_path / "valid", header, row, count=3, first=100)
    data = dataset(tmp_path, header, row, valid=other, **given)
    assert (data.options.task, data.options.select_by) == ("regression", "loss")
    assert (data.train.labels[1], len(data.valid)) == (second, 3)
    spread, labels = data.task.spread, data.train.labels
    assert (spread.mean, spread.deviation) == pytest.approx((labels.mean(), labels.std()))


@pytest.mark.parametrize("amount", ["1,{n}00.5", "${n}.50", "1 {n}00,50 €", "{n}%"])
def test_an_amount_as_a_spreadsheet_shows_it_is_refused_by_its_line(amount, tmp_path):
    with pytest.raises(UsageError, match=r"line 2: the label .* Write it like 0\.5"):
        dataset(tmp_path, "text\tprice", f"{A}\t{amount}")


@pytest.mark.parametrize(
    ("last", "is_total"),
    [("Total\t800", True), ("\t800", True), ("Total\t12", False), ("A big cat.\t800", False)],
)
def test_a_last_row_of_sums_is_refused(last, is_total, tmp_path):
    table(path := tmp_path / "valid", "text\tprice", f"{B}\t{{n}}.5")
    path.write_text(f"{path.read_text()}\n{last}\n")
    data = partial(dataset, tmp_path, "text\tprice", f"{A}\t{{n}}.5", valid=str(path))
    if is_total:
        with pytest.raises(UsageError, match="line 42: its number is the sum of those above"):
            data()
    else:
        assert len(data().valid) == 41


def test_a_test_file_loses_the_rows_that_are_trained_on(tmp_path):
    layout = "text\tlabel", f"{A}\t{{y}}"
    other = table(tmp_path / "valid", *layout, first=100)
    test = table(tmp_path / "test", *layout, count=4, first=38)
    scored = dataset(tmp_path, valid=other, test=test).scored
    assert scored["test"].texts == [[A.format(n=n)] for n in (40, 41)]


def test_the_share_is_stratified_and_a_rare_class_is_weighted(tmp_path):
    data = dataset(tmp_path, labels=["no"] * 4 + ["odd"], valid_share=0.25)
    assert np.bincount(data.valid.labels).tolist() == [8, 2]
    assert not set(map(tuple, data.train.texts)) & set(map(tuple, data.valid.texts))
    assert (data.options.select_by, data.task.positive) == ("f1", 1)
    assert data.class_weights.tolist() == [0.625, 2.5]


def test_an_index_holds_out_a_row_with_its_copies(tmp_path):
    np.save(tmp_path / "index.npy", [3])
    data = dataset(tmp_path, valid_index=str(tmp_path / "index.npy"), copies=4)
    assert data.valid.texts == [[A.format(n=n)] for n in (3, 13, 23, 33)]
    assert len(data.train) == 36


def test_a_doubtful_class_is_pointed_out(tmp_path, caplog):
    dataset(tmp_path, labels=["0", "1"] * 19 + ["about 1", "0"])
    assert "line 40: the class 'about 1' has only this row" in caplog.text


def test_rows_with_no_label_are_left_out(tmp_path):
    data = dataset(tmp_path, labels=["1.0", "0", "-", ""])
    assert (list(data.task.classes), len(data.train) + len(data.valid)) == (["0", "1"], 20)


@pytest.mark.parametrize(
    ("layout", "given", "message"),
    [
        ((), {"text": "txet"}, "no column 'txet' for --text. Did you mean text?"),
        ((), {"label": "0"}, "position from 1 to 2"),
        ((), {"label": "text", "text": "text"}, "not one column of its own"),
        ((), {"task": "pair", "text": "text"}, "does not make a pair task"),
        ((), {"class_weights": "2=3"}, "no class '2'"),
        ((), {"labels": "1"}, "finds 1 label"),
        ((), {"valid_index": "0\n40"}, "line 2: '40' is no row"),
        ((), {"valid": "text\tlabel\nfine\t1\nodd\t2"}, "line 3: '2' is no class"),
        (("text\tlabel", f"{A}\t{{n}}.5"), {"task": "classify"}, "finds 40 labels"),
        ((), {"task": "regression", "labels": ["1", "2", "high"]}, "line 4: the label 'high' is"),
        ((), {"task": "regression", "labels": "1"}, "no two numbers that differ"),
        ((None, f"{A}\t{B}"), {}, "which column of 1 to 2 is the label"),
        ((None, f"{A}\t{B}\t{A}\t{{y}}"), {}, "which column of 1 to 4 is the text"),
    ],
)
def test_mistakes_are_named(layout, given, message, tmp_path):
    for name in given.keys() & {"valid", "valid_index"}:
        (tmp_path / name).write_text(given[name])
        given = given | {name: str(tmp_path / name)}

    def read():
        data = dataset(tmp_path, *layout, **given)
        return data.valid, data.class_weights

    with pytest.raises(UsageError, match=message):
        read()
