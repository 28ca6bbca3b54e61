"""Rows that two partitions both hold, as when a provider's range includes its end, or is ignored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.publishing.duck import connect
from sqai_defs.host.publishing.published import dataset_partitions
from sqai_defs.protocol.dataset import DatasetPartition
from sqai_defs.tables.relation import identifier, observations_sql


class Repeats(NamedTuple):
    rows: int = 0
    """Equal in every field."""
    identities: int = 0
    """Equal in identity, which is no fault if that is a thing measured anew in each partition."""


def find_repeats(host: Host, collection: Collection, partition: DatasetPartition) -> Repeats:
    """Within each slot. A window is compared with the two beside it, so the cost doesn't grow with history."""
    partitions, shape = collection.partitions, collection.shape
    position = partitions.position(partition.key) or 0
    beside = [partitions.key(at) for at in (position - 1, position + 1) if at >= 0] if partition.window else []
    others = dataset_partitions(host, collection, beside, only=bool(beside))
    mine = _comparable(collection, [partition])
    theirs = _comparable(collection, [other for other in others if other.key != partition.key])
    if not mine or not theirs:
        return Repeats()
    files = [part.file for each in (*mine, *theirs) for part in each.parts]
    paths = dict(zip(files, host.store.locate(files), strict=True))

    def count(fields: Sequence[str]) -> int:
        columns = {name: name for name in (shape.source_field, *fields)}
        equal = " AND ".join(f"mine.{name} IS NOT DISTINCT FROM theirs.{name}" for name in map(identifier, columns))
        left, right = (observations_sql(shape, side, paths, columns) for side in (mine, theirs))
        with connect(host.state_folder) as connection:
            sql = f"SELECT count(*) FROM ({left}) AS mine SEMI JOIN ({right}) AS theirs ON {equal}"
            return int(connection.execute(sql).fetchall()[0][0])

    identity, fields = collection.declaration.identity, list(collection.declaration.schema_)
    identities = count(identity or fields)
    return Repeats(count(fields) if identities and identity else identities, identities)


def _comparable(collection: Collection, partitions: Sequence[DatasetPartition]) -> list[DatasetPartition]:
    """A snapshot is expected to repeat whatever hasn't changed."""
    snapshots = {name for name, slot in collection.slots.items() if slot.declared.snapshot}
    kept = (
        replace(each, parts=[part for part in each.parts if part.rows and part.source not in snapshots])
        for each in partitions
        if not each.unreadable
    )
    return [each for each in kept if each.parts]
