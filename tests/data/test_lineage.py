"""The record of which examples a chain of runs has seen."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.data.lineage import FILE, NEW, TRAIN, VALID, Lineage, combined, hashes, split
from trainshed.errors import InputError

NAMES = list("abcdefgh")


@given(st.lists(st.lists(st.tuples(st.sampled_from(NAMES), st.integers(NEW, TRAIN))), max_size=4))
def test_an_example_keeps_the_highest_role_that_any_run_gave_it(runs):
    lineage, expected = Lineage(), dict.fromkeys(NAMES, NEW)
    for run in runs:
        lineage = lineage.including(hashes(n for n, _ in run), np.array([r for _, r in run]))
        for name, role in run:
            expected[name] = max(expected[name], role)
    assert lineage.roles(hashes(NAMES)).tolist() == list(expected.values())


def test_more_keys_than_a_block_holds_keep_their_roles():
    draws = np.random.default_rng(0)
    keys = combined("row", draws.permutation(1_200_000).astype(np.uint64))
    roles = draws.integers(NEW, TRAIN + 1, len(keys), np.uint8)
    assert np.array_equal(Lineage().including(keys, roles).roles(keys), roles)


def test_keys_tell_kinds_and_orders_apart():
    a, b = hashes("a"), hashes("b")
    keys = combined("link", a, b), combined("link", b, a), combined("row", a, b), combined("row", a)
    assert len(np.unique(keys)) == 4


def test_copies_share_a_role_and_only_new_examples_are_chosen_from():
    known = np.array([NEW, NEW, NEW, TRAIN, VALID, NEW, NEW], np.uint8)
    offered = []
    roles = split(hashes("abcbdae"), known, lambda new: offered.extend(new) or new[:1])
    assert offered == [0, 2, 6]
    assert roles.tolist() == [VALID, TRAIN, TRAIN, TRAIN, VALID, VALID, TRAIN]


def test_the_file_holds_no_text_and_damage_is_named(tmp_path):
    assert Lineage.load(tmp_path) is None
    Lineage(is_complete=False).including(hashes(["a secret"]), TRAIN).save(tmp_path / FILE)
    loaded, content = Lineage.load(tmp_path), (tmp_path / FILE).read_bytes()
    assert loaded.roles(hashes(["a secret", "another"])).tolist() == [TRAIN, NEW]
    assert not loaded.is_complete
    assert b"secret" not in content
    (tmp_path / FILE).write_bytes(content[:-3])
    with pytest.raises(InputError, match="damaged"):
        Lineage.load(tmp_path)
