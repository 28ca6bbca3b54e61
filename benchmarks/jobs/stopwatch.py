"""Runs a command, and writes its seconds and peak resident kilobytes to a file."""

import os
import sys
import time

figures, *argv = sys.argv[1:]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(argv[0], argv, os.environ), 0)
with open(figures, "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss / (1000 if sys.platform == "darwin" else 1), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
