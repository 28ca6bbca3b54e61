"""The manual's downstream assets load beside the project's own, and run."""

import re
import subprocess
import sys

from tests.support.outside import ROOT
from tests.support.projects import declare, file_slot, write

RUN = """
import assets
job = assets.defs.resolve_implicit_global_asset_job_def()
run = job.execute_in_process(partition_key="2026-01-01", asset_selection=[assets.daily_orders.key, assets.revenue.key])
print(job.executor_def.name, *(run.asset_materializations_for_node(name)[0].metadata[entry].value
    for name, entry in [("daily_orders", "rows"), ("revenue", "revenue")]))
"""


def test_the_downstream_assets(tmp_path):
    write(tmp_path / "data/2026-01-01.csv", "id,revenue\n1,2.50\n2,4\n")
    days = {"daily": {"start": "2026-01-01", "end": "2026-01-02"}}
    schema = {"id": "integer", "revenue": "decimal(9,2)"}
    project = declare(tmp_path, {"east": file_slot("{partition}")}, partitions=days, schema=schema)
    project.capture("orders", missing=True)
    project.integrate("orders", pending=True)
    section = (ROOT / "docs/dagster.md").read_text("utf-8").split("## Downstream assets")[1].split("\n## ")[0]
    write(tmp_path / "assets.py", "".join(re.findall("```python\n(.*?)```", section, re.DOTALL)))
    done = subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["in_process", "2", "6.50"], done.stderr
