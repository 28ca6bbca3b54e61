"""Runs a plan on DuckDB. Users' names never enter this SQL: fields are c0, c1, ... and result columns o0, o1, ..."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from sqai_defs.engine import limits
from sqai_defs.engine.errors import too_large
from sqai_defs.engine.exact import Aggregates, Span
from sqai_defs.engine.filtering import filter_sql, timestamp_text
from sqai_defs.engine.plans import Column, QueryPlan
from sqai_defs.engine.ports import Collections
from sqai_defs.engine.recent import Recent
from sqai_defs.engine.selection import Selection
from sqai_defs.engine.session import Session
from sqai_defs.engine.sources import ConnectedTable, coverage_fields
from sqai_defs.protocol.cid import MAX_SAFE_INTEGER, Json
from sqai_defs.protocol.dataset import PARTITION_KEY, Shape
from sqai_defs.protocol.values import ValueContract
from sqai_defs.tables.relation import list_literal, literal, observations_sql, sql_type

if TYPE_CHECKING:
    import pyarrow as pa

# Opening a file costs as much as reading this many rows, so smaller files are read once and kept.
_SMALL_FILE_ROWS = 5_000
_COPIED_VALUES = 4_000_000
_HELD_VALUE_BYTES = 64  # What a value can take in a quantile's growing lists.


@dataclass(frozen=True)
class _Compiled:
    sql: str
    """The rows of the result, before they are ordered and cut."""
    names: dict[str, str]
    """The SQL for each name that the result can be ordered by."""

    def order(self, ordering: Sequence[tuple[str, str]]) -> list[str]:
        return [f"{self.names[name]} {direction} NULLS LAST" for name, direction in ordering]


class Querying:
    def __init__(self, session: Session, collections: Collections | None) -> None:
        self._session = session
        self._collections = collections
        self._spans: Recent[Span] = Recent(1024)

    def result(self, plan: QueryPlan, selection: Selection) -> Json:
        """The `columns`, `rows` and `total_rows` of a query's answer."""
        compiled = self._compile(plan, selection)
        limit = limits.RESULT_ROWS if plan.limit is None else plan.limit
        shown = ", ".join(_fetched(compiled.names[column.name], column.contract) for column in plan.columns)
        cut = f"{_order_by(compiled.order(plan.ordering))} LIMIT {limit} OFFSET {plan.offset}"
        counted = not plan.plain
        if counted:
            # Groups are counted as they go by, since counting afterwards would aggregate twice.
            sql = f"WITH found AS MATERIALIZED ({compiled.sql}) SELECT {shown}, (SELECT count(*) FROM found) FROM found"
        else:
            sql = f"SELECT {shown} FROM ({compiled.sql})"
        fetched = self._fetch(f"{sql} {cut}", plan.columns)
        if counted and fetched:
            total = fetched[0][-1]
        elif len(fetched) < limit and (fetched or not plan.offset):
            total = plan.offset + len(fetched)
        else:
            [(total,)] = self._session.rows(f"SELECT count(*) FROM ({compiled.sql})")
        return {
            "columns": [column.name for column in plan.columns],
            "rows": json_rows(fetched, plan.columns),
            "total_rows": total,
        }

    def table(self, plan: QueryPlan, selection: Selection, names: Sequence[str], groups: Sequence[str]) -> "pa.Table":
        """The named columns of the whole result. With `groups`, it is sorted by those first, and cut in each."""
        compiled = self._compile(plan, selection)
        sql, order = compiled.sql, compiled.order(plan.ordering)
        if groups and not order:
            sql, order = f"SELECT *, row_number() OVER () AS stored FROM ({sql})", ["stored"]
        most = limits.BOUND_ROWS + 1
        if not groups:
            cut = f"{_order_by(order)} LIMIT {most if plan.limit is None else plan.limit} OFFSET {plan.offset}"
        else:
            keys = [compiled.names[name] for name in groups]
            cut = f"{_order_by([f'{key} NULLS LAST' for key in keys] + order)} LIMIT {most}"
            if plan.limit is not None or plan.offset:
                rank = f"row_number() OVER (PARTITION BY {', '.join(keys)} {_order_by(order)})"
                last = plan.offset + (most if plan.limit is None else plan.limit)
                cut = f"QUALIFY {rank} BETWEEN {plan.offset + 1} AND {last} {cut}"
        table = self._session.table(f"SELECT {', '.join(compiled.names[name] for name in names)} FROM ({sql}) {cut}")
        if table.num_rows > limits.BOUND_ROWS:
            raise too_large(f"A binding has at most {limits.BOUND_ROWS:,} rows. Filter it, or aggregate in a `query`.")
        return table.rename_columns(list(names))

    def _fetch(self, sql: str, columns: Sequence[Column]) -> list[tuple[Any, ...]]:
        texts = [place for place, column in enumerate(columns) if column.contract.type in ("string", "json")]
        rows: list[tuple[Any, ...]] = []
        size = 0
        with self._session.batches(sql) as batches:
            for batch in batches:
                rows += batch
                size += 16 * len(batch) * len(columns) + sum(_length(batch, at) for at in texts)
                if size > limits.RESULT_BYTES:
                    raise too_large(f"A result has at most {limits.RESULT_BYTES:,} bytes. Set a lower `limit`.")
        return rows

    def _compile(self, plan: QueryPlan, selection: Selection) -> _Compiled:
        fields = {name: f"c{place}" for place, name in enumerate(plan.fields)}
        rows = everything = self._relation(plan, selection, fields)
        if plan.filter:
            typed = {name: (fields[name], contract) for name, contract in plan.fields.items()}
            rows = f"SELECT * FROM ({rows}) WHERE {filter_sql(plan.filter, typed)}"
        if plan.plain and not any(column.bucket for column in plan.columns):
            return _Compiled(rows, fields | {column.name: fields[column.field or ""] for column in plan.columns})

        outputs = {column.name: f"o{place}" for place, column in enumerate(plan.columns)}
        keys = {outputs[key.name]: _key(key, fields[key.field or ""], plan) for key in plan.keys}
        if plan.plain:
            named = ", ".join(f"{key} AS {name}" for name, key in keys.items())
            return _Compiled(f"SELECT *, {named} FROM ({rows})", fields | outputs)

        def span_of(column: str) -> Span:
            name = next(name for name in fields if fields[name] == column)
            sql = f"SELECT {Span.sql(column, plan.fields[name])} FROM ({everything})"
            return self._spans.get_or_make(
                (plan.source.kind, selection.identity, name),
                lambda: Span.of(plan.fields[name], *self._session.rows(sql)[0]),
            )

        held = {metric.field for metric in plan.metrics if metric.aggregation in ("median", "quantile")}
        spills = selection.rows * len(held) * _HELD_VALUE_BYTES > self._session.memory_bytes
        aggregates = Aggregates(keys, selection.rows, span_of, spills)
        shown = [outputs[key.name] for key in plan.keys]
        for metric in plan.metrics:
            column, contract = (
                (fields[metric.field], plan.fields[metric.field]) if metric.field else ("*", metric.contract)
            )
            shown.append(
                f"{aggregates.metric(metric.aggregation or '', column, contract, metric.q)} AS {outputs[metric.name]}"
            )
        self._session.offer(aggregates.functions)
        sql = f"SELECT {', '.join(shown)} FROM ({aggregates.sql(rows)})"
        if plan.having:
            typed = {column.name: (outputs[column.name], column.contract) for column in plan.columns}
            sql = f"SELECT * FROM ({sql}) WHERE {filter_sql(plan.having, typed)}"
        return _Compiled(sql, outputs)

    def _relation(self, plan: QueryPlan, selection: Selection, fields: dict[str, str]) -> str:
        origin = plan.source.origin
        if isinstance(origin, ConnectedTable):
            places = {name: place for place, name in enumerate(origin.schema)}
            columns = ", ".join(f"f{places[name]} AS {alias}" for name, alias in fields.items())
            return f"SELECT {columns or 'TRUE'} FROM {origin.sql_name}"
        fields = fields or {PARTITION_KEY: "c0"}
        if plan.source.kind == "coverage":
            return _coverage_sql(origin, selection, fields)
        assert self._collections is not None
        partitions = [partition for partition, _ in selection.chosen]
        parts = [part for partition in partitions for part in partition.parts]
        paths = dict(zip((part.file for part in parts), self._collections.locate(parts), strict=True))

        def sql() -> str:
            return observations_sql(origin, partitions, paths, fields)

        if selection.rows < _SMALL_FILE_ROWS * len(parts) and selection.rows * len(fields) < _COPIED_VALUES:
            return f"SELECT * FROM {self._session.copy_of((selection.identity, *fields), sql)}"
        return sql()


def _coverage_sql(shape: Shape, selection: Selection, fields: dict[str, str]) -> str:
    rows = [(partition.key, *slot) for partition, slots in selection.chosen for slot in slots]
    return "SELECT " + ", ".join(
        f"unnest(CAST({list_literal(row[place] for row in rows)} AS {sql_type(contract)}[])) AS {fields[name]}"
        for place, (name, contract) in enumerate(coverage_fields(shape).items())
        if name in fields
    )


def _key(key: Column, column: str, plan: QueryPlan) -> str:
    if key.bucket is None:
        return column
    local = column
    if plan.fields[key.field or ""].type == "timestamp":
        in_utc = plan.timezone == "UTC"
        local = f"make_timestamp(epoch_us({column}))" if in_utc else f"timezone({literal(plan.timezone)}, {column})"
    if key.bucket == "hour":
        # An instant, not a local time: when clocks go back, the repeated hour is two buckets.
        return f"make_timestamptz(epoch_us({column}) - epoch_us({local}) + epoch_us(date_trunc('hour', {local})))"
    return f"CAST(date_trunc('{key.bucket}', {local}) AS DATE)"


def _length(rows: Sequence[Sequence[Any]], at: int) -> int:
    """The characters in one column of text."""
    return sum(map(len, filter(None, map(itemgetter(at), rows))))


def _order_by(terms: Sequence[str]) -> str:
    return f"ORDER BY {', '.join(terms)}" if terms else ""


def _fetched(column: str, contract: ValueContract) -> str:
    """DuckDB needs pytz to hand over a timestamp that has a zone."""
    return f"make_timestamp(epoch_us({column}))" if contract.type == "timestamp" else column


def json_rows(rows: Sequence[Sequence[Any]], columns: Sequence[Column]) -> list[list[Any]]:
    """Rows as an answer spells them, from Python values whose timestamps are in UTC with no zone."""
    spelt = (_json_values(list(map(itemgetter(at), rows)), column.contract) for at, column in enumerate(columns))
    return list(map(list, zip(*spelt, strict=True)))


def _json_values(cells: Sequence[Any], contract: ValueContract) -> Sequence[Any]:
    match contract.type:
        case "number":
            return [cell if cell is None else cell + 0.0 for cell in cells]
        case "decimal" if isinstance(next((cell for cell in cells if cell is not None), None), int):
            return [cell if cell is None or abs(cell) <= MAX_SAFE_INTEGER else str(cell) for cell in cells]
        case "decimal":
            return [cell if cell is None else f"{cell:f}" for cell in cells]
        case "date":
            return [cell and cell.isoformat() for cell in cells]
        case "timestamp":
            return [cell and timestamp_text(cell) for cell in cells]
    return cells
