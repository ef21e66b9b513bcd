"""Writes the manual's Python reference from the docstrings of what `trainshed` offers."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trainshed
from trainshed.contract import Abilities
from trainshed.engine.devices import runtime

PAGE = Path(__file__).parents[1] / "docs/reference/python.md"
INTRODUCTION = """\
# Python

<!-- scripts/python_page.py writes this page from docstrings. -->

You can train and use runs from a script or a notebook. Keywords are the command's flags, and the
result has the same bytes as the command's.

```python
import trainshed

run = trainshed.train("deepwalk", data="example", dim=32, out="runs/python")
print(run.metrics, run.fingerprint)
print(run.vectors.shape, run.neighbors("digit3-918", top=3))
```

If a call is interrupted, the same call resumes from the last checkpoint.

TensorFlow's settings are fixed once it has run anything. If a later run in the same process needs
other settings, you get an error that asks for a new process.

A run on a cluster trains in a child process, so a lost task cannot end your program. The cluster's
tasks stay up for the next call.
"""
USING = ("train", "load", "verify", "Run")
ERRORS = ("TrainshedError", "UsageError", "InputError")
WRITING = """\
[Writing a job](../guides/own-jobs.md) shows how these fit together. All are in `trainshed`.

| Name | Is |
| --- | --- |
| `Array`, `Batch` | A NumPy array, and a dict of them |
| `Tensor`, `Tensors` | A TensorFlow tensor, and a dict of them |
| `Terms` | A dict of `Term` and `NewValue` |
| `PADDING` | The example number that fills a short batch |
| `Options` | The [options of every job](options.md#every-job). Subclass it to add your own. |
| `SampleOptions`, `PredictOptions` | The options of `sample` and `predict` |

`trainshed.nn.initializers` has `normal(deviation)`, `uniform(limit)`, `constant(value)`, `glorot`,
`zeros` and `ones`. `trainshed.nn.dropout` has `dropout(x, rate, key, name)`, where `name` gives
each use in a step its own mask, and a `key` of `None` turns it off.
"""
OPTIONAL_GROUPS = Abilities.__bases__
# The other classes' methods, and these members, are there for Trainshed's own use.
WITH_METHODS = ("Run", "Job", "Model", "Epochs", "Workspace")
INTERNAL = ("block", "serials", "source", "earlier", "undecided")
OPTIONAL = "A job gains each of these abilities by having the method. It subclasses nothing.\n"


def definition(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(function: ast.FunctionDef, name: str) -> str:
    returns = ast.unparse(function.returns) if function.returns else "None"
    returns = "" if returns == "None" else f" -> {returns}"
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return name + returns.replace(" ->", ":")
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    arguments = re.sub(r"(: [^,=]+)=", r"\1 = ", arguments)
    return f"{name}({arguments}){returns}"


def docstring(node: Any) -> str:
    text = ast.get_docstring(node) or ""
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def methods(cls: type) -> str:
    rows = []
    for node in definition(cls).body:
        if isinstance(node, ast.FunctionDef) and node.name[0] != "_" and node.name not in INTERNAL:
            text = " ".join(docstring(node).split())
            rows.append(f"- `{signature(node, node.name)}`" + (text and f"<br>{text}") + "\n")
    return "".join(rows)


def declaration(thing: Any) -> Iterator[str]:
    """A function's or constructor's signature, or a class's fields with their comments."""
    node, lines = definition(thing), textwrap.dedent(inspect.getsource(thing)).splitlines()
    for member in [node] if inspect.isfunction(thing) else node.body:
        if isinstance(member, ast.FunctionDef) and member.name in (thing.__name__, "__init__"):
            yield from textwrap.wrap(
                signature(member, thing.__name__), 96, subsequent_indent="    "
            )
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            field = textwrap.dedent("\n".join(lines[member.lineno - 1 : member.end_lineno]))
            if field.partition(":")[0] not in INTERNAL:
                yield field


def entry(thing: Any) -> list[str]:
    code = "\n".join(declaration(thing))
    text = docstring(definition(thing))
    parts = [text and text + "\n", code and f"```python\n{code}\n```\n"]
    parts += [methods(thing)] if thing.__name__ in WITH_METHODS else []
    return [f"### {thing.__name__}\n", *filter(None, parts)]


def page() -> str:
    runtime.load()  # so that importing Keras is quiet
    from trainshed.keras import KerasJob

    first = ("JobSpec", "Job", "Param", "Term", "Model", "Epochs", "Workspace", "option")
    described = [*USING, *ERRORS, *first]
    described += re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]+", WRITING, re.M)))
    rest = [name for name in trainshed.__all__ if name not in described]
    parts = [INTRODUCTION]
    for heading, names in (
        ("## Training and using runs\n", USING),
        ("## Errors\n", ERRORS),
        (f"## Writing a job\n\n{WRITING}", (*first, *rest)),
    ):
        parts += [heading, *(part for name in names for part in entry(getattr(trainshed, name)))]
    parts += ["## Optional methods\n", OPTIONAL]
    for group in OPTIONAL_GROUPS:
        parts += [docstring(definition(group)) + "\n", methods(group)]
    parts += ["## Keras\n", "This is in `trainshed.keras`.\n", *entry(KerasJob)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
