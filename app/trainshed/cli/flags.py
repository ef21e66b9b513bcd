"""Turns declared options into a Typer command's flags and help."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from trainshed.api import catalog, places
from trainshed.contract import Declared, Interval, JobSpec, Role
from trainshed.contract.options import flag
from trainshed.errors import UsageError, suggestion
from trainshed.runs.folder import RunFolder

OUT_HELP = "A new file to write: TSV, or by its name .csv, .jsonl or .parquet."
OPEN_ENDED = {"allow_extra_args": True, "ignore_unknown_options": True}
"""For a command whose flags depend on its first argument. It hands the rest to `parse_flags`."""


def parse_flags(
    model: type[Declared],
    arguments: Sequence[str],
    command: str,
    about: str,
    *,
    defaults: Mapping[str, Any] | None = None,
    roles: Collection[Role] = tuple(Role),
    extra: Mapping[str, str] | None = None,
    switches: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """The given flags of `roles`, still as text.

    `extra` and `switches` are the command's own flags, with and without a value, and their help.
    """
    parameters = [
        _parameter(name, str, typer.Option(flag(name), help=text, metavar="TEXT"))
        for name, text in (extra or {}).items()
    ]
    for name, text in (switches or {}).items():
        parameters.append(_parameter(name, bool, typer.Option(flag(name), help=text)))
    for name, field in model.model_fields.items():
        if model.role_of(name) in roles:
            default = None if defaults is None else defaults.get(name, field.default)
            parameters.append(_declared(model, name, default))
    known = [flag(parameter.name) for parameter in parameters]

    def collect(_context: typer.Context, **values: Any) -> dict[str, Any]:
        for word in _context.args:
            name = word.partition("=")[0]
            if word.startswith("-"):
                raise UsageError(f"There is no flag {name}.{suggestion(name, known)}")
            raise UsageError(f"{word!r} follows no flag. Quote a value that holds spaces.")
        return {name: value for name, value in values.items() if value not in (None, [])}

    context = inspect.Parameter(
        "_context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context
    )
    collect.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    collect.__annotations__ = {p.name: p.annotation for p in (context, *parameters)}
    app = typer.Typer(add_completion=False, rich_markup_mode="markdown")
    app.command(help=about, context_settings=OPEN_ENDED)(collect)
    words = _with_flag_repeated(arguments, "--data" if _repeats(model, "data") else None)
    given = typer.main.get_command(app).main(words, command, standalone_mode=False)
    if not isinstance(given, dict):  # it showed its help
        raise typer.Exit
    return given


def _repeats(model: type[Declared], name: str) -> bool:
    annotation = model.model_fields[name].annotation if name in model.model_fields else None
    return any(get_origin(kind) is list for kind in (annotation, *get_args(annotation)))


def _with_flag_repeated(arguments: Sequence[str], repeated: str | None) -> list[str]:
    """The shell turns `--data *.txt` into one flag and many paths."""
    words: list[str] = []
    for word in arguments:
        if words[-2:-1] == [repeated] and not word.startswith("-"):
            words.append(words[-2])
        words.append(word)
    return words


def _parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, info]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _declared(model: type[Declared], name: str, default: Any) -> inspect.Parameter:
    field, role = model.model_fields[name], model.role_of(name)
    shown = isinstance(default, str | int | float | list) and default not in ("", [])
    info: dict[str, Any] = {
        "help": describe(field),
        "show_default": str(default) if shown else False,
        "rich_help_panel": role.value,
    }
    if field.annotation in (bool, bool | None):
        return _parameter(name, bool, typer.Option(f"{flag(name)}/{flag('no_' + name)}", **info))
    kinds = (field.annotation, *get_args(field.annotation))
    names = {int: "N", float: "X", Interval: "EVERY"}
    metavar = next((names[kind] for kind in kinds if kind in names), "TEXT")
    option = typer.Option(flag(name), metavar="PATH" if role is Role.INPUT else metavar, **info)
    return _parameter(name, list[str] if _repeats(model, name) else str, option)


def describe(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [str(c) for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
    return (f"One of {', '.join(choices)}. " if choices else "") + (field.description or "")


def subject(context: typer.Context, name: str) -> tuple[str, list[str]]:
    """The first argument of an open-ended command, and the rest."""
    if not context.args or context.args[0].startswith("-"):
        if "--help" in context.args:
            typer.echo(context.get_help())
            raise typer.Exit
        raise UsageError(f"Name the {name} first: {context.command_path} {name} [FLAGS].")
    return context.args[0], context.args[1:]


def run_and_job(context: typer.Context) -> tuple[RunFolder, JobSpec, list[str]]:
    """For a command whose flags depend on the run's job."""
    path, arguments = subject(context, "RUN")
    return (run := places.open_run(path)), job_among(run, arguments), arguments


def job_among(run: RunFolder, arguments: list[str]) -> JobSpec:
    """The run's job. It takes any `--job FILE` out of the arguments."""
    return catalog.job_of(run, named_job(arguments))


def named_job(arguments: list[str]) -> str | None:
    """Takes any `--job FILE` out of the arguments."""
    for at, word in enumerate(arguments):
        if word.partition("=")[0] == "--job":
            end = at + 1 + (word == "--job")
            named, arguments[at:end] = arguments[at:end][-1].removeprefix("--job="), []
            return named
    return None


def job_flags(
    spec: JobSpec, arguments: Sequence[str], command: str, extra: Mapping[str, str]
) -> dict[str, Any]:
    """For a command that takes all that `train` does."""
    presets = f"One of: {', '.join(spec.presets) or 'none'}."
    extra = {**extra, "config": "A TOML file of options.", "preset": presets}
    command = f"trainshed {command} {spec.argument}"
    return parse_flags(
        spec.options, arguments, command, spec.summary, defaults=spec.defaults, extra=extra
    )
