"""The commands that capture and publish, and those that say how things stand."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from sqai_defs.cli import displays
from sqai_defs.cli.options import FAILED, common, on_partitions, open_project, partition_option, show
from sqai_defs.cli.terminal import progress_bar

if TYPE_CHECKING:
    from sqai_defs.host.project import Project
    from sqai_defs.host.reports import Report

Keys = Sequence[str] | None


def _launch(verb: Callable[["Project"], "Report"]) -> int:
    from sqai_defs.host.reports import Failed

    project, status = open_project(), 0
    with progress_bar() as project.progress:
        try:
            report = verb(project)
        except Failed as failed:
            report, status = failed.report, FAILED
    show(report, displays.launched)
    return status


@click.command()
@on_partitions
@click.option("--replay", is_flag=True, help="Reuse the sealed outcomes, and call no provider.")
@click.option("--new", is_flag=True, help="Start a new execution, with a new budget, even if one is unfinished.")
@click.option("--missing", is_flag=True, help="Leave sealed partitions alone. Without -p, take every expected one.")
@click.option("--exclude", multiple=True, metavar="SLOT", help="Go without this slot. Answers list it as a gap.")
@click.option("--reason", metavar="TEXT", help="Why the slot is excluded.")
def capture(
    collection: str, partition: Keys, replay: bool, new: bool, missing: bool, exclude: Sequence[str], reason: str | None
) -> int:
    """Read the slots and seal the evidence. Publishes nothing.

    An unfinished execution is resumed. A sealed partition is read anew.
    """
    return _launch(
        lambda project: project.capture(
            collection, partition, replay=replay, new=new, missing=missing, exclude=exclude, reason=reason
        )
    )


@click.command()
@on_partitions
@click.option("--slot", "slots", multiple=True, help="A slot to read again. Default: the unavailable and partial ones.")
def recapture(collection: str, partition: Keys, slots: Sequence[str]) -> int:
    """Read some slots again, on the same ledger and budget.

    Without -p, takes every partition that has an unavailable or partial slot.
    """
    return _launch(lambda project: project.recapture(collection, partition, slots=slots))


@click.command()
@on_partitions
@click.option("--evidence", metavar="CID", help="Publish exactly this evidence, not the newest.")
@click.option("--accept-loss", is_flag=True, help="Publish even if a published slot becomes partial or goes missing.")
@click.option("--pending", is_flag=True, help="Take every partition that is sealed and unpublished.")
def integrate(collection: str, partition: Keys, evidence: str | None, accept_loss: bool, pending: bool) -> int:
    """Publish sealed evidence as observations with their coverage."""
    return _launch(
        lambda project: project.integrate(
            collection, partition, evidence=evidence, accept_loss=accept_loss, pending=pending
        )
    )


@click.command()
@on_partitions
@click.option("--force", is_flag=True, help="Also charge attempts whose worker is alive but stuck.")
def reconcile(collection: str, partition: Keys, force: bool) -> int:
    """Charge a lost worker's attempts, so capture can go on."""
    return _launch(lambda project: project.reconcile(collection, partition, force=force))


@click.command()
@click.argument("collection", required=False)
@partition_option
@common
def status(collection: str | None, partition: Keys) -> None:
    """Show which slots each partition has, and what is missing."""
    show(open_project().status(collection, partition), displays.status)


@click.command()
@on_partitions
def history(collection: str, partition: Keys) -> None:
    """List executions, attempts, seals and integrations."""
    show(open_project().history(collection, partition), displays.history)


@click.command()
@on_partitions
@click.option("--from", "before", metavar="CID", help="The earlier evidence. Default: what is published.")
@click.option("--to", "after", metavar="CID", help="The later evidence. Default: the newest.")
@click.option("--limit", type=click.IntRange(0), default=10, show_default=True, help="Example rows for each slot.")
def diff(collection: str, partition: Keys, before: str | None, after: str | None, limit: int) -> None:
    """Show the rows that an integration would add, remove and change."""
    show(open_project().diff(collection, partition, before=before, after=after, limit=limit), displays.diff)


@click.command()
@common
@click.option("--retention", metavar="SPAN", help="Also remove superseded rows and results older than this, as in 90d.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def gc(retention: str | None, dry_run: bool) -> None:
    """Remove stored files that nothing refers to."""
    show(open_project().gc(retention=retention, dry_run=dry_run), displays.collected)


COMMANDS = (capture, recapture, integrate, reconcile, status, history, diff, gc)
