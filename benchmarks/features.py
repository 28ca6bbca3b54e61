"""Other formats, shapes and commands, each as a whole process."""

import json
import shutil
from pathlib import Path

import duckdb
import openpyxl

from benchmarks import inputs
from benchmarks.harness import Bench, Run, agree, command, declared, from_nothing, job, timed

ROWS = 1_000_000

_ALL = "select * from orders"
_WIDE = ", ".join(f"quantity + {n} as c{n}" for n in range(1000))
_DECIMALS = ", ".join(f"(revenue * 1234567.891 * {n})::decimal(38,10) as d{n}" for n in range(1, 5))
_GERMAN = "strftime(ordered_at, '%d.%m.%Y %H:%M') as ordered_at, replace(revenue::text, '.', ',') as revenue"
_US = "strftime(ordered_at, '%b %-d, %Y %I:%M:%S %p') as ordered_at"
_BASE = {"order_id": "integer", "revenue": "decimal(12,2)"}

# label: (file name, rows, the SELECT that makes it, COPY's options, declaration keys, slot keys)
FORMATS = {
    "CSV": ("plain.csv", ROWS, _ALL, "", {}, {}),
    "CSV, gzipped and all quoted": ("quoted.csv.gz", ROWS, _ALL, "(force_quote *)", {}, {}),
    "Parquet": ("plain.parquet", ROWS, _ALL, "", {}, {}),
    "JSON Lines": ("plain.jsonl", ROWS, _ALL, "(format json)", {}, {}),
    "one JSON document": ("plain.json", ROWS, _ALL, "(format json, array true)", {}, {}),
    "a composite identity with text": (
        "plain.csv",
        ROWS,
        _ALL,
        "",
        {"identity": ["sku", "ordered_at", "order_id"]},
        {},
    ),
    "semicolons, decimal commas and %d.%m.%Y in a zone": (
        "german.csv",
        ROWS,
        f"select * replace ({_GERMAN}) from orders",
        "(delimiter ';')",
        {},
        {"columns": {"ordered_at": {"format": "%d.%m.%Y %H:%M", "timezone": "Asia/Kolkata"}}},
    ),
    "dates as Jan 5, 2026 01:02:03 PM": (
        "us.csv",
        ROWS,
        f"select * replace ({_US}) from orders",
        "",
        {},
        {"columns": {"ordered_at": {"format": "%b %d, %Y %I:%M:%S %p"}}},
    ),
    "four columns of decimal(38,10)": (
        "decimals.csv",
        ROWS,
        f"select order_id, revenue, {_DECIMALS} from orders",
        "",
        {"schema": _BASE | {f"d{n}": "decimal(38,10)" for n in range(1, 5)}},
        {},
    ),
    "1,000 columns": (
        "wide.csv",
        20_000,
        f"select order_id, revenue, {_WIDE} from orders",
        "",
        {"schema": _BASE | {f"c{n}": "integer" for n in range(1000)}},
        {},
    ),
    "cells of 10 kB": (
        "long.csv",
        20_000,
        "select order_id, revenue, repeat(md5(order_id::text) || ' é,', 280) as note from orders",
        "",
        {"schema": _BASE | {"note": "string"}},
        {},
    ),
}


def _capture(bench: Bench, label: str, path: Path, rows: int, keys: dict, slot: dict) -> None:
    declaration = inputs.file_declaration([], **keys, slots={"s": {"file": {"path": str(path)}, **slot}})
    folder, note = declared("formats", declaration), f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB"
    bench.measure(label, lambda: from_nothing(job("capture"), folder), note=note)
    expected = sum(inputs.orders(bench.seed, 0, rows)["revenue"].to_pylist())
    agree(inputs.published_totals(folder), (rows, expected))


def formats(bench: Bench) -> None:
    """One file slot, captured and integrated"""
    for label, (name, rows, select, options, keys, slot) in FORMATS.items():

        def write(path: Path, rows: int = rows, select: str = select, options: str = options) -> None:
            with duckdb.connect() as connection:
                connection.register("orders", inputs.orders(bench.seed, 0, rows))
                connection.execute(f"set TimeZone = 'UTC'; copy ({select}) to '{path}' {options}")

        _capture(bench, label, inputs.generated(f"{bench.seed}-{name}", write), rows, keys, slot)

    def write_workbook(path: Path) -> None:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        sheet.append(list(inputs.SCHEMA))
        for row in inputs.orders(bench.seed, 0, 100_000).to_pylist():
            sheet.append(list((row | {"ordered_at": row["ordered_at"].replace(tzinfo=None)}).values()))
        book.save(path)

    _capture(bench, "xlsx", inputs.generated(f"{bench.seed}-plain.xlsx", write_workbook), 100_000, {}, {})


def commands(bench: Bench) -> None:
    """On one partition of 1M rows"""
    folder = declared("commands", inputs.file_declaration([Path("orders.csv")]))
    shutil.copy(inputs.csv_file(bench.seed, 0, ROWS), folder / "orders.csv")
    request = {"source_name": "orders", "metric": "revenue", "aggregation": "sum", "group_by": "region"}

    def run(*arguments: object) -> Run:
        shutil.rmtree(folder / "bundle", ignore_errors=True)
        return timed(command(*arguments), folder)

    bench.measure("capture", lambda: from_nothing(command("capture", "orders"), folder))
    bench.measure("integrate", lambda: run("integrate", "orders"))
    bench.measure("peek", lambda: run("peek", "orders", "s0"))
    bench.measure("ask", lambda: run("ask", json.dumps(request)))
    bench.measure(
        "queryData over MCP, warm", lambda: Run(float(timed(job("mcp_query", json.dumps(request)), folder).output))
    )
    bench.measure("verify", lambda: run("verify"))
    bench.measure("export", lambda: run("export", "orders", "--out", "bundle"))
    key = timed(command("keys"), folder).output.split()[0]
    bench.measure("verify --bundle", lambda: timed(command("verify", "--bundle", "bundle", "--key", key), folder))
    shutil.copy(inputs.csv_file(bench.seed + 1, 0, ROWS), folder / "orders.csv")
    run("capture", "orders")
    changes = bench.measure("diff, with every row changed", lambda: run("diff", "orders", "--json"))
    agree(json.loads(changes.output)["partitions"][0]["changed"], ROWS)


CASES = (formats, commands)
