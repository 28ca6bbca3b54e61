"""Durations and sizes as declarations spell them: `90s`, `1h30m`, `2GB`."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from sqai_defs.protocol.cid import MAX_SAFE_INTEGER

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_BYTES = {"b": 1} | {
    f"{prefix}{infix}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for infix, base in (("", 1000), ("i", 1024))
}
_TERM = r"([0-9]{1,18}(?:\.[0-9]{1,9})?) *([a-z]+) *"


def _amount(text: object, units: dict[str, int], example: str) -> int:
    spelling = str(text).strip().lower()
    terms = re.findall(_TERM, spelling) if re.fullmatch(f"(?:{_TERM}){{1,6}}", spelling) else []
    if not terms or any(unit not in units for _, unit in terms):
        raise ValueError(f"{text!r} needs a number and a unit, as in {example}")
    return int(sum(Decimal(number) * units[unit] for number, unit in terms))


def milliseconds(text: object) -> int:
    return 0 if text == 0 else _amount(text, _MILLISECONDS, "500ms, 30s, 15m, 12h or 7d")


def byte_count(text: object) -> int:
    count = _digits(text)
    return count if type(count) is int else _amount(text, _BYTES, "500MB or 2GiB")


def _digits(value: object) -> object:
    """`"24"` and `1_000_000` have only one meaning."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,16}(_[0-9]{3}){0,5}", value) else value


StrictCount = Annotated[int, Field(strict=True, ge=0, le=MAX_SAFE_INTEGER)]
Count = Annotated[StrictCount, BeforeValidator(_digits)]
Positive = Annotated[StrictCount, Field(ge=1), BeforeValidator(_digits)]
Milliseconds = Annotated[
    int,
    Field(ge=0, le=100 * 365 * _MILLISECONDS["d"]),
    BeforeValidator(milliseconds),
    WithJsonSchema({"type": "string", "examples": ["30s", "15m", "7d"]}),
]
Bytes = Annotated[
    StrictCount, BeforeValidator(byte_count), WithJsonSchema({"type": ["string", "integer"], "examples": ["2GB"]})
]
