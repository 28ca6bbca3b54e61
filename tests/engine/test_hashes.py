import json
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest

from sqai_defs.bundled import CONTRACTS
from sqai_defs.engine.engine import Engine
from tests.support.engine import HASHES, Published, connected, npv, ok, refused, where
from tests.support.engine_oracle import TYPES, random_query, random_rows
from tests.support.outside import program

TOTAL = {"metric": "n", "aggregation": "sum"}


def changed(one, other):
    return {name for name in HASHES if getattr(one, name) != getattr(other, name)}


@pytest.mark.parametrize("request_", [TOTAL, npv(field="n")])
def test_one_changed_cell_changes_three_hashes_even_if_the_answer_stands(tmp_path, request_):
    types = {"n": "integer", "note": "string"}
    versions = [[[1, "a"], [2, note]] for note in "bc"]
    tables = [connected(types, rows) for rows in versions]
    collections = [Engine(Published(tmp_path, types, ["a"]).publish({"2026-01-01": {"a": rows}})) for rows in versions]
    for engines in (tables, collections):
        answers = [ok(engine.ask(request_)) for engine in engines]
        assert changed(*answers) == {"input_hash", "invocation_hash", "computation_hash"}


def test_spellings_of_one_plan_share_its_hash():
    engine = connected({"n": "integer"}, [[1]])
    short = ok(engine.ask(TOTAL | {"filter": where("n", "gt", 0)}))
    long = {"source_name": "t", "metrics": [{"field": "n", "aggregation": "sum"}], "store": True}
    assert not changed(short, ok(engine.ask(long | {"filter": {"conditions": [where("n", "gt", "0.0")]}})))
    assert changed(short, ok(engine.ask(TOTAL))) == {"plan_hash", "invocation_hash", "computation_hash"}


def test_replay_reads_the_pinned_data_after_a_recapture(tmp_path):
    published = Published(tmp_path, {"n": "integer"}, ["a", "b"]).publish({"2026-01-01": {"a": [[1]], "b": "down"}})
    earlier = ok(Engine(published).ask(TOTAL))
    engine = Engine(published.publish({"2026-01-01": {"a": [[1]], "b": [[2]]}}))
    assert ok(engine.ask(TOTAL)).rows == [[3]]
    again = ok(engine.replay(earlier.model_dump_json()))
    assert (again.rows, again.replay.identical, again.replay.differences) == ([[1]], True, [])


def test_replay_says_what_differs():
    engine = connected({"n": "integer"}, [[1]])
    answer = ok(engine.ask(TOTAL)).model_dump()

    def differences(**edits):
        replay = ok(engine.replay(answer | edits)).replay
        return replay.identical, replay.differences

    assert differences(rows=[[2]]) == (False, ["result"])
    assert differences(computation_hash="0") == (False, ["result"])
    assert differences(contract_hash="sha256:0") == (False, ["contract"])
    assert differences(request=answer["request"] | {"limit": 5}) == (False, ["request"])
    assert differences(coverage=answer["coverage"] | {"complete": False}) == (False, ["data"])
    assert differences(determinism=answer["determinism"] | {"runtime_bundle_sha256": "0"}) == (True, ["runtime"])
    engine.connect({"n": [5]}, name="t")
    assert differences() == (False, ["data", "result"])
    refused(engine.replay({"status": "ok"}), "invalid_request")


def test_node_recomputes_the_hashes_from_the_recipe(tmp_path):
    node, npm = program("node"), program("npm")
    install = [npm, "install", "--prefix", tmp_path, "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(
        [*install, "--no-update-notifier", "canonicalize@2.1.0"], check=True, capture_output=True, timeout=120
    )
    script = shutil.copy(Path(__file__).with_name("recompute.mjs"), tmp_path)

    random = Random(0)
    rows = random_rows(random, 120)
    rows[0][list(TYPES).index("wild")] = 1e21
    published = Published(tmp_path, {"n": "integer"}, ["a", "b"]).publish({"2026-01-01": {"a": [[1]], "b": "down"}})
    engine = Engine(published).connect(
        {"f": [2.0**power for power in range(-80, 80)], "s": [chr(c) for c in range(160)]}, name="odd"
    )
    table = connected(TYPES, rows)
    requests = [random_query(random, "t", [dict(zip(TYPES, row, strict=True)) for row in rows])[0] for _ in range(40)]
    requests += [
        {"select": list(TYPES)},
        npv(field="price", order_by="moment") | {"allow_gaps": True, "group_by": "word"},
    ]
    answers = [ok(table.ask(request)) for request in requests]
    literals = {"function": "finance.npv", "args": [1e-7, [1e21, -0.0, 3.0]]}
    answers += [ok(engine.ask(request)) for request in ({"select": ["f", "s"]}, literals, TOTAL)]
    payload = published.dataset("orders").partitions[0].parts[0].payload
    selection = {
        "fields": {"n": {"type": "decimal", "precision": 19, "scale": 0, "nullable": False}},
        "partitions": [
            [
                "2026-01-01",
                None,
                [["a", "available", None, "complete", 1, payload], ["b", "unavailable", "down", None, None, None]],
            ]
        ],
    }

    given = {
        "contract": json.loads((CONTRACTS / "capabilities.json").read_bytes()),
        "answers": [json.loads(answer.model_dump_json()) for answer in answers],
        "selection": selection,
    }
    printed = subprocess.run([node, script], input=json.dumps(given).encode(), capture_output=True, check=True).stdout
    assert json.loads(printed) == {
        "answers": [{name: getattr(answer, name) for name in HASHES} for answer in answers],
        "selection": answers[-1].inputs[0].identity,
    }
