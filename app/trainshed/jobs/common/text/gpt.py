"""What the two GPT jobs share: the network, what of it trains, its first values and its exports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Generic

import numpy as np

from trainshed.contract import Array, Model, Param, SampleOptions, Tensor, Tensors
from trainshed.contract.architecture import ADAPTER, HEAD, LATER_POSITIONS, POSITIONS
from trainshed.data import lineage
from trainshed.data.randomness import generator
from trainshed.data.text.chat_template import ChatFormat, ChatTemplate
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.errors import InputError
from trainshed.formats import hugging_face, openai_gpt, peft
from trainshed.formats.dtypes import converted
from trainshed.formats.gpt import GptWeights
from trainshed.formats.saved_model import write_language_model
from trainshed.jobs.common.text.pretrained import GptOptions, Pretrained
from trainshed.jobs.common.text.tuning import tuned_parameters
from trainshed.jobs.common.text.writer import Writer
from trainshed.nn.decoding.network import Blueprint
from trainshed.nn.decoding.on_host import HostNetwork
from trainshed.nn.decoding.twin import TwinNetwork
from trainshed.nn.gpt import GptNetwork
from trainshed.nn.initializers import normal
from trainshed.nn.llama import LlamaNetwork
from trainshed.nn.transformer import Transformer

FAMILIES: dict[str, type[Transformer]] = {  # by --arch
    "gpt": GptNetwork,
    "llama": LlamaNetwork,
}


class GptJob(Generic[GptOptions]):
    """A subclass reads its data first, and adds batches, a loss and scores."""

    def __init__(
        self,
        options: GptOptions,
        pretrained: Pretrained[GptOptions],
        tokenizer: Tokenizer,
        specials: tuple[str, ...],  # the tokens that follow the tokenizer's; "start" is the first
        outputs: Sequence[str] = (),  # of the task's head, if there is one
        chat: ChatFormat | None = None,
        inherited: Sequence[int] = (),  # the columns of the parent's head that it starts from
    ):
        self.options, self._pretrained, parent = options, pretrained, pretrained.parent
        self.tokenizer, self.chat = tokenizer, chat or parent.chat
        self._specials, self._head_outputs, self._inherited = specials, outputs, inherited
        family, tokens = FAMILIES[self.options.arch], tokenizer.size + len(specials)
        self.net = family.of(self.options, tokens, parent.positions, parent.llama)
        self._llama = self.net.shape if isinstance(self.net, LlamaNetwork) else None

    def parameters(self) -> dict[str, Param]:
        """The network's, any adapters and a task's head. `--freeze` and LoRA say which train."""
        net, labels = self.net, self._head_outputs
        head = {HEAD: Param((net.width, len(labels)), normal(0.02))} if labels else {}
        return tuned_parameters(self.options, net, head)

    def initial_values(self) -> Iterator[tuple[str, Array]]:
        o, net, params = self.options, self.net, self.parameters()
        if not o.init or o.n_transfer == -1:
            return
        weights = self._pretrained.take_weights()
        for name in params.keys() & weights.tables:
            yield name, self._token_rows(weights, name)
        if self._inherited:
            yield HEAD, weights.tensors[HEAD][:, self._inherited]
        if POSITIONS in params:
            parts = np.split(weights.tensors[POSITIONS], [net.context])
            yield from zip([POSITIONS, *params.keys() & [LATER_POSITIONS]], parts, strict=False)
        blocks = weights.layers if o.n_transfer is None else o.n_transfer
        taken = net.blocks[:blocks] + [net.final_norm] * (blocks == weights.layers)
        layers = tuple(f"{name}." for name in taken)
        if extra := [n for n in weights.tensors if n.startswith(layers) and n not in params]:
            problem = f"it has {extra[0]}, which is not implemented"
            raise InputError(o.init, problem, "Choose another model")
        for name in params:
            if name.startswith(layers) and not name.endswith(ADAPTER):
                if name not in weights.tensors:
                    raise InputError(o.init, f"it lacks {name}", "Copy the weights again")
                yield name, weights.tensors[name]

    def _token_rows(self, weights: GptWeights, name: str) -> Array:
        parent, specials, rows = self._pretrained.parent, self._specials, self.net.vocabulary
        table, size = weights.tensors[name], parent.tokens or weights.tokenizer.size
        if rows == size or (rows == len(table) and not specials):
            return table[:rows]
        new = specials or ("end",) * (rows - size)  # of a reply
        if specials and (weights.llama or self.options.lora_rank):
            # These have no room to learn a token from nothing, and the parent knows its own.
            spare = table[[parent.stand_ins[special] for special in specials]]
        else:
            # GPT-2's logits lie far below zero, where rows drawn around zero would always win.
            random = generator(self.options.seed, "specials")
            noise = normal(0.02)(random, (len(new), weights.width))
            spare = np.asarray(table[:size], np.float32).mean(axis=0, dtype=np.float64) + noise
        padding = table[size + len(new) : rows]
        return np.vstack([weights.token_rows(name, new, spare, size), padding], dtype=np.float32)

    def export(self, model: Model, folder: Path) -> None:
        self._described.describe(folder)
        lineage.export(self._pretrained.workspace, folder)

    def conversions(self) -> dict[str, Callable[[Model, Path], None]]:
        o, net, labels = self.options, self.net, self._head_outputs

        def transformers(model: Model, folder: Path) -> None:
            dtype = o.export_dtype or self._pretrained.dtype()
            weights = converted(self._weights(model).merged(), dtype)
            hugging_face.write_folder(folder / "transformers", weights, net.dropout, labels)

        def adapters(model: Model, folder: Path) -> None:
            peft.write_folder(folder / "peft", self._weights(model), self._pretrained.origin())

        def gguf(model: Model, folder: Path) -> None:
            from trainshed.formats import gguf_files  # slow to import

            gguf_files.write_folder(folder / "gguf", self._weights(model).merged())

        def joblib(model: Model, folder: Path) -> None:
            path = folder / ("best_params.jl" if labels else "model_lm.params")
            openai_gpt.write_list(path, self._weights(model).merged(), net.context)

        def logits(params: Tensors, tokens: Tensor) -> Tensor:
            return net.logits(params, net.hidden(params, tokens))

        def saved_model(model: Model, folder: Path) -> None:
            write_language_model(folder, model, self.parameters(), logits, net.context)

        offered = {
            "transformers": transformers,
            "peft": adapters if o.lora_rank and o.init and o.n_transfer is None else None,
            "gguf": None if labels else gguf,
            "joblib": joblib if isinstance(net, GptNetwork) else None,
            "savedmodel": saved_model,
        }
        return {name: write for name, write in offered.items() if write}

    @cached_property
    def _described(self) -> GptWeights:
        """All but the tensors."""
        return GptWeights(
            {},
            self.tokenizer,
            self.net.heads,
            self.options.activation,
            self._specials,
            self._llama,
            self.chat,
            self.net.lora_scale,
            self.net.positions,
        )

    def _weights(self, model: Model) -> GptWeights:
        tensors = {name: model.read(name) for name in self.parameters()}
        end = ChatTemplate(self.chat, self.tokenizer).end_of_turn() if self.chat.template else None
        return replace(self._described, tensors=tensors, end_of_turn=end)

    def writer(self, model: Model) -> Writer:
        """With the weights that `model` has now."""
        o, net = self.options, self.net
        shape = net.layers, net.heads, net.width, o.activation, o.norm == "pre"
        blueprint = Blueprint(*shape, self._llama, net.lora_scale)
        stored = ((name, model.read(name).astype(p.dtype)) for name, p in self.parameters().items())
        network = (
            HostNetwork(blueprint, stored) if model.uses_kernels else TwinNetwork(blueprint, model)
        )
        return Writer(network, self._described, net.context)

    def sample(self, model: Model, request: SampleOptions) -> str:
        return self.writer(model).sample(request)
