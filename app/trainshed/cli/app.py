"""The list of commands."""

from typing import Annotated, Any

import typer

import trainshed
from trainshed.cli import (
    doctor,
    inference,
    inspection,
    manifests,
    search,
    status,
    sweep,
    train,
    verify,
)
from trainshed.cli.completion import OpenEnded
from trainshed.cli.flags import OPEN_ENDED

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
_OWN_FLAGS: dict[str, Any] = {
    "context_settings": OPEN_ENDED,
    "add_help_option": False,
    "cls": OpenEnded,
}


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"trainshed {trainshed.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train language models and graph embeddings. The same run gives the same bytes."""


app.command()(status.jobs)
app.command(**_OWN_FLAGS)(inspection.inspect)
app.command(**_OWN_FLAGS)(train.train)
app.command(**_OWN_FLAGS)(train.resume)
app.command("set")(status.set_)
app.command()(status.status)
app.command(**_OWN_FLAGS)(sweep.sweep)
app.command()(status.report)
app.command(**_OWN_FLAGS)(verify.verify)
app.command()(status.diff)
app.command(**_OWN_FLAGS)(verify.check)
app.command("eval", **_OWN_FLAGS)(inference.eval_)
app.command()(inference.export)
app.command(**_OWN_FLAGS)(inference.sample)
app.command(**_OWN_FLAGS)(inference.predict)
app.command(**_OWN_FLAGS)(inference.chat)
app.command("neighbors")(search.neighbors)
app.command("recommend")(search.recommend)
app.command(**_OWN_FLAGS)(train.serve)
app.command(**_OWN_FLAGS)(manifests.manifests)
app.command()(doctor.doctor)
