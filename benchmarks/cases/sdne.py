from harness import Case

CASES = [
    Case(
        "sdne",
        "Wiki",
        ["--data={data}/wiki/Wiki_edgelist.txt", "--labels={data}/wiki/Wiki_category.txt"],
        ["micro_f1", "macro_f1"],
        published="0.643 (OpenNE)",
    ),
    Case(
        "sdne",
        "Wiki, `--zeros 512`",
        [
            "--data={data}/wiki/Wiki_edgelist.txt",
            "--labels={data}/wiki/Wiki_category.txt",
            "--zeros=512",
        ],
        ["micro_f1", "macro_f1"],
    ),
]
