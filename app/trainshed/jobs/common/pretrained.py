"""`--init`: fits a new run's options to pretrained weights, and supplies its first values."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from trainshed.contract import Array, Param, Workspace
from trainshed.contract.architecture import ADAPTER, LATER_POSITIONS, POSITIONS
from trainshed.contract.options import as_flags, flag
from trainshed.contract.text_options import LLAMA_OPTIONS, TransformerOptions
from trainshed.data.randomness import generator
from trainshed.data.text import tokenizer as tokenizers
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.errors import InputError, UsageError, suggestion
from trainshed.formats.gpt import GptWeights, ModelHints
from trainshed.formats.gpt_sources import read_weights
from trainshed.jobs.common import parent
from trainshed.storage.transfers import Access
from trainshed.storage.urls import with_urls

log = logging.getLogger(__name__)
GptOptions = TypeVar("GptOptions", bound=TransformerOptions)
_INHERITED = "init"  # what --tokenizer is recorded as, when the weights bring theirs
_LONGEST_BY_DEFAULT = 256  # GPT-2's 1,024 positions would need gigabytes for one batch's logits
_SLOW_TO_SAVE = 20_000_000  # parameters in the blocks


class Pretrained(Generic[GptOptions]):
    """Without `--init` it supplies nothing. A run with a checkpoint never reads the weights."""

    def __init__(self, options: GptOptions, workspace: Workspace):
        self.options, self._workspace = options, workspace
        self._source = options.init or ""
        self._is_new = not (workspace.assets / tokenizers.FILE).exists()
        if options.init and self._is_new:
            self.options = self._fitted(self._weights)
            workspace.asset(parent.FILE, self._write_record)
        elif options.lora_rank and self._is_new:
            log.warning("With no --init, --lora-rank trains adapters on random weights.")
        record = workspace.assets / parent.FILE
        self.parent = parent.Parent.load(record) if options.init else parent.Parent()
        self.options = self._settled(self.options)

    def _settled(self, o: GptOptions) -> GptOptions:
        suited = {"norm": "pre", "activation": "swish"} if o.arch == "llama" else {}
        for name, value in suited.items():
            if name not in self._workspace.unset and getattr(o, name) != value:
                raise UsageError(f"With --arch llama, {flag(name)} is {value}. Leave it out.")
        if 12 * o.layers * o.width**2 > _SLOW_TO_SAVE and not o.lora_rank:
            suited["checkpoint_every"] = "10m"
        return o.replace(**{name: v for name, v in suited.items() if name in self._workspace.unset})

    def tokenizer(self, train: Callable[[], Tokenizer]) -> Tokenizer:
        """A new run's: that of the weights, the one at `--tokenizer`'s path, or else `train`'s."""
        if not self.options.init:
            return self._named_tokenizer or train()
        own, named = self._weights.tokenizer, self._named_tokenizer
        if named and named.inner.get_vocab() != own.inner.get_vocab():
            raise UsageError("--tokenizer is not the one that comes with --init. Leave it out.")
        if self.options.tokenizer in tokenizers.KINDS:
            log.warning("Training no tokenizer: the weights of --init need their own.")
        return own

    def initial_values(
        self, params: Mapping[str, Param], specials: tuple[str, ...]
    ) -> Iterator[tuple[str, Array]]:
        if not self.options.init or self.options.n_transfer == -1:
            return
        weights = self._weights if self._is_new else self._same_weights()
        del self._weights  # as large as the model, and not needed again
        for name in params.keys() & weights.tables:
            yield name, self._token_rows(weights, name, params[name].shape[0], specials)
        if not weights.llama:
            parts = np.split(weights.tensors[POSITIONS], [params[POSITIONS].shape[0]])
            yield from zip([POSITIONS, *params.keys() & [LATER_POSITIONS]], parts, strict=False)
        blocks = weights.layers if self.options.n_transfer is None else self.options.n_transfer
        stack, final = ("layers", "norm") if weights.llama else ("h", "ln_f")
        layers = tuple(
            [f"{stack}.{n}." for n in range(blocks)] + [f"{final}."] * (blocks == weights.layers)
        )
        if extra := [n for n in weights.tensors if n.startswith(layers) and n not in params]:
            problem = f"it has {extra[0]}, which is not implemented"
            raise InputError(self._source, problem, "Choose another model")
        for name in params:
            if name.startswith(layers) and not name.endswith(ADAPTER):
                if name not in weights.tensors:
                    raise InputError(self._source, f"it lacks {name}", "Copy the weights again")
                yield name, weights.tensors[name]

    def _token_rows(
        self, weights: GptWeights, name: str, rows: int, specials: tuple[str, ...]
    ) -> Array:
        table, size = weights.tensors[name], weights.tokenizer.size
        if rows == size or (rows == len(table) and not specials):
            return table[:rows]
        new = specials or ("end",) * (rows - size)  # of a reply
        if specials and (weights.llama or self.options.lora_rank):
            # These have no room to learn a token from nothing, and the parent knows its own.
            spare = table[[self.parent.stand_ins[special] for special in specials]]
        else:
            # GPT-2's logits lie far below zero, where rows drawn around zero would always win.
            noise = generator(self.options.seed, "specials").normal(
                0, 0.02, (len(new), weights.width)
            )
            spare = np.asarray(table[:size], np.float32).mean(axis=0, dtype=np.float64) + noise
        padding = table[size + len(new) : rows]
        return np.vstack([weights.token_rows(name, new, spare), padding], dtype=np.float32)

    @cached_property
    def _named_tokenizer(self) -> Tokenizer | None:
        name = self.options.tokenizer
        if not self._is_new:
            return Tokenizer.load(self._workspace.assets / tokenizers.FILE)
        if name in tokenizers.KINDS or (self.options.init and name == _INHERITED):
            return None
        if not Path(name).exists():
            hint = suggestion(name, tokenizers.KINDS)
            raise UsageError(f"--tokenizer {name} is not char, word, bpe or a path.{hint}")
        return Tokenizer.load(Path(name))

    @cached_property
    def _weights(self) -> GptWeights:
        o, unset = self.options, self._workspace.unset
        heads, context = (None if n in unset else getattr(o, n) for n in ("heads", "context"))
        hints = ModelHints(self._named_tokenizer, heads, context, o.activation)
        return read_weights(self._source, hints, trust_pickle=o.trust_pickle)

    def _write_record(self, path: Path) -> None:
        source = Path(self._source).absolute() if Path(self._source).exists() else self._source
        parent.Parent.of(with_urls(source), self._weights, self.options).save(path)

    def _same_weights(self) -> GptWeights:
        if not Path(self._source).exists():  # from another working directory, say
            access = Access(self.options.cache_dir, self.options.wait)
            self._source = access.local(self.parent.source, of_a_run=["export"])
        if self._weights.sha256() != self.parent.sha256:
            problem = "these are not the weights that the run began with"
            raise InputError(self._source, problem, "Put those back, or use another --out")
        return self._weights

    def _fitted(self, weights: GptWeights) -> GptOptions:
        o, llama = self.options, weights.llama
        shape: dict[str, Any] = {
            "arch": "llama" if llama else "gpt",
            "width": weights.width,
            "heads": weights.heads,
            "norm": "pre" if weights.pre_norm else "post",
            "activation": weights.activation,
        }
        own = llama and (
            llama.kv_heads,
            llama.mlp_width,
            llama.rope_base,
            llama.has_qk_norm,
            llama.tied,
        )
        shape |= dict(zip(LLAMA_OPTIONS, own or [None] * len(LLAMA_OPTIONS), strict=True))
        shape["layers"] = weights.layers
        rate = 0.6 if o.lora_rank else 6.25e-5 * 768  # GPT-1's; a narrower model takes more
        size = sum(values.size for values in weights.tensors.values())
        suited: dict[str, Any] = shape | {
            "context": min(weights.positions, _LONGEST_BY_DEFAULT),
            "tokenizer": _INHERITED,
            "lr": float(f"{rate / weights.width:.3g}"),
        }
        if llama:  # which was pretrained without it
            suited["dropout"] = 0
        if (o.lora_rank or o.freeze) and weights.token_table.dtype.name == "bfloat16":
            suited["frozen_dtype"] = "bfloat16"
        chosen = {
            name: v for name, v in suited.items() if name in self._workspace.unset and v is not None
        }
        self._require_fit(shape, self.options.values() | chosen, weights.positions)
        flags = " ".join(as_flags({k: v for k, v in chosen.items() if k != "tokenizer"})).replace(
            "=", " "
        )
        log.info("Read %s: %s weights. To suit them: %s.", self._source, f"{size:,}", flags or "-")
        return self.options.replace(**chosen)

    def _require_fit(self, shape: dict[str, Any], asked: dict[str, Any], positions: int) -> None:
        blocks, source = self.options.n_transfer, self._source
        must_match = {None: list(shape), -1: [], 0: ["arch", "width"]}.get(blocks, list(shape)[:-1])
        for name in must_match:
            if asked.get(name) != shape[name]:
                other = ", or pass --n-transfer" if name == "layers" else ""
                raise UsageError(
                    f"{flag(name)} is {asked[name]}, and {source} has {shape[name] or 'none'}. "
                    f"Leave it out{other}."
                )
        if blocks != -1 and asked["context"] > positions:
            raise UsageError(
                f"--context is {asked['context']}; {source} has {positions} positions."
            )
        if (blocks or 0) > min(shape["layers"], asked["layers"]):
            raise UsageError(
                f"--n-transfer is {blocks}, but {source} has {shape['layers']} blocks "
                f"and the model has {asked['layers']}."
            )
