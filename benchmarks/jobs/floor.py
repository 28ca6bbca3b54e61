"""The least that could be done: read typed CSV, hash the buffers and write Parquet, on two threads."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

TYPES = pyarrow.csv.ConvertOptions(
    column_types={"revenue": pa.decimal128(12, 2), "ordered_at": pa.timestamp("us", "UTC")}
)


def copy(path):
    table, digest = (
        pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False), None, TYPES),
        hashlib.sha256(),
    )
    for column in table.columns:
        for chunk in column.chunks:
            for buffer in filter(None, chunk.buffers()):
                digest.update(buffer)
    pyarrow.parquet.write_table(
        table, f"out/{digest.hexdigest()}.parquet", compression="lz4", use_dictionary=["region"]
    )


Path("out").mkdir()
with ThreadPoolExecutor(2) as pool:
    list(pool.map(copy, sys.argv[1:]))
