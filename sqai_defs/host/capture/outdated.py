"""Partitions that were read under an earlier form of a slot, and so may hold other rows than today's would give."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.partitions import as_options
from sqai_defs.host.evidence.records import Program, decode
from sqai_defs.host.evidence.status import Standing
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import SqaiError, some
from sqai_defs.readers.admission import program

_ACCESS = ("auth", "headers", "s3")


def outdated(host: Host, collection: Collection, found: Mapping[str, Standing]) -> Iterator[str]:
    """A warning for each set of such slots, with the command that reads them again."""
    executions = {key: each.execution.execution_cid for key, each in found.items() if each.execution and each.is_sealed}
    with host.ledger.reading() as tables:
        bodies = {cid: record.body() for cid, record in tables.records(executions.values()).items()}
        definitions = tables.records(body["collection_definition_cid"] for body in bodies.values())
        slots = {cid: record.body()["slots"] for cid, record in definitions.items()}
        programs = tables.records(slot["program_definition_cid"] for each in slots.values() for slot in each)
    today: dict[int, Json | None] = {}

    def has_changed(slot: Json) -> bool:
        if (now := collection.slots.get(slot["slot"])) is None:
            return False
        if id(now.declared) not in today:
            today[id(now.declared)] = None
            with suppress(SqaiError):  # a Python slot's module need not be on this machine
                today[id(now.declared)] = _deciding(program(now.declared, host.directory))
        then = decode(Program, programs[slot["program_definition_cid"]])
        return today[id(now.declared)] not in (None, _deciding(then.reader))

    changed = {cid: tuple(slot["slot"] for slot in filter(has_changed, each)) for cid, each in slots.items()}
    keys_by_slots = defaultdict(list)
    for key, cid in executions.items():
        if names := changed[bodies[cid]["collection_definition_cid"]]:
            keys_by_slots[names].append(key)
    for names, keys in keys_by_slots.items():
        if ranges := collection.partitions.ranges(keys):
            yield (
                f"The declaration of {some(names)} has changed since {some(ranges)} was read. If the change mends its "
                f"rows, run `sqai-defs capture {collection.name}{as_options(ranges)}`, and then integrate."
            )


def _deciding(reader: Json) -> Json:
    """Without how we are let in, or what absence means, neither of which changes a row."""
    source = {
        key: {name: item for name, item in value.items() if name not in _ACCESS}
        if key in ("file", "http", "model")
        else value
        for key, value in reader["source"].items()
        if key != "missing"
    }
    return reader | {"source": source}
