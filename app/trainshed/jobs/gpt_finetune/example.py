"""What `--data example` stands for: English and Python, both as the interpreter ships them."""

import ast
import csv
import inspect
import re
from pathlib import Path
from typing import Any

from trainshed.data.examples import python_manual
from trainshed.data.randomness import generator

_ROWS = 800


def english_or_python(folder: Path) -> dict[str, Any]:
    """Is a line from the language reference, or a statement from the standard library?

    `alike` is another line of the same kind, and `other` one of the other kind; `english` says
    whether `text` (1) or `other` (2) is the English one. They are there for the other tasks.
    """
    manual = Path(python_manual(folder)["data"][0])
    english = re.findall(r"(?m)^[A-Za-z][a-z ,.]{30,50}(?= )", manual.read_text("utf-8"))
    manual.unlink()
    modules = [__import__(name) for name in ("argparse", "ast", "difflib", "inspect", "tarfile")]
    nodes = (node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module))))
    statements = (ast.unparse(node) for node in nodes if isinstance(node, ast.Assign | ast.Return))
    python = [line for line in statements if 30 <= len(line) <= 50 and "\n" not in line]
    random, path = generator(0, "example"), folder / "english-or-python.csv"
    lines = [random.permutation(sorted(set(kind))).tolist() for kind in (english, python)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "alike", "other", "english"])
        for number in range(_ROWS):
            place, kind = divmod(number, 2)
            own, other = lines[kind], lines[1 - kind]
            text, alike = own[place % len(own)], own[-1 - place % len(own)]
            label = ("english", "python")[kind]
            writer.writerow([text, label, alike, other[place % len(other)], kind + 1])
    return {"data": [str(path)]}
