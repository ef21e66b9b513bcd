from harness import Case

_DATA = [
    "--data=sim={data}/amazon-magazines/also_view.tsv",
    "--data=cor={data}/amazon-magazines/also_buy.tsv",
]
_PLAIN = [*_DATA, "--preset=plain"]
_METRICS = ["sim_mrr", "cor_mrr", "sim_mrr_100", "cor_mrr_100"]


CASES = [
    Case(
        "decgcn",
        "Amazon magazines",
        _DATA,
        [*_METRICS, "recall_20"],
        published="0.830, 0.805 (GraphSAGE in PyG, one relation)",
    ),
    Case("decgcn", "the same, `--preset plain`", _PLAIN, _METRICS),
    Case("decgcn", "plain, `--no-transfer`", [*_PLAIN, "--no-transfer"], _METRICS),
    Case("decgcn", "plain, `--no-co-attention`", [*_PLAIN, "--no-co-attention"], _METRICS),
]
