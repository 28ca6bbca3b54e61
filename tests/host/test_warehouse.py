import shutil
import subprocess
import sys

import duckdb
import pytest

from sqai_defs import Failed, Project
from tests.support.projects import SetClock, declare, file_slot, only, write, write_rows

SLOTS = {"east": file_slot("{partition}"), "west": file_slot("west-{partition}", required=False)}
JOB = """
import sys, sqai_defs
project = sqai_defs.Project(sys.argv[1])
project.capture("orders", sys.argv[2])
project.integrate("orders", sys.argv[2])
"""
HOLD = "import duckdb, sys; c = duckdb.connect(sys.argv[1], read_only=eval(sys.argv[2])); print(flush=True); input()"


def query(directory, sql):
    with duckdb.connect() as connection:
        path = str(directory / ".sqai/warehouse.duckdb").replace("'", "''")
        return connection.execute(f"attach '{path}' as sqai (read_only); use sqai; {sql}").fetchall()


def january(directory, days):
    for day in range(1, days + 1):
        write_rows(directory, f"2026-01-{day:02}", (day, 1))
    return declare(directory, SLOTS, partitions={"daily": {"start": "2026-01-01", "end": "2026-01-09"}})


def test_the_views_show_rows_coverage_and_every_expected_partition(tmp_path):
    directory = tmp_path / "it's [a] key=value *"
    project = january(directory, 3)
    write_rows(directory, "west-2026-01-01", (1, 1))
    with pytest.raises(Failed):
        project.capture("orders", "2026-01-01..2026-01-04")
    binding = project.integrate("orders", "2026-01-01..2026-01-02").partitions[0].binding_cid
    assert query(directory, "select partition_key, source, id, coverage_complete from orders.observations") == [
        ("2026-01-01", "east", 1, True),
        ("2026-01-01", "west", 1, True),
        ("2026-01-02", "east", 2, False),
    ]
    partitions = query(directory, "select status, coverage_complete, binding_cid from orders.partitions")
    assert [row[0] for row in partitions] == ["integrated", "integrated", "sealed", "failed", *["missing"] * 4]
    assert partitions[0] == ("integrated", True, binding)
    assert query(directory, "select status, reason, count(*) from orders.coverage group by all order by all") == [
        ("available", None, 3),
        ("not_integrated", None, 12),
        ("unavailable", "provider_unavailable", 1),
    ]


def test_windows_that_end_later_appear_as_missing_with_no_further_launch(tmp_path):
    partitions = {"monthly": {"start": "2020-01-01"}}
    declare(tmp_path, SLOTS, partitions=partitions, clock=SetClock("2020-02-10T00:00Z")).warehouse()
    assert query(tmp_path, "select count(*), min(status), max(status) from orders.partitions") == [
        (15, "missing", "missing")
    ]
    declare(
        tmp_path, SLOTS, partitions={"monthly": {"start": "2990-01-01"}}, clock=SetClock("2990-02-10T00:00Z")
    ).warehouse()
    assert query(tmp_path, "from orders.partitions") == []


@pytest.mark.parametrize("read_only", [True, False])
def test_eight_partitions_run_at_once_while_another_process_holds_the_file(tmp_path, read_only):
    path = january(tmp_path, 8).warehouse()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path, str(read_only)], **pipes) as holder:
        holder.stdout.readline()
        workers = [subprocess.Popen([sys.executable, "-c", JOB, tmp_path, f"2026-01-0{day}"]) for day in range(1, 9)]
        assert [worker.wait() for worker in workers] == [0] * 8
        assert holder.poll() is None
        assert query(tmp_path, "select sum(id) from orders.observations") == [(36,)]
        assert query(tmp_path, "select distinct status from orders.partitions") == [("integrated",)]
        holder.communicate(b"\n")


@pytest.mark.parametrize(
    "sql", ["create table mine as select 1", "create view orders.mine as select 1", "create macro mine() as 1"]
)
def test_a_file_with_someone_s_own_objects_is_never_replaced(tmp_path, sql):
    project = january(tmp_path, 1)
    path = project.warehouse()
    with duckdb.connect(path) as connection:
        connection.execute(sql)
    before = path.read_bytes()
    assert "mine" in project.capture("orders", "2026-01-01").notes[0]
    with pytest.raises(Failed) as caught:
        project.integrate("orders", "2026-01-01")
    assert (caught.value.code, path.read_bytes()) == ("warehouse_not_ours", before)
    path.rename(tmp_path / "mine.duckdb")
    assert only(project.integrate("orders", "2026-01-01")).status == "integrated"
    assert query(tmp_path, "select id from orders.observations") == [(1,)]


def test_the_views_follow_a_moved_project_and_its_other_collections(tmp_path):
    project = january(tmp_path / "old", 1)
    declare(project.directory, {"east": file_slot("2026-01-01")}, name="other")
    write(project.directory / "sources/broken.yaml", "slots: [")
    project.capture("orders", "2026-01-01")
    project.integrate("orders", "2026-01-01")
    assert query(project.directory, "select status from other.partitions") == [("missing",)]
    moved = shutil.move(project.directory, tmp_path / "new")
    (moved / "sources/other.yaml").unlink()
    Project(moved).warehouse(["orders"])
    assert query(moved, "select id from orders.observations") == [(1,)]
    assert query(moved, "from duckdb_views() where schema_name = 'other'") == []
