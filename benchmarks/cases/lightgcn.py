from pathlib import Path

import numpy as np
from harness import Case


def authors_first(scratch: Path, data: Path) -> None:
    np.savetxt(scratch / "papers.txt", np.loadtxt(data / "acm/pa.txt", int)[:, ::-1], "%d")


CASES = [
    Case(
        "lightgcn",
        "Last.fm",
        ["--data={data}/lastfm-hetrec/train.tsv", "--test={data}/lastfm-hetrec/test.tsv"],
        ["recall_20", "ndcg_20"],
        published="0.269 (ALS), 0.263 (LightGCN in PyTorch)",
    ),
    Case(
        "lightgcn",
        "ACM's papers for authors, a tenth of the papers held out",
        [
            "--data=author:paper={scratch}/papers.txt",
            "--features={data}/acm/p_feat.npz",
            *("--hold-out-items=0.1", "--epochs=15", "--select-every=never"),
        ],
        ["cold_recall_20", "cold_ndcg_20"],
        prepare=authors_first,
    ),
]
