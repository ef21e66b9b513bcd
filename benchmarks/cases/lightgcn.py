from harness import Case

CASES = [
    Case(
        "lightgcn",
        "Last.fm",
        ["--data={data}/lastfm-hetrec/train.tsv", "--test={data}/lastfm-hetrec/test.tsv"],
        ["recall_20", "ndcg_20"],
        published="0.269 (ALS), 0.263 (LightGCN in PyTorch)",
    ),
]
