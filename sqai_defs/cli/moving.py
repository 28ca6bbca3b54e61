"""The commands for a project whose state is on shared servers."""

import json
from typing import TYPE_CHECKING

import click

from sqai_defs.cli.options import common, open_project, show, wants_json
from sqai_defs.cli.terminal import say

if TYPE_CHECKING:
    from sqai_defs.host.evidence.moving import Moved


@click.command()
@common
def move() -> None:
    """Move the state in .sqai to SQAI_LEDGER_URL and SQAI_STORE_URL. No CID changes."""
    show(open_project().move(), _moved)


@click.command()
@common
def views() -> None:
    """Bring this machine's DuckDB file of views up to date, and print its path."""
    path = str(open_project().warehouse())
    click.echo(json.dumps({"path": path}) if wants_json() else path)


def _moved(report: "Moved") -> None:
    say(f"Moved {report.records:,} records and {report.files:,} files ({report.bytes:,} bytes).")
    for note in report.notes:
        say(note)
    say("Give every machine both settings, and those that write SQAI_SIGNING_KEY. Next: sqai-defs verify")


COMMANDS = (move, views)
