"""A sum by group in the original SQAI, in process. Prints the median seconds, and the rows."""

import csv
import json
import statistics
import sys
import time

from sqai import create_sqai

with open(sys.argv[1], newline="") as file:
    rows = [{"region": row["region"], "weight": float(row["weight"])} for row in csv.DictReader(file)]
engine = create_sqai(mode="local")
engine.connect(rows, name="orders")
spans = []
for _ in range(5):
    start = time.perf_counter()
    answer = engine.ask({"source_name": "orders", "metric": "weight", "aggregation": "sum", "group_by": "region"})
    spans.append(time.perf_counter() - start)
print(json.dumps([statistics.median(spans), sorted([row["region"], row["weight"]] for row in answer["data"].result)]))
