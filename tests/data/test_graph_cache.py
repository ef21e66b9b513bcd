import json

import numpy as np
import pytest

from trainshed.contract.graph_options import GraphOptions
from trainshed.data.graphs.graph_cache import cached_graph
from trainshed.data.graphs.graph_files import described_graph


@pytest.fixture
def load(tmp_path, messages):
    """The graph, and whether it came from the cache."""

    def load(ids, **given):
        options = GraphOptions(data=str(tmp_path / "edges"), **given)
        messages.clear()
        graph = cached_graph(tmp_path / "cache", options, ids, lambda: described_graph(options))
        return graph, "from the cache" in messages.text

    return load


EULER = [
    {"node_id": n, "node_type": 0, "node_weight": n + 1, "neighbor": {"0": {(n + 1) % 3: n + 1}}}
    for n in range(3)
]


@pytest.mark.parametrize(
    "text", ["a b\nb c\n", "a b 2\nb c 3\n", "\n".join(map(json.dumps, EULER))]
)
def test_a_resume_gets_the_same_graph_and_a_new_run_reads_the_file(text, load, tmp_path):
    (tmp_path / "edges").write_text(text)
    first, _ = load([])
    again, was_cached = load(first.ids)
    assert was_cached
    for name in ("ids", "offsets", "neighbors", "weights", "directed", "root_weights"):
        np.testing.assert_array_equal(getattr(again, name), getattr(first, name), strict=True)
    assert not load([])[1]


def test_other_options_another_file_or_a_flipped_bit_are_read_again(load, tmp_path):
    (tmp_path / "edges").write_text("a b\nb c\n")
    ids = load([])[0].ids
    [entry] = tmp_path.glob("cache/graphs/*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\1")
    assert [load(ids)[1] for _ in range(2)] == [False, True]
    assert load(ids, directed=True)[0].directed
    (tmp_path / "edges").write_text("a b\nb c\nc a\n")
    assert load(ids)[0].edges == 3
