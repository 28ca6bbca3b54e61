"""Small files that stand for huge ones, each read in a process whose peak memory is measured."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.tables.limits import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

READER = """
import json, re, sys
from tests.support.reading import Meter, SlotFailure, SlotRead, SlotSource, request_for

path, type_, budget = sys.argv[1:]
meter = Meter(600, bytes=int(budget))
try:
    outcome = sum(map(len, SlotRead(SlotSource(file={"path": path}), request_for({"a": type_}), meter)))
except SlotFailure as failure:
    outcome = f"{failure.code}: {failure.message}"
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
print(json.dumps([outcome, peak, meter.used["bytes"] >> 20]))
"""


def read_apart(path, type_="string", budget=2**40):
    """The number of rows or the failure, the peak memory, and the bytes that were read, both in MiB."""
    argv = [sys.executable, "-c", READER, path, type_, str(budget)]
    return json.loads(subprocess.run(argv, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [("t.csv", b"a\n", 32), ("t.csv", b'a\n"', 32), ("t.jsonl", b'{"a": "', 32), ("t.json", b'[{"a": "', 256)],
)
def test_an_endless_row_or_document_is_refused_at_its_limit(tmp_path, name, start, limit):
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(start) + gzip.compress(b"x" * 4 * MIB) * 1024)
    outcome, peak, spent = read_apart(path)
    assert outcome.startswith("limit_exceeded") and f"{limit} MiB" in outcome
    assert spent < limit + 8 and peak < limit + 300


def workbook(**cells):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for reference, value in cells.items():
        book.active[reference] = value
    book.save(saved)
    return saved.getvalue()


def test_a_workbook_that_unzips_past_the_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "t.xlsx").write_bytes(workbook(A1="a"))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "")
        archive.filelist[-1].file_size = 1025 * MIB
    outcome, _, spent = read_apart(path)
    assert outcome.startswith("limit_exceeded") and "1024 MiB" in outcome and spent == 0


@pytest.mark.parametrize("cells", [{"XFD1048576": 1}, {"XFD1": "x", "A1048576": 1}])
def test_a_stray_cell_far_away_is_refused_before_the_grid_is_made(tmp_path, cells):
    (path := tmp_path / "t.xlsx").write_bytes(workbook(A1="a", **cells))
    outcome, peak, _ = read_apart(path)
    assert outcome.startswith("limit_exceeded") and "cells" in outcome and peak < 250


@pytest.mark.parametrize(("is_nested", "store_schema"), [(False, False), (False, True), (True, False)])
def test_a_parquet_dictionary_is_expanded_a_little_at_a_time(tmp_path, is_nested, store_schema):
    column = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 100_000])
    column = pa.ListArray.from_arrays(np.arange(20_001, dtype=np.int32), column) if is_nested else column
    pq.write_table(pa.table({"a": column}), path := tmp_path / "t.parquet", store_schema=store_schema)
    outcome, peak, _ = read_apart(path, "json" if is_nested else "string", 100 * MIB)
    assert outcome.startswith("budget_exhausted") and peak < 500 and path.stat().st_size < 100_000


def test_a_parquet_row_past_the_limit_is_refused_from_the_metadata(tmp_path):
    column = pa.ListArray.from_arrays([0, 5_000_000], np.zeros(5_000_000, np.int64))
    pq.write_table(pa.table({"a": column}), path := tmp_path / "t.parquet")
    outcome, _, spent = read_apart(path, "json")
    assert outcome.startswith("limit_exceeded") and "32 MiB" in outcome and spent == 0
