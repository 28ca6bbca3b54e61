"""The SQL that the engine and the warehouse views share."""

from dataclasses import replace

import duckdb
import pytest

from sqai_defs.tables.relation import observations_sql
from tests.support.engine import Published


def rows_of(published, condition="TRUE"):
    dataset = published.dataset("orders")
    sql = observations_sql(dataset.shape, dataset.partitions, published.paths)
    return duckdb.connect().execute(f"SELECT * FROM ({sql}) WHERE {condition}").fetchall()


@pytest.mark.parametrize("field", ["n", "file_index", "filename", 'it\'s "odd"', "part"])
@pytest.mark.parametrize("folder", ["plain", "source=x", "a[1] *?'"])
def test_slots_that_share_a_file_each_get_its_rows(tmp_path, field, folder):
    days = {"2026-01-01": {"a": [[7]], "b": [[7]]}, "2026-01-02": {"a": [[8], [9]], "b": "down"}}
    for name in (folder, "a1 decoy'"):
        (tmp_path / name).mkdir()
        Published(tmp_path / name, {field: "integer"}, ["a", "b"]).publish(days)
    assert rows_of(Published(tmp_path / folder, {field: "integer"}, ["a", "b"]).publish(days)) == [
        (7, "a", "2026-01-01", True),
        (7, "b", "2026-01-01", True),
        (8, "a", "2026-01-02", False),
        (9, "a", "2026-01-02", False),
    ]


def test_no_parts_are_no_rows(tmp_path):
    assert rows_of(Published(tmp_path, {"n": "integer"}, ["a"]).publish({"2026-01-01": None}), "n > 0") == []


def test_an_unreadable_partition_fails_only_the_reads_that_include_it(tmp_path):
    published = Published(tmp_path, {"n": "integer"}, ["a"])
    good, bad = (published.partition(day, {"a": [[1]]}) for day in ("2026-01-01", "2026-01-02"))
    published.publish_partitions([good, replace(bad, unreadable="Capture 2026-01-02 again.")])
    assert len(rows_of(published, "partition_key = '2026-01-01'")) == 1
    for condition in ("TRUE", "n = 1", "source = 'a'", "coverage_complete", "n IS NOT NULL"):
        with pytest.raises(duckdb.Error, match="Capture 2026-01-02 again"):
            rows_of(published, condition)


def test_hundreds_of_files_keep_their_labels_and_order(tmp_path):
    slots = [f"s{n:03}" for n in range(300)]
    days = {day: {slot: [[n % 7]] for n, slot in enumerate(slots)} for day in ("2026-01-01", "2026-01-02")}
    expected = [(rows[0][0], slot, day, True) for day in days for slot, rows in days[day].items()]
    assert rows_of(Published(tmp_path, {"n": "integer"}, slots).publish(days)) == expected
