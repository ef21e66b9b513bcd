import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.data.nodes.labels import read_labels
from trainshed.data.nodes.numbers import read_numbers, task_of
from trainshed.data.readers.inputs import Input
from trainshed.errors import InputError

IDS = [str(n) for n in range(30)]


def saved(folder, lines, **options):
    (folder / "labels.csv").write_text("\n".join(lines), "utf-8")
    return Input(folder / "labels.csv", option="labels", **options)


@given(
    values=st.lists(st.floats(-1e9, 1e9, width=32), min_size=12, max_size=12, unique=True),
    gap=st.sampled_from(["", "NA", "nan", "?", "NULL"]),
    missing=st.sets(st.integers(0, 11), max_size=3),
    separator=st.sampled_from(",\t;"),
    header=st.sampled_from([None, ("id", "price"), ("node", "target")]),
)
def test_numbers_come_back_as_written(tmp_path_factory, values, gap, missing, separator, header):
    rows = [(n, gap if n in missing else value) for n, value in enumerate(values)]
    lines = [separator.join(map(str, row)) for row in [header, *rows[::-1]] if row]
    found = read_numbers(saved(tmp_path_factory.mktemp("numbers"), lines), IDS)
    kept = [n for n in range(12) if n not in missing]
    assert (found.nodes.tolist(), found.values.tolist()) == (kept, [values[n] for n in kept])


@pytest.mark.parametrize(
    ("label", "task"),
    [
        (lambda n: n / 7, "regression"),
        (lambda n: 1000 + 17 * n, "regression"),
        (lambda n: n % 12, "classes"),
        (lambda n: n % 5 + 0.5, "classes"),
        (lambda n: (n + 1) % 30, "classes"),  # edges, which reading as classes refuses
        (lambda n: f"c{n}", "classes"),
    ],
)
def test_the_task_follows_from_the_labels(label, task, tmp_path):
    assert task_of(saved(tmp_path, [f"{n},{label(n)}" for n in range(30)]), IDS) == task


def test_a_gap_in_the_first_row_does_not_hide_the_header(tmp_path):
    lines = ["id,price", "n0,", *(f"n{n},{n}.5" for n in range(1, 5))]
    found = read_numbers(saved(tmp_path, lines), [f"n{n}" for n in range(5)])
    assert found.values.tolist() == [1.5, 2.5, 3.5, 4.5]


def test_a_confidence_beside_a_class_is_not_taken_for_the_label(tmp_path):
    lines = ["node,class,score", *(f"{n},{n % 3},{n / 31}" for n in range(30))]
    assert task_of(saved(tmp_path, lines), IDS) == "classes"
    assert task_of(saved(tmp_path, lines, columns=("node", "score")), IDS) == "regression"


def test_a_vector_or_a_bare_column_goes_by_position(tmp_path):
    np.save(tmp_path / "y.npy", values := np.arange(30) / 4)
    for source in (Input(tmp_path / "y.npy"), saved(tmp_path, map(str, values))):
        assert task_of(source, IDS) == "regression"
        assert read_numbers(source, IDS).values.tolist() == values.tolist()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1,2.5", "2,3.5", "3,$4", "4,1.5"], r"line 3: the number '\$4' is not a finite number"),
        (["1,2.5", "2,inf", "3,1.5"], "line 2: the number 'inf'"),
        (["1,2.5", "2,3.5", "1,4.5"], "line 3: '1' has another number on line 1"),
        (["1,2.5", "2,2.5"], "every node has the number 2.5"),
        (["id,price,age", "1,2.5,3", "2,3.5,4"], "--columns labels=NODE,NUMBER"),
    ],
)
def test_bad_numbers_are_refused_with_their_line(lines, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_numbers(saved(tmp_path, lines), IDS)


def test_measurements_that_are_read_as_classes_point_to_regression(tmp_path):
    with pytest.raises(InputError, match="--task regression"):
        read_labels(saved(tmp_path, [f"{n},{n / 7}" for n in range(30)]), IDS)
