"""A model folder's tokenizer, its special tokens and its chat template."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from trainshed import files
from trainshed.contract.architecture import HEAD
from trainshed.data.readers.text_files import read_text
from trainshed.data.text.chat_template import ChatFormat
from trainshed.data.text.tokenizer import FILE, Tokenizer
from trainshed.formats.gpt import SPECIALS, GptWeights, read_object

SETTINGS_FILE, TEMPLATE_FILE = "tokenizer_config.json", "chat_template.jinja"
ROLES_FILE = "special_tokens_map.json"
_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
_SPELLED = {name: f"<|{name}|>" for name in SPECIALS}


def read_chat_format(folder: Path, tokenizer: Tokenizer, config: Mapping[str, Any]) -> ChatFormat:
    """`config` is the model's, which has the ids of tokens that the tokenizer's files leave out."""
    settings: dict[str, Any] = {}
    for path in filter(Path.exists, (folder / ROLES_FILE, folder / SETTINGS_FILE)):
        settings |= read_object(path)
    tokens = {}
    for role in _ROLES:
        match settings.get(role, config.get(f"{role}_id")):
            case str(token) | {"content": str(token)} if token in tokenizer.specials:
                tokens[role] = token
            case int(id_) if id_ in tokenizer.specials.values():
                tokens[role] = tokenizer.inner.id_to_token(id_)
    template = settings.get("chat_template")
    if (folder / TEMPLATE_FILE).exists():
        template = read_text(folder / TEMPLATE_FILE)
    elif isinstance(template, list):
        named = (one for one in template if isinstance(one, dict) and one.get("name") == "default")
        template = next(named, {}).get("template")
    return ChatFormat(template if isinstance(template, str) else None, tokens)


def without_specials(tokenizer: Tokenizer) -> tuple[Tokenizer, tuple[str, ...]]:
    """Undoes `Published`, for a folder that Trainshed wrote."""
    spec = json.loads(tokenizer.inner.to_str())
    names = {spelled: name for name, spelled in _SPELLED.items()}
    added = spec["added_tokens"]
    specials = tuple(names[token["content"]] for token in added if token["content"] in names)
    if not specials:
        return tokenizer, ()
    spec["added_tokens"] = [token for token in added if token["content"] not in names]
    spec["post_processor"] = None
    return Tokenizer(tokenizers.Tokenizer.from_str(json.dumps(spec))), specials


@dataclass(frozen=True)
class Published:
    """A tokenizer that frames a text as training did."""

    inner: tokenizers.Tokenizer
    roles: dict[str, str]
    template: str | None
    positions: int

    @classmethod
    def of(cls, weights: GptWeights, stand_ins: Mapping[str, int] | None = None) -> "Published":
        """`stand_ins` are a parent's ids for the specials, for a model that keeps its table."""
        inner, size = (
            tokenizers.Tokenizer.from_str(weights.tokenizer.inner.to_str()),
            weights.tokenizer.size,
        )
        ids = dict(stand_ins or {name: size + n for n, name in enumerate(weights.specials)})
        inner.add_special_tokens(
            [_SPELLED[n] for n in sorted(ids, key=ids.__getitem__) if ids[n] >= size]
        )
        roles = dict.fromkeys(["bos_token", "eos_token", "pad_token"], "<|endoftext|>")
        roles |= weights.chat.tokens
        if ids:
            start, delimiter, classify = _SPELLED.values()
            end = classify if HEAD in weights.tensors else ""  # a prompt is left open
            inner.post_processor = tokenizers.processors.TemplateProcessing(
                single=f"{start} $A {end}".split(),
                pair=f"{start} $A {delimiter if 'delimiter' in ids else ''} $B {end}".split(),
                special_tokens=[(_SPELLED[name], id_) for name, id_ in ids.items()],
            )
            if inner.token_to_id(start) is not None:
                # transformers classifies at the last token that is not padding, so start can pad.
                roles = {"bos_token": start, "eos_token": classify, "pad_token": start}
        known = {role: t for role, t in roles.items() if inner.token_to_id(t) is not None}
        return cls(inner, known, weights.chat.template, weights.positions)

    @property
    def ids(self) -> dict[str, int | None]:
        """As a model's config holds them."""
        token_id = self.inner.token_to_id
        return {f"{r}_id": token_id(self.roles[r]) if r in self.roles else None for r in _ROLES[:3]}

    def save(self, folder: Path) -> None:
        self.inner.save(str(folder / FILE))
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": self.positions,
            "model_input_names": ["input_ids", "attention_mask"],
            **self.roles,
        }
        chat = {"chat_template": self.template, "clean_up_tokenization_spaces": False}
        files.write_json(folder / SETTINGS_FILE, settings | (chat if self.template else {}))
