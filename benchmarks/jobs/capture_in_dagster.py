"""Captures and then integrates `orders`, as two Dagster runs. Prints the seconds that the first took."""

import sys
import time

import dagster as dg

from sqai_defs.definitions import defs

instance, assets = dg.DagsterInstance.ephemeral(), defs.resolve_implicit_global_asset_job_def()
start = time.perf_counter()
assets.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(["orders", "capture"])])
print(time.perf_counter() - start)
if "--capture-only" not in sys.argv:
    assets.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(["orders", "integration"])])
