"""The list of commands."""

from typing import Annotated, Any

import typer

import trainshed
from trainshed.cli import inspecting, proving, sweeping, training, using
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


app.command()(inspecting.jobs)
app.command(**_OWN_FLAGS)(training.train)
app.command(**_OWN_FLAGS)(training.resume)
app.command("set")(inspecting.set_)
app.command()(inspecting.status)
app.command(**_OWN_FLAGS)(sweeping.sweep)
app.command()(inspecting.report)
app.command(**_OWN_FLAGS)(proving.verify)
app.command()(inspecting.diff)
app.command(**_OWN_FLAGS)(proving.check)
app.command("eval", **_OWN_FLAGS)(using.eval_)
app.command()(using.export)
app.command(**_OWN_FLAGS)(using.sample)
app.command(**_OWN_FLAGS)(using.predict)
app.command(**_OWN_FLAGS)(using.chat)
app.command()(using.neighbors)
app.command(**_OWN_FLAGS)(training.serve)
app.command()(inspecting.doctor)
