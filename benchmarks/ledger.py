"""Commits per second of a PostgreSQL ledger, through the code that slot ops run.

    python -m benchmarks.ledger [--workers 4] [SLOTS ...]

It starts PostgreSQL, with fsync on, and an S3 server. For each size, one process reads all but the last slots of an
execution, and the workers then race through the rest, one slot at a time: the ledger is at its fullest. Each slot is
an absent file, so that neither a provider nor the store is timed. It costs two commits, to reserve and to settle.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from sqai_defs import Project
from sqai_defs.host.capture.launching import LaunchOptions, join_launch, open_launch
from sqai_defs.storage.keys import new_key_pem
from tests.support.postgres import Postgres
from tests.support.projects import declare, file_slot
from tests.support.s3 import S3

TIMED_SLOTS = 200


class DurablePostgres(Postgres):
    def command(self):
        return [*super().command(), "--fsync=on", "--max_connections=200"]


def join(directory):
    project = Project(directory)
    return join_launch(project, project.collection("orders"), "all", "launch")


def work(directory, slots, barrier, spent):
    with join(directory) as launch:
        assert launch.wait(slots[0]).error is None  # loads what is imported on first use
        barrier.wait()
        began = time.process_time()
        for slot in slots[1:]:
            assert launch.wait(slot).error is None
        spent.put(time.process_time() - began)
        barrier.wait()


def measure(directory, size, workers):
    names = [f"s{number:05}" for number in range(size)]
    slots = {name: file_slot(name, required=False, tries=1) for name in names}
    project = declare(directory, slots, concurrency=max(32, workers), budget={"requests": 10**7, "duration": "1000h"})
    left = min(size, TIMED_SLOTS + workers)
    with open_launch(project, project.collection("orders"), "all", LaunchOptions(), "launch") as launch:
        launch.start(names[left:])
        launch.seal()

    began = time.process_time()
    join(directory).close()
    joining = time.process_time() - began

    context = multiprocessing.get_context("spawn")
    barrier, spent = context.Barrier(workers + 1, timeout=3600), context.SimpleQueue()
    shares = [names[first:left:workers] for first in range(workers)]
    processes = [context.Process(target=work, args=(directory, share, barrier, spent)) for share in shares]
    for process in processes:
        process.start()
    barrier.wait()
    began = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - began
    for process in processes:
        process.join()
    commits = 2 * (left - workers)
    return commits / seconds, 1000 * sum(spent.get() for _ in processes) / commits, joining


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("slots", type=int, nargs="*", default=[250, 1000, 10_000])
    options = parser.parse_args()
    with DurablePostgres() as postgres, S3() as s3:
        os.environ.update(s3.environment, SQAI_SIGNING_KEY=new_key_pem().decode())
        print("| Slots | Workers | Commits a second | Worker CPU for each, ms | CPU to open an op, s |")
        for size in options.slots:
            os.environ.update(SQAI_LEDGER_URL=postgres.create_database(), SQAI_STORE_URL=f"s3://{s3.create_bucket()}")
            with tempfile.TemporaryDirectory() as directory:
                rate, cpu, joining = measure(Path(directory), size, options.workers)
            print(f"| {size:,} | {options.workers} | {rate:.0f} | {cpu:.1f} | {joining:.2f} |", flush=True)


if __name__ == "__main__":
    main()
