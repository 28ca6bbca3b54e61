"""Small projects for tests to run."""

import json
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from sqai_defs import Failed, Project
from sqai_defs.host.clock import Clock
from sqai_defs.host.evidence.stored import StoredExecution
from tests.support.provider import Reply

SCHEMA = {"id": "integer", "amount": "decimal(10,2)"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_rows(directory, name, *rows):
    """`data/<name>.csv`, in SCHEMA."""
    return write(directory / f"data/{name}.csv", "id,amount\n" + "".join(f"{id},{amount}\n" for id, amount in rows))


def file_slot(name, **keys):
    """Reads `data/<name>.csv`, and is unavailable while that is absent."""
    return {"file": {"path": f"data/{name}.csv"}, "missing": "unavailable", **keys}


def declare(directory, slots, *, name="orders", clock=None, **keys):
    """Write or rewrite a declaration, and open its project."""
    declaration = {"schema": SCHEMA, "identity": ["id"], "slots": slots, **keys}
    write(directory / f"sources/{name}.yaml", yaml.safe_dump(declaration, sort_keys=False))
    return Project(directory, clock=clock)


def only(report):
    (partition,) = report.partitions
    return partition


def failing(verb, *args, **kwargs):
    """The report of the one partition for which `verb` must fail."""
    with pytest.raises(Failed) as caught:
        verb(*args, **kwargs)
    return only(caught.value.report)


def standing(report):
    """Each slot in a word: complete, partial, or else its status."""
    return {slot.source: slot.observation_completeness or slot.status for slot in report.coverage}


def command(directory, *args, **kwargs):
    """Run `sqai-defs` as a process in `directory`."""
    argv = [sys.executable, "-m", "sqai_defs", *map(str, args)]
    return subprocess.run(argv, cwd=directory, capture_output=True, text=True, timeout=300, check=False, **kwargs)


def command_json(directory, *args, status=0):
    done = command(directory, *args, "--json")
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


class SetClock(Clock):
    """Tells the time that a test sets. Long sleeps move it on at once, and are listed in `slept`."""

    def __init__(self, now):
        self.moment = datetime.fromisoformat(now).astimezone(UTC)
        self.slept = []
        self._mutex = threading.Lock()

    def now(self):
        return self.moment

    def advance(self, **span):
        with self._mutex:
            self.moment += timedelta(**span)

    def sleep(self, seconds, stop):
        self.slept.append(seconds)
        self.advance(seconds=seconds)
        stop.wait(min(seconds, 0.005))


def rows_reply(*ids, amount="1.00", **keys):
    """An HTTP reply of rows in SCHEMA."""
    return Reply(json=[{"id": id, "amount": amount} for id in ids], **keys)


def http_slot(url, **keys):
    return {"http": {"url": url}, **keys}


def published(project, *partition, name="orders"):
    """The published rows as (source, id, amount), in their order."""
    rows = project.observations(name, *partition).rows.to_pylist()
    return [(row["source"], row["id"], str(row["amount"])) for row in rows]


def every_state(project, key="all", name="orders"):
    """The current execution, and each of its states as an ActQL envelope."""
    with project.ledger.reading() as tables:
        row = tables.current_execution(name, key)
        stored = StoredExecution(project, tables, row, upto=0)
        states = [stored.state.envelope()]
        for revision in tables.revisions(row.execution_cid, 1):
            stored.catch_up(tables, upto=revision.revision)
            states.append(stored.state.envelope())
    return stored, states


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
