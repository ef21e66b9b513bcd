import re
from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from trainshed.contract import Example, JobSpec, Trial, option
from trainshed.contract.graph_options import EdgePredictOptions, GraphOptions
from trainshed.data.readers.text_files import split_tag
from trainshed.errors import UsageError


class LightgcnOptions(GraphOptions):
    cannot_use = ("precision", "split", "meta", "node_types", "edge_types", "directed")
    inherited = ("dim", "layers", "loss")
    followed = ("temperature",)

    layers: int = option(2, "Rounds of averaging over the graph.", ge=0, le=16)
    loss: Literal["softmax", "pairwise"] = option("softmax", "pairwise is the paper's BPR.")
    temperature: float = option(
        0.22, "Divides the softmax's cosines. Less by default in a log of many communities.", gt=0
    )
    negatives: int = option(1024, "Items drawn for each group of pairs.", ge=1, le=65_536)
    group_size: int = option(
        2048, "Pairs that share their negatives, in at most 16 groups; 0 is a whole shard.", ge=0
    )
    penalty: float = option(1e-4, "For pairwise: the weight of a batch's rows' squares.", ge=0)
    valid_share: float = option(0.05, "Share of the pairs that selects the model.", ge=0, lt=1)
    rule: bool = option(True, "Add a graph filter's score, with a weight that validation chooses.")
    counts: bool = option(True, "Weigh a pair by its rows, their weights and their events.")
    event_weights: str | None = option(
        None, "As in view=1,buy=5. Default: 4 for a purchase, 2 for a cart or a like, and else 1."
    )
    hold_out_items: float = option(
        0, "Fraction of the items held out whole, to test their attributes.", ge=0, lt=1
    )

    @field_validator("data")
    @classmethod
    def _users_then_items(cls, value: list[str]) -> Any:
        if value == ["example"]:
            return value
        tagged = [path if split_tag(path)[0] else f"user:item={path}" for path in value]
        first, *others = (split_tag(path)[0].split(":") for path in tagged)
        describe = (
            len({*own}) == len(own) == 2 and {*own} & {*first} == {first[-1]}
            for own in others
            if own != first
        )
        if not (len({*first}) == len(first) == 2 and all(describe)):
            raise ValueError(
                "expected two types, as in user:item=FILE, and then any of the items' attributes, "
                "as in item:genre=FILE"
            )
        return tagged

    @field_validator("event_weights")
    @classmethod
    def _names_and_numbers(cls, value: str | None) -> str | None:
        pair = r"[^=,]+= *\d{1,9}(\.\d+)? *"
        if value is not None and not re.fullmatch(f"{pair}(,{pair})*", value):
            raise ValueError("expected events and their weights, such as view=1,buy=5")
        return value

    @model_validator(mode="after")
    def _each_has_what_it_needs(self) -> Self:
        if self.event_weights and not self.counts:
            raise ValueError("--event-weights cannot go with --no-counts")
        if self.hold_out_items and not self.has_attributes:
            raise ValueError("--hold-out-items needs attributes: give --features")
        if self.hold_out_items and self.init:
            raise ValueError("--init has trained on the items, so --hold-out-items cannot test")
        return self

    def require_one_test(self, unset: Collection[str]) -> None:
        super().require_one_test(unset)
        if self.hold_out_items and (self.test or (self.hold_out and "hold_out" not in unset)):
            raise UsageError("--hold-out-items gives the links to score. Leave the other flag out.")

    @property
    def types(self) -> tuple[str, str]:
        """Of the users and of the items."""
        user, item = (split_tag(self.data[0])[0] or "user:item").split(":")
        return user, item

    @property
    def has_attributes(self) -> bool:
        return bool(self.features) or len({split_tag(path)[0] for path in self.data}) > 1

    def of_links(self) -> Self:
        first = split_tag(self.data[0])[0]
        return self.model_copy(update={"data": [p for p in self.data if split_tag(p)[0] == first]})

    def events(self) -> tuple[tuple[str, float], ...] | None:
        pairs = (pair.split("=") for pair in (self.event_weights or "").split(",") if pair)
        return tuple((name, float(weight)) for name, weight in pairs) if self.counts else None


_SMALL = {"dim": 16, "batch_size": 510, "negatives": 32, "epochs": 2.5, "select_every": "1epochs"}

SPEC = JobSpec(
    name="lightgcn",
    summary="Vectors for users and items, to recommend by: LightGCN.",
    job_class="trainshed.jobs.lightgcn.job:Lightgcn",
    inspector="trainshed.jobs.lightgcn.inputs:inspect",
    options=LightgcnOptions,
    defaults={
        "dim": 64,
        "lr": 0.05,
        "schedule": "linear",
        "batch_size": 512,  # or a twentieth of the pairs, if that is more
        "epochs": 50,
        "select_every": "2epochs",
    },
    presets={
        "paper": {
            "loss": "pairwise",
            "layers": 3,
            "rule": False,
            "counts": False,
            "batch_size": 2048,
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
