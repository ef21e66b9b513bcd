"""GGUF files for llama.cpp, in float16 and Q8_0, with the tokenizer and chat template inside."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import MODEL_ARCH, GGMLQuantizationType, LlamaFileType, TokenType
from tokenizers import pre_tokenizers

from trainshed.contract import Array
from trainshed.contract.architecture import POSITIONS
from trainshed.data.text.rotary import frequency_divisors
from trainshed.data.text.tokenizer import QWEN_WORD
from trainshed.errors import UsageError
from trainshed.formats.gpt import GptWeights
from trainshed.formats.hugging_face import outer_name
from trainshed.formats.hugging_face_tokenizer import Published

_FILES = {
    "model-f16.gguf": (LlamaFileType.MOSTLY_F16, GGMLQuantizationType.F16),
    "model-q8_0.gguf": (LlamaFileType.MOSTLY_Q8_0, GGMLQuantizationType.Q8_0),
}
_ARCHITECTURES = {"qwen2": MODEL_ARCH.QWEN2, "qwen3": MODEL_ARCH.QWEN3}
_CUTTERS = {  # the steps of a byte-level pre-tokenizer, and llama.cpp's name for them
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (QWEN_WORD.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), "bytes"): "llama-bpe",
    (QWEN_WORD, "bytes"): "qwen2",
}


def write_folder(folder: Path, weights: GptWeights) -> None:
    architecture = _architecture(weights)
    vocabulary = _Vocabulary(Published.of(weights), len(weights.token_table))
    folder.mkdir()
    for name, (file_type, wanted) in _FILES.items():
        writer = gguf.GGUFWriter(folder / name, gguf.MODEL_ARCH_NAMES[architecture])
        writer.add_file_type(file_type)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _write_shape(writer, weights)
        vocabulary.write(writer)
        for tensor, values in _tensors(weights, architecture):
            kind = wanted
            if values.ndim == 1 or tensor.startswith("position_embd"):
                kind = GGMLQuantizationType.F32
            elif values.shape[1] % gguf.GGML_QUANT_SIZES[kind][0]:  # rows of no whole blocks
                kind = GGMLQuantizationType.F16
            plain = np.ascontiguousarray(values, np.float32)
            writer.add_tensor(tensor, gguf.quantize(plain, kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _architecture(weights: GptWeights) -> MODEL_ARCH:
    if llama := weights.llama:
        if not (llama.rope_scaling and llama.model_type in _ARCHITECTURES):
            return _ARCHITECTURES.get(llama.model_type, MODEL_ARCH.LLAMA)
    elif weights.pre_norm and weights.activation == "gelu":
        return MODEL_ARCH.GPT2
    raise UsageError(
        "llama.cpp has no network like this run's. It runs --arch llama, and --arch gpt with "
        "--norm pre and --activation gelu. Use --format transformers."
    )


def _write_shape(writer: gguf.GGUFWriter, weights: GptWeights) -> None:
    llama = weights.llama
    writer.add_block_count(weights.layers)
    writer.add_embedding_length(weights.width)
    writer.add_head_count(weights.heads)
    # Its Llama has no sliding window, which makes no difference to a text that fits in one.
    writer.add_context_length(min(weights.positions, (llama and llama.window) or weights.positions))
    writer.add_feed_forward_length(llama.mlp_width if llama else 4 * weights.width)
    if not llama:
        writer.add_layer_norm_eps(1e-5)
        return
    writer.add_head_count_kv(llama.kv_heads)
    writer.add_key_length(llama.head_size)
    writer.add_value_length(llama.head_size)
    writer.add_rope_dimension_count(llama.head_size)
    writer.add_rope_freq_base(llama.rope_base)
    writer.add_layer_norm_rms_eps(llama.epsilon)


def _tensors(weights: GptWeights, architecture: MODEL_ARCH) -> Iterator[tuple[str, Array]]:
    names, llama = gguf.get_tensor_name_map(architecture, weights.layers), weights.llama
    if llama and llama.rope_scaling:
        yield "rope_freqs.weight", frequency_divisors(llama)
    for name, values in weights.tensors.items():
        if values.ndim == 2 and name not in (*weights.tables, POSITIONS):
            values = values.T
        if (
            llama
            and architecture is MODEL_ARCH.LLAMA
            and (".q_proj." in name or ".k_proj." in name)
        ):
            halves = values.reshape(-1, 2, llama.head_size // 2, weights.width)
            values = halves.swapaxes(1, 2).reshape(values.shape)  # it pairs neighbours
        yield str(names.get_name(outer_name(weights, name), (".weight", ".bias"))), values


class _Vocabulary:
    """A tokenizer in llama.cpp's terms, which has its own code for each way of cutting text.

    That is byte-level BPE, SentencePiece's BPE, or characters. Any other is refused.
    """

    def __init__(self, tokenizer: Published, rows: int):
        self._tokenizer, spec = tokenizer, json.loads(tokenizer.inner.to_str())
        self._model, self._added = spec["model"], {t["id"]: t for t in spec["added_tokens"]}
        self._tokens = [tokenizer.inner.id_to_token(id_) for id_ in range(rows)]
        is_bpe, steps = self._model["type"] == "BPE", tuple(_steps(spec["pre_tokenizer"]))
        self._is_pieces = is_bpe and self._model["byte_fallback"]
        self._is_characters = is_bpe and not (steps or self._model["merges"] or spec["normalizer"])
        self._cutter = "gpt-2" if self._is_characters else _CUTTERS.get(steps) if is_bpe else None
        if not (self._is_pieces or self._cutter):
            raise UsageError(
                "llama.cpp cannot cut text as this run's tokenizer does. It takes --tokenizer bpe "
                "and char, and those of GPT-2, Llama, Mistral 7B, Qwen and SmolLM. Use --format "
                "transformers."
            )
        if not tokenizer.ends:
            raise UsageError(
                "llama.cpp needs an end token, and this run's tokenizer has none and no row to "
                "spare for one. Use --format transformers."
            )

    def write(self, writer: gguf.GGUFWriter) -> None:
        kinds = [self._kind(id_, token) for id_, token in enumerate(self._tokens)]
        tokens = [token or f"[PAD{id_}]" for id_, token in enumerate(self._tokens)]
        merges = [tuple(pair) for pair in self._model["merges"]]
        inner = self._tokenizer.inner
        if self._is_pieces:  # the pair that makes the token of the highest score merges first
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
            writer.add_tokenizer_model("llama")
            writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
            writer.add_add_space_prefix(
                inner.encode("a", add_special_tokens=False).tokens[0][0] == "▁"
            )
        else:
            if self._is_characters:
                tokens, merges = _as_bytes(tokens, kinds)
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(str(self._cutter))
            writer.add_token_merges([" ".join(pair) for pair in merges] or ["<none> <none>"])
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        ends, opening = self._tokenizer.ends, inner.encode("").ids
        # Left out, the first and the start would be llama.cpp's defaults: ordinary tokens here.
        slots = writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id
        for add, end in zip(slots, ends, strict=False):
            add(end)
        starts = *opening, self._tokenizer.ids["bos_token_id"], ends[0]
        writer.add_bos_token_id(next(id_ for id_ in starts if id_ is not None))
        writer.add_add_bos_token(bool(opening))
        if templates := self._tokenizer.chat.named_templates():
            writer.add_chat_template(templates)

    def _kind(self, id_: int, token: str | None) -> TokenType:
        if token is None:
            return TokenType.UNUSED
        if token == self._model["unk_token"] and id_ not in self._tokenizer.ends:
            return TokenType.UNKNOWN
        if id_ in self._added:
            return TokenType.CONTROL if self._added[id_]["special"] else TokenType.USER_DEFINED
        is_byte = self._is_pieces and len(token) == 6 and token.startswith("<0x")
        return TokenType.BYTE if is_byte else TokenType.NORMAL


def _steps(step: dict[str, Any] | None) -> list[str]:
    match step:
        case None:
            return []
        case {"type": "Sequence", "pretokenizers": steps}:
            return [name for one in steps for name in _steps(one)]
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": cuts}:
            return ["words" if cuts else "bytes"]
        case {"type": "Digits", "individual_digits": True}:
            return ["digits"]
        case {"type": "Split", "pattern": {"Regex": pattern}}:
            return [pattern]
    return ["other"]


def _as_bytes(tokens: list[str], kinds: list[TokenType]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Characters, as a byte-level vocabulary that merges each one's bytes and nothing else."""
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    is_plain = [kind is TokenType.NORMAL for kind in kinds]
    spelled = [spell(t)[0][0] if plain else t for t, plain in zip(tokens, is_plain, strict=True)]
    plain = (token for token, wanted in zip(spelled, is_plain, strict=True) if wanted)
    return spelled, list(dict.fromkeys((t[:n], t[n]) for t in plain for n in range(1, len(t))))
