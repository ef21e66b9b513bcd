from harness import Case

CASES = [
    *Case(
        "line",
        "Wiki",
        ["--data={data}/wiki/Wiki_edgelist.txt", "--labels={data}/wiki/Wiki_category.txt"],
        ["micro_f1", "macro_f1"],
        published="0.576 (the authors' code), 0.661 (OpenNE); both second order",
    ).and_plain(),
]
