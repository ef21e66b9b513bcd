import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.frequencies import assert_drawn_from, chances
from trainshed.contract import Options
from trainshed.data import epochs as module
from trainshed.data.epochs import PADDING, Epochs, in_order
from trainshed.data.randomness import shuffled


@given(st.integers(1, 3000))
def test_shuffled_is_a_permutation(size):
    assert sorted(shuffled(np.arange(size), size, chances(1)[0])) == list(range(size))


def test_shuffled_sends_two_positions_anywhere_alike():
    places = shuffled(np.tile([0, 1], (20_000, 1)), 11, chances(20_000)[:, None])
    assert_drawn_from(places, dict.fromkeys(itertools.permutations(range(11), 2), 1))


@pytest.mark.parametrize("listed_up_to", [0, 1000])
@given(size=st.integers(20, 60), batch_size=st.integers(1, 70), shards=st.integers(1, 5))
def test_each_epoch_has_every_example_once_on_any_shards(
    monkeypatch, listed_up_to, size, batch_size, shards
):
    monkeypatch.setattr(module, "_LISTED_UP_TO", listed_up_to)

    def two_epochs(shards, seed=0):
        epochs = Epochs(size, Options(data="x", batch_size=batch_size, shards=shards, seed=seed))
        numbers, serials = (
            np.hstack([of(0, 2 * epochs.steps, shard) for shard in range(shards)])
            for of in (epochs.block, epochs.serials)
        )
        assert epochs.examples(1, 0).tolist() == numbers[1, : epochs.shard_size].tolist()
        return numbers[numbers != PADDING].tolist(), serials[numbers != PADDING].tolist()

    numbers, serials = two_epochs(shards)
    assert sorted(numbers[:size]) == sorted(numbers[size:]) == list(range(size))
    assert numbers[:size] != numbers[size:]
    assert len(set(serials)) == 2 * size
    assert (numbers, serials) == two_epochs(1)
    assert numbers != two_epochs(1, seed=1)[0]


def test_in_order_pads_its_last_batch():
    assert np.stack(list(in_order(5, 3))).tolist() == [[0, 1, 2], [3, 4, PADDING]]
