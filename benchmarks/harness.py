"""Timing whole processes, in their own environments."""

import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
WORK = HERE / ".work"
DISCARDED = WORK / "discarded"
PEERS = {
    "dlt": [
        "dlt[duckdb,parquet,sql_database]==1.31.0",
        "dagster-dlt==0.29.27",
        "connectorx==0.4.6",
        "psycopg2-binary==2.9.13",
        "duckdb==2.0.1",
        "numpy",
        "pyarrow==27.0.0",
    ],
    "sqai": ["sqai==0.1.13"],
}
QUIET = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float | None = None
    output: str = ""


def timed(argv: Sequence[object], folder: Path) -> Run:
    """Through a small parent, since a child's peak memory starts at that of the process that forks it."""
    with tempfile.NamedTemporaryFile("r") as figures:
        stopwatch = [sys.executable, "-S", HERE / "jobs/stopwatch.py", figures.name, *map(str, argv)]
        environment = os.environ | QUIET | {"DLT_DATA_DIR": str(folder / "out/dlt")}
        done = subprocess.run(stopwatch, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{argv} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        seconds, kilobytes = map(float, figures.read().split())
    return Run(seconds, kilobytes / 1000, done.stdout)


def job(name: str, *arguments: object, peer: str | None = None) -> list[object]:
    return [peer_python(peer) if peer else sys.executable, HERE / f"jobs/{name}.py", *arguments]


def command(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "sqai_defs", *arguments]


def peer_python(name: str) -> Path:
    folder, uv = WORK / name, [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
    if not (folder / "installed").exists():
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PEERS[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def discard(folder: Path) -> None:
    """Small files wait until the end, since ext4 is slow to make files for minutes after thousands were deleted."""
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_size > 1_000_000:
            path.unlink()
    if folder.exists():
        DISCARDED.mkdir(exist_ok=True)
        folder.rename(DISCARDED / uuid.uuid4().hex)


def declared(case: str, declaration: dict, name: str = "orders") -> Path:
    """A fresh project folder."""
    folder = WORK / "projects" / case
    discard(folder)
    (folder / "sources").mkdir(parents=True)
    (folder / f"sources/{name}.yaml").write_text(yaml.safe_dump(declaration, sort_keys=False))
    return folder


def from_nothing(argv: Sequence[object], folder: Path) -> Run:
    for left in (".sqai", "out"):
        discard(folder / left)
    os.sync()
    return timed(argv, folder)


def agree(found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"The answers differ: {found!r:.500} and {expected!r:.500}")


@dataclass(frozen=True)
class Bench:
    repeat: int
    seed: int
    with_peers: bool

    def measure(self, label: str, run: Callable[[], Run], *, against: Run | None = None, note: str = "") -> Run:
        """Print the median, and its ratio to `against`."""
        runs = [run() for _ in range(self.repeat)]
        seconds = statistics.median(each.seconds for each in runs)
        peak = max((each.megabytes for each in runs if each.megabytes), default=None)
        time = f"{seconds:8.2f} s " if seconds >= 0.1 else f"{seconds * 1000:8.3g} ms"
        memory = f"{peak:6.0f} MB" if peak else " " * 9
        ratio = f"{seconds / against.seconds:6.1f}x" if against else " " * 7
        print(f"  {label:<58}{time}{memory}{ratio}  {note}".rstrip(), flush=True)
        return Run(seconds, peak, runs[-1].output)
