import json
import math
import os
import statistics
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.engine.engine import Engine
from tests.support.engine import connected, ok, refused
from tests.support.engine_oracle import aggregate

METRICS = [{"field": "v", "aggregation": how} for how in ("sum", "avg", "median", "stddev", "variance")]
METRICS.append({"field": "v", "aggregation": "quantile", "q": 0.9})
MASKED_CPU = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX",
}


def one(values, how, kind="number", **more):
    return connected({"v": kind}, [[value] for value in values]).ask({"metric": "v", "aggregation": how, **more})


@pytest.mark.parametrize(
    "values",
    [
        [1e100, 1.0, -1e100],
        [0.1] * 10,
        [2.0**53, 1.0, 2.0**-30],
        [2.0**53, 1.0, -(2.0**-30)],
        [2.0**53, 1.0, 5e-324],
        [2.0**53 + 2, 1.0],
        [1e308, 1.0, -1e308, 1e-308],
        [5e-324, 5e-324, 1e-323, 0.0],
        [0.0, 0.0],
        [1e16, 1.0, -1e16] * 1000,
    ],
)
def test_ill_conditioned_sums_equal_fsum(values):
    assert ok(one(values, "sum")).rows == [[math.fsum(values)]]
    assert ok(one(values, "avg")).rows == [[float(sum(map(Fraction, values)) / len(values))]]


def test_a_sum_may_pass_through_infinity_but_not_end_there():
    assert ok(one([1.7e308, 1.7e308, -1.7e308], "sum")).rows == [[1.7e308]]
    assert ok(one([1.7e308, 1.7e308], "median")).rows == [[1.7e308]]
    refused(one([1.7e308, 1.7e308], "sum"), "numeric_overflow")


def test_integers_and_decimals_keep_every_digit():
    assert ok(one([2**63 - 1] * 3, "sum", "integer")).rows == [[str(3 * (2**63 - 1))]]
    assert ok(one([2**53 - 2, 1], "sum", "integer")).rows == [[2**53 - 1]]
    assert ok(one([Decimal("0.10"), Decimal("0.20")], "sum", "decimal(2,2)")).rows == [["0.30"]]
    refused(one([Decimal(10**38 - 1)] * 2, "sum", "decimal(38,0)"), "numeric_overflow")


def test_the_spread_of_large_close_values_is_not_cancelled_away():
    values = [1e15 + step for step in (0.125, 0.25, 0.5, 4.0)]
    assert ok(one(values, "stddev")).rows == [[statistics.stdev(values)]]


@pytest.mark.parametrize("spread", [0, 8, 25, 45, 60])
def test_many_small_groups_round_once_even_on_ties(spread):
    random = Random(spread)
    groups = [
        [
            math.ldexp(
                random.choice([-1, 1]) * random.choice([2**52, 2**52 + 1, random.randrange(2**52, 2**53)]),
                -random.randint(0, spread),
            )
            for _ in range(random.randint(1, 7))
        ]
        for _ in range(3000)
    ]
    engine = connected({"g": "integer", "v": "number"}, [(g, v) for g, values in enumerate(groups) for v in values])
    answer = ok(engine.ask({"metrics": METRICS, "group_by": "g", "limit": len(groups)}))
    assert answer.rows == [
        [g, *(aggregate(m["aggregation"], values, m.get("q", 0.5)) for m in METRICS)] for g, values in enumerate(groups)
    ]


def test_row_order_chunking_and_a_masked_cpu_give_the_same_bits(tmp_path):
    random = np.random.default_rng(1)
    rows = 200_000
    table = pa.table(
        {"g": random.integers(0, 4, rows), "v": random.normal(size=rows) * 10.0 ** random.integers(-6, 9, rows)}
    )
    request = {"metrics": METRICS, "group_by": "g"}
    plain = ok(Engine().connect(table, name="t").ask(request))
    assert [row[1] for row in plain.rows] == [
        math.fsum(table["v"].to_numpy()[table["g"].to_numpy() == g]) for g in range(4)
    ]

    shuffled = ok(Engine().connect(table.take(random.permutation(rows)), name="t").ask(request))
    assert shuffled.rows == plain.rows
    chunked = pa.Table.from_batches(table.to_batches(max_chunksize=777))
    assert ok(Engine().connect(chunked, name="t").ask(request)).computation_hash == plain.computation_hash

    pq.write_table(table, tmp_path / "t.parquet", row_group_size=12_345)
    script = (
        "import sys, sqai_defs; print(sqai_defs.create_sqai().connect(sys.argv[1]).ask(sys.argv[2]).model_dump_json())"
    )
    argv = [sys.executable, "-c", script, tmp_path / "t.parquet", json.dumps(request)]
    masked = json.loads(subprocess.run(argv, env=os.environ | MASKED_CPU, capture_output=True, check=True).stdout)
    assert (masked["rows"], masked["computation_hash"]) == (plain.rows, plain.computation_hash)
