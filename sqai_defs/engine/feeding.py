"""Reads a computation's bindings into the columns that its function runs on, once for each group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.engine import limits
from sqai_defs.engine.answers import Bound
from sqai_defs.engine.bindings import ComputationPlan, Feed, is_aligned
from sqai_defs.engine.capabilities.contract import Parameter
from sqai_defs.engine.errors import RequestError, too_large
from sqai_defs.engine.querying import Querying, json_rows
from sqai_defs.engine.selection import Selection
from sqai_defs.engine.series import filled, skipped_after
from sqai_defs.protocol.dataset import PARTITION_KEY

GroupKey = tuple[Any, ...]
Columns = dict[str, pa.ChunkedArray | pa.Table]


@dataclass(frozen=True)
class _Series:
    values: pa.Table
    labels: pa.Table | None
    """What the rows are keyed or ordered by. If periods were filled in, only the rows that were there."""
    dropped: int
    missing: int


def read_feeds(
    plan: ComputationPlan, selections: Sequence[Selection], querying: Querying
) -> tuple[list[tuple[list[Any], Columns]], list[Bound]]:
    """Each group's key, as an answer spells it, with its columns by parameter; and a report on each binding."""
    tables = [
        querying.table(feed.plan, selection, _names(feed), [key.name for key in feed.groups])
        for feed, selection in zip(plan.feeds, selections, strict=True)
    ]
    grouped = [dict(_split(table, feed)) for table, feed in zip(tables, plan.feeds, strict=True)]
    keys = sorted({key for groups in grouped for key in groups}, key=lambda key: [(k is None, k) for k in key])
    spelt = json_rows(keys, plan.groups) if plan.groups else [[]]

    runs: list[tuple[list[Any], Columns]] = []
    seen: list[list[_Series]] = []
    for key, label in zip(keys, spelt, strict=True):
        series = [
            _series(groups.get(key, table.slice(0, 0)), feed, selection, plan, label)
            for groups, table, feed, selection in zip(grouped, tables, plan.feeds, selections, strict=True)
        ]
        _check_pairing(plan, series)
        columns = {
            name: _argument(one.values.select(fields), plan.call.capability.parameter(name), feed.query.timezone)
            for feed, one in zip(plan.feeds, series, strict=True)
            for name, fields in feed.parameters.items()
        }
        runs.append((label, columns))
        seen.append(series)
    return runs, [_report(feed, [series[place] for series in seen]) for place, feed in enumerate(plan.feeds)]


def _argument(values: pa.Table, parameter: Parameter, timezone: str) -> pa.ChunkedArray | pa.Table:
    if parameter.binds == "columns":
        return values
    column = values.column(0)
    if pa.types.is_timestamp(column.type) and "string" not in parameter.accepts:
        # It takes dates, and the date of an instant is the one in the request's zone.
        return pc.local_timestamp(column.cast(pa.timestamp("us", timezone))).cast(pa.date32(), safe=False)
    return column


def _report(feed: Feed, groups: Sequence[_Series]) -> Bound:
    return Bound(
        parameters=list(feed.parameters),
        rows=sum(series.values.num_rows for series in groups),
        dropped_rows=sum(series.dropped for series in groups),
        missing_periods=sum(series.missing for series in groups),
        filled=feed.fill is not None,
    )


def _label_names(feed: Feed) -> list[str]:
    query = feed.query
    return list(dict(query.order)) if query.plain else [key.name for key in query.keys]


def _names(feed: Feed) -> list[str]:
    return list(dict.fromkeys([*(key.name for key in feed.groups), *feed.bound_names, *_label_names(feed)]))


def _split(table: pa.Table, feed: Feed) -> Iterator[tuple[GroupKey, pa.Table]]:
    """The table is sorted by group, so each group is a run of rows."""
    if not feed.groups:
        yield (), table
        return
    if not table.num_rows:
        return
    keys = [table[key.name].combine_chunks() for key in feed.groups]
    keys = [key.cast(pa.timestamp("us")) if pa.types.is_timestamp(key.type) else key for key in keys]
    ends = np.unique(np.concatenate([[0], *(np.from_dlpack(pc.run_end_encode(key).run_ends) for key in keys)]))
    if len(ends) - 1 > limits.GROUPS:
        raise too_large(f"A computation runs for at most {limits.GROUPS:,} groups. Filter its bindings.")
    for start, end in pairwise(ends.tolist()):
        yield tuple(key[start].as_py() for key in keys), table.slice(start, end - start)


def _series(table: pa.Table, feed: Feed, selection: Selection, plan: ComputationPlan, group: list[Any]) -> _Series:
    capability = plan.call.capability
    axis = feed.axis
    positional = capability.ordered and not feed.has_times
    dropped = missing = 0
    skipped = None
    if axis is not None and (positional or feed.fill is not None):
        if dropped := table[axis.name].null_count:
            table = table.filter(table[axis.name].is_valid())
        by_partition = feed.query.source.kind != "table" and axis.field == PARTITION_KEY
        keys = [partition.key for partition, _ in selection.chosen if by_partition and partition.window]
        skipped = skipped_after(table[axis.name], axis, keys)
        missing = 0 if skipped is None else int(skipped.sum())

    labels = table.select(_label_names(feed)) if _label_names(feed) else None
    values = table.select(feed.bound_names)
    if feed.fill is not None:
        values = filled(values, skipped, feed.fill)
    strict = [n for p, names in feed.parameters.items() if not capability.parameter(p).keeps_nulls for n in names]
    if present := [values[name].is_valid() for name in strict if values[name].null_count]:
        whole, before = reduce(pc.and_, present), values.num_rows
        labels = labels.filter(whole) if labels is not None and labels.num_rows == before else None
        values = values.filter(whole)
        dropped += before - values.num_rows

    unfilled = missing if feed.fill is None else 0
    if positional and (unfilled or dropped) and not plan.allow_gaps:
        raise RequestError(
            "series_has_holes",
            f"{capability.name} counts on one row for each period, but `{next(iter(feed.parameters))}`"
            f"{f' of the group {group}' if group else ''} skips {unfilled:,} periods and has {dropped:,} null rows. "
            'Give the binding a `fill` (a number, or "previous"), or set `allow_gaps` to leave them out.',
        )
    return _Series(values, labels, dropped, missing)


def _check_pairing(plan: ComputationPlan, series: Sequence[_Series]) -> None:
    """Bindings from different rows pair up by position, which is only right while nothing has shifted them."""
    paired = [pair for pair in zip(series, plan.feeds, strict=True) if is_aligned(pair[1], plan.call.capability)]
    for (first, one), (second, other) in pairwise(paired):
        if not plan.allow_gaps and _shifted(first, second, one.query.source.name == other.query.source.name):
            raise RequestError(
                "misaligned_bindings",
                f"{plan.call.capability.name} pairs rows, but these bindings differ in their order, keys or nulls, or "
                "their order has ties. Bind them together with `parameters` and `fields`, order both by a key that "
                "is unique, or set `allow_gaps` to pair them by position.",
            )


def _shifted(first: _Series, second: _Series, same_source: bool) -> bool:
    one, other = first.labels, second.labels
    if one is None or other is None or one.schema.types != other.schema.types:
        return bool(first.dropped or second.dropped) or (same_source and (one is not None or other is not None))
    # Ties break by value, which would pair the smallest with the smallest.
    if _has_ties(one) or _has_ties(other):
        return True
    if one.num_rows < first.values.num_rows or other.num_rows < second.values.num_rows:
        # Every period between the ends is filled in, so the ends and the length decide.
        same_length = first.values.num_rows == second.values.num_rows
        return not same_length or _ends(one) != _ends(other)
    return bool(one.columns != other.columns)


def _has_ties(labels: pa.Table) -> bool:
    return bool(labels.group_by(labels.column_names, use_threads=False).aggregate([]).num_rows < labels.num_rows)


def _ends(labels: pa.Table) -> list[list[pa.Scalar]]:
    return [[column[0], column[-1]] for column in labels.columns]
