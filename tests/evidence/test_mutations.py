"""Would these tests notice? Each safeguard is taken out of a copy of the package, and a test must then fail."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.invariants import FULL
from tests.support.outside import ROOT, program

POWER_CUT = "test_disk.py::test_nothing_is_acknowledged_before_it_would_survive_a_power_cut[capture]"

# name: the file, the safeguard, what takes its place, and the test that must fail. The quick form runs the first three.
MUTATIONS = {
    "revision check": (
        "host/capture/accounts.py",
        "self._stored.catch_up(tables)",
        "pass",
        "test_swaps.py::test_a_worker_whose_revision_is_stale_does_not_read_again",
    ),
    "budget check": (
        "host/capture/accounts.py",
        "self._stored.state.remaining.minus(self._granted)",
        "self._stored.state.remaining",
        "test_swaps.py::test_what_one_attempt_holds_is_not_granted_to_another",
    ),
    "fsync of a file": ("storage/durable.py", "    sync(draft)\n    make_folder", "    make_folder", POWER_CUT),
    "fsync of its folder": ("storage/durable.py", "    sync(target.parent)\n    _secure", "    _secure", POWER_CUT),
    "fsync of a commit": ("storage/sqlite.py", "synchronous = extra", "synchronous = full", POWER_CUT),
    "budget check of an offer": (
        "protocol/grants.py",
        "if not need.within(reach):",
        "if False:",
        "test_simulations.py::test_simulations[0]",
    ),
    "budget check of the meter": (
        "host/capture/meter.py",
        "if not need.within(self._held):",
        "if False:",
        "test_simulations.py::test_simulations[0]",
    ),
    "revision check on replay": (
        "host/evidence/stored.py",
        "if row.revision != self.state.revision + 1:",
        "if False:",
        "test_tampering.py::test_a_renumbered_revision",
    ),
    "check of a grant's owner": (
        "host/capture/accounts.py",
        " or grant.attempt_id != attempt.attempt_id",
        "",
        "test_swaps.py::test_a_reconciled_attempt_cannot_settle_on_its_successor_s_grant",
    ),
    "check of the last publication": (
        "host/publishing/integration.py",
        "if current_cid != publication.replaces:",
        "if False:",
        "test_swaps.py::test_of_two_integrations_that_saw_one_publication_the_later_loses",
    ),
}


@pytest.mark.parametrize("name", list(MUTATIONS)[: None if FULL else 3])
def test_a_test_fails_without_the(tmp_path, name):
    file, safeguard, replacement, test = MUTATIONS[name]
    if test == POWER_CUT and (sys.platform != "linux" or not program("cc")):
        pytest.skip("needs LD_PRELOAD and /proc")
    for folder in ("sqai_defs", "contracts", "tests/support", "tests/evidence"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("test_*.pyc", "conftest*.pyc"))
    for each in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / each, tmp_path / each)
    path = tmp_path / "sqai_defs" / file
    source = path.read_text("utf-8")
    assert source.count(safeguard) == 1
    path.write_text(source.replace(safeguard, replacement), "utf-8")
    argv = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}", f"tests/evidence/{test}"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 failed" in done.stdout, done.stdout + done.stderr
    assert re.search("AssertionError|DID NOT RAISE", done.stdout), f"it failed by accident:\n{done.stdout}"
