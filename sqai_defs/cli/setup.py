"""The commands for starting a project and getting a declaration right."""

import json
from pathlib import Path

import click

from sqai_defs.cli import displays
from sqai_defs.cli.options import WRONG_CALL, common, open_project, project_directory, project_option, show, wants_json
from sqai_defs.cli.terminal import flag, say, table


@click.command()
@click.argument("directory", required=False)
@common
def init(directory: str | None) -> None:
    """Make a project, with the example in it. Overwrites nothing."""
    from sqai_defs.host.declarations.scaffold import init_project

    folder = Path(directory or project_directory() or ".")
    made = init_project(folder)
    if wants_json():
        click.echo(json.dumps({"created": list(map(str, made))}))
        return
    for path in made:
        say(f"created {path}")
    say(f"Next, in {folder.resolve()}: sqai-defs demo" if made else "Everything is there already.")


@click.command()
@project_option
def demo() -> None:
    """Walk the example from a gap to a complete day, in Dagster."""
    from sqai_defs.orchestration.demo import run_demo

    run_demo(open_project(), say)


@click.command()
@project_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def dev(host: str, port: int) -> int:
    """Start the Dagster UI, with its sensors and schedules."""
    project = open_project()
    say(f"Starting Dagster on http://{f'[{host}]' if ':' in host else host}:{port}. Ctrl-C stops it.", bold=True)
    from sqai_defs.orchestration.dev import run_dev

    return run_dev(project, host, port)


@click.command()
@click.argument("collection", required=False)
@common
def check(collection: str | None) -> int:
    """Check the declarations and the policy. Calls no provider."""
    report = open_project().check(collection)
    show(report, displays.checked)
    return WRONG_CALL if report.error else 0


@click.command()
@click.argument("collection")
@click.argument("slot")
@click.option("-p", "--partition", metavar="KEY", help="Default: the last window that has ended.")
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="Rows to show.")
@common
def peek(collection: str, slot: str, partition: str | None, limit: int) -> None:
    """Read one slot and record nothing. Proposes a schema if there is none."""
    import yaml

    found = open_project().peek(collection, slot, partition, limit=limit)
    columns = found.rows.column_names
    rows = list(zip(*(column.to_pylist() for column in found.rows.columns), strict=True))
    if wants_json():
        members = {"columns": columns, "rows": rows, "schema": found.proposed, "partial": found.partial}
        click.echo(json.dumps(members, default=str))
        return
    table(columns, rows, indent=0)
    for reason in found.partial:
        flag("partial", reason)
    if found.proposed:
        say(f"\nProposed for sources/{collection}.yaml:\n")
        say(yaml.safe_dump({"schema": found.proposed}, sort_keys=False, allow_unicode=True))


COMMANDS = (init, demo, dev, check, peek)
