"""Links by time, and updates. sdne was chosen on the tenth of the messages before the last."""

from pathlib import Path

import numpy as np
from harness import Case, result, train

BLOGS = "{data}/blogcatalog/edges.txt"


def yesterday(scratch: Path, data: Path) -> None:
    lines = Path(BLOGS.format(data=data)).read_text().splitlines(keepends=True)
    kept = np.random.default_rng(0).random(len(lines)) < 0.95
    (scratch / "edges.txt").write_text("".join(np.compress(kept, lines)))
    train("deepwalk", scratch / "parent", f"--data={scratch / 'edges.txt'}")


def share_of_steps(run: Path, _: Path) -> dict[str, float]:
    return {"share_of_steps": result(run)["step"] / result(run.parent / "inputs/parent")["step"]}


CASES = [
    Case(
        "deepwalk",
        "Amazon magazines' co-purchases, a tenth held out",
        ["--data={data}/amazon-magazines/also_buy.tsv", "--hold-out=0.1"],
        ["recall_20", "link_auc"],
    ),
    *(
        Case(
            job,
            "College messages, the last tenth by time",
            ["--data={data}/college-messages/CollegeMsg.txt", "--hold-out=0.1", "--by-time"],
            ["recall_20", "ndcg_20"],
        )
        for job in ("sdne", "line", "deepwalk")
    ),
    Case(
        "deepwalk",
        "BlogCatalog, `--init` from a run on 95% of its edges",
        [f"--data={BLOGS}", "--labels={data}/blogcatalog/bc_labels.txt", "--init={scratch}/parent"],
        ["micro_f1", "init_cosine", "share_of_steps"],
        prepare=yesterday,
        more=share_of_steps,
    ),
]
