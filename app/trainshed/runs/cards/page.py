"""A card as Hugging Face shows it: YAML for programs, and then the same in Markdown for people."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from trainshed.contract.options import flag
from trainshed.runs.cards.record import ADAPTER_FILE, CARD_FILE, KEY, Card, without_paths

_MOST_FILES = 20  # of one input, in the table
_LIBRARIES = {  # by the file that marks a folder as theirs, and the first that fits
    ADAPTER_FILE: "peft",
    "modules.json": "sentence-transformers",
    "config.json": "transformers",
}


def pages(
    card: Card, folder: Path, usual: Mapping[str, str], checksums: Mapping[str, str]
) -> dict[str, str]:
    """The text of each card in an export, by its name there.

    The top one lists the `usual` files, so it stays as it is when a format is added. Each other
    folder among the `checksums` is a format, and has its own.
    """
    tops = {name.partition("/")[0] for name in usual}
    found: dict[str | None, dict[str, str]] = {None: dict(usual)} if usual else {}
    for name, sha256 in checksums.items():
        top, _, inside = name.partition("/")
        if inside and top not in tops:
            found.setdefault(top, {})[inside] = sha256
    texts = {}
    for own, listed in found.items():
        if CARD_FILE not in listed:  # a job of the user's own may write one itself
            listed = without_paths(folder / (own or ""), dict(sorted(listed.items())))
            name = f"{own}/{CARD_FILE}" if own else CARD_FILE
            texts[name] = page(card.model_copy(update={"format": own, "files": listed}))
    return texts


def page(card: Card) -> str:
    return f"---\n{_yaml(_metadata(card))}---\n\n" + "\n\n".join(_paragraphs(card)) + "\n"


def _metadata(card: Card) -> dict[str, Any]:
    library = next((name for file, name in _LIBRARIES.items() if file in card.files), None)
    by_split: dict[str | None, list[dict[str, Any]]] = {}
    for name, score in card.scores.items():
        by_split.setdefault(score.split, []).append({"type": name, "value": score.value})
    results = [
        {
            "task": {"type": card.job},
            "dataset": {"name": "The run's inputs", "type": "custom"}
            | ({"split": split} if split else {}),
            "metrics": metrics,
        }
        for split, metrics in by_split.items()
    ]
    metadata: dict[str, Any] = {
        "library_name": library,
        "base_model": card.parent and card.parent.name,
        "tags": [KEY],
        "model-index": results and [{"name": card.job, "results": results}],
        KEY: card.model_dump(exclude_defaults=True),
    }
    return {key: value for key, value in metadata.items() if value}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def quoted_unless_a_word(self, text: str) -> yaml.ScalarNode:
        """Editions of YAML disagree on what else is a string, such as 1e5."""
        is_word = re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_Dumper.add_representer(str, _Dumper.quoted_unless_a_word)


def _yaml(metadata: Mapping[str, Any]) -> str:
    text = yaml.dump(metadata, Dumper=_Dumper, sort_keys=False, width=1 << 30)
    return text.replace("<", r"\x3C")  # in quotes; for viewers that take all of this for Markdown


def _paragraphs(card: Card) -> Iterator[str]:
    yield f"# A {_code(card.job)} model"
    yield "Trainshed wrote this card. Anyone who has the inputs can check it, by training again:"
    yield f"```bash\n{_command(card)}\n```"
    yield _table(["", ""], _facts(card))
    if card.scores:
        yield "## Scores"
        yield _table(["Score", "Split", "Model", "Baselines"], _scores(card))
    yield "## Inputs"
    yield _table(["Option", "Tag", "Bytes", "SHA-256"], _inputs(card))
    yield "## Options"
    options = [[_code(flag(name)), _code(value)] for name, value in card.options.items()]
    options += [[_code(flag(name)), "Withheld, since it may be private"] for name in card.withheld]
    yield _table(["Option", "Value"], options)
    if card.changes:
        yield "## Live changes"
        yield _table(["After step", "Option", "Value"], _changes(card))


def _command(card: Card) -> str:
    needed = {"job": "FILE"} if card.job_sha256 else {}
    needed |= dict.fromkeys(card.inputs, "FILE")
    needed |= {"init": "PARENT"} if card.parent and not card.parent.name else {}
    needed |= dict.fromkeys(card.withheld, "VALUE")
    words = (f"{flag(name)} {value}" for name, value in needed.items() if name.isidentifier())
    return f"trainshed verify FOLDER {' '.join(words)} --replay"


def _facts(card: Card) -> Iterator[list[str]]:
    if parent := card.parent:
        name = _code(parent.name) if parent.name else "A local model"
        yield ["Parent", f"{name}, whose weights have the hash {_code(parent.sha256)}"]
    elif not card.job_sha256:
        yield ["Parent", "None"]
    if card.job_sha256:
        yield ["The job's code", f"A file whose SHA-256 is {_code(card.job_sha256)}"]
    if card.fingerprint:
        best = f", and the model is that of step {card.best_step}" if card.best_step else ""
        yield ["Steps", f"{card.step}{best}"]
        yield ["Fingerprint", _code(card.fingerprint)]
    else:
        yield ["Steps", f"{card.step}, of a run that had not finished"]
    yield ["Trainshed", f"{_code(card.version)}, as in the image {_code(card.image)}"]
    if card.options.get("async_"):
        yield ["Repeats", "Never, since it was trained with `--async`"]
    elif card.processor:
        threads = f", with {card.threads} threads" if card.threads else ""
        yield ["Repeats", f"Only on {_code(card.processor)}{threads}"]


def _scores(card: Card) -> Iterator[list[str]]:
    for name, score in card.scores.items():
        cheap = ", ".join(f"{_code(method)} {value:g}" for method, value in score.baselines.items())
        yield [_code(name), _code(score.split or ""), f"{score.value:g}", cheap]


def _inputs(card: Card) -> Iterator[list[str]]:
    for name, named in card.inputs.items():
        for file in named[:_MOST_FILES]:
            size = "" if file.size is None else f"{file.size:,}"
            yield [_code(flag(name)), _code(file.tag), size, _code(file.sha256)]
        if more := len(named[_MOST_FILES:]):
            yield [_code(flag(name)), "", "", f"{more:,} more, in this card's metadata"]


def _changes(card: Card) -> Iterator[list[str]]:
    for change in card.changes:
        yield from ([str(change.step), _code(flag(n)), _code(v)] for n, v in change.values.items())


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _code(value: Any) -> str:
    """A code span, in which nothing can end the span, the cell or the line."""
    text = value if isinstance(value, str) else json.dumps(value)
    safe = (c if c.isprintable() and c not in "`|<\\" else f"\\u{ord(c):04x}" for c in text)
    return text and f"`{''.join(safe)}`"
