"""JSON with exact numbers: decoding it, and the one text that a `json` field holds for each value."""

import json
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from uuid import UUID

import msgspec

from sqai_defs.protocol.cid import in_canonical_order
from sqai_defs.tables import limits
from sqai_defs.tables.numerals import Refused

decode = msgspec.json.Decoder(float_hook=Decimal).decode

_quoted = json.JSONEncoder(ensure_ascii=False).encode


class OverLimit(Refused):
    """A value that is refused for its size, not its form."""


def too_deep() -> OverLimit:
    return OverLimit(f"nests deeper than the limit of {limits.JSON_DEPTH} levels")


def canonical_text(value: object, depth: int = 0) -> str:
    """RFC 8785's order and escapes, but numbers keep every digit."""
    if isinstance(value, str):
        return _quoted(value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float | Decimal):
        return _numeral(Decimal(repr(value) if isinstance(value, float) else value))
    if isinstance(value, date | time | UUID):
        return _quoted(str(value) if isinstance(value, UUID) else value.isoformat())
    if depth >= limits.JSON_DEPTH:
        raise too_deep()
    if isinstance(value, list | tuple):
        return "[" + ",".join([canonical_text(item, depth + 1) for item in value]) + "]"
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        members = [f"{_quoted(key)}:{canonical_text(value[key], depth + 1)}" for key in in_canonical_order(value)]
        return "{" + ",".join(members) + "}"
    raise Refused("has a part that JSON can't hold")


def recanonicalized(text: str) -> str | None:
    try:
        value = decode(text)
    except RecursionError:
        raise too_deep() from None
    except (ValueError, ArithmeticError):
        raise Refused("is not JSON. Correct it, or declare the field a string") from None
    return None if value is None else canonical_text(value)


def _numeral(number: Decimal) -> str:
    if not number.is_finite():
        raise Refused("holds NaN or infinity, which JSON can't")
    if not number:
        return "0"
    digits, _, exponent = format(number, "f" if -7 < number.adjusted() < 100 else "e").partition("e")
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + (f"e{exponent}" if exponent else "")
