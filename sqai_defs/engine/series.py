"""Finds the periods that a time series skips, and fills them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.engine import limits
from sqai_defs.engine.errors import too_large
from sqai_defs.engine.plans import Column

Integers = np.ndarray[Any, np.dtype[np.int64]]

_PERIODS = {
    "hour": ("h", 1),
    "day": ("D", 1),
    "week": ("D", 7),
    "month": ("M", 1),
    "quarter": ("M", 3),
    "year": ("Y", 1),
}


def skipped_after(axis: pa.ChunkedArray, column: Column, partition_keys: Sequence[str]) -> Integers | None:
    """For each row but the last, how many periods are missing before the next. None if the axis has no period.

    `partition_keys` are given when the axis is the partition key of a collection partitioned by time.
    """
    if partition_keys:
        places = {key: place for place, key in enumerate(partition_keys)}
        periods = np.array([places[key] for key in axis.to_pylist()], dtype=np.int64)
    elif column.bucket:
        unit, length = _PERIODS[column.bucket]
        periods = axis.to_numpy().astype(f"datetime64[{unit}]").astype(np.int64) // length
    elif column.contract.type == "date":
        return _skipped_dates(axis.to_numpy())
    else:
        return None
    skipped: Integers = np.maximum(np.abs(np.diff(periods)) - 1, 0)
    return skipped


def _skipped_dates(dates: Any) -> Integers | None:
    """Distinct dates have a period when at least half of them come one working day, day, week or month apart."""
    days = dates.astype(np.int64)
    steps = np.abs(np.diff(days))
    if not len(steps) or not steps.all():
        return None
    months = dates.astype("datetime64[M]")
    if len(set(dates - months)) == 1 or ((dates + np.timedelta64(1, "D")).astype("datetime64[M]") != months).all():
        steps = np.abs(np.diff(months.astype(np.int64)))
        steps = steps // next(length for length in (12, 3, 1) if not (steps % length).any())
    elif not (steps % 7).any():
        steps = steps // 7
    elif np.is_busday(dates).all():
        steps = np.abs(np.busday_count(dates[:-1], dates[1:]))
    return steps - 1 if 2 * np.count_nonzero(steps == 1) >= len(steps) else None


def filled(table: pa.Table, skipped: Integers | None, fill: float | Literal["previous"]) -> pa.Table:
    """The table with a row for each skipped period, and `fill` there and in place of its nulls."""
    if skipped is not None and skipped.any():
        places = np.concatenate([[0], np.cumsum(skipped + 1)])
        if places[-1] >= limits.BOUND_ROWS:
            raise too_large(f"Filled, the series would have more than {limits.BOUND_ROWS:,} rows. Use a longer bucket.")
        taken = np.full(places[-1] + 1, -1)
        taken[places] = np.arange(len(places))
        table = table.take(pa.array(taken, mask=taken < 0))
    columns = [_without_nulls(column, fill) if column.null_count else column for column in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def _without_nulls(column: pa.ChunkedArray, fill: float | Literal["previous"]) -> pa.ChunkedArray:
    if fill == "previous":
        return pc.fill_null_forward(column)
    # Going through text gives the float nearest to a decimal, which Arrow's own cast can miss.
    return (column if column.type == pa.float64() else column.cast(pa.string()).cast(pa.float64())).fill_null(fill)
