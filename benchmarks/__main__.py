"""Runs us and each peer in turn on the same work, checks that the answers agree, and prints what it measured."""

import argparse
import shutil

from benchmarks import captures, features, queries, scaling
from benchmarks.harness import DISCARDED, Bench

CASES = {case.__name__: case for module in (captures, queries, scaling, features) for case in module.CASES}

parser = argparse.ArgumentParser(prog="python3 run.py bench", description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default, all")
parser.add_argument("--repeat", type=int, default=3, help="runs to take the median of (3)")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--no-peers", action="store_true", help="time only sqai-defs")
options = parser.parse_args()
if unknown := set(options.cases) - CASES.keys():
    parser.error(f"no such case: {', '.join(sorted(unknown))}")

bench = Bench(options.repeat, options.seed, with_peers=not options.no_peers)
for name in options.cases or CASES:
    print(f"\n{name}: {CASES[name].__doc__}", flush=True)
    CASES[name](bench)
shutil.rmtree(DISCARDED, ignore_errors=True)
