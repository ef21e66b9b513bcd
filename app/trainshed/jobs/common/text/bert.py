"""What bert-finetune and text-embed share: the encoder, its first values and its batches."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from trainshed import files
from trainshed.contract import Array, Batch, Forward, Model, Param, Workspace
from trainshed.contract.architecture import ADAPTER, Bert
from trainshed.contract.options import flag
from trainshed.data import lineage
from trainshed.data.epochs import PADDING
from trainshed.data.text import tokenizer as tokenizers
from trainshed.data.text.packed_texts import PackedTexts, Shape, in_order
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.errors import InputError, UsageError
from trainshed.formats import bert, bert_tokenizer
from trainshed.formats.bert import BertWeights
from trainshed.formats.bert_tokenizer import BertFrame
from trainshed.formats.gpt import weights_sha256
from trainshed.jobs.common.text.bert_options import BertOptions
from trainshed.jobs.common.text.labelled.rows import Rows
from trainshed.jobs.common.text.labelled.tokenized import Tokenized
from trainshed.jobs.common.text.pretrained import fitted
from trainshed.nn.bert import BertNetwork
from trainshed.storage.transfers import Access
from trainshed.storage.urls import with_urls

log = logging.getLogger(__name__)
Own = TypeVar("Own", bound=BertOptions)
_RECORD = "encoder.json"
_LONGEST_BY_DEFAULT = 256
_FEWEST_STEPS, _MOST_EPOCHS, _MOST_SELECTIONS = 200, 20, 4  # by default, for a small table
_SCORED_TOKENS, _SHORT_TEXT = 1024, 12  # tokens in a batch of an evaluation, and in a short text


class Parent:
    """The model that `--init` names. A run with a checkpoint never reads it."""

    def __init__(self, options: BertOptions):
        self.source, self._access = options.parent or "", Access(options.cache_dir, options.wait)

    @cached_property
    def folder(self) -> Path:
        return bert.find_folder(self.source)

    @cached_property
    def weights(self) -> BertWeights:
        return bert.read_weights(self.folder)

    def record(self) -> dict[str, str]:
        source = Path(self.source).absolute() if Path(self.source).exists() else self.source
        return {"source": with_urls(source), "sha256": weights_sha256(self.weights.tensors)}

    def take_tensors(self, record: dict[str, str]) -> dict[str, Array]:
        """They are as large as the model, so they are not kept here."""
        if "weights" not in vars(self):  # a later start, perhaps from another working directory
            if not Path(self.source).exists():
                self.source = self._access.local(record["source"], of_a_run=["export"])
            if weights_sha256(self.weights.tensors) != record["sha256"]:
                problem = "these are not the weights that the run began with"
                raise InputError(self.source, problem, "Put those back, or use another --out")
        tensors = self.weights.tensors
        del self.weights
        return tensors


class Encoder(Generic[Own]):
    def __init__(
        self,
        options: Own,
        workspace: Workspace,
        parent: Parent,
        texts: Callable[[], Iterable[str]],  # to train a tokenizer on, if there is no parent
        longest: int | None = None,  # tokens, if the parent says how many it is meant to read
        lowercases: bool = False,
    ):
        self.options, self._workspace, self._parent = options, workspace, parent
        if workspace.is_new:
            shape, tokenizer = self._adopt(longest) if options.parent else self._make(texts)
            tokenizer = bert_tokenizer.lowercasing(tokenizer) if lowercases else tokenizer
            tokenizer.save(workspace.assets / tokenizers.FILE)
            record = {"shape": asdict(shape), "parent": options.parent and parent.record()}
            files.write_json(workspace.assets / _RECORD, record)
        self._record = json.loads((workspace.assets / _RECORD).read_bytes())
        self.tokenizer = Tokenizer.load(workspace.assets / tokenizers.FILE)
        self.net = BertNetwork.of(self.options, Bert(**self._record["shape"]))
        self.frame = BertFrame.of(self.tokenizer, self.net.shape, self.options.context)

    def _make(self, texts: Callable[[], Iterable[str]]) -> tuple[Bert, Tokenizer]:
        o = self.options
        if o.tokenizer not in tokenizers.KINDS:
            raise UsageError(f"--tokenizer {o.tokenizer} is not char, word or bpe.")
        if o.lora_rank:
            log.warning("With --init none, --lora-rank trains adapters on random weights.")
        tokenizer = bert_tokenizer.framing(Tokenizer.train(o.tokenizer, texts(), o.vocab_size))
        sizes = o.layers, o.heads, o.width, 4 * o.width, tokenizer.size, o.context
        return Bert("bert", *sizes, 2, 1e-12, tokenizer.specials[bert_tokenizer.PADDING]), tokenizer

    def _adopt(self, longest: int | None) -> tuple[Bert, Tokenizer]:
        o, source, unset = self.options, self._parent.source, self._workspace.unset
        if "init" in unset:
            log.info("Starting from %s. --init names another encoder.", source)
        weights = self._parent.weights
        shape, size = weights.shape, sum(values.size for values in weights.tensors.values())
        log.info("Read %s: %s weights.", source, f"{size:,}")
        suited: dict[str, Any] = {n: getattr(shape, n) for n in ("layers", "heads", "width")}
        for name in suited.keys() - unset:
            if getattr(o, name) != suited[name]:
                theirs = f"{source} has {suited[name]}. Leave it out, or pass --init none"
                raise UsageError(f"{flag(name)} is {getattr(o, name)}, and {theirs}.")
        if "context" not in unset and o.context > shape.positions:
            raise UsageError(f"--context is {o.context}; {source} has {shape.positions} positions.")
        if not {"tokenizer", "vocab_size"} <= unset:
            log.warning("Training no tokenizer: the weights of --init need their own.")
        narrowness = 384 / shape.width  # a wider model takes a lower rate
        rate = o.narrow_rate * narrowness * math.sqrt(narrowness) * (10 if o.lora_rank else 1)
        suited["lr"] = float(f"{min(rate, 0.003):.2g}")
        suited["context"] = min(shape.positions, longest or _LONGEST_BY_DEFAULT)
        if not o.lora_rank:
            suited["checkpoint_every"] = "3m"
        self.options = fitted(o, self._workspace, suited, "them", unsaid=["checkpoint_every"])
        return shape, weights.tokenizer

    def fit_length(self, examples: int) -> None:
        """At a first start. A small table needs more passes, or it gets hardly any steps."""
        o = self.options
        epochs = min(_MOST_EPOCHS, -(-_FEWEST_STEPS // -(-examples // o.batch_size)))
        if {"steps", "epochs"} <= self._workspace.unset and epochs > o.epochs:
            suited = {"epochs": epochs, "select_every": f"{-(-epochs // _MOST_SELECTIONS)}epochs"}
            self.options = fitted(o, self._workspace, suited, "so few rows")

    def initial_values(self, params: dict[str, Param], head: Sequence[str]) -> dict[str, Array]:
        """Of the encoder and, as far as the parent has them, of the `head`'s parameters."""
        if not self.options.parent:
            return {}
        source, tensors = self._parent.source, self._parent.take_tensors(self._record["parent"])
        own = [name for name in params if name not in head and not name.endswith(ADAPTER)]
        for name in own:
            if np.shape(tensors.get(name, ())) != params[name].shape:
                problem = f"it lacks {name}, in the shape that its config.json gives"
                raise InputError(source, problem, "Copy the weights again")
        if extra := [
            n for n in tensors if n.startswith(("embeddings.", "encoder.")) and n not in own
        ]:
            problem = f"it has {extra[0]}, which is not implemented"
            raise InputError(source, problem, "Choose another model")
        return {name: tensors[name] for name in (*own, *head) if name in tensors}

    def tokenized(self, rows: Rows, frame: BertFrame, prompts: Sequence[str] = ()) -> Tokenized:
        return Tokenized(rows, self.tokenizer, frame, self._workspace.cache, prompts)

    def row(self, rows: Tokenized, numbers: Array, room: int) -> Batch:
        """The sequences of these rows, packed. PADDING stands for a row of empty ones."""
        lengths = np.where((numbers == PADDING)[..., None], 0, rows.lengths[numbers])
        return PackedTexts(rows.tokens, self.frame.separator).row(
            rows.starts[numbers], lengths, room
        )

    def outputs(self, model: Model, forward: Forward, rows: Tokenized) -> Array:
        """`forward`'s for each row. All batches have one shape, whatever the rows."""
        sequences = rows.lengths.shape[1]
        room = max(_SCORED_TOKENS, sequences * self.options.context)
        shape = Shape(-(-room // (_SHORT_TEXT * sequences)), room)
        plan = list(in_order(rows.lengths.sum(axis=1), shape))
        batches = (self.row(rows, numbers, room) for numbers in plan)
        found = zip(model.run(forward, batches), plan, strict=True)
        return np.concatenate([out["outputs"][numbers != PADDING] for out, numbers in found])

    def export(self, folder: Path) -> None:
        bert.describe(folder, self.net.shape, self.tokenizer, self.net.lora_scale)
        lineage.export(self._workspace, folder)

    def weights(self, model: Model, names: Iterable[str]) -> BertWeights:
        tensors = bert.merged({name: model.read(name) for name in names}, self.net.lora_scale)
        return BertWeights(self.net.shape, self.tokenizer, tensors)
