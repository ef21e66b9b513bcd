from typing import Literal, Self

from pydantic import field_validator, model_validator

from trainshed.contract import Example, JobSpec, Role, Trial, option
from trainshed.contract.file_options import NodePredictOptions
from trainshed.contract.graph_options import GraphFormat, type_numbers
from trainshed.jobs.common.graph.label_options import LabelOptions
from trainshed.jobs.common.graph.sage_options import SageOptions


class GraphsageOptions(SageOptions, LabelOptions):
    updates_gently = True  # each step moves every node's vector

    task: Literal["classes", "regression"] | None = option(
        None, "What to learn from labels. Default: what they hold."
    )
    unsupervised: bool = option(
        False, "Learn from edges; labels only score the vectors. The default without labels."
    )
    feature_slot: int | None = option(None, "The Euler float slot that holds features.", ge=0)
    label_slot: int | None = option(None, "The Euler float slot that holds labels.", ge=0)
    valid_types: str | None = option(
        None, "Euler node types to validate on. Nodes of neither these nor node-types are tested."
    )

    @field_validator("valid_types")
    @classmethod
    def _numbers(cls, value: str | None) -> str | None:
        type_numbers(value)
        return value

    @model_validator(mode="after")
    def _each_from_one_place(self) -> Self:
        if self.features and self.feature_slot is not None:
            raise ValueError("Give --features or --feature-slot, not both")
        if self.label_slot is not None and self.label_slot == self.feature_slot:
            raise ValueError("--label-slot and --feature-slot name the same slot")
        if self.valid_types and (self.split or not self.node_types):
            raise ValueError("--valid-types goes with --node-types, and in place of --split")
        if self.unsupervised and (self.task or self.blend):
            raise ValueError("--task and --blend are for training on --labels")
        return self

    @property
    def learns_labels(self) -> bool:
        return not self.unsupervised


class SagePredictOptions(NodePredictOptions):
    data: str = option(..., "Edges of the nodes to predict for, or only their ids.", Role.INPUT)
    features: str | None = option(None, "Features of the new nodes.", Role.INPUT)
    format: GraphFormat = option("auto", "The layout of the graph's file.")
    alone: bool = option(False, "The file is another graph: do not join it to the run's.")
    vectors: bool = option(False, "Write vectors, even if the run has classes.")


_EULER = {
    "dim": 256,
    "batch_size": 512,
    "epochs": 20,
    "schedule": "constant",
    "dropout": 0,
    "weight_decay": 0,
    "blend": False,
}
_PPI = {"label_slot": 0, "feature_slot": 1, "node_types": 0, "valid_types": 1, "edge_types": 0}
_SMALL = {"dim": 16, "fanouts": "3,2", "dropout": 0.1, "batch_size": 90, "lr": 0.02, "epochs": 2.5}
_LABELS = _SMALL | {"select_every": "1epochs"}

SPEC = JobSpec(
    name="graphsage",
    summary="Node classes or vectors from sampled neighbourhoods, for unseen nodes too.",
    job_class="trainshed.jobs.graphsage.job:graphsage",
    inspector="trainshed.jobs.graphsage.inspection:inspect",
    options=GraphsageOptions,
    defaults={
        "batch_size": 256,
        "epochs": 10,
        "lr": 0.01,
        "schedule": "linear",
        "dropout": 0.2,
        "steady": True,
    },
    presets={
        "plain": {"blend": False, "steady": False},
        "euler": _EULER,
        "euler-ppi": _EULER | _PPI,
        "euler-unsupervised": _EULER
        | {"unsupervised": True, "context_encoder": True, "loss": "sigmoid", "lr": 0.001},
    },
    example=Example("trainshed.jobs.graphsage.example:digits_for_either_mode"),
    scored_input="labels",
    predict_options=SagePredictOptions,
    trials=(
        Trial("mean", _LABELS, "val_accuracy", 0.5),
        Trial("gcn-ids", _LABELS | {"aggregator": "gcn", "id_dim": 8}, "val_accuracy", 0.5),
        Trial("maxpool", _LABELS | {"aggregator": "maxpool", "concat": False}, "val_accuracy", 0.5),
        Trial(
            "unsupervised",
            _SMALL | {"unsupervised": True, "aggregator": "meanpool", "batch_size": 126},
            "mrr",
            0.2,
        ),
    ),
)
