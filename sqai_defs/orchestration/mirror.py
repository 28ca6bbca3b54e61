"""Telling Dagster of the captures and integrations that were done by command. Nothing is read or published here."""

from collections.abc import Iterator

import dagster as dg

from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.evidence.status import Standing, reports, standings
from sqai_defs.host.project import Project
from sqai_defs.host.publishing.published import dataset_partitions
from sqai_defs.orchestration import metadata, runs
from sqai_defs.orchestration.partitions import dagster_key

_NEWEST_PARTITIONS = 400
_NOTE = {"notes": "Done outside Dagster, and recorded from the ledger."}


def mirror_ledger(project: Project, instance: dg.DagsterInstance) -> None:
    """Record a materialization wherever Dagster's newest is not the ledger's."""
    for collection in map(project.collection, project.collection_names()):
        keys = project.known_keys(collection)[-_NEWEST_PARTITIONS:]
        for key, standing in standings(project, collection.name, keys).items():
            events = list(_news(project, instance, collection, key, standing))
            # Dagster tells by their order that the integration is stale.
            for event in reversed(events) if standing.is_stale else events:
                instance.report_runless_asset_event(event)


def _news(
    project: Project, instance: dg.DagsterInstance, collection: Collection, key: str, standing: Standing
) -> Iterator[dg.AssetMaterialization]:
    partition = dagster_key(collection.partitions, key)
    if standing.is_sealed and standing.newest_seal:
        asset, version = runs.capture_key(collection.name), standing.newest_seal.evidence_cid
        if _recorded_version(instance, asset, partition) != version:
            (report,) = reports(project, collection, {key: standing})
            facts = metadata.of_capture(project, collection, report)
            yield metadata.materialization(asset, partition, facts | _NOTE, version)
    if standing.publication:
        asset, version = runs.integration_key(collection.name), standing.publication.binding_cid
        if _recorded_version(instance, asset, partition) != version:
            (published,) = dataset_partitions(project, collection, [key], only=True)
            facts = metadata.of_published(project, collection, published)
            yield metadata.materialization(asset, partition, facts | _NOTE, version)


def _recorded_version(instance: dg.DagsterInstance, asset: dg.AssetKey, partition: str | None) -> str | None:
    wanted = dg.AssetRecordsFilter(asset, asset_partitions=None if partition is None else [partition])
    for record in instance.fetch_materializations(wanted, limit=1).records:
        event = record.asset_materialization
        return (event.tags or {}).get(metadata.DATA_VERSION_TAG) if event else None
    return None
