from typing import Any, Literal

from pydantic import field_validator

from trainshed.contract import Example, JobSpec, Trial, option
from trainshed.contract.graph_options import EdgePredictOptions, GraphOptions
from trainshed.data.readers.text_files import split_tag


class LightgcnOptions(GraphOptions):
    cannot_use = ("precision", "features", "split", "meta", "node_types", "edge_types", "directed")
    inherited = ("dim", "layers", "loss")

    layers: int = option(2, "Rounds of averaging over the graph.", ge=0, le=16)
    loss: Literal["softmax", "pairwise"] = option("softmax", "pairwise is the paper's BPR.")
    temperature: float = option(0.22, "Divides the softmax's cosines.", gt=0)
    negatives: int = option(1024, "Items drawn for a shard; its pairs share them.", ge=1, le=65_536)
    penalty: float = option(1e-4, "For pairwise: the weight of a batch's rows' squares.", ge=0)
    valid_share: float = option(0.05, "Share of the pairs that selects the model.", ge=0, lt=1)

    @field_validator("data")
    @classmethod
    def _users_then_items(cls, value: list[str]) -> Any:
        if value == ["example"]:
            return value
        tagged = [path if split_tag(path)[0] else f"user:item={path}" for path in value]
        tag, *others = {split_tag(path)[0] for path in tagged}
        if others or len({*tag.split(":")}) != 2:
            raise ValueError("expected one relation between two types, as in user:item=FILE")
        return tagged


_SMALL = {"dim": 16, "batch_size": 510, "negatives": 32, "epochs": 2.5, "select_every": "1epochs"}

SPEC = JobSpec(
    name="lightgcn",
    summary="Vectors for users and items, to recommend by: LightGCN.",
    job_class="trainshed.jobs.lightgcn.job:Lightgcn",
    inspector="trainshed.jobs.common.inspection:inspect_graph",
    options=LightgcnOptions,
    defaults={
        "dim": 64,
        "lr": 0.05,
        "schedule": "linear",
        "batch_size": 2048,
        "epochs": 50,
        "select_every": "2epochs",
    },
    presets={
        "paper": {
            "loss": "pairwise",
            "layers": 3,
            "negatives": 64,
            "lr": 0.001,
            "schedule": "constant",
            "epochs": 1000,
            "patience": 10,
        }
    },
    example=Example("trainshed.jobs.lightgcn.example:generated_listeners", {"hold_out": 0.1}),
    scored_input="test",
    predict_options=EdgePredictOptions,
    trials=(
        Trial("softmax", _SMALL, "recall_20", 0.05),
        Trial("pairwise", _SMALL | {"loss": "pairwise", "layers": 1}, "recall_20", 0.05),
    ),
)
