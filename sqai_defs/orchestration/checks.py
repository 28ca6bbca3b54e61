"""Asset checks. They read the ledger, so they can be run at any time, and they warn but never block."""

import re
import warnings
from collections.abc import Iterator

import dagster as dg

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.status import reports, standings
from sqai_defs.host.project import Project
from sqai_defs.host.publishing.published import dataset_partitions
from sqai_defs.host.reports import PartitionReport
from sqai_defs.orchestration import metadata, runs
from sqai_defs.orchestration.partitions import dagster_key
from sqai_defs.orchestration.resource import SqaiResource, as_failure
from sqai_defs.protocol.dataset import DatasetPartition

_WARN = dg.AssetCheckSeverity.WARN
_COVERAGE = "coverage_complete"
_NEWEST = "newest_evidence_published"
_REPEATS = "no_rows_repeated"
_DESCRIPTIONS = {
    _COVERAGE: "Every slot is available and complete.",
    _NEWEST: "The integration is not behind the newest sealed evidence.",
    _REPEATS: "No row is also in another partition, where a total would count it twice.",
}


def collection_checks(
    collection: Collection, partitions: dg.PartitionsDefinition | None
) -> list[dg.AssetChecksDefinition]:
    name = collection.name

    def specs(asset: dg.AssetKey, *checks: str) -> list[dg.AssetCheckSpec]:
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return [
                dg.AssetCheckSpec(check, asset=asset, description=_DESCRIPTIONS[check], partitions_def=partitions)
                for check in checks
            ]

    @dg.multi_asset_check(name=f"{name}__capture_checks", specs=specs(runs.capture_key(name), _COVERAGE))
    def of_capture(context: dg.AssetCheckExecutionContext, sqai: SqaiResource) -> Iterator[dg.AssetCheckResult]:
        with as_failure():
            declared = sqai.project.collection(name)
            key = runs.partition_in(context.op_execution_context, sqai.project, declared)
            (report,) = reports(sqai.project, declared, standings(sqai.project, name, [key]))
        facts = metadata.of_coverage(report.coverage, detail=report.details)
        yield _result(_COVERAGE, report.coverage_complete, _as_text(facts["summary"]), facts)

    checks = [_COVERAGE, _NEWEST, _REPEATS] if partitions else [_COVERAGE, _NEWEST]

    @dg.multi_asset_check(
        name=f"{name}__integration_checks", specs=specs(runs.integration_key(name), *checks), can_subset=True
    )
    def of_integration(context: dg.AssetCheckExecutionContext, sqai: SqaiResource) -> Iterator[dg.AssetCheckResult]:
        selected = {check.name for check in context.selected_asset_check_keys}
        with as_failure():
            declared = sqai.project.collection(name)
            key = runs.partition_in(context.op_execution_context, sqai.project, declared)
            (published,) = dataset_partitions(sqai.project, declared, [key], only=True)
            if _COVERAGE in selected:
                facts = metadata.of_published(sqai.project, declared, published)
                yield _result(_COVERAGE, facts["coverage_complete"], _as_text(facts["summary"]), facts)
            if _NEWEST in selected:
                is_newest = published.binding_cid is not None and not published.stale
                yield _result(_NEWEST, is_newest, _behind_text(name, is_newest), {})
            if _REPEATS in selected:
                yield _repeats(sqai.project, declared, published)

    return [of_capture, of_integration]


def behind_evaluation(collection: Collection, report: PartitionReport) -> dg.AssetCheckEvaluation:
    """It is a capture that leaves the integration behind, so the capture's run reports on the integration's check."""
    is_newest = report.status == "integrated"
    return dg.AssetCheckEvaluation(
        asset_key=runs.integration_key(collection.name),
        check_name=_NEWEST,
        passed=is_newest,
        severity=_WARN,
        description=_behind_text(collection.name, is_newest),
        metadata={"newest_evidence_cid": report.evidence_cid},
        partition=dagster_key(collection.partitions, report.partition),
    )


def _behind_text(collection: str, is_newest: bool) -> str:
    if is_newest:
        return "The newest evidence is published."
    return f"The newest evidence is not published. Review it, then materialize `{collection}/integration`."


def _repeats(project: Project, collection: Collection, published: DatasetPartition) -> dg.AssetCheckResult:
    from sqai_defs.host.publishing.repeats import find_repeats

    found = find_repeats(project, collection, published)
    text = f"{found.rows:,} rows are also in {'a neighbouring' if published.window else 'another'} partition."
    if found.rows:
        text += " If the provider's end is inclusive, use `{last}`. If it ignores the range, declare `window`."
    return _result(
        _REPEATS, not found.rows, text, {"repeated_rows": found.rows, "repeated_identities": found.identities}
    )


def _result(check: str, passed: bool, description: str, facts: metadata.Metadata) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=check, passed=passed, severity=_WARN, description=description, metadata=facts)


def _as_text(text: str) -> str:
    """The UI reads a description as Markdown."""
    return re.sub(r"([\\`*_\[\]<>&~|])", r"\\\1", text)
