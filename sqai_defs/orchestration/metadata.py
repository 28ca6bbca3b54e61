"""What the UI says of a slot, a capture and an integration: what is missing, why, and what to do.

Text from declarations, providers and rows goes only into text and table entries, which the UI never reads as Markdown.
"""

import json
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import dagster as dg

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.stored import StoredExecution
from sqai_defs.host.project import Project
from sqai_defs.host.publishing.published import dataset_partitions
from sqai_defs.host.reports import PartitionReport
from sqai_defs.protocol.dataset import DatasetPartition, SlotCoverage
from sqai_defs.protocol.errors import some
from sqai_defs.protocol.usage import Usage, total

if TYPE_CHECKING:
    from sqai_defs.engine.engine import Engine
    from sqai_defs.host.capture.launch import SlotReport

Metadata = dict[str, Any]

DATA_VERSION_TAG = "dagster/data_version"
INTEGRATION_DESCRIPTION = (
    "Publishes the sealed capture as observations, with their coverage. "
    "It runs only when you launch it without the capture: never by **Materialize all**, a sensor or a schedule."
)

_MOST_TABLE_ROWS = 500
_PREVIEW_ROWS = 5
_PREVIEW_FIELDS = 30
_LONGEST_CELL = 300


def capture_description(collection: Collection) -> str:
    ours = f"Reads {len(collection.slots):,} slots under one budget and seals the evidence. Publishes nothing."
    return "\n\n".join(filter(None, [collection.declaration.description, ours]))


def summary(coverage: Sequence[SlotCoverage]) -> str:
    gaps = [f"{slot.source} {slot.standing}" for slot in coverage if not slot.complete]
    named = f": {some(gaps)}" if gaps else ""
    return f"{len(coverage) - len(gaps)} of {len(coverage)} slots complete{named}."


def of_slot(report: "SlotReport") -> Metadata:
    facts = {
        **report.coverage._asdict(),
        "failure_class": report.error.code if report.error else report.coverage.reason,
        "detail": report.detail or None,
        "rule": report.rule,
        "read_in_this_launch": report.was_due,
        "attempts": report.attempts,
        "attempts_left": report.attempts_left,
        **{name: used for name, used in report.usage.wire().items() if used},
    }
    return {name: value for name, value in facts.items() if value is not None}


def of_slots(reports: Sequence["SlotReport"]) -> Metadata:
    usage = total(report.usage for report in reports)
    return {"summary": summary([report.coverage for report in reports]), **usage.wire()}


def of_coverage(coverage: Sequence[SlotCoverage], **by_slot: dict[str, str]) -> Metadata:
    """`by_slot` adds columns to the table. Gaps come first in it, so that a long one is cut where all is well."""
    ordered = sorted(coverage, key=lambda slot: slot.complete)
    rows = ((*slot, *(column.get(slot.source) for column in by_slot.values())) for slot in ordered)
    return {
        "summary": summary(coverage),
        "coverage": table([*SlotCoverage._fields, *by_slot], rows),
        "coverage_complete": all(slot.complete for slot in coverage),
        "slots_expected": len(coverage),
        "slots_available": sum(slot.status == "available" for slot in coverage),
        "slots_with_gaps": sum(not slot.complete for slot in coverage),
    }


def of_published(project: Project, collection: Collection, published: DatasetPartition) -> Metadata:
    """As readers find the partition under today's declaration."""
    facts = of_coverage(published.coverage) | {"binding_cid": published.binding_cid}
    missing = published.missing_fields(collection.shape)
    if missing or published.unreadable:
        named = ", ".join(name for name in _visible_fields(project, collection) if name in missing) or "some fields"
        problem = published.unreadable or f"It was captured before {named} was declared. Capture it again."
        facts |= {"coverage_complete": False, "summary": f"{facts['summary']} {problem}"}
    return facts


def of_capture(project: Project, collection: Collection, report: PartitionReport) -> Metadata:
    left = report.budget.minus(report.usage)
    budget = [row for row in zip(Usage._fields, report.usage, left, report.budget, strict=True) if row[-1]]
    return {
        **_of_partition(project, collection, report),
        "budget": table(["dimension", "used", "left", "budget"], budget),
        **{f"used_{name}": used for name, used, _, _ in budget},
    }


def of_integration(project: Project, collection: Collection, report: PartitionReport, engine: "Engine") -> Metadata:
    (published,) = dataset_partitions(project, collection, [report.partition], only=True)
    detailed = _of_partition(project, collection, report)
    facts = detailed | of_published(project, collection, published) | {"coverage": detailed["coverage"]}
    for name, answer in report.results.items():
        is_table = "columns" in answer
        facts[f"result: {name}"] = table(answer["columns"], answer["rows"]) if is_table else _cell(answer["value"])
    return facts | {"preview": _preview(project, collection, report.partition, engine)}


def output(facts: Metadata, version: str) -> dg.Output[None]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.Output(None, metadata=facts, data_version=dg.DataVersion(version))


def materialization(key: dg.AssetKey, partition: str | None, facts: Metadata, version: str) -> dg.AssetMaterialization:
    """For a partition that is not the run's own."""
    tags = {DATA_VERSION_TAG: version, "dagster/data_version_is_user_provided": "true"}
    return dg.AssetMaterialization(key, metadata=facts, partition=partition, tags=tags)


def _of_partition(project: Project, collection: Collection, report: PartitionReport) -> Metadata:
    coverage = of_coverage(report.coverage, detail=report.details, attempts=_attempts(project, report))
    count = "dagster/row_count" if collection.partitions.kind == "none" else "dagster/partition_row_count"
    types = collection.shape.observations
    columns = [
        dg.TableColumn(name, str(types[name]).rstrip("?"), constraints=dg.TableColumnConstraints(types[name].nullable))
        for name in _visible_fields(project, collection)
    ]
    facts = {
        "summary": coverage["summary"],
        **_next_steps(collection, report),
        "notes": " ".join(report.notes) or None,
        **coverage,
        count: report.rows,
        "dagster/column_schema": dg.TableSchema(columns),
        **report.model_dump(include={"evidence_cid", "execution_cid", "state_cid", "revision"}),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _attempts(project: Project, report: PartitionReport) -> dict[str, str]:
    with project.ledger.reading() as tables:
        row = tables.current_execution(report.collection, report.partition)
        if row is None or row.execution_cid != report.execution_cid:
            return {}
        state = StoredExecution(project, tables, row, upto=report.revision).state
    return {name: f"{len(state.attempts_by_slot[name])}/{slot['max_attempts']}" for name, slot in state.slots.items()}


def _next_steps(collection: Collection, report: PartitionReport) -> dict[str, str]:
    name, steps = collection.name, {}
    if report.error:
        return {"to_go_on": f"Fix the cause, and materialize {name}/capture again. It keeps the slots that succeeded."}
    gaps = {slot.status for slot in report.coverage if not slot.complete}
    if gaps & {"available", "unavailable"}:
        launch = "Wait for the recapture sensor, or launch" if collection.declaration.recapture else "Launch"
        config = "ops: {" + name + "__capture: {config: {recapture: true}}}"
        steps["to_fill_the_gaps"] = f"{launch} {name}/capture with the config `{config}`. It reads only the gaps."
    if gaps & {"excluded", "not_captured"}:
        steps["to_add_the_absent_slots"] = f"Materialize {name}/capture again."
    if report.status != "integrated":
        review = f" `sqai-defs diff {name} -p {report.partition}` shows what would change." * bool(report.binding_cid)
        steps["to_publish"] = f"Materialize {name}/integration.{review}"
    return steps


def _visible_fields(project: Project, collection: Collection) -> list[str]:
    policy, shape = project.policy, collection.shape
    if not policy.allows_source(shape.name):
        return []
    return [shape.source_field, *(name for name in shape.schema if policy.allows_field(shape.name, name))]


def _preview(project: Project, collection: Collection, key: str, engine: "Engine") -> Any:
    reply = engine.ask(
        {
            "source_name": collection.name,
            "select": _visible_fields(project, collection)[:_PREVIEW_FIELDS],
            "partitions": {"from": key, "to": key},
            "limit": _PREVIEW_ROWS,
        }
    ).model_dump(mode="json")
    return table(reply["columns"], reply["rows"]) if reply["status"] == "ok" else f"None. {reply['message']}"


def table(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> dg.TableMetadataValue:
    records = [
        dg.TableRecord(dict(zip(columns, map(_cell, row), strict=True))) for row in islice(rows, _MOST_TABLE_ROWS)
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in columns]))


def _cell(value: Any) -> str | int | float | bool | None:
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
