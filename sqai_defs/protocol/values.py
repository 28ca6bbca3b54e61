"""Closed value contracts: their wire form, their short spelling in declarations, and Assignable."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqai_defs.protocol.cid import Json, cid, in_canonical_order, normal_key
from sqai_defs.protocol.errors import ProtocolError, did_you_mean

# For each type, the members that its wire form must have and may have, besides `type` and `nullable`.
_MEMBERS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "string": ((), ("min_length", "max_codepoints", "max_utf8_bytes")),
    "number": ((), ()),
    "boolean": ((), ()),
    "timestamp": ((), ()),
    "date": ((), ()),
    "json": ((), ()),
    "decimal": (("precision", "scale"), ()),
    "array": (("items",), ("max_items",)),
    "object": (("fields", "additional_properties"), ()),
    "vector": (("dimensions", "element_type"), ()),
    "resource_ref": (("resource_kind",), ()),
    "content_ref": ((), ("media_type",)),
}
_CONSTANTS = {"additional_properties": False, "element_type": "f32"}
_LEAST = {"precision": 1, "dimensions": 1}
_MAX_DEPTH = 64
_SPELLING = re.compile(r"(?P<base>[a-z]+) *(?:\((?P<arguments>[^()]*)\))? *(?P<nullable>\?)?")
_SPELLINGS = ("string", "integer", "number", "decimal(p,s)", "boolean", "date", "timestamp", "json")

PRIMITIVE_TYPES = frozenset({"string", "number", "boolean", "timestamp", "date", "decimal"})


@dataclass(frozen=True)
class ValueContract:
    type: str
    nullable: bool = False
    precision: int | None = None
    scale: int | None = None
    min_length: int | None = None
    max_codepoints: int | None = None
    max_utf8_bytes: int | None = None
    items: "ValueContract | None" = None
    max_items: int | None = None
    fields: "tuple[tuple[str, ValueContract], ...] | None" = None
    dimensions: int | None = None
    resource_kind: str | None = None
    media_type: str | None = None

    @property
    def is_integer(self) -> bool:
        """`integer` is decimal(19,0), held as int64."""
        return (self.type, self.precision, self.scale) == ("decimal", 19, 0)

    def or_null(self) -> "ValueContract":
        return replace(self, nullable=True)

    def wire(self) -> Json:
        required, optional = _MEMBERS[self.type]
        members = {
            name: _CONSTANTS[name] if name in _CONSTANTS else getattr(self, name) for name in required + optional
        }
        if self.items is not None:
            members["items"] = self.items.wire()
        if self.fields is not None:
            members["fields"] = schema_wire(dict(self.fields))
        return {"type": self.type, "nullable": self.nullable} | {k: v for k, v in members.items() if v is not None}

    def __str__(self) -> str:
        """The spelling that `parse_type` reads."""
        text = self.type
        if self.type == "decimal":
            text = "integer" if self.is_integer else f"decimal({self.precision},{self.scale})"
        elif bounds := [f"{n}={getattr(self, n)}" for n in _MEMBERS["string"][1] if getattr(self, n) is not None]:
            text += f"({','.join(bounds)})"
        return text + "?" * self.nullable


Schema = Mapping[str, ValueContract]
"""Fields in their declared order. The order is for display only: no identity depends on it."""

STRING = ValueContract("string")
INTEGER = ValueContract("decimal", precision=19, scale=0)


def _invalid(message: str) -> ProtocolError:
    return ProtocolError("invalid_contract", message)


def check_field_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or "." in name or name == "__cid" or name.startswith("__actql_"):
        raise _invalid(f"{name!r} can't be a field name: it must have text, no dot and no reserved prefix.")
    if name != normal_key(name):
        raise _invalid(f"The field name {name!r} is not in Unicode NFC with LF line ends.")
    return name


def contract_from_wire(wire: Any, depth: int = 0) -> ValueContract:
    """Admit a wire contract as it stands: nothing is defaulted or coerced."""
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str) or wire["type"] not in _MEMBERS:
        raise _invalid("A value contract is an object with a known `type`.")
    if depth > _MAX_DEPTH:
        raise _invalid(f"Value contracts nest at most {_MAX_DEPTH} deep.")
    required, optional = _MEMBERS[wire["type"]]
    needed = {"type", "nullable", *required}
    if not needed <= wire.keys() <= needed.union(optional):
        raise _invalid(f"A {wire['type']} contract has {sorted(needed)}, may have {list(optional)}, and has no more.")
    members: Json = {}
    for name, value in wire.items():
        if name == "items":
            members[name] = contract_from_wire(value, depth + 1)
        elif name == "fields":
            fields = schema_from_wire(value, depth + 1)
            members[name] = tuple((key, fields[key]) for key in in_canonical_order(fields))
        elif not _is_member(name, value):
            raise _invalid(f"{value!r} is not a valid `{name}`.")
        elif name not in _CONSTANTS:
            members[name] = value
    if wire["type"] == "decimal" and not wire["scale"] <= wire["precision"] <= 38:
        raise _invalid("A decimal's precision is at most 38, and its scale at most its precision.")
    return ValueContract(**members)


def _is_member(name: str, value: object) -> bool:
    if name in _CONSTANTS:
        return type(value) is type(_CONSTANTS[name]) and value == _CONSTANTS[name]
    if name == "nullable":
        return isinstance(value, bool)
    if name in ("type", "resource_kind", "media_type"):
        return isinstance(value, str) and value != ""
    return type(value) is int and value >= _LEAST.get(name, 0)


def schema_from_wire(wire: Any, depth: int = 0) -> dict[str, ValueContract]:
    if not isinstance(wire, dict):
        raise _invalid("A schema is an object from field names to value contracts.")
    return {check_field_name(name): contract_from_wire(contract, depth) for name, contract in wire.items()}


def schema_wire(schema: Schema) -> Json:
    return {name: contract.wire() for name, contract in schema.items()}


def schema_cid(schema: Schema) -> str:
    return cid(schema_wire(schema))


def parse_type(text: str) -> ValueContract:
    """Read `integer`, `decimal(12,2)?`, `string(40)` (code points) or `string(min_length=1,max_utf8_bytes=80)`."""
    match = _SPELLING.fullmatch(text.strip().lower())
    if not match or match["base"] not in {*PRIMITIVE_TYPES, "integer", "json"}:
        raise _invalid(f"{text!r} is not a type; use {', '.join(_SPELLINGS)}.{did_you_mean(text, _SPELLINGS)}")
    wire: Json = INTEGER.wire() if match["base"] == "integer" else {"type": match["base"]}
    unnamed = iter({"decimal": ("precision", "scale"), "string": ("max_codepoints",)}.get(match["base"], ()))
    for argument in match["arguments"].replace(" ", "").split(",") if match["arguments"] is not None else ():
        name, _, number = argument.rpartition("=")
        name = name or next(unnamed, "")
        if not name or name in wire or not re.fullmatch(r"[0-9]{1,15}", number):
            raise _invalid(f"{text!r} has arguments that its type doesn't take; write decimal(12,2) or string(40).")
        wire[name] = int(number)
    if wire["type"] == "decimal" and "scale" not in wire:
        raise _invalid(f"{text!r} needs a precision and a scale, as in decimal(12,2).")
    return contract_from_wire(wire | {"nullable": bool(match["nullable"])})


def assignable(actual: ValueContract, expected: ValueContract) -> bool:
    """Whether every value of `actual` is a value of `expected`, with no conversion."""
    same = ("type", "precision", "scale", "dimensions", "resource_kind")
    if any(getattr(actual, name) != getattr(expected, name) for name in same) or actual.nullable > expected.nullable:
        return False
    for name, sign in (("min_length", -1), ("max_codepoints", 1), ("max_utf8_bytes", 1), ("max_items", 1)):
        stated, wanted = getattr(actual, name), getattr(expected, name)
        if wanted is not None and (stated is None or sign * stated > sign * wanted):
            return False
    if actual.items is not None and expected.items is not None:
        return assignable(actual.items, expected.items)
    if actual.fields is not None and expected.fields is not None:
        return schema_assignable(dict(actual.fields), dict(expected.fields))
    return expected.media_type in (None, actual.media_type)


def schema_assignable(actual: Schema, expected: Schema) -> bool:
    return actual.keys() == expected.keys() and all(assignable(actual[name], expected[name]) for name in actual)


def widens(old: ValueContract, new: ValueContract) -> bool:
    """Whether every stored value of `old` can be read as `new` with nothing lost."""
    if old.precision is None or new.precision is None or old.scale is None or new.scale is None:
        return assignable(old, new)
    # int64 doesn't hold every 19-digit number, but only `integer` itself has 19 digits and no scale.
    fits = new.scale >= old.scale and new.precision - new.scale >= old.precision - old.scale
    return fits and old.nullable <= new.nullable
