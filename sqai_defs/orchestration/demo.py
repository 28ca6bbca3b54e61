"""The example's story, told through real Dagster runs: a gap, a recapture, an integration, and an answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from sqai_defs.host.project import Project
from sqai_defs.host.querying import create_sqai
from sqai_defs.orchestration import runs
from sqai_defs.orchestration.capture import capture_config
from sqai_defs.orchestration.example import WEATHER, example_collection, example_definitions
from sqai_defs.orchestration.factory import build_definitions
from sqai_defs.orchestration.home import dagster_home
from sqai_defs.orchestration.metadata import summary
from sqai_defs.protocol.errors import SqaiError, UsageError

_STAGED_DAY, _PARTIAL_DAY = "2013-08-21", "2013-08-22"
_LATE_SLOT = "LGA"
_DOWNSTREAM = (dg.AssetKey("daily_high"), dg.AssetKey("rainfall"))
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_demo(project: Project, say: Callable[[str], None]) -> None:
    late = project.directory / f"sources/{WEATHER}/{_LATE_SLOT}.csv"
    _put_back(late)  # an earlier demo may have been killed
    if example_collection(project) is None or not late.exists():
        raise UsageError("no_example", "The demo needs the example, which `sqai-defs init` adds to a project.")
    with dg.DagsterInstance.from_config(str(dagster_home(project))) as instance:
        demo = _Demo(project, instance, say)
        say("Hourly weather from three New York airports. Each step is a Dagster run.")

        say(f"\n1. Capture {_STAGED_DAY}. The gap is staged: {_LATE_SLOT}'s file is moved aside, as if late.")
        with _moved_aside(late):
            demo.capture(_STAGED_DAY, new=True, reconcile=demo.is_blocked(_STAGED_DAY))

        say("\n2. Integrate what there is. The rows are published together with the gap.")
        # An earlier demo left this day complete, and to publish a worse capture takes a decision.
        demo.integrate(_STAGED_DAY, accept_loss=True)

        say(f"\n3. The file arrives. Recapture reads only {_LATE_SLOT}, and nothing is published until you say so.")
        demo.capture(_STAGED_DAY, recapture=True)

        say("\n4. Integrate again.")
        demo.integrate(_STAGED_DAY)

        say(f"\n5. Capture and integrate {_PARTIAL_DAY}. These gaps are real: hours are missing from the records.")
        demo.capture(_PARTIAL_DAY, new=True, reconcile=demo.is_blocked(_PARTIAL_DAY))
        demo.integrate(_PARTIAL_DAY)

    say("\n6. Ask for the rain on both days. The answer carries its coverage.")
    _answer(project, say)
    say("\n`sqai-defs dev` shows these runs in the Dagster UI.")


class _Demo:
    def __init__(self, project: Project, instance: dg.DagsterInstance, say: Callable[[str], None]) -> None:
        self._project = project
        self._instance = instance
        self._say = say
        definitions = dg.Definitions.merge(build_definitions(project.directory), example_definitions(project.directory))
        self._job = definitions.resolve_implicit_global_asset_job_def()

    def is_blocked(self, day: str) -> bool:
        return self._project.status(WEATHER, day).partitions[0].status == "blocked"

    def capture(self, day: str, **options: bool) -> None:
        self._run(day, [runs.capture_key(WEATHER)], capture_config(WEATHER, **options))
        (report,) = self._project.status(WEATHER, day).partitions
        for slot in report.coverage:
            rows = "no rows" if slot.rows is None else f"{slot.rows} rows"
            self._say(f"   {slot.source}  {slot.standing:11}  {rows}  {report.details.get(slot.source, '')}".rstrip())
        self._say(
            f"   Sealed as evidence {str(report.evidence_cid)[:19]}. Files opened so far: {report.usage.requests}."
        )

    def integrate(self, day: str, **options: bool) -> None:
        key = runs.integration_key(WEATHER)
        self._run(day, [key, *_DOWNSTREAM], {"ops": {key.to_python_identifier(): {"config": options}}})
        published = self._project.observations(WEATHER, day)
        self._say(f"   Published {published.rows.num_rows} rows. {summary(published.partitions[0].coverage)}")

    def _run(self, day: str, assets: list[dg.AssetKey], config: dict[str, Any]) -> None:
        result = self._job.execute_in_process(
            config | _QUIET, self._instance, partition_key=day, asset_selection=assets, raise_on_error=False
        )
        for event in result.get_step_failure_events():
            data = event.step_failure_data
            why = data.user_failure_data.description if data.user_failure_data else data.error_display_string
            raise SqaiError("demo_failed", f"The step {event.step_key} failed. {why}")
        if not result.success:
            raise SqaiError("demo_failed", f"The run {result.run_id} didn't finish. `sqai-defs dev` shows why.")


def _answer(project: Project, say: Callable[[str], None]) -> None:
    request = {
        "source_name": WEATHER,
        "metric": "precip_in",
        "aggregation": "sum",
        "group_by": "airport",
        "partitions": {"from": _STAGED_DAY, "to": _PARTIAL_DAY},
    }
    answer = create_sqai(project=project).ask(request).model_dump(mode="json")
    if answer["status"] != "ok":
        raise SqaiError(answer["code"], answer["message"])
    for airport, inches in answer["rows"]:
        say(f"   {airport}  {inches} inches")
    coverage = answer["coverage"]
    say(f"   Coverage is {'complete' if coverage['complete'] else 'not complete'}.")
    for gap in coverage["gaps"]:
        say(f"     {gap['partition_key']}  {gap['source']}  {gap['status']}")
    say(f"   Computation hash: {answer['computation_hash']}")


def _aside(file: Path) -> Path:
    return file.with_name(f"{file.name}.late")


def _put_back(file: Path) -> None:
    if _aside(file).exists() and not file.exists():
        _aside(file).rename(file)


@contextmanager
def _moved_aside(file: Path) -> Iterator[None]:
    try:
        file.replace(_aside(file))
        yield
    finally:
        _put_back(file)
