"""Constants and dense parameters that cross the network in parts."""

import pytest

from support.commands import ROOT, result, trainshed

pytestmark = pytest.mark.thorough
JOB = ROOT / "tests/support/large_job.py"
PAST_THE_LIMIT = 2**31 // 4000 + 1


def train(out, **options):
    trainshed("train", JOB, data=JOB, out=out, threads=1, **options)
    return result(out)


def test_parts_change_no_byte(tmp_path):
    alone = train(tmp_path / "alone", shards=2, steps=3)
    spread = {"local_cluster": "ps=1,worker=2", "part_bytes": 4096, "shards": 2}
    train(tmp_path / "spread", **spread)
    assert train(tmp_path / "spread", **spread, steps=3) == alone


@pytest.mark.alone
@pytest.mark.parametrize("rows", ["constant_rows", "trained_rows"])
def test_a_tensor_may_pass_2_gb(rows, tmp_path):
    options = {rows: PAST_THE_LIMIT, "steps": 1, "peer_timeout": 300}
    spread = train(tmp_path / "spread", **options, local_cluster="ps=1,worker=1")
    assert spread == train(tmp_path / "alone", **options)
