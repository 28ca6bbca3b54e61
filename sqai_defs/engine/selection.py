"""Which partitions and slots a plan reads, what is missing from them, and their identity. No row is read here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from sqai_defs.engine import limits
from sqai_defs.engine.answers import Coverage, Gap
from sqai_defs.engine.errors import RequestError, denied, unknown
from sqai_defs.engine.filtering import Comparison, comparisons, verdict
from sqai_defs.engine.hashes import digest
from sqai_defs.engine.plans import QueryPlan
from sqai_defs.engine.sources import ConnectedTable
from sqai_defs.protocol.dataset import COVERAGE_COMPLETE, PARTITION_KEY, Dataset, DatasetPartition, Shape, SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import schema_wire
from sqai_defs.tables.relation import is_complete

_TIME_KEY = re.compile(r"[0-9]{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12][0-9]|3[01])(-[0-9]{2}(:[0-9]{2}.*)?)?)?)?")

Chosen = Sequence[tuple[DatasetPartition, Sequence[SlotCoverage]]]
"""Partitions with only the parts to read, each with the standing of the slots to read."""


@dataclass(frozen=True)
class Selection:
    identity: str
    pin: str
    rows: int
    chosen: Chosen = ()
    slots: frozenset[str] = frozenset()
    """Every slot that the answer can tell something about."""
    gaps: Sequence[Gap] = ()
    coverage: Coverage | None = None
    """None for a connected table, which is all there."""


class IncompleteCoverage(RequestError):
    def __init__(self, coverage: Coverage, advice: str) -> None:
        listed = "; ".join(
            f"{gap.source or 'every slot'} in {gap.partition_key} is {gap.status.replace('_', ' ')}"
            for gap in coverage.gaps[:3]
        )
        more = f"; and {coverage.total_gaps - 3:,} more" if coverage.total_gaps > 3 else ""
        super().__init__("incomplete_coverage", f"The data has gaps: {listed}{more}. {advice}")
        self.coverage = coverage


def select_table(table: ConnectedTable) -> Selection:
    return Selection(table.identity, table.identity, table.rows)


def select_partitions(plan: QueryPlan, dataset: Dataset, policy: Policy) -> Selection:
    _check_names(plan, dataset, policy)
    chosen = list(_chosen(plan, dataset, policy))
    reads_rows = plan.source.kind == "collection"
    if reads_rows:
        _check_readable(plan, [partition for partition, _ in chosen])
    declared = [name for name in plan.fields if reads_rows and name in dataset.shape.schema]
    gaps = [gap for partition, slots in chosen for gap in _gaps(partition, slots, declared)]
    seen = (p.coverage if COVERAGE_COMPLETE in plan.fields else slots for p, slots in chosen)
    partitions = [_described(plan, dataset.shape, *pair) for pair in chosen]
    return Selection(
        identity=digest("selection", {"fields": schema_wire(plan.fields), "partitions": partitions}),
        pin=dataset.pin,
        rows=sum(sum(part.rows for part in p.parts) if reads_rows else len(slots) for p, slots in chosen),
        chosen=chosen,
        slots=frozenset(slot.source for slots in seen for slot in slots),
        gaps=gaps,
        coverage=_coverage(chosen, gaps),
    )


def joint_coverage(selections: Sequence[tuple[str, Selection]]) -> Coverage:
    """The coverage of several selections, each with its collection's name. A slot that two share counts once."""
    stated = [selection.coverage for _, selection in selections if selection.coverage]
    if not stated:
        return Coverage(complete=True, available=0, expected=0)
    if len(stated) == 1:
        # Selections are cached, and whoever gets the answer may change its lists.
        [only] = stated
        return only.model_copy(update={"gaps": [*only.gaps], "stale_partitions": [*only.stale_partitions]})
    slots: dict[tuple[str, str], tuple[DatasetPartition, list[SlotCoverage]]] = {}
    for name, selection in selections:
        for partition, standing in selection.chosen:
            slots.setdefault((name, partition.key), (partition, []))[1].extend(standing)
    gaps = dict.fromkeys((name, gap) for name, selection in selections for gap in selection.gaps)
    chosen = [(p, list(set(standing))) for p, standing in sorted(slots.values(), key=lambda pair: pair[0].key)]
    return _coverage(chosen, [gap for _, gap in gaps])


def _coverage(chosen: Chosen, gaps: Sequence[Gap]) -> Coverage:
    return Coverage(
        complete=not gaps,
        available=sum(slot.status == "available" for _, slots in chosen for slot in slots),
        expected=sum(len(slots) for _, slots in chosen),
        first_partition=chosen[0][0].key if chosen else None,
        last_partition=chosen[-1][0].key if chosen else None,
        as_of=max((partition.integrated_at for partition, _ in chosen if partition.integrated_at), default=None),
        stale_partitions=[partition.key for partition, _ in chosen if partition.stale],
        gaps=list(gaps[: limits.LISTED_GAPS]),
        total_gaps=len(gaps),
        gaps_truncated=len(gaps) > limits.LISTED_GAPS,
    )


def _check_names(plan: QueryPlan, dataset: Dataset, policy: Policy) -> None:
    """A misspelt slot or partition would select nothing, and nothing looks complete."""
    shape = dataset.shape
    for test in comparisons(plan.filter):
        if test.op not in ("eq", "ne", "in", "not_in"):
            if test.column == PARTITION_KEY and _is_timed(dataset):
                _check_bounds(test, dataset.partitions[0].key)
            continue
        if test.column == shape.source_field:
            slots = dict.fromkeys([*shape.slots, *(slot.source for p in dataset.partitions for slot in p.coverage)])
            for name in map(str, test.operands):
                if name not in slots:
                    visible = (slot for slot in slots if policy.allows_slot(shape.name, slot))
                    raise unknown("unknown_slot", f"In `filter`: {shape.name} has no slot", name, visible)
                if not policy.allows_slot(shape.name, name):
                    raise denied("source", "a slot named in `filter`")
        elif test.column == PARTITION_KEY:
            keys = dict.fromkeys(partition.key for partition in dataset.partitions)
            for key in map(str, test.operands):
                if key not in keys:
                    raise unknown("unknown_partition", f"In `filter`: {shape.name} has no partition", key, keys)


def _is_timed(dataset: Dataset) -> bool:
    return bool(dataset.partitions) and dataset.partitions[0].window is not None


def _check_bounds(test: Comparison, key: str) -> None:
    """Keys compare as text, where `lte 2026-01` is before all of January and `gte today` is after everything."""
    bounds = list(map(str, test.operands)) if test.op in ("gt", "gte", "lt", "lte", "between") else []
    cuts_short = test.op in ("gt", "lte", "between") and len(bounds[-1]) < min(len(key), len("2026-01-05-10:00"))
    if cuts_short or not all(map(_TIME_KEY.fullmatch, bounds)):
        raise RequestError(
            "invalid_filter",
            f"In `filter`: `{PARTITION_KEY}` compares as text with whole keys, such as {key!r}. "
            'For months or relative dates, use `partitions`, as in {"from": "2026-01", "to": "yesterday"}.',
        )


def _in_range(plan: QueryPlan, dataset: Dataset) -> Sequence[DatasetPartition]:
    partitions = dataset.partitions
    if not plan.partitions:
        return partitions
    keys = [partition.key for partition in partitions]
    timed = all(partition.window for partition in partitions)
    for key in plan.partitions.values():
        if key not in keys and not (timed and _TIME_KEY.fullmatch(key)):
            raise unknown("unknown_partition", f"In `partitions`: {dataset.shape.name} has no partition", key, keys)
    first, last = plan.partitions.get("from"), plan.partitions.get("to")
    if timed:
        # Comparing prefixes lets a month stand for its days, and a day for its hours.
        inside = [
            p
            for p in partitions
            if (p.key >= (first or "") or _holds_day(p, first or "", dataset.shape.timezone))
            and (not last or p.key[: len(last)] <= last)
        ]
    else:
        inside = list(partitions[keys.index(first) if first else 0 : keys.index(last) + 1 if last else None])
    if not inside:
        span = f"They run from {keys[0]} to {keys[-1]}." if keys else "It has none yet."
        raise RequestError("unknown_partition", f"No partition of {dataset.shape.name} is in that range. {span}")
    return inside


def _holds_day(partition: DatasetPartition, day: str, timezone: str) -> bool:
    """A range that starts inside a week or a month takes that partition, as one that ends inside it does."""
    if partition.window is None or len(day) < len("2026-01-05") or len(partition.key) > len("2026-01-05"):
        return False
    last_moment = partition.window[1] - timedelta(microseconds=1)
    return day[:10] <= last_moment.astimezone(ZoneInfo(timezone)).date().isoformat()


def _chosen(
    plan: QueryPlan, dataset: Dataset, policy: Policy
) -> Iterator[tuple[DatasetPartition, Sequence[SlotCoverage]]]:
    name, source_field = dataset.shape.name, dataset.shape.source_field
    tested = {test.column for test in comparisons(plan.filter)}
    for partition in _in_range(plan, dataset):
        known = {PARTITION_KEY: partition.key}
        if plan.filter and PARTITION_KEY in tested and verdict(plan.filter, known) is False:
            continue
        if name not in policy.allowed_slots and source_field not in tested:
            yield partition, partition.coverage
            continue
        slots = allowed = [slot for slot in partition.coverage if policy.allows_slot(name, slot.source)]
        if plan.filter and source_field in tested:
            slots = [s for s in allowed if verdict(plan.filter, known | {source_field: s.source}) is not False]
        if names := {slot.source for slot in slots}:
            yield replace(partition, coverage=allowed, parts=[p for p in partition.parts if p.source in names]), slots


def _check_readable(plan: QueryPlan, partitions: Iterable[DatasetPartition]) -> None:
    if unreadable := [partition for partition in partitions if partition.unreadable]:
        keys = ", ".join(partition.key for partition in unreadable[:20]) + ", ..." * (len(unreadable) > 20)
        # The reason names a field, which may be a denied one.
        reason = "" if plan.source.hidden else f" {unreadable[0].unreadable}"
        raise SqaiError(
            "partition_unreadable",
            f"The declaration of {plan.source.name} changed. Capture and integrate these again: {keys}.{reason}",
        )


def _gaps(partition: DatasetPartition, slots: Sequence[SlotCoverage], fields: Sequence[str]) -> Iterator[Gap]:
    key = partition.key
    if partition.binding_cid is None:
        if slots:
            yield Gap(partition_key=key, source=None, status="not_integrated")
        return
    for slot in slots:
        if not slot.complete:
            status = "partial" if slot.status == "available" else slot.status
            yield Gap(partition_key=key, source=slot.source, status=status, reason=slot.reason)
    for field in fields:
        if field not in partition.schema:
            yield Gap(partition_key=key, source=None, status="field_not_captured", reason=field)


def _described(
    plan: QueryPlan, shape: Shape, partition: DatasetPartition, slots: Sequence[SlotCoverage]
) -> list[object]:
    payloads = {part.source: part.payload for part in partition.parts}
    complete = is_complete(partition, shape) if COVERAGE_COMPLETE in plan.fields else None
    return [partition.key, complete, [[*slot, payloads.get(slot.source)] for slot in slots]]
