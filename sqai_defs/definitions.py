"""The Dagster code location of the project in `SQAI_PROJECT`, or else in the current folder."""

import dagster as dg

from sqai_defs.orchestration.example import example_definitions
from sqai_defs.orchestration.factory import build_definitions

# In one process, a run's slots are read at once, in threads. A process for each op costs a second a slot.
defs = dg.Definitions.merge(build_definitions(), example_definitions(), dg.Definitions(executor=dg.in_process_executor))
