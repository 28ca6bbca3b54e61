"""What the order of rows means to a result: nothing at all, or one value for each row."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sqai_defs.engine.capabilities.columns import numpy_of
from sqai_defs.engine.capabilities.kinds import Array, Categories, Fields
from sqai_defs.engine.capabilities.libraries import arrow, compute

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def in_fixed_order(columns: Sequence[Any]) -> list[Any]:
    """Aligned columns in an order that only their rows' values decide, so a library's rounding can't tell a shuffle."""
    if isinstance(columns[0], list):
        return list(columns)  # Text is counted or sorted, never added up.
    arrays = [column[0] if isinstance(column, Categories | Fields) else column for column in columns]
    if len(arrays) == 1 and arrays[0].ndim == 1:
        ordered = [np.sort(arrays[0])]
    else:
        # Sorting by a hash of each row costs one sort, however many columns there are.
        keys = np.zeros(len(arrays[0]), np.uint64)
        for field in (field for array in arrays for field in np.atleast_2d(array.T)):
            keys = (keys ^ field.astype(np.float64).view(np.uint64)) * _MIXER
            keys = (keys ^ (keys >> 32)) * _MIXER
        order = np.argsort(keys)
        ordered = [array[order] for array in arrays]
    return [
        type(column)._make([array, *column[1:]]) if isinstance(column, Categories | Fields) else array
        for column, array in zip(columns, ordered, strict=True)
    ]


def without_nulls(bound: Mapping[str, Any]) -> tuple[Mapping[str, Any], Array | None]:
    """The rows of aligned Arrow columns that hold no null and, if any do, which rows were kept."""
    fields = [field for data in bound.values() for field in getattr(data, "columns", [data]) if field.null_count]
    if not fields:
        return bound, None
    whole = reduce(compute.and_, [field.is_valid() for field in fields])
    return {name: data.filter(whole) for name, data in bound.items()}, numpy_of(whole.cast(arrow.uint8())) == 1


def realigned(result: Any, members: Sequence[str], kept: Array) -> Any:
    """A result for the `kept` rows, made to line up with all of them. The member `rows` holds positions."""
    if isinstance(result, list):
        values = iter(result)
        return [next(values) if present else None for present in kept.tolist()]
    return result | {
        name: np.flatnonzero(kept)[result[name]].tolist() if name == "rows" else realigned(result[name], (), kept)
        for name in members
    }
