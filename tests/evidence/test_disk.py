"""A disk that fills up or fails, at every call that SQLite, Arrow, DuckDB or we make to change it."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.invariants import FULL
from tests.support.outside import ROOT, program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc")

VERBS = ("capture", "recapture", "integrate", "reconcile")


@pytest.fixture(scope="module")
def preloading(tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "disk.so"
    source = ROOT / "tests/support/disk.c"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl", "-lpthread"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


def endings(environment, *arguments):
    argv = [sys.executable, "-m", "tests.support.disk", *map(str, arguments)]
    done = subprocess.run(argv, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("verb", ["capture", "integrate"])
def test_nothing_is_acknowledged_before_it_would_survive_a_power_cut(preloading, tmp_path, verb):
    assert endings(preloading, tmp_path, verb, "EIO", 0, 1) == {"done": 1}


@pytest.mark.parametrize("error", ["EIO", "ENOSPC"])
@pytest.mark.parametrize("verb", VERBS)
def test_a_failed_write_gives_no_false_success_and_loses_nothing(preloading, tmp_path, verb, error):
    first, step = (1, 1) if FULL else (3 + len(error), 29 if verb == "capture" else 13)
    found = endings(preloading, tmp_path, verb, error, first, step)
    print(f"{verb} {error}: {found}")
    assert found["storage_failure"] > 0
