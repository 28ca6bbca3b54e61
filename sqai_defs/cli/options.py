"""The options that commands share, and the project that they name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from pydantic import BaseModel

    from sqai_defs.host.project import Project

FAILED = 1
WRONG_CALL = 2

_M = TypeVar("_M", bound="BaseModel")
_F = TypeVar("_F", bound=Callable[..., Any])


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"sqai.{parameter.name}"] = value


project_option = click.option(
    "--project",
    metavar="DIR",
    callback=_remember,
    expose_value=False,
    help="The project folder. Default: SQAI_PROJECT, else the current folder.",
)
json_option = click.option(
    "--json", is_flag=True, callback=_remember, expose_value=False, help="Print one JSON object."
)
partition_option = click.option(
    "-p",
    "--partition",
    multiple=True,
    metavar="KEY",
    callback=lambda _context, _parameter, keys: keys or None,
    help="A partition, a month such as 2026-01, yesterday, or FIRST..LAST with both ends included. May be repeated.",
)


def common(command: _F) -> _F:
    return project_option(json_option(command))


def on_partitions(command: _F) -> _F:
    return click.argument("collection")(partition_option(common(command)))


def project_directory() -> str | None:
    return click.get_current_context().meta.get("sqai.project")


def enter_project() -> Path:
    """The project's folder, with its `.env` loaded, since Dagster's runs will see that too."""
    from sqai_defs.host.environment import load_env_file

    directory = Path(project_directory() or os.environ.get("SQAI_PROJECT") or ".").expanduser()
    if (directory / "sources").is_dir():
        load_env_file(directory)
    return directory


def wants_json() -> bool:
    return "sqai.json" in click.get_current_context().meta


def open_project() -> "Project":
    from sqai_defs.host.project import Project

    return Project(enter_project())


def show(report: _M, for_people: Callable[[_M], None]) -> None:
    if wants_json():
        click.echo(report.model_dump_json())
    else:
        for_people(report)
