"""An integrated collection as its readers see it: for each expected partition, rows together with their coverage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqai_defs.protocol.values import INTEGER, STRING, Schema

PARTITION_KEY = "partition_key"
COVERAGE_COMPLETE = "coverage_complete"


class SlotCoverage(NamedTuple):
    """One slot's standing in one partition.

    `status` is the protocol's `available` or `unavailable`, or ours: `excluded` (left out by the operator, who gave the
    `reason`), `not_captured` (declared, but the execution has no outcome for it) or `not_integrated`.
    """

    source: str
    status: str
    reason: str | None = None
    observation_completeness: str | None = None
    rows: int | None = None

    @property
    def complete(self) -> bool:
        return self.observation_completeness == "complete"

    @property
    def standing(self) -> str:
        """In one word: `complete`, `partial`, or the status of a slot that has no rows."""
        return self.observation_completeness or self.status


COVERAGE_FIELDS: Schema = {
    PARTITION_KEY: STRING,
    "source": STRING,
    "status": STRING,
    "reason": STRING.or_null(),
    "observation_completeness": STRING.or_null(),
    "rows": INTEGER.or_null(),
}
"""A row of coverage as readers get it: the partition's key, and then a `SlotCoverage`."""


class Part(NamedTuple):
    """One slot's rows in one partition: a Parquet file of the captured fields, with no source or partition column.

    Slots with the same rows share a file. `payload` is the identity of the rows and `file` the hash of the bytes.
    """

    source: str
    payload: str
    file: str
    rows: int


@dataclass(frozen=True)
class DatasetPartition:
    key: str
    coverage: Sequence[SlotCoverage]
    """Every slot that belongs to the partition, whether or not it is integrated."""
    window: tuple[datetime, datetime] | None = None
    binding_cid: str | None = None
    """None when nothing is integrated."""
    integrated_at: str | None = None
    stale: bool = False
    """Newer evidence is sealed than is published."""
    schema: Schema = field(default_factory=dict)
    """As captured. A field of the dataset that is absent here reads as null, and is a gap in answers that touch it."""
    parts: Sequence[Part] = ()
    """In canonical slot order."""
    unreadable: str | None = None
    """Why today's declaration can't read these rows, if so. A read that includes the partition must fail."""

    @property
    def complete(self) -> bool:
        return all(slot.complete for slot in self.coverage)

    def missing_fields(self, shape: "Shape") -> list[str]:
        """The fields that were declared after the partition was captured."""
        return [name for name in shape.schema if name not in self.schema] if self.binding_cid else []


@dataclass(frozen=True)
class Shape:
    """What a collection's declaration says of its rows."""

    name: str
    schema: Schema
    source_field: str
    identity: Sequence[str]
    slots: Sequence[str]
    timezone: str = "UTC"

    @property
    def observations(self) -> Schema:
        return {**self.schema, self.source_field: STRING, PARTITION_KEY: STRING}


@dataclass(frozen=True)
class Dataset:
    shape: Shape
    partitions: Sequence[DatasetPartition]
    """Every expected partition, in order."""
    pin: str
    """A short token that names this version of the data, to get it again after later integrations."""
