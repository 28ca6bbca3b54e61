"""Whether a JSON value belongs to a value contract. Nothing is coerced."""

import calendar
import re
from typing import Any

from sqai_defs.protocol.cid import canonical
from sqai_defs.protocol.shapes import require
from sqai_defs.protocol.values import Schema, ValueContract

_DATE = r"([0-9]{4})-(0[1-9]|1[0-2])-([0-9]{2})"
# ActQL has milliseconds. We write microseconds only where milliseconds would lose data.
_TIME = r"T(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]\.[0-9]{3}(?:(?!000)[0-9]{3})?Z"
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "vector": (list,),
    "object": (dict,),
    "json": (dict, list, str, int, float, bool),
}


def admit_value(value: Any, contract: ValueContract, where: str = "The value") -> None:
    if value is None:
        require(contract.nullable, "unexpected_null", f"{where} is null.")
        return
    require(
        not contract.type.endswith("_ref"), "unsupported_reference", f"{where} is a reference that we never issued."
    )
    require(type(value) in _JSON_TYPES.get(contract.type, (str,)), "wrong_type", f"{where} is not a {contract.type}.")
    match contract.type:
        case "number" | "json":
            canonical(value)
        case "string":
            require(_in_bounds(value, contract), "string_constraint", f"{where} is outside {contract}.")
        case "decimal":
            require(_is_decimal(value, contract), "invalid_decimal", f"{where} is not a canonical {contract}.")
        case "date":
            require(_is_day(re.fullmatch(_DATE, value)), "invalid_date", f"{where} is not a date.")
        case "timestamp":
            require(_is_day(re.fullmatch(_DATE + _TIME, value)), "invalid_timestamp", f"{where} is not a UTC time.")
        case "object":
            admit_row(value, dict(contract.fields or ()), where)
        case "vector" | "array":
            require(contract.dimensions in (None, len(value)), "vector_dimension", f"{where} has the wrong length.")
            short = contract.max_items is None or len(value) <= contract.max_items
            require(short, "array_constraint", f"{where} has too many items.")
            for index, item in enumerate(value):
                admit_value(item, contract.items or ValueContract("number"), f"{where}[{index}]")


def admit_row(row: dict[str, Any], schema: Schema, where: str) -> None:
    require(row.keys() <= schema.keys(), "unknown_field", f"{where} has a field that its schema doesn't.")
    for name, contract in schema.items():
        require(name in row, "missing_field", f"{where} lacks {name!r}.")
        admit_value(row[name], contract, f"{where}.{name}")


def _in_bounds(text: str, contract: ValueContract) -> bool:
    return (
        len(text) >= (contract.min_length or 0)
        and (contract.max_codepoints is None or len(text) <= contract.max_codepoints)
        and (contract.max_utf8_bytes is None or len(text.encode(errors="replace")) <= contract.max_utf8_bytes)
    )


def _is_decimal(text: str, contract: ValueContract) -> bool:
    fraction = rf"\.[0-9]{{{contract.scale}}}" if contract.scale else ""
    digits = text.removeprefix("-").replace(".", "").lstrip("0")
    spelt = re.fullmatch(r"-?(?:0|[1-9][0-9]*)" + fraction, text)
    return bool(spelt) and len(digits) <= (contract.precision or 0) and (bool(digits) or not text.startswith("-"))


def _is_day(match: re.Match[str] | None) -> bool:
    if match is None:
        return False
    year, month, day = map(int, match.groups())
    # The calendar repeats every 400 years, and Python has no year 0.
    return 1 <= day <= calendar.monthrange(2000 + year % 400, month)[1]
