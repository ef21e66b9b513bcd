from harness import Case

_CORA = [
    "--data={data}/cora-planetoid/edges.txt",
    "--features={data}/cora-planetoid/features.svmlight",
]
_LABELS = "--labels={data}/cora-planetoid/labels.txt"

CASES = [
    *Case(
        "graphsage",
        "Cora, supervised, Planetoid's split",
        [*_CORA, _LABELS, "--split={data}/cora-planetoid/split.txt"],
        ["test_accuracy"],
        published="0.799 (PyG, full graph)",
        seeds=5,
    ).and_plain(),
    Case(
        "graphsage",
        "Cora, without features, on a random split",
        [_CORA[0], _LABELS],
        ["test_accuracy"],
    ),
    Case(
        "graphsage",
        "Cora, `--unsupervised`",
        [*_CORA, _LABELS, "--unsupervised"],
        ["mrr", "link_auc", "micro_f1"],
    ),
]
