from harness import Case

CASES = [
    *Case(
        "deepwalk",
        "BlogCatalog",
        ["--data={data}/blogcatalog/edges.txt", "--labels={data}/blogcatalog/bc_labels.txt"],
        ["micro_f1", "macro_f1"],
        published="0.415 (DeepWalk, 80 walks, hierarchical softmax)",
    ).and_plain(),
    *Case(
        "deepwalk",
        "Wiki",
        ["--data={data}/wiki/Wiki_edgelist.txt", "--labels={data}/wiki/Wiki_category.txt"],
        ["micro_f1", "macro_f1"],
        published="0.658 (OpenNE)",
    ).and_plain(),
]
