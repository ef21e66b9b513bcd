"""`verify EXPORT --replay`: trains a new run as a card says, and compares its export.

The card may be anyone's. It supplies only options that cannot name a file, and the name of a model
on Hugging Face. Code and paths come from the user.
"""

import json
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import trainshed
from trainshed import files
from trainshed.api.starting.launch import recorded_options
from trainshed.api.tools.export_files import Export
from trainshed.api.tools.replay import schedule_changes, train_until
from trainshed.api.trained_run import PLACE_OPTIONS, TrainedRun
from trainshed.contract import JobSpec, Role
from trainshed.contract.options import flag
from trainshed.contract.text_options import NetworkOptions
from trainshed.engine.hooks import Hooks
from trainshed.errors import TrainshedError, UsageError
from trainshed.jobs.common.text.bert_options import SCRATCH, BertOptions
from trainshed.runs.cards import record
from trainshed.runs.cards.describing import decimals, describe
from trainshed.runs.cards.privacy import is_free_text, is_public
from trainshed.runs.cards.record import ADAPTER_FILE, BASE, Card
from trainshed.runs.folder import RunFolder

log = logging.getLogger(__name__)
Values = Mapping[str, Any]
_PROMPT_FILES = ("embedding.json", "config_sentence_transformers.json")
_NOT_AS_CLAIMED = "These weights did not come from this data in the way that the card says"


class ExportReplay:
    def __init__(self, export: Export, spec: JobSpec, given: Values, scratch: Path, hooks: Hooks):
        """`given` has the matched inputs, any parent or withheld option, and where to run."""
        self._export, self._card, self._spec = export, export.card, spec
        self._scratch, self._hooks = scratch, hooks
        self._options = self._from_card() | _prompts(export) | dict(given)
        if self._card.parent and "init" not in given:
            self._options["init"] = _on_the_hub(self._card, spec)
        if lacking := [name for name in self._card.withheld if name not in self._options]:
            raise UsageError(
                f"The card withholds {', '.join(map(flag, lacking))}, which may be private. "
                "Pass what the run was given."
            )
        self._place = {n: v for n, v in self._options.items() if self._role(n) is Role.PLACE}

    @property
    def _run(self) -> RunFolder:
        return RunFolder(self._scratch / "run")

    def _own_card(self) -> Card:
        return describe(self._run, recorded_options(self._spec, self._run), self._run.result())

    def _role(self, name: str) -> Role:
        return self._spec.options.role_of(name)

    def _from_card(self) -> dict[str, Any]:
        card, declared, is_own = self._card, self._spec.options, bool(self._spec.source)
        stated = [(name, value, False) for name, value in card.options.items()]
        stated += [(name, v, True) for change in card.changes for name, v in change.values.items()]
        for name, value, is_change in stated:
            if not is_public(declared, name, value, is_own_job=is_own) or (
                is_change and self._role(name) is not Role.LIVE
            ):
                raise UsageError(
                    f"The card sets {name!r} in a way that no card of {self._spec.name} does. Copy "
                    "it again, or use the version of Trainshed that wrote it."
                )
        implied: dict[str, Any] = {"threads": card.threads} if card.threads else {}
        if issubclass(declared, BertOptions):
            implied["init"] = SCRATCH
        for name, field in declared.model_fields.items() if is_own else ():
            is_training = self._role(name) in (Role.LIVE, Role.IDENTITY)
            if is_training and is_free_text(field.annotation) and name not in card.withheld:
                implied[name] = field.default
        return implied | card.options

    def start(self) -> None:
        """Reads the inputs and the parent, and stops before the first step."""
        train_until(0, self._spec, self._run, self._options, self._hooks)
        found, claimed = self._own_card().parent, self._card.parent
        if claimed and found and found.sha256 != claimed.sha256:
            raise UsageError(
                f"--init {self._options['init']} is not the card's parent: its weights have the "
                f"hash {found.sha256[:16]}, and not {claimed.sha256[:16]}. Give the one that has."
            )
        if bool(claimed) != bool(found):
            raise TrainshedError(f"{_NOT_AS_CLAIMED}: {self._spec.name} takes no such parent.")

    def finish(self) -> Iterator[str]:
        """Yields each thing that is equal, and raises at the first that is not."""
        card = self._card
        if doubts := self._doubts():
            log.warning("%s. Equal weights would still prove the card right.", doubts)
        schedule_changes(self._spec, self._run, [change.model_dump() for change in card.changes])
        last = None if card.fingerprint else card.step
        train_until(last, self._spec, self._run, self._place, self._hooks)
        result = self._run.result()
        self._require_equal("last step", card.step, result.step)
        self._require_equal("fingerprint", card.fingerprint, result.fingerprint)
        for number, (folder, own) in enumerate(self._export.cards.items()):
            yield from self._compared(folder, own, self._scratch / f"export-{number}")

    def _compared(self, folder: Path, card: Card, out: Path) -> Iterator[str]:
        """The folder's files have been held to `card`, so its checksums stand for them."""
        others = [] if card.format else [p for p in self._export.unlisted() if p.parent == folder]
        if card.format or others or not card.fingerprint:
            place = {name: v for name, v in self._place.items() if name in PLACE_OPTIONS}
            place |= _dtype(folder, card, self._spec)
            step = None if card.fingerprint else card.step
            TrainedRun(self._run, place, self._spec.argument, step=step).export(out, card.format)
        else:
            out = self._run.export
        replayed = record.read(out / (card.format or ""))
        if not replayed:
            raise TrainshedError(f"{_NOT_AS_CLAIMED}: the replay has no such folder as {folder}.")
        # A SavedModel's graph has other bytes each time that it is written.
        skipped = {n for n in card.files if card.format == "savedmodel" and n.endswith(".pb")}
        differing = {name for name, _ in card.files.items() ^ replayed.files.items()} - skipped
        if ADAPTER_FILE in card.files and _names_the_parent(folder, card, out / "peft"):
            differing -= {ADAPTER_FILE}
        for name in sorted(differing):
            raise self._differs(f"{folder / name} is not the file that the replay exports")
        for path in others:  # such as OpenAI's parameter list, which no card lists
            is_comparable = (out / path.name).is_file() and path.is_file() and not path.is_symlink()
            if is_comparable and files.sha256(path) != files.sha256(out / path.name):
                raise self._differs(f"{path} is not the file that the replay exports")
        for what, claimed, found in _false_claims(card, replayed):
            raise TrainshedError(
                f"The weights are equal, but the card's {what} is {claimed!r}, and the replay's "
                f"is {found!r}."
            )
        unchecked = " Its graph cannot be compared, since that never repeats." * bool(skipped)
        yield f"The replay exports the same files as {folder}.{unchecked}"

    def _require_equal(self, what: str, claimed: object, found: object) -> None:
        if claimed != found:
            raise self._differs(f"the card's {what} is {claimed}, and the replay's is {found}")

    def _differs(self, difference: str) -> TrainshedError:
        if doubts := self._doubts():
            return UsageError(f"The replay proves nothing: {difference}. {doubts}.")
        return TrainshedError(
            f"{_NOT_AS_CLAIMED}: {difference}. If an input was renamed, give it its first suffix, "
            "such as .csv. Outside the image, check that the packages are the locked ones."
        )

    def _doubts(self) -> str:
        """Why an honest card's weights may not repeat here."""
        card, here = self._card, self._own_card().processor
        if card.version != trainshed.__version__:
            return f"Trainshed {card.version!r} trained it, and this is {trainshed.__version__}"
        if card.processor != here:
            then, now = (repr(p) if p else "the CPU kernels" for p in (card.processor, here))
            return f"It was trained on {then}, and the replay runs on {now}"
        return ""


def _false_claims(card: Card, replayed: Card) -> Iterator[tuple[str, object, object]]:
    if card.best_step != replayed.best_step:
        yield "best step", card.best_step, replayed.best_step
    if card.scores.keys() != replayed.scores.keys():
        yield "list of scores", list(card.scores), list(replayed.scores)
    for name, claimed in card.scores.items():
        found = replayed.scores[name]
        # Another processor may round the last digit the other way.
        is_close = partial(math.isclose, rel_tol=1e-3, abs_tol=1.5 / 10 ** decimals(name))
        if not is_close(claimed.value, found.value):
            yield f"score {name}", claimed.value, found.value
        if claimed.split != found.split:
            yield f"split for {name}", claimed.split, found.split
        # By value, since either of two methods that nearly tie may be named as the stronger.
        ours, theirs = (sorted(score.baselines.values()) for score in (claimed, found))
        if len(ours) != len(theirs) or not all(map(is_close, ours, theirs)):
            yield f"baseline for {name}", claimed.baselines, found.baselines


def _names_the_parent(folder: Path, card: Card, replayed: Path) -> bool:
    """Whether adapters differ only in that the user has given their base as a folder."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        ours, theirs = (json.loads((f / ADAPTER_FILE).read_bytes()) for f in (folder, replayed))
        return bool(card.parent and card.parent.name and ours == theirs | {BASE: card.parent.name})
    return False


def _on_the_hub(card: Card, spec: JobSpec) -> str:
    """The parent's name, unless that could lead to a local path, as an adapter's base can."""
    from trainshed.formats import peft_adapters
    from trainshed.formats.gpt_sources import locate

    assert card.parent
    name = card.parent.name
    is_named = name and issubclass(spec.options, NetworkOptions) and not Path(name).exists()
    if name and is_named and not peft_adapters.is_adapter(locate(name, lambda _: None)):
        return name
    raise UsageError(
        f"It was trained from {name or 'a local model'}, whose weights have the hash "
        f"{card.parent.sha256[:16]}. Name that with --init."
    )


def _setting(folder: Path, card: Card, name: str, *keys: str) -> str | None:
    """A text in one of the JSON files that the card lists."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        found = json.loads((folder / name).read_bytes()) if name in card.files else {}
        for key in keys:
            found = found[key]
        return found if isinstance(found, str) else None
    return None


def _prompts(export: Export) -> dict[str, str]:
    """A card withholds text-embed's prompts, but the model needs them, so the folder has them."""
    found = {
        f"{kind}_prompt": _setting(folder, card, name, "prompts", kind)
        for folder, card in export.cards.items()
        for name in card.files.keys() & _PROMPT_FILES
        for kind in ("query", "document")
    }
    is_ours = export.card.job == "text-embed" and not export.card.job_sha256
    withheld = export.card.withheld if is_ours else []
    return {name: text for name, text in found.items() if name in withheld and text is not None}


def _dtype(folder: Path, card: Card, spec: JobSpec) -> dict[str, str]:
    dtype = _setting(folder, card, "config.json", "torch_dtype")
    is_choice = not spec.source and "export_dtype" in spec.options.model_fields
    return {"export_dtype": dtype} if dtype and is_choice else {}
