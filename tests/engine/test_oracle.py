"""Generated queries against plain Python. SQAI_TEST_SEEDS=200 runs more of them."""

import os
from random import Random

import pytest

from sqai_defs.engine.engine import Engine
from tests.support.engine import Published, connected, ok
from tests.support.engine_oracle import TYPES, random_query, random_rows

SEEDS = range(int(os.environ.get("SQAI_TEST_SEEDS", "10")))
QUERIES = 125


def check(engine, random, source, rows):
    for place in range(QUERIES):
        request, expected, total = random_query(random, source, rows)
        answer = ok(engine.ask(request))
        assert (answer.rows, answer.total_rows) == (expected, total), request
        assert answer.truncated == (len(expected) < total), request
        assert ok(engine.explain(answer.request)).invocation_hash == answer.invocation_hash, request
        if place % 25 == 0:
            assert ok(engine.replay(answer.model_dump_json())).replay.identical


@pytest.mark.parametrize("seed", SEEDS)
def test_queries_on_a_connected_table_agree_with_the_oracle(seed):
    random = Random(seed)
    rows = random_rows(random, [0, 1, 7, 60, 200][seed % 5])
    check(connected(TYPES, rows), random, "t", [dict(zip(TYPES, row, strict=True)) for row in rows])


@pytest.mark.parametrize("seed", SEEDS)
def test_queries_on_a_collection_agree_with_the_oracle(seed, tmp_path):
    random = Random(f"collection {seed}")
    slots = ["east", "north", "west"]
    days = {
        f"2026-01-0{day}": {slot: random_rows(random, random.randint(0, 15)) for slot in slots} for day in (1, 2, 3)
    }
    days["2026-01-02"]["west"] = days["2026-01-01"]["east"]
    rows = [
        dict(zip(TYPES, row, strict=True)) | {"source": slot, "partition_key": day}
        for day in days
        for slot in slots
        for row in days[day][slot]
    ]
    check(Engine(Published(tmp_path, TYPES, slots).publish(days)), random, "orders", rows)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_quantiles_that_spill_agree_with_the_oracle(seed, monkeypatch):
    monkeypatch.setattr("sqai_defs.engine.querying._HELD_VALUE_BYTES", 2**40)
    random = Random(f"spilling {seed}")
    rows = random_rows(random, [2, 7, 200][seed])
    check(connected(TYPES, rows), random, "t", [dict(zip(TYPES, row, strict=True)) for row in rows])
