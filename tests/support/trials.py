"""Every registered job's trials, as pytest parameters."""

import pytest

from trainshed.jobs import all_jobs


def trials(is_quick):
    """Those for which `is_quick(spec, position)` is false run only under `scripts/test --all`."""
    return [
        pytest.param(
            spec,
            trial,
            id=f"{spec.name}/{trial.name}",
            marks=[] if is_quick(spec, position) else [pytest.mark.thorough],
        )
        for spec in all_jobs()
        for position, trial in enumerate(spec.trials)
    ]


def on_clusters():
    """Each job's first trial, and DPO. All are thorough."""
    found = trials(lambda *_: False)
    return [p for p in found if p.values[1] is p.values[0].trials[0] or p.id == "gpt-lm/dpo"]
