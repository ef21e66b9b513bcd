"""The shape of a transformer, as the network and the readers and writers of its files know it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainshed.contract.job import Array

GPT_TOKENS, POSITIONS, LATER_POSITIONS = "wte.weight", "wpe.weight", "wpe.later"
LLAMA_TOKENS, LM_HEAD = "embed_tokens.weight", "lm_head.weight"
HEAD = "score.weight"  # a task's
BERT_TOKENS, POOLER, CLASSIFIER = "embeddings.word_embeddings.weight", "pooler.dense", "classifier"
BERT_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
ADAPTER = ("lora_A.weight", "lora_B.weight")  # of a layer: [inputs, rank] and [rank, outputs]


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's, under Hugging Face's names. It slows the rotations that outlasted its context."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def divisors(self, frequencies: Array) -> Array:
        turns = self.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        kept = np.clip(kept, 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / self.factor))


@dataclass(frozen=True)
class Llama:
    """What a model of Llama's family has beyond its layers, heads and width."""

    kv_heads: int
    head_size: int
    mlp_width: int
    positions: int
    model_type: str = "llama"  # qwen2 has biases on queries, keys and values; qwen3 normalises them
    tied: bool = False
    epsilon: float = 1e-5
    rope_base: float = 10_000.0
    rope_scaling: RopeScaling | None = None
    window: int | None = None  # tokens that each one sees, itself included
    rows: int = 0  # of the token table, where that is padded past the tokenizer's

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Llama":
        scaling = record["rope_scaling"] and RopeScaling(**record["rope_scaling"])
        return replace(cls(**record), rope_scaling=scaling)

    @property
    def has_qkv_bias(self) -> bool:
        return self.model_type == "qwen2"

    @property
    def has_qk_norm(self) -> bool:
        return self.model_type == "qwen3"


@dataclass(frozen=True)
class Bert:
    """A model of BERT's family. Its types differ in their files, and where positions start."""

    model_type: str  # bert, distilbert, roberta or xlm-roberta
    layers: int
    heads: int
    width: int
    mlp_width: int
    tokens: int  # rows of the token table
    position_rows: int
    types: int  # of tokens: those of a pair's first text, and of its second. DistilBERT has none
    epsilon: float
    padding: int  # the token

    @property
    def first_position(self) -> int:
        return self.padding + 1 if "roberta" in self.model_type else 0

    @property
    def positions(self) -> int:
        return self.position_rows - self.first_position
