"""Evaluates the recapture sensor of `orders`. Prints the seconds that one tick took."""

import time

import dagster as dg

from sqai_defs.definitions import defs

sensor = next(sensor for sensor in defs.get_repository_def().sensor_defs if "recapture" in sensor.name)
context = dg.build_sensor_context(instance=dg.DagsterInstance.ephemeral(), definitions=defs)
start = time.perf_counter()
sensor.evaluate_tick(context)
print(time.perf_counter() - start)
