"""The commands that go through the engine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sqai_defs.cli import displays
from sqai_defs.cli.options import (
    FAILED,
    WRONG_CALL,
    common,
    enter_project,
    project_directory,
    project_option,
    wants_json,
)
from sqai_defs.cli.terminal import flag, say
from sqai_defs.protocol.errors import SqaiError, UsageError

if TYPE_CHECKING:
    from sqai_defs.engine.answers import Reply
    from sqai_defs.engine.engine import Engine
    from sqai_defs.protocol.policy import Policy

_MOST_BYTES = 64_000_000
_EXAMPLE = """'{"source_name": "orders", "metric": "revenue", "aggregation": "sum", "group_by": "source"}'"""


def _has_project() -> bool:
    return bool(project_directory() or os.environ.get("SQAI_PROJECT")) or Path("sources").is_dir()


def _warn_if_no_project() -> None:
    if not _has_project():
        click.echo("There is no project in this folder, and so no collection. Name one with --project.", err=True)


def _engine(policy: "Policy | None" = None) -> "Engine":
    """Outside a project there are no collections, but computations still run."""
    from sqai_defs.host.querying import create_sqai

    return create_sqai(project=enter_project() if _has_project() else None, policy=policy)


def _request(spec: str) -> str | bytes:
    if spec.lstrip().startswith(("{", "[")):
        return spec
    try:
        with click.open_file(spec, "rb") as file:
            return bytes(file.read(_MOST_BYTES))
    except OSError as error:
        message = f"{spec!r:.80}: {error.strerror}. SPEC is a file, -, or JSON text such as {_EXAMPLE}"
        raise UsageError("invalid_call", message) from None


def _reply(to_request: Callable[[], "Reply"]) -> int:
    """A fault of the project or the call is a refusal too, so that a program has one shape to read."""
    from sqai_defs.engine.answers import Refusal

    try:
        reply, status = to_request(), FAILED
    except SqaiError as error:
        reply = Refusal(status="error", code=error.code, message=error.message)
        status = WRONG_CALL if isinstance(error, UsageError) else FAILED
    members = reply.model_dump(mode="json")
    if members["status"] == "needs_clarification":
        _warn_if_no_project()
    if wants_json() or not sys.stdout.isatty():
        click.echo(reply.model_dump_json())
    elif members["status"] != "ok":
        flag("error", members["message"], members["code"])
    elif "computation_hash" in members:
        displays.answer(members)
    else:
        say(reply.model_dump_json(indent=2))
    return 0 if members["status"] == "ok" else status


@click.command(epilog=f"\b\nFor example:\n  sqai-defs ask {_EXAMPLE}")
@click.argument("spec")
@common
def ask(spec: str) -> int:
    """Answer a request: JSON text, a file, or - for standard input."""
    return _reply(lambda: _engine().ask(_request(spec)))


@click.command()
@click.argument("spec")
@common
def explain(spec: str) -> int:
    """Check and plan a request as ask would, without running it."""
    return _reply(lambda: _engine().explain(_request(spec)))


@click.command()
@project_option
@click.option("--policy", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Narrows the project's.")
def mcp(policy: Path | None) -> None:
    """Serve the agent tools over MCP, on standard input and output."""
    from sqai_defs.agent.mcp import serve
    from sqai_defs.host.declarations.loading import load_policy

    _warn_if_no_project()
    narrowing = load_policy(policy, [source.name for source in _engine().list_sources()]) if policy else None
    if narrowing and not narrowing.model_fields_set:
        raise UsageError("invalid_policy", f"{policy} is empty, so it would hide nothing. Fill it in, or leave it out.")
    serve(_engine(narrowing))


COMMANDS = (ask, explain, mcp)
