"""How time, memory and disk grow with rows, slots and partitions."""

import json
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import WORK, Bench, Run, agree, command, declared, discard, from_nothing, job, timed
from tests.support.italy import FIRST, LAST, declare_italy
from tests.support.outside import SHARED


def _disk(folder: Path) -> float:
    return sum(path.stat().st_size for path in (folder / ".sqai").rglob("*") if path.is_file()) / 1e6


def _growth(bench: Bench, noun: str, projects: dict[int, tuple[Path, list[str]]]) -> None:
    previous: Run | None = None
    for size, (folder, arguments) in projects.items():
        argv = job("capture", *arguments)
        previous = bench.measure(f"{size:,} {noun}", lambda: from_nothing(argv, folder), against=previous)  # noqa: B023
        print(f"    on disk: {_disk(folder):.1f} MB")


def _tiny(case: str, slots: int, days: int = 0) -> Path:
    """Slots of five rows, each in a file of its own for each day."""
    declaration = {
        "schema": {"id": "integer", "revenue": "decimal(12,2)", "note": "string"},
        "identity": ["id"],
        "slots": {"s": {"for_each": list(range(slots)), "file": {"path": "data/{partition}/{item}.csv"}}},
    }
    keys = [str(date(2025, 1, 1) + timedelta(day)) for day in range(days + 1)]
    if days:
        declaration["partitions"] = {"daily": {"start": keys[0], "end": keys.pop()}}
    folder = declared(case, declaration)
    for key in keys if days else ["all"]:
        (folder / "data" / key).mkdir(parents=True)
        for slot in range(slots):
            lines = "".join(f"{row},{row}.25,{key} {slot}\n" for row in range(5))
            (folder / f"data/{key}/{slot}.csv").write_text("id,revenue,note\n" + lines)
    return folder


def rows(bench: Bench) -> None:
    """One CSV slot"""
    paths = {size: inputs.csv_file(bench.seed, 0, size) for size in (400_000, 4_000_000, 40_000_000)}
    projects = {size: (declared(f"rows-{size}", inputs.file_declaration([path])), []) for size, path in paths.items()}
    _growth(bench, "rows", projects)
    for size, (folder, _) in projects.items():
        agree(inputs.published_totals(folder)[0], size)


def slots(bench: Bench) -> None:
    """Tiny slots in one partition"""
    _growth(bench, "slots", {size: (_tiny(f"slots-{size}", size), []) for size in (100, 1_000, 10_000)})
    agree(inputs.published_totals(WORK / "projects/slots-10000")[0], 50_000)


def partitions(bench: Bench) -> None:
    """Daily partitions of 21 tiny slots"""
    projects = {size: (_tiny(f"days-{size}", 21, size), ["--missing"]) for size in (36, 365)}
    _growth(bench, "partitions", projects)
    folder = projects[365][0]
    request = json.dumps({"source_name": "orders", "metric": "id", "aggregation": "count"})
    answer = bench.measure("ask, over all 365, in a new process", lambda: timed(command("ask", request), folder))
    agree(json.loads(answer.output)["rows"], [[365 * 21 * 5]])
    for arguments in (["status"], ["history", "orders"], ["verify"], ["gc"]):
        bench.measure(f"{arguments[0]}, over all 365", lambda: timed(command(*arguments), folder))  # noqa: B023
    bench.measure("capture and integrate one day again", lambda: timed(job("capture", "-p", "2025-06-01"), folder))
    bench.measure("a sensor tick", lambda: Run(float(timed(job("sensor_tick"), folder).output)))


def italy(bench: Bench) -> None:
    """Italy's 21 regions over 98 days, captured and integrated"""
    if not (SHARED / "data/italy").exists():
        print("  skipped: there is no ../shared/data/italy")
        return
    discard(folder := WORK / "projects/italy")
    declare_italy(folder)
    bench.measure("sqai-defs", lambda: from_nothing(job("capture", "-p", f"{FIRST}..{LAST}"), folder))


def start_up(bench: Bench) -> None:
    """Starting"""
    folder = _tiny("start_up", 21, 30)
    timed(job("capture", "--missing"), folder)
    bench.measure("--help", lambda: timed(command("--help"), folder))
    bench.measure("status, of 30 partitions", lambda: timed(command("status"), folder))
    for copy in range(49):
        shutil.copy(folder / "sources/orders.yaml", folder / f"sources/orders_{copy}.yaml")
    load = "from sqai_defs.definitions import defs; defs.get_repository_def().load_all_definitions()"
    bench.measure("fifty collections of 21 slots load in Dagster", lambda: timed([sys.executable, "-c", load], folder))


CASES = (rows, slots, partitions, italy, start_up)
