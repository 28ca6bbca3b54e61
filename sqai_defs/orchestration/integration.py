"""The asset `<name>/integration`, which publishes only when a person launches it without its capture."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.status import standings
from sqai_defs.orchestration import metadata, runs
from sqai_defs.orchestration.partitions import dagster_key
from sqai_defs.orchestration.resource import SqaiResource, as_failure
from sqai_defs.protocol.errors import SqaiError, UsageError


class IntegrationConfig(dg.Config):
    """With nothing set: publish the partition's newest evidence."""

    evidence: str = Field("", description="Publish exactly this evidence CID, the one that was reviewed.")
    accept_loss: bool = Field(False, description="Publish even if a published slot turns unavailable or partial.")
    pending: bool = Field(False, description="Publish every partition that is sealed and unpublished.")


def integration_asset(collection: Collection, partitions: dg.PartitionsDefinition | None) -> dg.AssetsDefinition:
    name = collection.name

    @dg.asset(
        key=runs.integration_key(name),
        deps=[runs.capture_key(name)],
        description=metadata.INTEGRATION_DESCRIPTION,
        partitions_def=partitions,
        group_name=name,
        io_manager_key="sqai",
        output_required=False,
    )
    def integration(context: dg.AssetExecutionContext, config: IntegrationConfig, sqai: SqaiResource) -> Iterator[Any]:
        op_context = context.op_execution_context
        if runs.also_captures(op_context, name):
            # Skipped rather than failed, so that "Materialize all" is a green capture.
            context.log.warning(
                f"{name} was not integrated, because this launch also captures it. "
                f"Review the capture's coverage, then materialize {name}/integration without it."
            )
            return
        with as_failure():
            if who := runs.launcher(context.run):
                message = f"This run was launched by {who}. Only a person's own launch integrates {name}."
                raise SqaiError("explicit_launch_required", message)
            yield from _publish(op_context, config, sqai, sqai.project.collection(name))

    return integration


def _publish(
    context: dg.OpExecutionContext, config: IntegrationConfig, sqai: SqaiResource, collection: Collection
) -> Iterator[Any]:
    from sqai_defs.host.publishing.integration import integrate

    project, own = sqai.project, runs.partition_in(context, sqai.project, collection)
    keys = [own]
    if config.pending:
        if config.evidence:
            raise UsageError("invalid_call", "Evidence is of one partition, so it can't go with pending.")
        found = standings(project, collection.name, project.known_keys(collection))
        keys = [key for key, standing in found.items() if standing.status == "sealed"]
        context.log.info(f"Partitions that are sealed and unpublished: {len(keys)}.")
    published, errors = [], []
    sqai.mark_changed(collection.name)
    for key in keys:
        try:
            evidence, run_id = config.evidence or None, context.run.run_id
            published.append(
                integrate(project, collection, key, evidence=evidence, accept_loss=config.accept_loss, run_id=run_id)
            )
        except SqaiError as error:
            errors.append(error)
    sqai.refresh_views(collection.name)
    for report in published:
        facts, version = metadata.of_integration(project, collection, report, sqai.engine), str(report.binding_cid)
        if report.partition == own:
            yield metadata.output(facts, version)
        else:
            partition = dagster_key(collection.partitions, report.partition)
            yield metadata.materialization(context.asset_key, partition, facts, version)
    if errors:
        others = f" {len(errors) - 1} more partitions were refused too." * (len(errors) > 1)
        raise SqaiError(errors[0].code, errors[0].message + others, slot=errors[0].slot)
