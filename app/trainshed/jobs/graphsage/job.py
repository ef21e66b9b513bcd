from trainshed.contract import Workspace
from trainshed.contract.options import flag
from trainshed.errors import UsageError
from trainshed.jobs.graphsage.options import GraphsageOptions
from trainshed.jobs.graphsage.supervised import SupervisedSage
from trainshed.jobs.graphsage.unsupervised import UnsupervisedSage

_FOR_LINKS = (
    "hold_out",
    "test",
    "by_time",
    "negatives",
    "shared_negatives",
    "loss",
    "context_encoder",
)


def graphsage(options: GraphsageOptions, workspace: Workspace) -> SupervisedSage | UnsupervisedSage:
    """The mode is recorded, so that labels given later, to score by, do not change it."""
    has_labels = options.labels is not None or options.label_slot is not None
    if "unsupervised" in workspace.unset:
        options = options.replace(unsupervised=not has_labels)
    if options.unsupervised:
        if options.split or options.valid_types:
            raise UsageError("--split and --valid-types are for training on --labels.")
        if "hold_out" in workspace.unset and not options.test:
            options = options.replace(hold_out=0.1)
        return UnsupervisedSage(options, workspace)
    if not has_labels:
        raise UsageError("--no-unsupervised needs --labels or --label-slot.")
    for name in _FOR_LINKS:
        if getattr(options, name) != GraphsageOptions.model_fields[name].default:
            raise UsageError(f"{flag(name)} is for training on links. Add --unsupervised.")
    return SupervisedSage(options, workspace)
