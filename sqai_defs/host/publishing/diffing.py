"""`diff`: the rows added, removed and changed between two sealed captures of a partition."""

import glob
from dataclasses import dataclass, field
from typing import Any

import duckdb
from pydantic import Field

from sqai_defs.host.base import Host
from sqai_defs.host.evidence.records import Captured
from sqai_defs.host.evidence.retention import located
from sqai_defs.host.evidence.sealing import find_seal, sealed_execution
from sqai_defs.host.publishing.duck import connect
from sqai_defs.host.reports import Reported
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.values import ValueContract, schema_from_wire, widens
from sqai_defs.readers.request import ROW_NUMBER
from sqai_defs.storage.ledger import SealRow, Tables
from sqai_defs.tables.relation import identifier, literal


class RowChange(Reported):
    """Values are text, so that they are exact."""

    change: str
    """`added`, `removed` or `changed`."""
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class SlotDiff(Reported):
    source: str
    before: str
    """`complete`, `partial`, `unavailable`, `excluded` or `absent`."""
    after: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    unchanged: int = 0
    examples: list[RowChange] = Field(default_factory=list)


class PartitionDiff(Reported):
    partition: str
    before_evidence_cid: str | None
    after_evidence_cid: str
    identity: list[str]
    """Empty when rows have none, so that a changed row is one removed and one added."""
    fields: dict[str, tuple[str | None, str | None]]
    """The fields whose types differ, each with its type before and after."""
    added: int
    removed: int
    changed: int
    slots: list[SlotDiff]


class Diff(Reported):
    partitions: list[PartitionDiff]


@dataclass
class _Side:
    standing: dict[str, str] = field(default_factory=dict)
    results: dict[str, Captured] = field(default_factory=dict)
    schema: dict[str, ValueContract] = field(default_factory=dict)
    identity: list[str] = field(default_factory=list)


def diff(host: Host, collection: str, key: str, before: str | None, after: str | None, limit: int) -> PartitionDiff:
    with host.ledger.reading() as tables:
        seals, published = tables.seals(collection, [key]), tables.publications(collection, [key])
        if not seals:
            raise SqaiError("not_sealed", f"{key} has no sealed capture to compare.")
        before = before or (published[-1].evidence_cid if published else None)
        old_seal = find_seal(tables, collection, before, [key]) if before else None
        new_seal = find_seal(tables, collection, after, [key]) if after else seals[-1]
        new = _side(host, tables, new_seal)
        old = _side(host, tables, old_seal) if old_seal else _Side(schema=new.schema)
    identity = new.identity if set(new.identity) <= old.schema.keys() and old.identity in ([], new.identity) else []
    slots = []
    with connect(host.state_folder) as connection:
        for name in sorted(old.standing.keys() | new.standing.keys()):
            slot = SlotDiff(
                source=name, before=old.standing.get(name, "absent"), after=new.standing.get(name, "absent")
            )
            was, now = old.results.get(name), new.results.get(name)
            if was and now and was.payload == now.payload:
                slot.unchanged = now.rows
            elif was or now:
                rows = _rows_sql(host, old, new, name), _rows_sql(host, new, old, name)
                _compare(connection, slot, rows, _shared_fields(old, new), identity, limit)
                slot.unchanged = (now.rows if now else 0) - slot.added - slot.changed
            slots.append(slot)
    types = {name: (old.schema.get(name), new.schema.get(name)) for name in old.schema | new.schema}
    return PartitionDiff(
        partition=key,
        before_evidence_cid=old_seal.evidence_cid if old_seal else None,
        after_evidence_cid=new_seal.evidence_cid,
        identity=identity,
        fields={name: (str(a) if a else None, str(b) if b else None) for name, (a, b) in types.items() if a != b},
        added=sum(slot.added for slot in slots),
        removed=sum(slot.removed for slot in slots),
        changed=sum(slot.changed for slot in slots),
        slots=slots,
    )


def _side(host: Host, tables: Tables, row: SealRow) -> _Side:
    seal, stored, _ = sealed_execution(host, tables, row)
    schema, identity = schema_from_wire(stored.union["schema"]), stored.union["row_identity_fields"]
    if identity == [ROW_NUMBER] and len(schema) > 1:
        # One inserted row would renumber, and so "change", every row after it.
        del schema[ROW_NUMBER]
        identity = []
    standing = {slot.source: slot.standing for slot in seal.coverage}
    return _Side(standing, stored.results(), schema, identity)


def _shared_fields(old: _Side, new: _Side) -> list[str]:
    return sorted(old.schema.keys() & new.schema.keys())


def _rows_sql(host: Host, side: _Side, other: _Side, slot: str) -> str:
    """One side's rows, in the fields that both have, named by position. A retyped field is compared as text."""
    owner = side if slot in side.results else other
    (path,) = located(host, [owner.results[slot].file])
    columns = ["true AS present"]
    for index, name in enumerate(_shared_fields(side, other)):
        mine, theirs = side.schema[name].or_null(), other.schema[name].or_null()
        comparable = widens(mine, theirs) or widens(theirs, mine)
        columns.append(f"{identifier(name)}{'' if comparable else '::VARCHAR'} AS c{index}")
    source = f"read_parquet({literal(glob.escape(path))}, hive_partitioning = false)"
    return f"SELECT {', '.join(columns)} FROM {source} WHERE {owner is side}"


def _compare(
    connection: duckdb.DuckDBPyConnection,
    slot: SlotDiff,
    rows: tuple[str, str],
    fields: list[str],
    identity: list[str],
    limit: int,
) -> None:
    """Fill in the slot's counts and examples. In the SQL, `a` is a row before and `b` the same row after."""
    old, new = rows
    columns = [f"c{index}" for index in range(len(fields))]
    keys = [columns[fields.index(name)] for name in identity]
    if keys:
        same_row = " AND ".join(f"a.{key} = b.{key}" for key in keys)
        differs = " OR ".join(f"a.{column} IS DISTINCT FROM b.{column}" for column in columns)
        changes = f"FROM ({old}) a FULL JOIN ({new}) b ON {same_row} WHERE {differs}"
    else:
        changes = f"FROM ({old} EXCEPT ALL {new}) a FULL JOIN ({new} EXCEPT ALL {old}) b ON a.present != b.present"
    counts = "count(*) - count(a.present), count(*) - count(b.present), count(*) FILTER (a.present AND b.present)"
    ((slot.added, slot.removed, slot.changed),) = connection.execute(f"SELECT {counts} {changes}").fetchall()

    def texts(row: str) -> str:
        return f"CASE WHEN {row}.present THEN [{', '.join(f'{row}.{column}::VARCHAR' for column in columns)}] END"

    order = ", ".join([*(f"coalesce(a.{column}, b.{column})" for column in keys or columns), "a.present"])
    first = f"SELECT a, b {changes} ORDER BY {order} LIMIT {max(0, limit)}"
    for pair in connection.execute(f"SELECT {texts('a')}, {texts('b')} FROM ({first})").fetchall():
        before, after = (None if values is None else dict(zip(fields, values, strict=True)) for values in pair)
        change = "added" if before is None else "removed" if after is None else "changed"
        slot.examples.append(RowChange(change=change, before=before, after=after))
