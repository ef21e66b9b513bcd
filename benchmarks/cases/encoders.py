from harness import Case

CASES = [
    Case(
        "bert-finetune",
        "Banking77",
        ["--data={data}/banking77/train.csv", "--test={data}/banking77/test.csv"],
        ["test_accuracy"],
        published="0.939 (transformers, mean pooling, no rows held out)",
    ),
    Case(
        "text-embed",
        "STS Benchmark",
        [
            f"--{flag}={{data}}/stsb/{name}.csv"
            for flag, name in [("data", "train"), ("valid", "dev"), ("test", "test")]
        ],
        ["test_spearman"],
        published="0.858 (transformers)",
    ),
]
