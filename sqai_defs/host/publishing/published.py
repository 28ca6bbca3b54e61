"""The integrated collections, as the engine, the views and downstream assets read them."""

from collections.abc import Sequence
from dataclasses import replace

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.partitions import window_stamps
from sqai_defs.host.evidence.records import Publication
from sqai_defs.host.evidence.retention import located
from sqai_defs.host.evidence.status import with_declared_slots
from sqai_defs.host.evidence.stored import publication_at
from sqai_defs.protocol.dataset import Dataset, DatasetPartition, Part, Shape, SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.values import Schema, schema_from_wire, widens
from sqai_defs.storage.errors import Damaged
from sqai_defs.storage.ledger import Tables


def incompatibility(collection: Collection, key: str, schema: Schema, window: tuple[str, str] | None) -> str | None:
    """Why today's declaration can't read rows that were captured with `schema` for `window`, if so."""
    if window != window_stamps(collection.partitions.window(key)):
        return "its window has other bounds"
    for name, contract in collection.schema.items():
        if name not in schema and not contract.nullable:
            return f"it has no field {name!r}, which isn't nullable"
        if name in schema and not widens(schema[name], contract):
            return f"its field {name!r} is {schema[name]}, not {contract}"
    return None


def as_partition(collection: Collection, publication: Publication, schema: Schema) -> DatasetPartition:
    key, unreadable = publication.partition, None
    if incompatibility(collection, key, schema, publication.window):
        # The reason may name a field that the reader's policy hides, so `check` gives it.
        unreadable = (
            f"Partition {key} of {collection.name} was captured under a declaration that today's can't read. "
            "Capture and integrate it again; `sqai-defs check` says what differs."
        )
    return DatasetPartition(
        key=key,
        coverage=with_declared_slots(collection, key, publication.coverage),
        window=collection.partitions.window(key),
        binding_cid=publication.binding_cid,
        integrated_at=publication.integrated_at,
        schema=schema,
        parts=publication.parts,
        unreadable=unreadable,
    )


def current_publications(
    host: Host, tables: Tables, name: str, keys: Sequence[str] | None = None, upto: int | None = None
) -> dict[str, tuple[Publication, Schema]]:
    """What each partition shows, with its schema as captured: now, or when the sequence stood at `upto`."""
    rows = [row for row in tables.publications(name, keys) if upto is None or row.sequence <= upto]
    if keys is None and rows and len(rows) != rows[-1].sequence:
        raise Damaged(f"The publications of {name}", "have a gap in their sequence")
    newest = {row.partition_key: row for row in rows}
    records = tables.records(row.publication_cid for row in newest.values())
    found = {key: publication_at(host, row, records[row.publication_cid]) for key, row in newest.items()}
    unions = tables.records(publication.union_contract_cid for publication in found.values())
    schemas = {cid: schema_from_wire(record.body()["schema"]) for cid, record in unions.items()}
    return {key: (publication, schemas[publication.union_contract_cid]) for key, publication in found.items()}


def dataset_partitions(
    host: Host, collection: Collection, expected: Sequence[str], *, only: bool, upto: int | None = None
) -> list[DatasetPartition]:
    """The `expected` partitions and, unless `only`, any other that is declared and published, in order."""
    keys = expected if only else None
    with host.ledger.reading() as tables:
        published = current_publications(host, tables, collection.name, keys, upto)
        newest_evidence = {seal.partition_key: seal.evidence_cid for seal in tables.seals(collection.name, keys)}
    positions = {key: at for key in {*expected, *published} if (at := collection.partitions.position(key)) is not None}
    absent = {name: SlotCoverage(name, "not_integrated") for name in collection.slots}
    partitions = []
    for key in sorted(positions, key=positions.__getitem__):
        if key in published:
            partition = as_partition(collection, *published[key])
            is_stale = newest_evidence.get(key) != published[key][0].evidence_cid
            partitions.append(replace(partition, stale=True) if is_stale else partition)
        else:
            coverage = [absent[name] for name in collection.active_slots(key)]
            partitions.append(DatasetPartition(key, coverage, collection.partitions.window(key)))
    return partitions


class PublishedCollections:
    """A pin is the last publication's sequence number and the number of partitions that were due.

    An integration's own results are pinned by its binding's CID, which stands for that one partition.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._newest: dict[str, tuple[object, Dataset]] = {}

    def names(self) -> Sequence[str]:
        return self._host.collection_names()

    def shape(self, name: str) -> Shape:
        return self._host.collection(name).shape

    def dataset(self, name: str, pin: str | None = None) -> Dataset:
        collection = self._host.collection(name)
        with self._host.ledger.reading() as tables:
            sequence, seals = tables.last_sequence(name), tables.seal_count(name)
            bound = [row for row in tables.publications(name) if row.binding_cid == pin] if pin else []
        if bound:
            row = bound[-1]
            partitions = dataset_partitions(self._host, collection, [row.partition_key], only=True, upto=row.sequence)
            return Dataset(collection.shape, partitions, row.binding_cid)
        due = collection.partitions.due(self._host.clock.now())
        if pin not in (None, f"{sequence}:{due}"):
            try:
                pinned_sequence, pinned_due = map(int, str(pin).split(":"))
            except ValueError:
                pinned_sequence = pinned_due = -1
            if not (0 <= pinned_sequence <= sequence and pinned_due >= 0):
                raise SqaiError("unknown_pin", f"This ledger has no version {pin!r:.40} of {name}.")
            return self._dataset(collection, pinned_sequence, min(pinned_due, due))
        version = (collection, sequence, seals, due)
        if name not in self._newest or self._newest[name][0] != version:
            self._newest[name] = version, self._dataset(collection, sequence, due)
        return self._newest[name][1]

    def locate(self, parts: Sequence[Part]) -> list[str]:
        return located(self._host, [part.file for part in parts])

    def _dataset(self, collection: Collection, sequence: int, due: int) -> Dataset:
        expected = collection.keys_with_slots(due)
        partitions = dataset_partitions(self._host, collection, expected, only=False, upto=sequence)
        return Dataset(collection.shape, partitions, f"{sequence}:{due}")
