"""Exported envelopes against ActQL's schemas and an independent RFC 8785, and bundles in a stranger's hands."""

import json
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa
import pytest
import rfc8785

from sqai_defs import SqaiError, verify_bundle
from sqai_defs.host.verification.inline_rows import json_rows
from sqai_defs.protocol.execution import admit_state, admit_successor
from sqai_defs.protocol.union import admit_inline_binding
from sqai_defs.protocol.value_admission import admit_row
from sqai_defs.protocol.values import STRING, parse_type
from sqai_defs.tables.types import arrow_schema
from tests.support.envelopes import actql_schema, independent_cid
from tests.support.evidence import PUBLISHED, with_a_history
from tests.support.invariants import assert_chained, query
from tests.support.projects import command, command_json, declare, failing, file_slot, only, write, write_rows


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_bytes())


def test_all_nine_shapes_are_valid_actql(bundle):
    names = set()
    for path in bundle.glob("*.json"):
        names.add(name := path.name.partition(".")[0])
        actql_schema(name).validate(json.loads(path.read_bytes()))
    assert len(names) == 9


def test_the_envelopes_are_canonical_and_agree_with_each_other_and_the_ledger(original, bundle):
    for path in bundle.glob("*.json"):
        assert path.read_bytes() == rfc8785.dumps(json.loads(path.read_bytes()))
    status = only(original.status("orders"))
    states = [read(bundle, f"collection_execution_state.{revision}") for revision in range(status.revision + 1)]
    assert_chained(states)
    for previous, state in pairwise(states):
        admit_state(state, read(bundle, "collection_execution"), read(bundle, "read_collection_definition"))
        admit_successor(previous, state)
    evidence, binding = read(bundle, "collection_evidence"), read(bundle, "collection_integration_binding")
    assert (states[-1]["state_cid"], evidence["collection_evidence_cid"]) == (status.state_cid, status.evidence_cid)
    admit_inline_binding(binding, evidence, read(bundle, "collection_union_contract"))
    assert binding["input_cids"] == {name: independent_cid(value) for name, value in binding["inputs"].items()}
    rows = binding["inputs"]["observations"]["rows"]
    assert rows == [{"source": source, "id": str(id), "amount": amount} for source, id, amount in PUBLISHED]
    link = read(bundle, "proof/binding_link")["records"][0]["body"]
    assert (link["binding_cid"], link["inline_binding_cid"]) == (status.binding_cid, binding["integration_binding_cid"])


def spelt(kind, values):
    schema = {"v": parse_type(f"{kind}?")}
    batch = pa.RecordBatch.from_pydict({"v": [None, *values, None]}, arrow_schema(schema)).slice(1)
    text = b"[" + json_rows(batch, schema, "source", "a")[1:] + b"]"
    rows = json.loads(text, parse_int=float)
    assert text == rfc8785.dumps(rows)
    for row in rows:
        admit_row(row, schema | {"source": STRING}, "The row")
    assert rows.pop() == {"source": "a", "v": None}
    return [row["v"] for row in rows]


def test_numbers_are_spelt_as_rfc_8785_does():
    rng = random.Random(0)
    anywhere = [each for each in struct.unpack("5000d", rng.randbytes(40_000)) if abs(each) < float("inf")]
    near = [round(rng.uniform(-9, 9), rng.randrange(17)) * 10.0**power for power in range(-9, 24) for _ in range(99)]
    numbers = [each or 0.0 for each in (*anywhere, *near, 0.0, 1e21, 1e-7, 1e-6, 5e-324, 2.0**53, 1e10, 1e100)]
    assert spelt("number", numbers) == numbers


@pytest.mark.parametrize(("precision", "scale"), [(38, 0), (38, 38), (20, 12), (3, 3), (10, 2)])
def test_decimals_keep_every_digit(precision, scale):
    values = [Decimal(f"{digits}e-{scale}") for digits in (0, 1, -1, 120, -120, "9" * precision, "-" + "9" * precision)]
    assert spelt(f"decimal({precision},{scale})", values) == [format(value, "f") for value in values]


def test_other_values():
    texts = ["", "é😀\u2028\x7f", '\\"\\n', *map(chr, range(0x21))]
    assert spelt("string", texts) == texts
    assert spelt("integer", [-(2**63), 0]) == [str(-(2**63)), "0"]
    assert spelt("boolean", [True, False]) == [True, False]
    assert spelt("date", [date.min, date.max]) == ["0001-01-01", "9999-12-31"]
    moment = datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)
    moments = [moment + timedelta(microseconds=count) for count in (0, 120_000, 120_100)]
    assert spelt("timestamp", moments) == [f"1969-12-31T23:59:59.{digits}Z" for digits in ("000", "120", "120100")]
    documents = ['{"a":[0.1,100,1e-7,null]}', "[9007199254740993,0.12345678901234567890123,1e400]"]
    assert spelt("json", documents) == [
        {"a": [0.1, 100, 1e-7, None]},
        ["9007199254740993", "0.12345678901234567890123", "1e400"],
    ]


def test_every_type_and_an_empty_slot_survive_the_whole_way(tmp_path):
    kinds = ["string", "integer", "number", "decimal(5,2)", "decimal(30,4)", "boolean", "date", "timestamp", "json"]
    header = ",".join(f"f{number}" for number in range(len(kinds)))
    write(tmp_path / "data/a.csv", f"{header}\né,1,1e12,1.5,2,true,2026-01-02,2026-01-02T03:04:05Z,[1]\nx,,,,,,,,\n")
    write(tmp_path / "data/b.csv", f"{header}\n")
    schema = {f"f{number}": f"{kind}?" for number, kind in enumerate(kinds)}
    project = declare(tmp_path, {"a": file_slot("a"), "b": file_slot("b")}, schema=schema, identity=[])
    project.capture("orders")
    project.export("orders", out=tmp_path / "out")
    names = ("integration_binding", "evidence", "union_contract")
    binding = admit_inline_binding(*(read(tmp_path / "out", f"collection_{name}") for name in names))
    assert len(binding["inputs"]["observations"]["rows"]) == 2
    assert project.verify(bundle=tmp_path / "out").ok


def test_json_keys_that_actql_takes_for_one_are_refused_and_not_merged(tmp_path):
    write(tmp_path / "data/a.csv", 'id,doc\n1,"{""\u00e9"":1,""e\u0301"":2}"\n')
    project = declare(tmp_path, {"a": file_slot("a")}, schema={"id": "integer", "doc": "json"})
    project.capture("orders")
    with pytest.raises(SqaiError, match="Slot a has a value"):
        project.export("orders", out=tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_stranger_needs_only_the_bundle_and_a_public_key(original, bundle, tmp_path):
    key = write(tmp_path / "issuer.txt", command(original.directory, "keys").stdout)
    status = only(original.status("orders"))
    report = command_json(tmp_path, "verify", "--bundle", bundle, "--key", key, "--head", status.binding_cid)
    assert report["partitions"][0]["evidence_cid"] == status.evidence_cid
    assert list(tmp_path.iterdir()) == [key]
    report = command_json(tmp_path, "verify", "--bundle", bundle, status=1)
    assert (report["integrity"], report["issuer_trust"]) == ("passed", "failed")
    assert not any(b"PRIVATE" in path.read_bytes() for path in bundle.rglob("*.*"))


def test_a_forger_s_sound_bundle_fails_on_trust_whatever_keys_it_brings(original, tmp_path):
    forger = with_a_history(tmp_path)
    forger.export("orders", out=tmp_path)
    assert verify_bundle(tmp_path, [forger.key.public]).ok
    for verification in (verify_bundle(tmp_path, [original.key.public]), forger.verify(bundle=tmp_path)):
        assert (verification.integrity, verification.issuer_trust) == ("passed", "failed")


def test_a_bundle_that_was_reformatted_on_its_way_still_holds(original, bundle, copied):
    folder = copied(bundle)
    for path in folder.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2), "utf-8-sig", newline="\r\n")
    write(folder / "README.txt", "From the data team.")
    assert verify_bundle(folder, [original.key.public]).findings == []


def test_a_bundle_tells_what_the_policy_said_of_it(project, tmp_path):
    write(project.directory / "contracts/policy.yaml", "allowed_sources: []\nallowed_fields: {orders: [id]}")
    project.export("orders", out=tmp_path / "out")
    verification = verify_bundle(tmp_path / "out", [project.key.public])
    assert (verification.integrity, verification.disclosure) == ("passed", "failed")
    assert "hides from queries: amount" in verification.notes[0]


def test_earlier_evidence_replaces_an_export_of_the_same_partition(project, tmp_path):
    (earlier,) = query(project.directory, "select evidence_cid from publications where sequence = 1")[0]
    newest = only(project.export("orders", out=tmp_path / "out"))
    assert "other evidence" in only(project.export("orders", out=tmp_path / "out", evidence=earlier)).notes[0]
    assert only(project.verify(bundle=tmp_path / "out")).evidence_cid == earlier
    assert project.verify(bundle=tmp_path / "out").ok
    assert project.verify(bundle=tmp_path / "out", heads=[newest.state_cid]).error.code == "ledger_behind"


def test_superseded_rows_that_a_retention_removed_are_left_out(project, tmp_path):
    write_rows(project.directory, "west", (1, 7))
    project.recapture("orders", slots=["west"])
    project.integrate("orders")
    assert project.gc(retention="0s").files == 1
    project.export("orders", out=tmp_path / "out")
    verification = project.verify(bundle=tmp_path / "out")
    assert (verification.findings, len(verification.notes)) == ([], 1)


def test_several_partitions_get_a_folder_each_and_none_overwrites_another(tmp_path):
    keys = ["eu.west", "us east"]
    write_rows(tmp_path, "east", (1, 1))
    project = declare(tmp_path, {"east": file_slot("east")}, partitions={"static": keys})
    project.capture("orders", keys)
    first, _ = project.export("orders", keys, out=tmp_path / "out").partitions
    verification = project.verify(bundle=tmp_path / "out")
    assert (verification.findings, [each.partition for each in verification.partitions]) == ([], keys)
    with pytest.raises(SqaiError, match="holds other evidence"):
        project.export("orders", keys[1], out=first.directory)


def test_an_unsealed_execution_gives_its_states_and_no_evidence(tmp_path):
    project = declare(tmp_path, {"east": file_slot("east")})
    with pytest.raises(SqaiError, match="never been captured"):
        project.export("orders", out=tmp_path / "out")
    failing(project.capture, "orders")
    assert "not sealed" in only(project.export("orders", out=tmp_path / "out")).notes[0]
    assert not (tmp_path / "out/collection_evidence.json").exists()
    verification = project.verify(bundle=tmp_path / "out")
    assert (verification.findings, only(verification).evidence_cid) == ([], None)


def test_too_many_states_are_refused_before_anything_is_written(project, tmp_path, monkeypatch):
    monkeypatch.setattr("sqai_defs.host.verification.exporting.MOST_STATE_BYTES", 1000)
    with pytest.raises(SqaiError, match="limit"):
        project.export("orders", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
