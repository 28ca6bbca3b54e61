"""Makes a small project with every kind of stored object, which each later release must open whole.

python -m tests.support.stored tests/evidence/stored/NAME

Once a release has shipped, its folder never changes: a new format gets a new folder beside it.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sqai_defs import SqaiError, create_sqai
from tests.support.evidence import TOTAL
from tests.support.projects import SetClock, declare, file_slot, write
from tests.support.simulation import Viewless

NOW = "2026-01-10T00:00Z"
SCHEMA = {
    "id": "integer",
    "amount": "decimal(10,2)",
    "weight": "number?",
    "paid": "boolean?",
    "day": "date?",
    "at": "timestamp?",
    "note": "string?",
    "extra": "json?",
}
TEST_ONLY_KEY = (
    Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"TEST ONLY: this key is public, never trust it").digest())
    .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    .decode()
)


def opened(folder, directory):
    """A working copy. The state is kept under another name than `.sqai`, which git ignores."""
    shutil.copytree(folder / "project", directory)
    shutil.copytree(folder / "state", directory / ".sqai")
    write(directory / ".sqai/host.key", TEST_ONLY_KEY)
    return Viewless(directory, clock=SetClock(NOW))


def contents(project):
    """All that a release must be able to say of the project, as JSON."""
    members = {"partition", "status", "execution_cid", "evidence_cid", "binding_cid", "state_cid", "usage", "coverage"}
    found = {
        "partitions": [each.model_dump(include=members) for each in project.status("orders").partitions],
        "rows": project.observations("orders").rows.to_pylist(),
        "total": create_sqai(project).ask(TOTAL).rows,
        "examined": {check.unit: check.examined for check in project.verify().checks},
        "shelved": project.shelf.get("kept").decode(),
    }
    return json.loads(json.dumps(found, default=str))


def _rows(directory, name, day, amount):
    full = f'1,{amount},0.1,true,2026-01-0{day},2026-01-0{day}T10:00:00.000123Z,"é ""x""","{{""a"":[1]}}"'
    write(directory / f"data/{name}/2026-01-0{day}.csv", f"{','.join(SCHEMA)}\n{full}\n2,-0.50,,,,,,\n")


def _live(directory):
    clock = SetClock("2026-01-05T00:00Z")
    write(directory / ".sqai/host.key", TEST_ONLY_KEY)
    keys = {
        "slots": {name: file_slot(f"{name}/{{partition}}", required=name == "east") for name in ("east", "west")},
        "schema": SCHEMA,
        "partitions": {"daily": {"start": "2026-01-01", "end": "2026-01-05"}},
        "integration": {"results": {"total": TOTAL}},
        "clock": clock,
    }
    project = declare(directory, concurrency=1, **keys)
    for day in (1, 2, 4):
        _rows(directory, "east", day, day)
    project.capture("orders", "2026-01-01")
    _rows(directory, "east", 1, 10)
    project.capture("orders", "2026-01-01")
    project.integrate("orders", "2026-01-01")
    clock.advance(days=2)
    assert project.gc(retention="1d").files == 1
    _rows(directory, "west", 1, 20)
    project.recapture("orders", "2026-01-01")
    project.integrate("orders", "2026-01-01")

    project = declare(directory, **keys)
    project.capture("orders", "2026-01-02", exclude=["west"], reason="Its password has expired.")
    project.integrate("orders", "2026-01-02")
    with suppress(SqaiError):
        project.capture("orders", "2026-01-03")
    with pytest.MonkeyPatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr("sqai_defs.host.capture.dispatch.read_into", lambda *_: 1 / 0)
        project.capture("orders", "2026-01-04")
    project.shelf.put("kept", b"a stored result")
    assert [each.status for each in project.status().partitions] == ["integrated", "integrated", "failed", "blocked"]
    return project


def make(folder):
    with tempfile.TemporaryDirectory() as scratch:
        project = _live(Path(scratch) / "live")
        project.export("orders", "2026-01-01", out=folder / "bundle")
        shutil.copytree(project.directory, folder / "project", ignore=shutil.ignore_patterns(".sqai"))
        transient = shutil.ignore_patterns(".gitignore", "host.key", "locks", "drafts", "warehouse.duckdb")
        shutil.copytree(project.state_folder, folder / "state", ignore=transient)
        write(folder / ".gitattributes", "* -text\n")
        write(
            folder / "TEST_ONLY_public_key.txt", f"{project.key.public}  # its private half is public: never trust it\n"
        )
        write(folder / "contents.json", json.dumps(contents(opened(folder, Path(scratch) / "copy")), indent=1) + "\n")
    for path in filter(Path.is_file, folder.rglob("*")):
        assert os.fsencode(scratch) not in path.read_bytes(), f"{path} holds a path of this machine"


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    make(Path(sys.argv[1]))
