"""A collection's partitions as a Dagster definition, with the same keys and windows."""

import os
from datetime import UTC, datetime

import dagster as dg

from sqai_defs.host.declarations.partitions import Partitions, TimePartitions
from sqai_defs.host.project import Project


def partitions_definition(
    collection: str, project: str | os.PathLike[str] | None = None
) -> dg.PartitionsDefinition | None:
    """For a downstream asset to share. None if the collection is unpartitioned."""
    return definition_of(Project(project).collection(collection).partitions)


def definition_of(partitions: Partitions) -> dg.PartitionsDefinition | None:
    if partitions.kind == "none":
        return None
    if not isinstance(partitions, TimePartitions):
        return dg.StaticPartitionsDefinition(partitions.keys(partitions.due(datetime.now(UTC))))
    start = partitions.start
    cron = {
        "hourly": "0 * * * *",
        "daily": "0 0 * * *",
        "weekly": f"0 0 * * {start.isoweekday() % 7}",
        "monthly": f"0 0 {start.day} * *",
    }
    return dg.TimeWindowPartitionsDefinition(
        start=partitions.key(0),
        end=None if partitions.count is None else partitions.key(partitions.count),
        fmt="%Y-%m-%d-%H:%M" if partitions.cadence == "hourly" else "%Y-%m-%d",
        cron_schedule=cron[partitions.cadence],
        timezone=partitions.timezone,
        end_offset=1,  # today's unfinished window can be read, and is partial
    )


def dagster_key(partitions: Partitions, key: str) -> str | None:
    return None if partitions.kind == "none" else key
