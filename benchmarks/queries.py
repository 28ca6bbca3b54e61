"""The engine, on warm data. It keeps no cache of answers, and each timed request runs in full."""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable

import duckdb
import pyarrow as pa

from benchmarks import inputs
from benchmarks.harness import WORK, Bench, Run, agree, declared, job, timed
from sqai_defs import Project, create_sqai

BY_REGION = {"metric": "weight", "aggregation": "sum", "group_by": "region"}
NPV = {"module": "finance", "function": "npv", "args": [0.1, [-1000, 300, 420, 560, 680]]}

_LARGE = {"column": "revenue", "op": "gt", "value": 2500}
_WEST = {"all": [{"column": "region", "op": "eq", "value": "west"}, {"column": "quantity", "op": "gte", "value": 40}]}
MIX = [
    ({"metric": "revenue", "aggregation": "sum"}, "select sum(revenue) from orders"),
    (BY_REGION, "select region, sum(weight) from orders group by 1 order by 1"),
    (
        {"metric": "revenue", "aggregation": "avg", "group_by": "region", "filter": _LARGE},
        "select region, avg(revenue) from orders where revenue > 2500 group by 1 order by 1",
    ),
    (
        {"metric": "revenue", "aggregation": "sum", "group_by": "sku", "order": "desc", "limit": 10},
        "select sku, sum(revenue) from orders group by 1 order by 2 desc, 1 limit 10",
    ),
    (
        {"metric": "quantity", "aggregation": "sum", "group_by": {"field": "ordered_at", "bucket": "month"}},
        "select date_trunc('month', ordered_at)::date, sum(quantity) from orders group by 1 order by 1",
    ),
    (
        {"metric": "sku", "aggregation": "count_distinct", "group_by": "region"},
        "select region, count(distinct sku) from orders group by 1 order by 1",
    ),
    (
        {"metric": "weight", "aggregation": "median", "group_by": "region"},
        "select region, median(weight) from orders group by 1 order by 1",
    ),
    (
        {"metric": "weight", "aggregation": "stddev", "group_by": "region"},
        "select region, stddev(weight) from orders group by 1 order by 1",
    ),
    (
        {"metric": "weight", "aggregation": "max", "group_by": ["region", "quantity"], "filter": _WEST},
        "select region, quantity, max(weight) from orders where region = 'west' and quantity >= 40"
        " group by 1, 2 order by 1, 2",
    ),
    (
        {"select": ["order_id", "revenue"], "order_by": {"field": "revenue", "direction": "desc"}, "limit": 20},
        "select order_id, revenue from orders order by 2 desc, 1 limit 20",
    ),
]


def _warm(call: Callable[[], object], times: int = 5) -> Run:
    for _ in range(3):
        call()
    spans = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return Run(statistics.median(spans))


def _agree_closely(ours: list, theirs: list) -> None:
    """The peers' floats aren't exact."""
    agree(len(ours), len(theirs))
    for mine, other in zip(ours, theirs, strict=True):
        for a, b in zip(mine, other, strict=True):
            agree(str(a), str(a) if isinstance(b, float) and math.isclose(a, b, rel_tol=1e-9) else str(b))


def _collection(bench: Bench, rows: int) -> Project:
    paths = [inputs.csv_file(bench.seed, part, 1_000_000) for part in range(rows // 1_000_000)]
    project = Project(declared("queries", inputs.file_declaration(paths)))
    project.capture("orders")
    project.integrate("orders")
    return project


def group_sum(bench: Bench) -> None:
    """A float sum by group on 1M rows"""
    engine = create_sqai().connect(inputs.orders(bench.seed, 0, 1_000_000), name="orders")
    ours = bench.measure("sqai-defs, a connected table", lambda: _warm(lambda: engine.ask(BY_REGION), 15))
    stored = create_sqai(_collection(bench, 1_000_000))
    bench.measure("sqai-defs, a collection", lambda: _warm(lambda: stored.ask(BY_REGION), 15), against=ours)
    agree(stored.ask(BY_REGION).rows, engine.ask(BY_REGION).rows)

    def peer() -> Run:
        argv = job("sqai_query", inputs.csv_file(bench.seed, 0, 1_000_000), peer="sqai")
        seconds, rows = json.loads(timed(argv, WORK).output)
        _agree_closely(engine.ask(BY_REGION).rows, rows)
        return Run(seconds)

    if bench.with_peers:
        bench.measure("sqai 0.1.13, local mode", peer, against=ours)


def query_mix(bench: Bench) -> None:
    """Ten queries, exact and hashed, beside plain DuckDB on one thread over the same data"""
    for rows in (1_000_000, 20_000_000):
        project = _collection(bench, rows)
        plain = duckdb.connect(config={"threads": 1})
        plain.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        plain.execute(f"create view orders as from '{project.directory}/.sqai/store/rows/*.parquet'")
        _mix(bench, f"{rows:,} rows in Parquet", create_sqai(project), plain)
        if rows == 1_000_000:
            table = pa.table(plain.sql("from orders"))
            plain.execute("drop view orders")
            plain.from_arrow(table).create("orders")
            _mix(bench, f"{rows:,} rows in memory", create_sqai().connect(table, name="orders"), plain)


def _mix(bench: Bench, label: str, engine: object, plain: duckdb.DuckDBPyConnection) -> None:
    for request, sql in MIX * 2:
        _agree_closely(engine.ask(request).rows, plain.execute(sql).fetchall())

    def all_ten(run: Callable[[dict, str], object]) -> Run:
        start = time.perf_counter()
        for request, sql in MIX:
            run(request, sql)
        return Run(time.perf_counter() - start)

    theirs = bench.measure(f"DuckDB, {label}", lambda: all_ten(lambda _, sql: plain.execute(sql).fetchall()))
    bench.measure(f"sqai-defs, {label}", lambda: all_ten(lambda request, _: engine.ask(request)), against=theirs)


def large_result(bench: Bench) -> None:
    """100,000 groups of 1M rows, as Python values, beside plain DuckDB on one thread"""
    table, plain = inputs.orders(bench.seed, 0, 1_000_000), duckdb.connect(config={"threads": 1})
    engine = create_sqai().connect(table, name="orders")
    plain.from_arrow(table).create("orders")
    request = BY_REGION | {"group_by": "order_id", "limit": 100_000}
    sql = "select order_id, sum(weight) from orders group by 1 order by 1 limit 100000"
    _agree_closely(engine.ask(request).rows, plain.execute(sql).fetchall())
    theirs = bench.measure("DuckDB", lambda: _warm(lambda: plain.execute(sql).fetchall()))
    bench.measure("sqai-defs", lambda: _warm(lambda: engine.ask(request)), against=theirs)


def npv(bench: Bench) -> None:
    """finance.npv, with both hashes"""
    engine = create_sqai()
    agree(round(engine.compute(**NPV).value, 9), 505.020148897)
    bench.measure("warm", lambda: _warm(lambda: engine.compute(**NPV), 2000))
    first = f"import sqai_defs; assert sqai_defs.create_sqai().compute(**{NPV}).status == 'ok'"
    bench.measure("a new process, with its first call", lambda: timed([sys.executable, "-c", first], WORK))


CASES = (group_sum, query_mix, large_result, npv)
