"""A tokenizer in llama.cpp's terms. That has its own code for each way of cutting text."""

import json
from typing import Any

import gguf
from gguf import TokenType
from tokenizers import pre_tokenizers

from trainshed.errors import UsageError
from trainshed.formats.hugging_face_tokenizer import Published

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_THE_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_CUTTERS = {  # the steps of a byte-level pre-tokenizer, and llama.cpp's name for them
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_CONTRACTIONS + r"\p{N}{1,3}" + _THE_REST, "bytes"): "llama-bpe",
    (_CONTRACTIONS + r"\p{N}" + _THE_REST, "bytes"): "qwen2",
}


class Vocabulary:
    """Byte-level BPE, SentencePiece's BPE, or characters. It refuses any other."""

    def __init__(self, tokenizer: Published, rows: int, end_of_turn: int | None):
        self._end_of_turn = end_of_turn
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
        ids, opening = self._tokenizer.ids, inner.encode("").ids
        # Left out, these would be llama.cpp's defaults, which are ordinary tokens here.
        unknown = inner.token_to_id(self._model["unk_token"] or "")
        end = _first_known(self._end_of_turn, ids["eos_token_id"], unknown, 0)
        writer.add_eos_token_id(end)
        writer.add_bos_token_id(_first_known(*opening, ids["bos_token_id"], end))
        writer.add_add_bos_token(bool(opening))
        if self._tokenizer.template:
            writer.add_chat_template(self._tokenizer.template)

    def _kind(self, id_: int, token: str | None) -> TokenType:
        if token is None:
            return TokenType.UNUSED
        if token == self._model["unk_token"]:
            return TokenType.UNKNOWN
        if id_ in self._added:
            return TokenType.CONTROL if self._added[id_]["special"] else TokenType.USER_DEFINED
        is_byte = self._is_pieces and len(token) == 6 and token.startswith("<0x")
        return TokenType.BYTE if is_byte else TokenType.NORMAL


def _first_known(*ids: int | None) -> int:
    return next(id_ for id_ in ids if id_ is not None)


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
