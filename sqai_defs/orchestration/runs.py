"""What a Dagster run means to us: who launched it, which launch it belongs to, and what else is in flight."""

import re
import time
from collections import defaultdict

import dagster as dg

from sqai_defs.host.capture.healing import InFlight
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.partitions import UNPARTITIONED
from sqai_defs.host.project import Project
from sqai_defs.protocol.errors import UsageError

TRIES_TAG = "sqai/tries"
"""On a run: how many attempts each slot gets, in place of its declared `tries`."""

_SCHEDULE = "dagster/schedule_name"
_RETRY = "dagster/retry_number"
# Nothing marks a launch by hand, so we go by the marks of all the others.
_AUTOMATED = {
    _RETRY: "an automatic retry",
    "dagster/auto_materialize": "an automation condition",
    "dagster/from_automation_condition": "an automation condition",
    _SCHEDULE: "a schedule",
    "dagster/sensor_name": "a sensor",
    "dagster/tick": "a sensor or schedule",
}
_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
# Dagster may never notice that a worker was killed. A run that is really this long holds locks that the host sees.
_ABANDONED_SECONDS = 6 * 3600


def capture_key(collection: str) -> dg.AssetKey:
    return dg.AssetKey([collection, "capture"])


def integration_key(collection: str) -> dg.AssetKey:
    return dg.AssetKey([collection, "integration"])


def capture_job_name(collection: str) -> str:
    return f"capture_{collection}"


def launch_id(run: dg.DagsterRun) -> str:
    """Retries and re-executions continue the first run's launch, so they read nothing twice."""
    return run.root_run_id or run.run_id


def launcher(run: dg.DagsterRun) -> str | None:
    """What launched the run, unless a person did."""
    return next((who for tag, who in _AUTOMATED.items() if tag in run.tags), None)


def is_retry(run: dg.DagsterRun) -> bool:
    return _RETRY in run.tags


def is_scheduled(run: dg.DagsterRun) -> bool:
    return _SCHEDULE in run.tags


def tries(run: dg.DagsterRun) -> int | None:
    text = run.tags.get(TRIES_TAG)
    if text is not None and not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise UsageError("invalid_call", f"The run's tag {TRIES_TAG} must be a whole number from 1, not {text!r}.")
    return int(text) if text else None


def partition_in(context: dg.OpExecutionContext, project: Project, collection: Collection) -> str:
    """The run's partition, if today's declaration has it."""
    if collection.partitions.kind == "none":
        return UNPARTITIONED
    if not context.has_partition_key:
        raise UsageError("partition_needed", f"A run takes one partition of {collection.name}. For more, backfill.")
    # After a change from daily to hourly, a day's key selects hours.
    if project.select(collection, key := context.partition_key) != [key]:
        raise UsageError("unknown_partition", f"{key!r} is no longer a partition. Reload the code location.")
    return key


def also_captures(context: dg.OpExecutionContext, collection: str) -> bool:
    """Whether the collection's capture was launched with this run: in it, in the run it repeats, or in its backfill."""
    key, run, instance = capture_key(collection), context.run, context.instance
    if key in context.job_def.asset_layer.selected_asset_keys:
        return True
    root = instance.get_run_by_id(run.root_run_id) if run.root_run_id else None
    plan_id = root and root.execution_plan_snapshot_id
    if plan_id and key in instance.get_execution_plan_snapshot(plan_id).asset_selection:
        return True
    backfill_ids = filter(None, map(run.tags.get, ("dagster/backfill", "dagster/root_backfill_id")))
    return any(key in (each.asset_selection or ()) for each in map(instance.get_backfill, backfill_ids) if each)


def in_flight(instance: dg.DagsterInstance, collection: str) -> InFlight:
    launches = defaultdict(set)
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED)):
        run, age = record.dagster_run, time.time() - record.update_timestamp.timestamp()
        is_ours = run.job_name == capture_job_name(collection) or capture_key(collection) in (run.asset_selection or ())
        if is_ours and (run.status == dg.DagsterRunStatus.QUEUED or age < _ABANDONED_SECONDS):
            launches[run.tags.get("dagster/partition", UNPARTITIONED)].add(launch_id(run))
    return dict(launches)
