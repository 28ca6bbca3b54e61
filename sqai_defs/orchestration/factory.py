"""A project's collections as Dagster definitions."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import dagster as dg

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.project import Project
from sqai_defs.orchestration.automation import capture_schedule, recapture_sensor
from sqai_defs.orchestration.capture import capture_asset
from sqai_defs.orchestration.checks import collection_checks
from sqai_defs.orchestration.integration import integration_asset
from sqai_defs.orchestration.partitions import definition_of
from sqai_defs.orchestration.resource import SqaiResource
from sqai_defs.orchestration.runs import capture_job_name


def build_definitions(
    project: str | os.PathLike[str] | None = None, collections: Sequence[str] | None = None, *, in_process: bool = True
) -> dg.Definitions:
    """The assets, checks, job, sensor and schedule of `collections`, by default of all, and the `sqai` resource.

    With `in_process`, what sensors and schedules launch runs in one process, whatever the code location's executor.
    """
    opened = Project(project)
    names = opened.collection_names() if collections is None else collections
    executor = dg.in_process_executor if in_process else None
    return dg.Definitions.merge(
        dg.Definitions(resources={"sqai": _resource(str(opened.directory))}),
        *(
            _definitions(opened.directory, opened.collection(name), executor)
            for name in ([names] if isinstance(names, str) else names)
        ),
    )


@cache
def _resource(directory: str) -> SqaiResource:
    """Definitions merge only if a resource that they share is one and the same object."""
    return SqaiResource(project_dir=directory)


def _definitions(directory: Path, collection: Collection, executor: dg.ExecutorDefinition | None) -> dg.Definitions:
    partitions = definition_of(collection.partitions)
    capture = capture_asset(collection, partitions)
    job = dg.define_asset_job(
        capture_job_name(collection.name),
        [capture],
        description=f"Captures one partition of `{collection.name}`. It never integrates.",
        executor_def=executor,
    )
    return dg.Definitions(
        assets=[capture, integration_asset(collection, partitions)],
        asset_checks=collection_checks(collection, partitions),
        jobs=[job],
        sensors=[recapture_sensor(directory, collection, job)],
        schedules=[capture_schedule(directory, collection, job)] if collection.declaration.schedule else [],
    )
