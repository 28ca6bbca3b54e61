"""From a file in `sources/` to a `Collection`, with every problem pointing at its line."""

import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from sqai_defs.host.declarations.collection import Collection, Slot
from sqai_defs.host.declarations.declaration import Active, Declaration, Partitioning, SlotDeclaration
from sqai_defs.host.declarations.document import Document, Location
from sqai_defs.host.declarations.partitions import MAX_PARTITIONS, Cadence, Partitions, StaticPartitions, TimePartitions
from sqai_defs.host.declarations.requests import parsed_result
from sqai_defs.protocol.cid import cid_of_bytes
from sqai_defs.protocol.dataset import COVERAGE_COMPLETE, PARTITION_KEY
from sqai_defs.protocol.definition import MAX_SLOTS
from sqai_defs.protocol.errors import SqaiError, did_you_mean
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.shapes import SLOT_NAME
from sqai_defs.protocol.values import PRIMITIVE_TYPES, check_field_name
from sqai_defs.readers.admission import asks_for_partition, check_source, tells_apart
from sqai_defs.readers.request import ROW_NUMBER
from sqai_defs.readers.source import KINDS

MAX_FIELDS = 2_000

Problems = Iterator[tuple[Location, str]]

# Half of one of these merged with half of another would mean something that nobody wrote.
_REPLACED_WHOLE = ("auth", "paginate", "skip_when", "unavailable_when", "partial_when")
# DuckDB has these schemas and catalogs itself, and a collection's views are in a schema of its name.
_RESERVED_NAMES = ("main", "temp", "system", "memory", "information_schema", "pg_catalog", "warehouse", "_sqai")
_NAME_RULE = "letters, digits and _, not starting with a digit"
_STATIC_KEY = re.compile(r"(?!.*\.\.)[^\x00-\x1f|,\[\]]+")


def load_policy(path: Path, collections: Sequence[str]) -> Policy:
    document = Document(path)
    policy = document.validated(Policy, document.value)
    if "allowed_sources" in document.value and policy.allowed_sources is None:
        raise document.error([(("allowed_sources",), "List the sources, or write [] for none. For all, leave it out.")])
    for name, meant in policy.misspelt_sources(collections):
        key = "allowed_fields" if name in policy.allowed_fields else "allowed_slots"
        raise document.error([((key, name), f"There is no such collection. Did you mean {meant!r}?")])
    return policy


def load_collection(path: Path, *, needs_schema: bool = True) -> Collection:
    document = Document(path)
    if not re.fullmatch(SLOT_NAME, path.stem) or path.stem.lower() in _RESERVED_NAMES:
        reserved = ", ".join(_RESERVED_NAMES)
        raise document.error([((), f"Rename the file: a collection's name has {_NAME_RULE}, and isn't {reserved}.")])
    declaration = document.validated(Declaration, _with_defaults(document.value))
    if needs_schema and not declaration.schema_:
        raise document.error([(("schema",), f"This key is needed. `sqai-defs peek {path.stem} SLOT` proposes one.")])
    partitions = _partitions(declaration.partitions, document)
    problems = list(_schema_problems(declaration))
    if not problems:
        problems += [*_slot_problems(declaration, partitions), *_result_problems(declaration, path.stem)]
    if problems:
        raise document.error(problems)
    slots = _slots(declaration, partitions, document)
    return Collection(path.stem, declaration, partitions, slots, cid_of_bytes(document.content))


def _with_defaults(written: Any) -> Any:
    if not isinstance(written, dict) or not all(isinstance(written.get(key), dict) for key in ("defaults", "slots")):
        return written
    slots = {}
    for name, slot in written["slots"].items():
        own = [reader for reader in KINDS if isinstance(slot, dict) and reader in slot]
        # Defaults for one kind of reader leave slots of another kind alone.
        defaults = {
            key: value for key, value in written["defaults"].items() if key not in KINDS or key in own or not own
        }
        slots[name] = _merged(defaults, {} if slot is None else slot)
    return written | {"slots": slots}


def _merged(defaults: Any, own: Any, path: Location = ()) -> Any:
    """`own` wins, and its null takes a default away."""
    if not isinstance(defaults, dict) or not isinstance(own, dict):
        return own
    merged = dict(defaults)
    if len(path) == 2 and path[0] == "columns":
        # A column has one or the other.
        if own.get("from"):
            merged.pop("value", None)
        elif own.get("value") is not None:
            merged.pop("from", None)
    for key, value in own.items():
        if value is None and key in defaults:
            if key not in KINDS:
                merged.pop(key, None)
        else:
            merged[key] = value if key in _REPLACED_WHOLE else _merged(defaults.get(key), value, (*path, key))
    return merged


def _partitions(declared: Partitioning | None, document: Document) -> Partitions:
    if declared is None:
        return StaticPartitions(None)
    if declared.static is not None:
        if len(set(declared.static)) < len(declared.static) or not all(map(_STATIC_KEY.fullmatch, declared.static)):
            raise document.error([(("partitions", "static"), "Keys must differ, and can't hold `..` or any of |,[]")])
        return StaticPartitions(declared.static)
    cadence, span = next((name, span) for name in get_args(Cadence) if (span := getattr(declared, name)))
    try:
        partitions = TimePartitions(cadence, span.start, span.end, span.timezone)
        if (partitions.count or partitions.position_at(datetime.now(UTC))) > MAX_PARTITIONS:
            raise ValueError(f"A collection has at most {MAX_PARTITIONS:,} partitions")
    except ValueError as error:
        raise document.error([(("partitions", cadence), f"{error}.")]) from None
    return partitions


def _schema_problems(declaration: Declaration) -> Problems:
    schema = declaration.schema_
    if len(schema) > MAX_FIELDS:
        yield ("schema",), f"A schema has at most {MAX_FIELDS:,} fields."
        return
    # Keyed without case, since SQL doesn't tell Name from name.
    taken = {PARTITION_KEY: "every row has it already", COVERAGE_COMPLETE: "every row has it already"}
    if not declaration.identity:
        taken[ROW_NUMBER] = "it is generated when there is no `identity`"
    names: list[tuple[Location, str]] = [(("source_field",), declaration.source_field)]
    for location, name in names + [(("schema", name), name) for name in schema]:
        try:
            check_field_name(name)
        except SqaiError as error:
            yield location, f"{error.message} Give the field another name, and map it under `columns`."
        if name.lower() in taken:
            yield location, f"{name!r} can't be declared: {taken[name.lower()]}."
        is_source = location == ("source_field",)
        taken[name.lower()] = "it holds the slot; set another `source_field`" if is_source else f"{name!r} is a field"
    for index, name in enumerate(declaration.identity if schema else ()):
        if name not in schema:
            yield ("identity",), f"{name!r} is not in the schema.{did_you_mean(name, schema)}"
        elif schema[name].nullable or schema[name].type not in PRIMITIVE_TYPES:
            yield ("identity",), f"{name!r} is {schema[name]}, but an identity field can't be nullable or json."
        elif name in declaration.identity[:index]:
            yield ("identity",), f"{name!r} is listed twice."


def _slot_problems(declaration: Declaration, partitions: Partitions) -> Problems:
    for name, slot in declaration.slots.items():
        if not re.fullmatch(SLOT_NAME, name):
            yield ("slots", name), f"A slot's name has {_NAME_RULE}."
        if declaration.schema_:
            has_item = slot.for_each is not None
            for path, message in check_source(
                slot, declaration.schema_, partitioning=partitions.kind, has_item=has_item
            ):
                yield ("slots", name, *path), message
        for path, message in _rule_problems(slot, partitions):
            yield ("slots", name, *path), message


def _rule_problems(slot: SlotDeclaration, partitions: Partitions) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if slot.required and slot.allowed_failures:
        yield ("allowed_failures",), "A required slot allows no failure. Add `required: false`."
    if not isinstance(partitions, TimePartitions):
        for key in ("settle", "snapshot"):
            if getattr(slot, key):
                yield (key,), "This needs partitions by time."
    elif not slot.snapshot and not slot.window and (twins := _twins(slot, partitions)):
        yield (
            (),
            f"{twins} would hold the same rows. Use a placeholder such as {{partition}}, `window` or `snapshot`.",
        )
    elif slot.snapshot and slot.snapshot.within <= slot.settle:
        yield ("snapshot",), "`within` must be longer than `settle`, or no read could be complete."


def _twins(slot: SlotDeclaration, partitions: TimePartitions) -> str | None:
    if not asks_for_partition(slot):
        return "Every partition"
    # Three windows, since the first two may lie across the end of a month.
    bounds = [partitions.boundary(position) for position in range(4)]
    for position, windows in enumerate(pairwise(pairwise(bounds))):
        if not tells_apart(slot, *windows):
            return f"The partitions {partitions.key(position)} and {partitions.key(position + 1)}"
    return None


def _result_problems(declaration: Declaration, collection: str) -> Problems:

    for name, request in declaration.integration.results.items():
        try:
            parsed_result(request, collection)
        except SqaiError as error:
            yield ("integration", "results", name), error.message


def _slots(declaration: Declaration, partitions: Partitions, document: Document) -> dict[str, Slot]:
    if sum(len(slot.for_each) if slot.for_each else 1 for slot in declaration.slots.values()) > MAX_SLOTS:
        raise document.error([(("slots",), f"A collection has at most {MAX_SLOTS:,} slots.")])
    slots: dict[str, Slot] = {}
    for written, declared in declaration.slots.items():
        try:
            active = _active(declared.active or Active(), partitions)
        except ValueError as error:
            raise document.error([(("slots", written, "active"), f"{error}.")]) from None
        items: Sequence[str | None] = (None,) if declared.for_each is None else declared.for_each
        for item in items:
            name = written if item is None else f"{written}_{_legal(item)}"
            if name in slots:
                raise document.error([(("slots", written), f"Two slots would be named {name}.")])
            slots[name] = Slot(name, declared, item, active)
    return dict(sorted(slots.items()))


def _legal(item: str) -> str:
    """Depends on the item alone, so that editing the list renames no other slot."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", item) if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9_]", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):x}", plain)


def _active(active: Active, partitions: Partitions) -> range:
    def position(text: str, *, last: bool) -> int:
        if isinstance(partitions, TimePartitions):
            # A bare date as the last of hourly partitions means all of that day.
            whole_day = last and len(text) == len("2000-01-01")
            return partitions.position_at(partitions.moment(f"{text}T23:59" if whole_day else text))
        if (found := partitions.position(text)) is None:
            raise ValueError(f"{text!r} is not a partition")
        return found

    first = None if active.from_ is None else position(active.from_, last=False)
    stop = sys.maxsize if active.until is None else position(active.until, last=True) + 1
    if first is not None and first >= stop:
        raise ValueError("`until` is before `from`")
    return range(first or 0, stop)
