"""One op for each URL, in one process. Prints the seconds that the run took."""

import json
import sys
import time
import urllib.request

import dagster as dg


def fetching(number, url):
    return dg.op(name=f"fetch_{number}")(lambda: json.load(urllib.request.urlopen(url))["data"])


@dg.job
def fetch_all():
    for number, url in enumerate(sys.argv[1:]):
        fetching(number, url)()


instance = dg.DagsterInstance.ephemeral()
start = time.perf_counter()
fetch_all.execute_in_process(instance=instance)
print(time.perf_counter() - start)
