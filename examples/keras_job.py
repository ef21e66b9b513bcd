"""A job from a Keras model, on an .npz file that holds `images` of 8 x 8 and their `labels`.

trainshed train examples/keras_job.py --data example --out runs/keras
"""

from pathlib import Path

import keras
import numpy as np

import trainshed as ts
from trainshed.keras import KerasJob


def make_model() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(16, 3, kernel_regularizer=keras.regularizers.L2(1e-4)),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(10),
        ]
    )


def make_job(options: ts.Options, workspace: ts.Workspace) -> KerasJob:
    def read() -> tuple[ts.Array, ts.Array]:
        saved = np.load(options.data[0])
        return saved["images"], saved["labels"]

    return KerasJob(
        options,
        make_model,
        read,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics={"accuracy": keras.metrics.sparse_categorical_accuracy},
    )


def write_digits(folder: Path) -> dict[str, str]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    np.savez(folder / "digits.npz", images=digits.images[..., None] / 16, labels=digits.target)
    return {"data": str(folder / "digits.npz")}


SPEC = ts.JobSpec(
    name="convnet",
    summary="A convolutional network on small images.",
    job_class=make_job,
    defaults={"epochs": 5, "lr": 0.005, "select_every": "1epochs"},
    example=ts.Example(write_digits),
    trials=(ts.Trial("short", {"epochs": 1.5}, "val_accuracy", gain=0.5),),
)
