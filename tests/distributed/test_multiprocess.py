"""Slot ops under Dagster's default executor, with the state on PostgreSQL and S3."""

import os
import re
import subprocess
import sys

from tests.support.projects import declare, http_slot, only, rows_reply, write

DEFINITIONS = "from sqai_defs import build_definitions\n\ndefs = build_definitions(in_process=False)\n"


def test_each_op_in_its_own_process_reads_its_slot_once(tmp_path, shared, provider):
    project = declare(tmp_path, {name: http_slot(provider.on(f"/{name}", rows_reply(1))) for name in "ab"})
    command = ["dagster", "asset", "materialize", "-f", write(tmp_path / "code_location.py", DEFINITIONS)]
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    done = subprocess.run(
        [sys.executable, "-m", *command, "--select", "orders/capture"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert len(set(re.findall(r"(\d+) - \S+\.slot_[ab] - STEP_START", done.stderr))) == 2
    assert (only(project.status()).status, sorted(each.path for each in provider.requests)) == ("sealed", ["/a", "/b"])
