"""Direct preference optimisation (Rafailov et al. 2023), against a run's first weights.

A reply's reward is `beta` times the log of how much likelier it has become. The reference's
log-probabilities are found once and kept with the run, so no second model is held in training.
"""

from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file, save

from trainshed.activity import doing
from trainshed.contract import (
    Array,
    Baseline,
    Batch,
    Forward,
    Model,
    Tensor,
    Tensors,
    Term,
    Terms,
    Workspace,
)
from trainshed.contract.architecture import ADAPTER
from trainshed.contract.precision import products_in
from trainshed.data.epochs import PADDING, in_order
from trainshed.data.text.paired_rows import PairedRows
from trainshed.jobs.gpt_lm import start
from trainshed.jobs.gpt_lm.job import GptLm
from trainshed.jobs.gpt_lm.options import GptLmOptions
from trainshed.nn.skipgram import softplus
from trainshed.nn.softmax import token_losses
from trainshed.scoring.preferences import ACCURACY, preference_baselines, preference_scores

_REFERENCE_FILE = "reference.safetensors"
_SCORED_TOKENS = 1024  # in each batch of an evaluation


def job_for(options: GptLmOptions, workspace: Workspace) -> GptLm:
    has_pairs = start.with_kind_of_data(options, workspace).preferences
    return (GptDpo if has_pairs else GptLm)(options, workspace)


class GptDpo(GptLm):
    """`eval` may give it plain conversations, which it scores as `GptLm` does."""

    def __init__(self, options: GptLmOptions, workspace: Workspace):
        super().__init__(options, workspace)
        self._workspace = workspace
        kept = workspace.assets / _REFERENCE_FILE
        self._references: dict[str, Array] = load_file(kept) if kept.exists() else {}

    @cached_property
    def _train(self) -> PairedRows:
        assert isinstance(self.corpus.train, PairedRows)
        return self.corpus.train

    def before_training(self, model: Model) -> None:
        @doing("Scoring the replies with the reference")
        def write(path: Path) -> None:
            self._references["train"] = _of_each_pair(model, self._as_in_training, self._train)
            if isinstance(valid := self.corpus.valid, PairedRows):
                self._references[valid.sha256] = _of_each_pair(model, self._scored, valid)
            path.write_bytes(save(self._references))

        self._workspace.asset(_REFERENCE_FILE, write)

    def batch(self, step: int, shard: int) -> Batch:
        batch = self.corpus.batch(step, shard)
        if self._workspace.is_new and not self._references:  # the step is only being traced
            return batch | {"reference": np.zeros((*batch["pairs"].shape, 2), np.float32)}
        return batch | {"reference": self._references["train"][batch["pairs"]]}

    def loss(self, params: Tensors, batch: Tensors, key: Tensor) -> Terms:
        rewards = self.options.dpo_beta * (self._log_probs(params, batch, key) - batch["reference"])
        margins = rewards[..., 0] - rewards[..., 1]
        is_pair = tf.cast(batch["pairs"] != PADDING, tf.float32)

        def term(each: Tensor, scale: float) -> Term:
            return Term(tf.reduce_sum(is_pair * each), tf.reduce_sum(is_pair), scale)

        return {
            "loss": term(softplus(-margins), 1.0),
            "preference_accuracy": term((tf.sign(margins) + 1) / 2, 0.0),
            "preference_margin": term(margins, 0.0),
        }

    def _log_probs(self, params: Tensors, batch: Tensors, key: Tensor | None) -> Tensor:
        """Of each reply: [rows, pairs, 2]."""
        wanted = batch["mask"] > 0
        hidden = self.net.hidden(params, batch["tokens"], key, batch["positions"], wanted)
        table, shape = params[self.net.output_table], [*batch["pairs"].shape, 2]
        losses = token_losses(hidden, table, batch["targets"], batch["mask"], transposed=True)
        is_own = batch["sides"][:, None] == tf.range(2 * shape[1])[:, None]
        return tf.reshape(-tf.reduce_sum(tf.where(is_own, losses[:, None], 0.0), 2), shape)

    def _scored(self, params: Tensors, batch: Tensors) -> Tensors:
        return {"log_probs": self._log_probs(params, batch, None), "pairs": batch["pairs"]}

    def _without_adapters(self, params: Tensors, batch: Tensors) -> Tensors:
        return self._scored({n: v for n, v in params.items() if not n.endswith(ADAPTER)}, batch)

    @cached_property
    def _as_in_training(self) -> Forward:
        """Or the rounding of `--precision bf16` would pass for a reward."""
        is_rounded = self.options.precision == "bf16"
        return products_in("bf16")(self._scored) if is_rounded else self._scored

    def evaluate(self, model: Model) -> dict[str, float]:
        if not isinstance(valid := self.corpus.valid, PairedRows):
            return super().evaluate(model)
        if valid.sha256 not in self._references:
            self._references[valid.sha256] = (
                _of_each_pair(model, self._without_adapters, valid)
                if self.options.lora_rank
                else _of_each_pair(model.at_start(), self._scored, valid)
            )
        gains = _of_each_pair(model, self._scored, valid) - self._references[valid.sha256]
        rewards = self.options.dpo_beta * gains
        scores = preference_scores(rewards, self._pair_weights(valid))
        if (sources := valid.sources) and sources.total > 1:
            for source in np.unique(sources.numbers).tolist():
                own = preference_scores(rewards[sources.numbers == source])
                scores |= {f"{name}_{source + 1}": own[name] for name in (ACCURACY, "val_loss")}
        return scores

    def _pair_weights(self, rows: PairedRows) -> Array | None:
        """With these, each --data counts in a score as it does in training."""
        if not (rows.sources and self.options.shares):
            return None
        numbers = rows.sources.numbers
        return np.asarray(np.array(self.options.shares)[numbers] / np.bincount(numbers)[numbers])

    def baselines(self) -> dict[str, Baseline]:
        if not isinstance(valid := self.corpus.valid, PairedRows):
            return {}
        return preference_baselines(
            valid.examples.lengths - valid.rejected.lengths, self._pair_weights(valid)
        )


def _of_each_pair(model: Model, forward: Forward, rows: PairedRows) -> Array:
    """The log-probabilities of its two replies."""
    batches = map(rows.batch, in_order(len(rows), _SCORED_TOKENS // (2 * rows.context)))
    found = np.zeros((len(rows.examples), 2), np.float32)
    for outputs in model.run(forward, batches):
        is_pair = outputs["pairs"] != PADDING
        found[outputs["pairs"][is_pair]] = outputs["log_probs"][is_pair]
    return found
