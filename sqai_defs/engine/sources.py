"""The sources as a policy shows them. Every name in a request is looked up here, so nothing denied gets further."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from sqai_defs.engine.errors import RequestError, denied, unknown
from sqai_defs.engine.ports import Collections
from sqai_defs.protocol.dataset import COVERAGE_FIELDS, Shape
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import Schema, ValueContract
from sqai_defs.tables.relation import observation_fields

COVERAGE_SUFFIX = ".coverage"


@dataclass(frozen=True)
class ConnectedTable:
    schema: Schema
    identity: str
    rows: int
    sql_name: str
    """Its table in the engine's DuckDB session, whose columns are f0, f1 and so on."""


@dataclass(frozen=True)
class Source:
    name: str
    kind: Literal["collection", "coverage", "table"]
    origin: Shape | ConnectedTable
    fields: Schema
    """Only those that the policy allows."""
    hidden: Collection[str] = ()

    @property
    def owner(self) -> str:
        """The name that the policy knows it by."""
        return self.origin.name if isinstance(self.origin, Shape) else self.name

    @property
    def timezone(self) -> str:
        return self.origin.timezone if isinstance(self.origin, Shape) else "UTC"

    def contract(self, field: str, where: str) -> ValueContract:
        self.refuse_hidden(field, where)
        if field not in self.fields:
            raise unknown("unknown_field", f"In `{where}`: {self.name} has no field", field, self.fields)
        return self.fields[field]

    def refuse_hidden(self, field: str, where: str) -> None:
        if field in self.hidden:
            raise denied("field", f"a field named in `{where}`")


def coverage_fields(shape: Shape) -> Schema:
    """A source field that is called `status`, say, keeps its name, and the other becomes `slot_status`."""
    renamed = {shape.source_field: f"slot_{shape.source_field}", "source": shape.source_field}
    return {renamed.get(name, name): contract for name, contract in COVERAGE_FIELDS.items()}


class Sources:
    def __init__(self, collections: Collections | None, policy: Policy) -> None:
        self._collections = collections
        self._policy = policy
        self.connected: dict[str, ConnectedTable] = {}

    def collection_names(self) -> list[str]:
        return list(self._collections.names()) if self._collections is not None else []

    def visible_names(self) -> list[str]:
        allows = self._policy.allows_source
        collections = filter(allows, self.collection_names())
        return [name + suffix for name in collections for suffix in ("", COVERAGE_SUFFIX)] + [
            *filter(allows, self.connected)
        ]

    def named(self, name: str) -> Source:
        owner = name if name in self.connected else name.removesuffix(COVERAGE_SUFFIX)
        if name not in self.connected and owner not in self.collection_names():
            raise unknown("unknown_source", "There is no source", name, self.visible_names())
        if not self._policy.allows_source(owner):
            raise denied("source", "this source")
        if name in self.connected or self._collections is None:
            table = self.connected[name]
            return self._narrowed(name, "table", table, table.schema)
        try:
            shape = self._collections.shape(owner)
        except SqaiError as error:
            if owner not in self._policy.allowed_fields and owner not in self._policy.allowed_slots:
                raise
            # What is wrong with a declaration may name a denied field or slot.
            raise SqaiError(error.code, f"The declaration of {owner} can't be read. Run `sqai-defs check`.") from None
        if name != owner:
            return Source(name, "coverage", shape, coverage_fields(shape))
        return self._narrowed(name, "collection", shape, observation_fields(shape))

    def inferred(self, fields: Collection[str]) -> Source:
        """The one visible source that has all these fields. Any doubt goes back to the asker."""
        candidates = [self.named(name) for name in self.visible_names() if not name.endswith(COVERAGE_SUFFIX)]
        fitting = [source for source in candidates if all(field in source.fields for field in fields)]
        if len(fitting or candidates) == 1:
            return (fitting or candidates)[0]
        for source in candidates:
            if not fitting and all(field in source.fields or field in source.hidden for field in fields):
                raise denied("field", "a field that the request names")
        names = [source.name for source in fitting or candidates][:20]
        advice = f"Name one of: {', '.join(names)}." if names else "There is none to read."
        raise RequestError("ambiguous_source", f"The request doesn't say which source it means. {advice}", names)

    def _narrowed(
        self, name: str, kind: Literal["collection", "table"], origin: Shape | ConnectedTable, fields: Schema
    ) -> Source:
        # Only declared fields can be denied: the source, partition and coverage fields are always visible.
        hidden = {field for field in origin.schema if not self._policy.allows_field(name, field)}
        return Source(name, kind, origin, {field: fields[field] for field in fields if field not in hidden}, hidden)
