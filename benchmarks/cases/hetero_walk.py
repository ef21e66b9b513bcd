from harness import Case

CASES = [
    *Case(
        "hetero-walk",
        "ACM, no features",
        [
            "--data=paper:author={data}/acm/pa.txt",
            "--data=paper:subject={data}/acm/ps.txt",
            "--labels=paper={data}/acm/labels.txt",
        ],
        ["micro_f1", "macro_f1"],
        published="0.819 (gensim's DeepWalk, untyped, 128 dimensions)",
    ).and_plain(),
]
