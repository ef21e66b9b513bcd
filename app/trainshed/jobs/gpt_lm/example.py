"""What `--data example --conversations` stands for."""

import builtins
import json
import math
import operator
import os
from pathlib import Path
from typing import Any


def python_questions(folder: Path) -> dict[str, Any]:
    """Generated questions about Python's functions, each answered by its docstring's first line."""
    lines = []
    for owner in (builtins, str, list, dict, set, math, operator, os.path):
        for name, thing in sorted(vars(owner).items()):
            if callable(thing) and not name.startswith("_") and thing.__doc__:
                question = f"What does {owner.__name__}.{name} do?"
                turns = {"user": question, "assistant": thing.__doc__.strip().split("\n")[0]}
                messages = [{"role": role, "content": text} for role, text in turns.items()]
                lines.append(json.dumps({"messages": messages}) + "\n")
    (path := folder / "python-questions.jsonl").write_text("".join(lines))
    return {"data": [str(path)]}
