"""Turns a literal list or a bound Arrow column into what a capability computes on. Both give the same values."""

import operator
from datetime import date
from typing import Any

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array, Categories, Column, Fields, Label
from sqai_defs.engine.capabilities.libraries import arrow, compute
from sqai_defs.engine.capabilities.refusals import invalid, require, require_within
from sqai_defs.engine.capabilities.results import to_json
from sqai_defs.engine.capabilities.rounding import EXACT_DIGITS

MAX_FIELDS = 200
COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}

_TINY = 1e-135
_ELEMENTS: dict[str, Any] = {"number": float, "flag": bool, "date": date, "text": str, "label": Label}
_FIELD_TYPES = {
    "number": ["number", "decimal", "boolean"],
    "flag": ["boolean", "number", "decimal"],
    "date": ["date", "timestamp"],
    "text": ["string"],
    "label": ["string", "number", "decimal", "boolean", "date", "timestamp"],
}


def literal_type(column: Column) -> Any:
    element = _ELEMENTS[column.holds] | None if column.keeps_nulls else _ELEMENTS[column.holds]
    return list[list[element]] if column.several else list[element]  # type: ignore[valid-type]


def field_types(column: Column) -> list[str]:
    return _FIELD_TYPES[column.holds]


def row_count(value: Any) -> int:
    return len(value[0] if isinstance(value, Categories | Fields) else value)


def is_tiny(value: Any) -> bool:
    """Whether an argument is a column of numbers, or holds one, whose squared differences could all underflow."""
    numbers = value.values if isinstance(value, Fields) else value
    if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "f" or not len(numbers):
        return False
    if numbers.ndim == 1 and abs(numbers[0]) >= _TINY:  # Most columns need no pass over their rows.
        return False
    sizes = np.abs(numbers).max(axis=0)
    return bool(((sizes > 0) & (sizes < _TINY)).any())


def from_literal(column: Column, name: str, items: list[Any]) -> Any:
    if not column.several:
        return _from_list(column, name, items)
    require(len({len(row) for row in items}) == 1 and items[0], f"`{name}` must be rows of one length, not empty.")
    require_within(len(items[0]), MAX_FIELDS, f"columns in `{name}`")
    fields = [_from_list(column, name, list(field)) for field in zip(*items, strict=True)]
    return _stacked(fields, [f"x{position + 1}" for position in range(len(fields))])


def from_arrow(column: Column, name: str, data: Any) -> Any:
    if not column.several:
        return _from_field(column, name, data)
    fields, names = (data.columns, data.column_names) if isinstance(data, arrow.Table) else ([data], ["x1"])
    require_within(len(fields), MAX_FIELDS, f"columns in `{name}`")
    return _stacked([_from_field(column, name, field) for field in fields], names)


def _stacked(fields: list[Any], names: list[str]) -> Fields:
    return Fields(np.column_stack([f.codes if isinstance(f, Categories) else f for f in fields]), names)


def _from_list(column: Column, name: str, items: list[Any]) -> Any:
    match column.holds:
        case "number":
            return _bounded(column, name, np.array(items, dtype=np.float64))
        case "flag":
            return np.array(items, dtype=np.bool_)
        case "date":
            return np.array(items, dtype="datetime64[D]")
        case "text":
            return items
    distinct = set(items) - {None}
    require(len({isinstance(item, str) for item in distinct}) < 2, f"`{name}` mixes text with other values.")
    names = sorted(distinct)
    codes = {label: code for code, label in enumerate(names)} | {None: -1}
    return Categories(np.array([codes[item] for item in items], dtype=np.int64), names)


def _from_field(column: Column, name: str, field: Any) -> Any:
    require(column.keeps_nulls or not field.null_count, f"`{name}` can't hold nulls.")
    match column.holds:
        case "number":
            return _bounded(column, name, _floats(field))
        case "flag":
            numbers = _floats(field)
            require(((numbers == 0) | (numbers == 1)).all(), f"`{name}` must hold only true and false, or 1 and 0.")
            return numbers == 1
        case "date":
            return _floats(field.cast(arrow.date32(), safe=False).cast(arrow.int32())).astype("datetime64[D]")
        case "text":
            return field.to_pylist()
    distinct = compute.unique(field).drop_null().sort()
    codes = np.nan_to_num(_floats(compute.index_in(field, value_set=distinct)), nan=-1).astype(np.int64)
    times = "dates" if arrow.types.is_date(field.type) else "timestamps"
    return Categories(codes, _names(distinct), times if arrow.types.is_temporal(field.type) else None)


def _names(distinct: Any) -> list[Label]:
    if arrow.types.is_date(distinct.type):
        distinct = distinct.cast(arrow.string())
    names: list[Label] = distinct.to_pylist()
    return to_json(names) if arrow.types.is_timestamp(distinct.type) else names


def _floats(field: Any) -> Array:
    if arrow.types.is_decimal(field.type):
        # Arrow's own cast can miss the nearest float, and then a decimal column would differ from its literals.
        if field.type.precision <= EXACT_DIGITS:
            narrow = field.cast(arrow.decimal64(field.type.precision, field.type.scale))
            digits = arrow.chunked_array([chunk.view(arrow.int64()) for chunk in narrow.chunks], arrow.int64())
            return _floats(digits) / float(10**field.type.scale)
        field = field.cast(arrow.string())
    field = field.cast(arrow.float64(), safe=False)
    if not field.null_count:
        return numpy_of(field)
    values = np.full(len(field), np.nan)
    values[numpy_of(field.is_valid().cast(arrow.uint8())) == 1] = _floats(field.drop_null())
    return values


def numpy_of(field: Any) -> Array:
    # Arrow's `to_numpy` imports pandas when it is installed, which costs a third of a second.
    return np.concatenate([np.empty(0), *(np.from_dlpack(chunk) for chunk in field.chunks if len(chunk))])


def _bounded(column: Column, name: str, numbers: Array) -> Array:
    for comparison, symbol in COMPARISONS.items() if column.bounds else ():
        bound = getattr(column.bounds, comparison)
        if bound is not None and not getattr(operator, comparison)(numbers, bound).all():
            raise invalid(f"Every value of `{name}` must be {symbol} {bound}.")
    return numbers
