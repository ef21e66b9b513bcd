from harness import Case

CORA = "{data}/cora-planetoid"
GRAPH = [f"--data={CORA}/edges.txt", f"--features={CORA}/features.svmlight"]

CASES = [
    *Case(
        "gcn",
        "Cora, supervised",
        [*GRAPH, f"--labels={CORA}/labels.txt", f"--split={CORA}/split.txt"],
        ["test_accuracy"],
        published="0.815 (Kipf and Welling)",
        seeds=5,
    ).and_plain(),
    Case(
        "gcn",
        "Cora, without features, on a random split",
        [GRAPH[0], f"--labels={CORA}/labels.txt"],
        ["test_accuracy"],
    ),
    Case(
        "gcn",
        "Cora, unsupervised",
        GRAPH,
        ["link_auc"],
        published="0.900 (PyG's graph auto-encoder, trained on 85% of the edges)",
        seeds=5,
    ),
]
