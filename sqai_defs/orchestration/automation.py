"""A collection's recapture sensor and its schedule. Both launch only the capture, and `host.healing` decides."""

from pathlib import Path
from typing import Any

import dagster as dg

from sqai_defs.host.capture.healing import InFlight, heal, scheduled
from sqai_defs.host.clock import epoch_ms
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.declaration import Recapture
from sqai_defs.host.project import Project
from sqai_defs.orchestration import runs
from sqai_defs.orchestration.capture import capture_config
from sqai_defs.orchestration.partitions import dagster_key

_LONGEST_TICK_SECONDS = 60
_MOST_NOTES = 10


def recapture_sensor(directory: Path, collection: Collection, job: Any) -> dg.SensorDefinition:
    name, declared = collection.name, collection.declaration.recapture
    every = (declared or Recapture()).every

    @dg.sensor(
        name=f"{name}_recapture",
        description=f"Reads the recent gaps of `{name}` again. It never integrates, and never starts an execution.",
        job=job,
        minimum_interval_seconds=max(1, min(every // 1000, _LONGEST_TICK_SECONDS)),
        default_status=dg.DefaultSensorStatus.RUNNING if declared else dg.DefaultSensorStatus.STOPPED,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        project = Project(directory)
        current = project.collection(name)
        healing = heal(project, current, _in_flight(context, name))
        for key in healing.reconciled:
            context.log.warning(f"{key}: reconciled the attempts of a worker that died.")
        if healing.reconciled:
            project.refresh_views([name])
        # A run key stays spent even if its run fails, so each lasts for one `every`.
        period = epoch_ms(project.clock.now()) // every
        requests = [
            dg.RunRequest(
                run_key=f"{due.key} {due.state_cid} {period}",
                partition_key=dagster_key(current.partitions, due.key),
                run_config=capture_config(name, **({"slots": due.slots} if due.slots else {"resume": True})),
                tags={runs.TRIES_TAG: "1"},
            )
            for due in healing.due
        ]
        more = f" And {len(healing.notes) - _MOST_NOTES} more." * (len(healing.notes) > _MOST_NOTES)
        notes = " ".join(healing.notes[:_MOST_NOTES]) + more
        if not requests:
            return dg.SensorResult(skip_reason=notes or "No recent capture has a gap.")
        if notes:
            context.log.info(notes)
        return dg.SensorResult(requests)

    return sensor


def capture_schedule(directory: Path, collection: Collection, job: Any) -> dg.ScheduleDefinition:
    name = collection.name

    @dg.schedule(
        name=f"{name}_schedule",
        description=f"Captures the finished windows of `{name}`, missed ones too. It never integrates.",
        job=job,
        cron_schedule=str(collection.declaration.schedule),
        execution_timezone=collection.partitions.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        project = Project(directory)
        current = project.collection(name)
        start = {"new" if current.partitions.kind == "none" else "missing": True}
        requests = [
            dg.RunRequest(
                run_key=due.key,
                partition_key=dagster_key(current.partitions, due.key),
                run_config=capture_config(name, **({"slots": due.slots} if due.slots else start)),
            )
            for due in scheduled(project, current, context.scheduled_execution_time, _in_flight(context, name))
        ]
        return requests or dg.SkipReason("Every finished window is captured, or is being captured.")

    return schedule


def _in_flight(context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext, collection: str) -> InFlight:
    try:
        instance = context.instance
    except dg.DagsterInvariantViolationError:
        return {}  # a context built for a unit test has no instance, and so no runs
    return runs.in_flight(instance, collection)
