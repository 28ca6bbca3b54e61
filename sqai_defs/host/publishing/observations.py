"""Integrated rows for Python code. They never come without their coverage."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from sqai_defs.host.publishing.duck import connect
from sqai_defs.protocol.dataset import COVERAGE_FIELDS, PARTITION_KEY, DatasetPartition, Shape, SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage.store import RowStore
from sqai_defs.tables.relation import observations_sql
from sqai_defs.tables.types import arrow_type

_BATCH_ROWS = 122_880
_COVERAGE = pa.schema({name: arrow_type(contract) for name, contract in COVERAGE_FIELDS.items()})


class Observations:
    """What some partitions showed when this was made. Later integrations don't change it."""

    def __init__(self, shape: Shape, partitions: Sequence[DatasetPartition], store: RowStore) -> None:
        if unreadable := [partition for partition in partitions if partition.unreadable]:
            keys = ", ".join(partition.key for partition in unreadable)
            raise SqaiError("declaration_changed", f"{unreadable[0].unreadable} Affected: {keys}.")
        self.shape = shape
        self.partitions = partitions
        self._store = store

    @property
    def complete(self) -> bool:
        """Every slot of every partition is available and complete, with every field."""
        return not self.gaps and not self.missing_fields

    @property
    def gaps(self) -> list[tuple[str, SlotCoverage]]:
        """The partition key and standing of each slot that isn't complete."""
        return [
            (partition.key, slot) for partition in self.partitions for slot in partition.coverage if not slot.complete
        ]

    @property
    def missing_fields(self) -> dict[str, list[str]]:
        """By partition, the fields that were declared after it was captured. They read as null."""
        missing = {partition.key: partition.missing_fields(self.shape) for partition in self.partitions}
        return {key: fields for key, fields in missing.items() if fields}

    @property
    def bindings(self) -> dict[str, str | None]:
        return {partition.key: partition.binding_cid for partition in self.partitions}

    @cached_property
    def coverage(self) -> pa.Table:
        """One row for each slot of each partition."""
        rows = [{PARTITION_KEY: each.key, **slot._asdict()} for each in self.partitions for slot in each.coverage]
        return pa.Table.from_pylist(rows, _COVERAGE)

    @cached_property
    def rows(self) -> pa.Table:
        """The declared fields, the source field, `partition_key` and `coverage_complete`, all in memory."""
        return self.batches().read_all()

    def batches(self) -> pa.RecordBatchReader:
        """The same rows as a stream, in the order of partitions, then slots, then each slot's own."""
        files = [part.file for partition in self.partitions for part in partition.parts]
        paths = dict(zip(files, self._store.locate(files), strict=True))
        sql = observations_sql(self.shape, self.partitions, paths)
        return connect(self._store.objects.root).sql(sql).to_arrow_reader(_BATCH_ROWS)
