from harness import Case

CASES = [
    Case(
        "gpt-lm",
        "Tiny Shakespeare, `--preset tiny`",
        ["--data={data}/tinyshakespeare/input.txt", "--preset=tiny"],
        ["val_loss"],
        published="1.900 (PyTorch, same size and length)",
    ),
    *(
        Case(
            "gpt-lm",
            f"Tiny Shakespeare, `--preset {preset}`",
            ["--data={data}/tinyshakespeare/input.txt", f"--preset={preset}"],
            ["val_loss"],
            published=published,
        )
        for preset, published in [
            ("modern", "1.589 (PyTorch, same size and length)"),
            ("modern-large", "1.47 (nanoGPT, in over ten times the operations)"),
        ]
    ),
]
