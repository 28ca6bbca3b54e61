"""Generated orders. The same seed gives the same rows."""

from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import WORK

SCHEMA = {
    "order_id": "integer",
    "ordered_at": "timestamp",
    "region": "string",
    "sku": "string",
    "quantity": "integer",
    "revenue": "decimal(12,2)",
    "weight": "number",
}
REGIONS = ["north", "south", "east", "west", "centre", "islands", "coast", "alps"]

Totals = tuple[int, Decimal]


def orders(seed: int, part: int, rows: int) -> pa.Table:
    random = np.random.default_rng([seed, part])
    cents = pa.array(random.integers(1, 500_000, rows)).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 2))
    return pa.table(
        {
            "order_id": random.permutation(rows) + part * rows,
            "ordered_at": pa.array(1_767_225_600 + random.integers(0, 365 * 86_400, rows), pa.timestamp("s", "UTC")),
            "region": pa.array(REGIONS).take(random.integers(0, len(REGIONS), rows)),
            "sku": pa.array([f"SKU-{number:05}" for number in range(20_000)]).take(random.integers(0, 20_000, rows)),
            "quantity": random.integers(1, 50, rows),
            "revenue": cents.cast(pa.decimal128(12, 2)),
            "weight": random.integers(1, 9_999, rows) / 100,
        }
    )


def generated(name: str, write: Callable[[Path], object]) -> Path:
    """The file of that name, written if it isn't there."""
    path = WORK / "inputs" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(draft := path.with_name(f"draft-{path.name}"))
        draft.rename(path)
    return path


def csv_file(seed: int, part: int, rows: int) -> Path:
    def write(path: Path) -> None:
        step = min(rows, 2_000_000)
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        with pyarrow.csv.CSVWriter(path, orders(seed, 0, 1).schema, write_options=options) as writer:
            for index in range(rows // step):
                writer.write_table(orders(seed, part * (rows // step) + index, step))

    return generated(f"orders-{seed}-{rows}-{part}.csv", write)


def totals(relation: str, database: Path | None = None) -> Totals:
    """The row count and revenue, as DuckDB reads them."""
    with duckdb.connect(str(database or ":memory:"), read_only=bool(database)) as connection:
        return connection.execute(f"select count(*), sum(revenue::decimal(12,2)) from {relation}").fetchone()


def published_totals(folder: Path) -> Totals:
    return totals("orders.observations", folder / ".sqai/warehouse.duckdb")


def file_declaration(paths: list[Path], **keys: object) -> dict:
    slots = {f"s{index}": {"file": {"path": str(path)}} for index, path in enumerate(paths)}
    return {"schema": SCHEMA, "identity": ["order_id"], "slots": slots, **keys}
