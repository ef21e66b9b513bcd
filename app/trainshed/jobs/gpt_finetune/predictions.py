"""What `trainshed predict` writes: a TSV with a row for each row of the input."""

import re
from collections.abc import Iterator

import numpy as np

from trainshed.contract import Batch


def lines(classes: list[str], outputs: list[Batch]) -> Iterator[str]:
    """With no classes, the task is lm, and each text gets its loss in nats a token."""
    if not classes:
        yield "index\tloss\tperplexity"
        losses = np.concatenate([part["loss"] / part["tokens"] for part in outputs])
        yield from (f"{n}\t{loss:.6f}\t{np.exp(loss):.6g}" for n, loss in enumerate(losses))
        return
    yield "\t".join(["index", "prediction", *(_cell(f"p_{label}") for label in classes)])
    cells = [_cell(label) for label in classes]
    for index, row in enumerate(np.concatenate([part["log_chances"] for part in outputs])):
        yield "\t".join([str(index), cells[row.argmax()], *(f"{p:.6f}" for p in np.exp(row))])


def _cell(text: str) -> str:
    """A spreadsheet must not take a label for a formula."""
    text = f"'{text}" if re.match(r"[=@]|[-+](?![\d.]*$)", text) else text
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text
