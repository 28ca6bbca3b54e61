"""Captures, each timed as one whole process from nothing to a queryable result, beside dlt."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks import inputs
from benchmarks.harness import HERE, Bench, Run, agree, declared, from_nothing, job, timed
from tests.support.postgres import Postgres


def _ours(bench: Bench, folder: Path, expected: inputs.Totals, name: str = "capture") -> Run:
    label = "sqai-defs" + " as Dagster runs" * (name != "capture")
    run = bench.measure(label, lambda: from_nothing(job(name), folder))
    agree(inputs.published_totals(folder), expected)
    return run


def _dlt(bench: Bench, label: str, folder: Path, expected: inputs.Totals, ours: Run, **work: object) -> None:
    if not bench.with_peers:
        return
    bench.measure(label, lambda: from_nothing(job("dlt_load", json.dumps(work), peer="dlt"), folder), against=ours)
    if work.get("duckdb"):
        agree(inputs.totals("data.orders", folder / "out/orders.duckdb"), expected)
    else:
        agree(inputs.totals(f"'{folder}/out/data/orders*/*.parquet'"), expected)


@contextmanager
def _provider(folder: Path, slots: int, delay: float) -> Iterator[list[str]]:
    """Serves `folder/<slot>-<page>.json`. Gives each slot's first URL."""
    with subprocess.Popen(
        [sys.executable, HERE / "jobs/provider.py", folder, str(delay)], stdout=subprocess.PIPE
    ) as server:
        try:
            port = int(server.stdout.readline())
            yield [f"http://127.0.0.1:{port}/{slot}-0.json" for slot in range(slots)]
        finally:
            server.terminate()


def _pages(seed: int, slots: int, pages: int, rows: int) -> tuple[Path, inputs.Totals]:
    def write(folder: Path) -> None:
        folder.mkdir()
        for slot in range(slots):
            for page in range(pages):
                data = inputs.orders(seed, slot * pages + page, rows).to_pylist()
                for row in data:
                    row.update(ordered_at=row["ordered_at"].isoformat(), revenue=float(row["revenue"]))
                following = f"/{slot}-{page + 1}.json" if page + 1 < pages else None
                (folder / f"{slot}-{page}.json").write_text(json.dumps({"data": data, "next": following}))

    folder = inputs.generated(f"pages-{seed}-{slots}-{pages}-{rows}", write)
    return folder, inputs.totals(f"(select unnest(data, recursive := true) from '{folder}/*.json')")


def _http_project(case: str, urls: list[str]) -> Path:
    slots = {f"s{index}": {"http": {"url": url}} for index, url in enumerate(urls)}
    defaults = {"http": {"rows": "data", "paginate": {"next_url": "next"}}}
    return declared(case, inputs.file_declaration([], defaults=defaults, slots=slots))


def csv(bench: Bench) -> None:
    """16 CSV files, 4M rows, 7 columns"""
    paths = [inputs.csv_file(bench.seed, part, 250_000) for part in range(16)]
    names = list(map(str, paths))
    folder, expected = declared("csv", inputs.file_declaration(paths)), inputs.totals(f"read_csv({names})")
    ours = _ours(bench, folder, expected)
    size = f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB of CSV"
    bench.measure("floor: bare pyarrow", lambda: from_nothing(job("floor", *paths), folder), against=ours, note=size)
    _dlt(bench, "dlt, fed Arrow, to Parquet", folder, expected, ours, files=names)
    _dlt(bench, "dlt, fed Arrow, to DuckDB", folder, expected, ours, files=names, duckdb=True)
    ours = _ours(bench, folder, expected, "capture_in_dagster")
    _dlt(bench, "dagster-dlt, to Parquet", folder, expected, ours, files=names, dagster=True)


def http(bench: Bench) -> None:
    """32 HTTP slots, 10 pages of 1,000 rows each, 50 ms a page"""
    pages, expected = _pages(bench.seed, 32, 10, 1000)
    with _provider(pages, 32, 0.05) as urls:
        folder = _http_project("http", urls)
        _dlt(bench, "dlt rest_api, parallel", folder, expected, _ours(bench, folder, expected), urls=urls)
        ours = _ours(bench, folder, expected, "capture_in_dagster")
        _dlt(bench, "dagster-dlt", folder, expected, ours, urls=urls, dagster=True)


def postgres(bench: Bench) -> None:
    """4 PostgreSQL slots, 2M rows"""
    paths = [inputs.csv_file(bench.seed, part, 500_000) for part in range(4)]
    columns = "order_id int8, ordered_at timestamptz, region text, sku text, quantity int8, revenue numeric(12,2)"
    with Postgres() as server:
        url = server.create_database()
        with psycopg.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            for index, path in enumerate(paths):
                cursor.execute(f"create table orders_{index} ({columns}, weight float8)")
                with cursor.copy(f"copy orders_{index} from stdin (format csv, header)") as copy:
                    copy.write(path.read_bytes())
            cursor.execute("vacuum analyze")
        slots = {f"s{index}": {"sql": {"url": url, "query": f"select * from orders_{index}"}} for index in range(4)}
        folder = declared("postgres", inputs.file_declaration([], slots=slots))
        expected = inputs.totals(f"read_csv({list(map(str, paths))})")
        ours = _ours(bench, folder, expected)
        for backend in ("connectorx", "pyarrow"):
            _dlt(bench, f"dlt sql_database, {backend}", folder, expected, ours, database=url, backend=backend)


def slow_slots(bench: Bench) -> None:
    """32 slots of 200 ms in one Dagster run; the run alone, once its definitions are loaded"""
    with _provider(_pages(bench.seed, 32, 1, 10)[0], 32, 0.2) as urls:
        folder = _http_project("slow_slots", urls)

        def run(*argv: object) -> Run:
            return Run(float(from_nothing(job(*argv), folder).output))

        ours = bench.measure("sqai-defs", lambda: run("capture_in_dagster", "--capture-only"))
        bench.measure("plain ops, in process", lambda: run("plain_ops", *urls), against=ours)


def recapture(bench: Bench) -> None:
    """Recapture 1 of 32 slots of 1M rows, and integrate again"""
    paths = [inputs.csv_file(bench.seed, part, 1_000_000) for part in range(32)]
    folder = declared("recapture", inputs.file_declaration(paths))
    full = bench.measure("the full run", lambda: from_nothing(job("capture"), folder))
    expected = inputs.published_totals(folder)
    one = bench.measure("one slot", lambda: timed(job("capture", "--recapture", "s7"), folder))
    agree(inputs.published_totals(folder), expected)
    agree(expected[0], 32_000_000)
    print(f"  {full.seconds / one.seconds:.1f} times as fast")


CASES = (csv, http, postgres, slow_slots, recapture)
