"""A declared collection, checked and ready to use."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqai_defs.host.declarations.declaration import DEFAULT_BUDGET, Declaration, SlotDeclaration
from sqai_defs.host.declarations.partitions import Partitions
from sqai_defs.protocol.cid import Json, cid
from sqai_defs.protocol.dataset import Shape
from sqai_defs.protocol.errors import UsageError, did_you_mean
from sqai_defs.protocol.union import make_union
from sqai_defs.protocol.usage import Usage
from sqai_defs.protocol.values import Schema
from sqai_defs.readers.request import ROW_NUMBER, captured_schema


@dataclass(frozen=True)
class Slot:
    name: str
    declared: SlotDeclaration
    """Shared by the slots of one `for_each`."""
    item: str | None
    active: range
    """The positions of the partitions that it belongs to."""


@dataclass(frozen=True, eq=False)
class Collection:
    name: str
    declaration: Declaration
    partitions: Partitions
    slots: Mapping[str, Slot]
    """In canonical order."""
    digest: str
    """Of the file's bytes: changes with any edit."""

    @cached_property
    def schema(self) -> Schema:
        return captured_schema(self.declaration.schema_, self.declaration.identity)

    @cached_property
    def shape(self) -> Shape:
        identity = self.declaration.identity or [ROW_NUMBER]
        source_field = self.declaration.source_field
        return Shape(self.name, self.schema, source_field, identity, list(self.slots), self.partitions.timezone)

    @cached_property
    def union(self) -> Json:
        return make_union(self.schema, self.shape.source_field, self.shape.identity)

    @cached_property
    def schema_cid(self) -> str:
        return cid(self.union["schema"])

    @property
    def budget(self) -> Usage:
        return self.declaration.budget.usage(DEFAULT_BUDGET)

    def slot(self, name: str) -> Slot:
        if name not in self.slots:
            raise UsageError("unknown_slot", f"{self.name} has no slot {name!r}.{did_you_mean(name, self.slots)}")
        return self.slots[name]

    def active_slots(self, key: str) -> list[str]:
        position = self.partitions.position(key)
        return [] if position is None else [name for name, slot in self.slots.items() if position in slot.active]

    def expected_keys(self, now: datetime) -> list[str]:
        """The partitions that should be captured by now."""
        return self.keys_with_slots(self.partitions.due(now))

    def keys_with_slots(self, count: int) -> list[str]:
        """Of the first `count` partitions, those that some slot belongs to."""
        spans = {slot.active for slot in self.slots.values()}
        return [self.partitions.key(at) for at in range(count) if any(at in span for span in spans)]
