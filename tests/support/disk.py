"""Runs one verb again and again on a disk that fails at each write in turn. It needs `disk.c` preloaded.

python -m tests.support.disk FOLDER VERB ERRNO FIRST STEP       # FIRST 0: one run, in which nothing fails
"""

import ctypes
import errno
import itertools
import json
import shutil
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from sqai_defs import Project, SqaiError
from tests.support.projects import only
from tests.support.simulation import Read, Viewless, World

DISK = ctypes.CDLL(None)
DISK.disk_log.restype = ctypes.c_char_p

VERBS = {
    "capture": lambda project: project.capture("orders", missing=True),
    "recapture": lambda project: project.recapture("orders", slots=["b"]),
    "integrate": lambda project: project.integrate("orders"),
    "reconcile": lambda project: project.reconcile("orders", "all"),
}


def assert_survives_a_power_cut(log):
    """A kill keeps the page cache, so this is judged from the order of calls.

    No file is named before its bytes are synced, the ledger commits only what is synced, and neither the provider nor
    the caller hears of a commit that isn't.
    """
    unsynced = set()
    for call, path, target in log:
        if call == "write":
            unsynced.add(path)
        elif call == "sync":
            unsynced.discard(path)
        elif call == "place":
            assert path not in unsynced, f"{target} was put in place before it was synced"
            unsynced.add(target.parent)
        elif call == "mkdir" and path.name in (".sqai", "store", "rows"):
            unsynced.add(path.parent)
        elif call == "unlink":
            unsynced.discard(path)
            if path.name == "ledger.sqlite-journal":
                unsynced.add(path.parent)
                is_faultless = all(each[0] != "failed" for each in log)
                rest = {each.name for each in unsynced} & {"ledger.sqlite", "store", "rows"}
                assert not (is_faultless and rest), f"a commit came before {rest} was synced"
        elif call in ("request", "success"):
            # An attempt that failed to store its rows leaves their folder unsynced, and nothing refers to them.
            names = {"ledger.sqlite", ".sqai"} | ({"store", "rows"} if call == "success" else set())
            assert not names & {each.name for each in unsynced}, f"a {call} came before {unsynced} was synced"


def prepared(directory, patch, verb):
    world = World(directory, patch, {"a": {}, "b": {}}, concurrency=1)
    if verb == "reconcile":
        world.script = lambda slot: Read(meanwhile=world.crash)
    if verb != "capture":
        with suppress(SqaiError):
            world.project.capture("orders")
        world.check()
    amounts = {"a": 1, "b": 2 if verb == "recapture" else 1}
    world.script = lambda slot: Read(amounts[slot], meanwhile=lambda: DISK.disk_mark(b"request"))
    return world, {slot: [amount] for slot, amount in amounts.items()}


def run(directory, verb, code, call):
    """How it ended, or None if the verb made fewer calls than `call`."""
    with pytest.MonkeyPatch.context() as patch:
        world, expected = prepared(directory, patch, verb)
        DISK.disk_watch(bytes(directory), call, code)
        try:
            opened = (Project if verb == "integrate" else Viewless)(directory, clock=world.clock)
            report, ending = only(VERBS[verb](opened)), "done"
            DISK.disk_mark(b"success")
        except SqaiError as error:
            report, ending = None, error.code
        lines = [line.split("\t") for line in DISK.disk_log().decode().splitlines()]
        DISK.disk_watch(b"", 0, 0)

        assert ending in ("done", "storage_failure"), ending
        assert_survives_a_power_cut([(name, Path(path), Path(target)) for name, path, target in lines])
        world.check()
        project = world.project
        if report:
            now = only(project.status("orders"))
            assert (now.status, now.state_cid, now.binding_cid) == (report.status, report.state_cid, report.binding_cid)
            assert now.status == {"integrate": "integrated", "reconcile": "failed"}.get(verb, "sealed")
        assert world.published() in ({}, expected)
        project.reconcile("orders")
        VERBS["recapture" if verb == "recapture" and not report else "capture"](project)
        project.integrate("orders")
        world.check()
        assert world.published() == expected
        assert project.verify().findings == []
    shutil.rmtree(directory)
    return ending if not call or any(line[0] == "failed" for line in lines) else None


def main(folder, verb, error, first, step):
    endings = Counter()
    for call in itertools.count(int(first), int(step)) if int(first) else [0]:
        try:
            ending = run(Path(folder) / str(call), verb, getattr(errno, error), call)
        except BaseException as failure:
            failure.add_note(f"with {error} at call {call} of {verb}")
            raise
        if ending is None:
            break
        endings[ending] += 1
    print(json.dumps(endings))


if __name__ == "__main__":
    main(*sys.argv[1:])
