"""A job from scratch: a network with one hidden layer, on a CSV whose last column is the class.

trainshed train examples/own_job.py --data example --out runs/own
"""

from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import trainshed as ts
from trainshed.nn.dropout import dropout
from trainshed.nn.initializers import glorot


class Options(ts.Options):
    features: int = ts.option(64, "Columns before the class.", ge=1)
    classes: int = ts.option(10, "Classes, numbered from 0.", ge=2)
    hidden: int = ts.option(64, "Width of the hidden layer.", ge=1)


class Classifier:
    def __init__(self, options: Options, workspace: ts.Workspace):
        self.options = options

    @cached_property
    def table(self) -> ts.Array:  # read on first use, so that a run exports without its data
        return np.loadtxt(self.options.data[0], np.float32, delimiter=",")

    def parameters(self) -> dict[str, ts.Param]:
        o = self.options
        shapes = {"hidden": (o.features, o.hidden), "output": (o.hidden, o.classes)}
        return {name: ts.Param(shape, glorot) for name, shape in shapes.items()}

    def epoch_size(self) -> int:
        return len(self.table) * 4 // 5  # the rest is for validation

    def batch(self, step: int, shard: int) -> ts.Batch:
        rows = ts.Epochs(self.epoch_size(), self.options).examples(step, shard)
        return {"rows": self.table[rows], "mask": (rows != ts.PADDING).astype(np.float32)}

    def logits(self, params: ts.Tensors, batch: ts.Tensors, key: ts.Tensor = None) -> ts.Tensors:
        hidden = tf.nn.relu(batch["rows"][:, :-1] @ params["hidden"])
        return {"logits": dropout(hidden, 0.2, key, "hidden") @ params["output"]}

    def loss(self, params: ts.Tensors, batch: ts.Tensors, key: ts.Tensor) -> ts.Terms:
        labels, logits = tf.cast(batch["rows"][:, -1], tf.int32), self.logits(params, batch, key)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits["logits"])
        mask = batch["mask"]
        return {"loss": ts.Term(total=tf.reduce_sum(losses * mask), weight=tf.reduce_sum(mask))}

    def evaluate(self, model: ts.Model) -> dict[str, float]:
        rows = self.table[self.epoch_size() :]
        [outputs] = model.run(self.logits, [{"rows": rows}])
        return {"val_accuracy": np.mean(outputs["logits"].argmax(axis=1) == rows[:, -1])}


def write_digits(folder: Path) -> dict[str, str]:
    pixels, labels = load_digits(return_X_y=True)
    np.savetxt(folder / "digits.csv", np.c_[pixels / 16, labels], "%g", ",")
    return {"data": str(folder / "digits.csv")}


SPEC = ts.JobSpec(
    name="classifier",
    summary="A small network on a table of numbers.",
    job_class=Classifier,
    options=Options,
    defaults={"epochs": 10, "lr": 0.01},
    example=ts.Example(write_digits),
    trials=(ts.Trial("short", {"epochs": 2.5}, "val_accuracy", gain=0.5),),
)
