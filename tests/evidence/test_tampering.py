"""Each stored object damaged in each way. `verify` must name it, and no reader may be given wrong rows.

The copies have no warehouse file, so nothing here is found by its heads. The quick form takes a sample of the cases.
"""

import json
import random
import re
from contextlib import suppress

import pytest

from sqai_defs import SqaiError, create_sqai, verify_bundle
from sqai_defs.storage.keys import HostKey, new_key_pem
from sqai_defs.storage.ledger import TABLES, Record
from tests.support.envelopes import independent_cid, resealed
from tests.support.evidence import PUBLISHED, TOTAL, alterations, damage_file, flipped
from tests.support.invariants import FULL, query
from tests.support.projects import published
from tests.support.simulation import Viewless

WAYS = ("flipped", "cut", "deleted", "swapped")
INDEXES = ("executions", "revisions", "seals", "publications", "removals")
STRANGER = HostKey(new_key_pem(), "a stranger's key")


def some(cases, count):
    cases = list(cases)
    assert cases
    print(f"{len(cases)} cases")
    return cases if FULL else random.Random(0).sample(cases, min(count, len(cases)))


@pytest.fixture
def fresh(original, copied):
    return lambda: copied(original.directory, "warehouse.duckdb")


def assert_named(verification, *names):
    assert not verification.ok
    messages = [finding.message for finding in verification.findings]
    assert any(name in message for name in names for message in messages), (names, messages)


def assert_found(directory, *names):
    project = Viewless(directory)
    verification = project.verify()
    assert_named(verification, *names)
    assert_no_wrong_rows(project)
    return verification


def assert_no_wrong_rows(project):
    """The rows are refused, or are ones that were really published. The first publication had no west."""
    for verb in (lambda _: None, project.integrate):
        with suppress(SqaiError):
            verb("orders")
            observations = project.observations("orders")
            rows = published(project)
            assert rows == PUBLISHED or (rows in (PUBLISHED[:2], []) and not observations.complete)


def test_the_untouched_copy_passes(fresh):
    project = Viewless(fresh())
    assert (project.verify().findings, published(project)) == ([], PUBLISHED)


@pytest.mark.parametrize("how", WAYS)
def test_a_file_of_rows(original, fresh, how):
    names = sorted(path.name for path in (original.directory / ".sqai/store/rows").iterdir())
    assert len(names) == 2
    for name, other in zip(names, reversed(names), strict=True):
        project = Viewless(fresh())
        engine, rows = create_sqai(project), project.directory / ".sqai/store/rows"
        assert engine.ask(TOTAL | {"aggregation": "max"}).status == "ok"
        damage_file(rows / name, how, rows / other)
        verification = assert_found(project.directory, name)
        assert (verification.integrity, verification.issuer_trust) == ("failed", "passed")
        assert engine.ask(TOTAL).code == "damaged"
        for refused in (project.integrate, lambda name: project.export(name, out=project.directory / "out")):  # noqa: B023
            with pytest.raises(SqaiError, match=name):
                refused("orders")


@pytest.mark.parametrize("how", ["flipped", "cut", "swapped"])
def test_a_stored_result(fresh, how):
    project = Viewless(fresh())
    project.shelf.put("one", b"the first answer")
    project.shelf.put("two", b"the second answer")
    path, other = (project.directory / ".sqai/store/results").iterdir()
    damage_file(path, how, other)
    assert_found(project.directory, path.name)


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("name", ["ledger.sqlite", "store/store.json"])
def test_the_ledger_s_file_or_the_store_s_marker(fresh, name, how):
    state = fresh() / ".sqai"
    if (name, how) == ("ledger.sqlite", "flipped"):
        (state / name).write_bytes(flipped((state / name).read_bytes(), 3))
    elif (name, how) == ("ledger.sqlite", "cut"):
        (state / name).write_bytes((state / name).read_bytes()[:-5000])
    else:
        damage_file(state / name, how, state / ".gitignore")
    assert_found(state.parent, "The ledger", "store.json")


@pytest.mark.parametrize("how", [*WAYS, "signature flipped", "signature dropped", "signed by a stranger"])
def test_a_record(original, fresh, how):
    records = query(original.directory, "select * from records order by cid")
    pairs = zip(records, [*records[1:], records[0]], strict=True)
    for (cid, body, signature), other in some((pair for pair in pairs if how in WAYS or pair[0][2]), 5):
        row = {
            "flipped": (flipped(body.encode()).decode(), signature),
            "cut": (body[:-1], signature),
            "swapped": other[1:],
            "signature flipped": (body, signature and flipped(signature.encode(), 100).decode()),
            "signature dropped": (body, None),
            "signed by a stranger": (body, STRANGER.sign(cid)),
        }.get(how)
        query(directory := fresh(), "delete from records where cid = ?", cid)
        if row:
            query(directory, "insert into records values (?, ?, ?)", cid, *row)
        verification = assert_found(directory, cid)
        assert verification.integrity == ("passed" if how == "signed by a stranger" else "failed")
        assert verification.issuer_trust == ("passed" if how in WAYS else "failed")


def changes(original, table):
    """Each row deleted, and each cell altered, emptied, and exchanged for another row's."""
    columns = [column.split()[0] for column in TABLES[table][0].split(", ")]
    rows = query(original.directory, f"select rowid, * from {table}")
    for (rowid, *row), (_, *other) in zip(rows, [*rows[1:], rows[0]], strict=True):
        yield row, f"delete from {table} where rowid = {rowid}", ()
        for column, value, others in zip(columns, row, other, strict=True):
            altered = value + 100 if isinstance(value, int) else flipped(value.encode()).decode() if value else "west"
            # `started_ms` only orders a sensor's work. The signed start has the time.
            for new in {altered, None, others} - {value} if column != "started_ms" else ():
                yield row, f"update or replace {table} set {column} = ? where rowid = {rowid}", (new,)


@pytest.mark.parametrize("table", INDEXES)
def test_a_row_that_orders_the_records(original, fresh, table):
    for row, sql, parameters in some(sorted(changes(original, table), key=str), 8):
        query(directory := fresh(), sql, *parameters)
        assert_found(directory, f"`{table}`", *re.findall("sha256:[0-9a-f]{64}", str((row, parameters))))


def test_a_renumbered_revision(fresh):
    query(directory := fresh(), "update revisions set revision = revision + 100 where revision = 6")
    assert_found(directory, "Revision 6 ")


@pytest.mark.parametrize("signer", [None, STRANGER], ids=["old signature", "stranger's signature"])
def test_a_record_that_is_altered_and_hashed_again(original, fresh, signer):
    records = query(original.directory, "select * from records order by cid")
    cases = [(cid, signature, new) for cid, body, signature in records for new in alterations(json.loads(body))]
    for cid, signature, body in some(cases, 10):
        forged, directory = Record.of(body, signer.sign if signer and signature else None), fresh()
        update = "update records set cid = ?, body = ?, signature = ? where cid = ?"
        query(directory, update, forged.cid, forged.text, forged.signature or signature, cid)
        for table in INDEXES:
            texts = [column.split()[0] for column in TABLES[table][0].split(", ") if column.endswith("text")]
            renaming = ", ".join(f"{column} = replace({column}, ?1, ?2)" for column in texts)
            query(directory, f"update {table} set {renaming}", cid, forged.cid)
        assert_found(directory, cid, forged.cid)


def test_a_bit_anywhere_in_the_ledger_s_file(original, fresh):
    """Much of a page is slack. A flip is found, or else it changed none of the evidence."""
    content = (original.directory / ".sqai/ledger.sqlite").read_bytes()
    used = [at for at, byte in enumerate(content) if byte]

    def evidence(directory):
        tables = [query(directory, f"select * from {table}") for table in ("records", *INDEXES[1:])]
        return tables, [row[:-1] for row in query(directory, "select * from executions")]

    for at in random.Random(0).sample(used, 400 if FULL else 12):
        project = Viewless(fresh())
        (project.directory / ".sqai/ledger.sqlite").write_bytes(flipped(content, at))
        try:
            assert not project.verify().ok or evidence(project.directory) == evidence(original.directory), at
        except SqaiError as error:  # the flip is in SQLite's own header, or in the name of a table or a column
            assert (error.code, "ledger.sqlite" in error.message) == ("storage_failure", True), at
        assert_no_wrong_rows(project)


@pytest.mark.parametrize("how", WAYS)
def test_a_file_of_a_bundle(original, bundle, copied, how):
    names = sorted(str(path.relative_to(bundle)) for path in bundle.rglob("*") if path.is_file())
    for name, other in some(zip(names, [*names[1:], names[0]], strict=True), 8):
        folder = copied(bundle)
        damage_file(folder / name, how, folder / other)
        verification = verify_bundle(folder, [original.key.public])
        inner = ["The record ", "The attempt "] if name.endswith(".json") and name.startswith("proof/") else []
        assert_named(verification, name.removeprefix("proof/"), *inner)


def test_an_envelope_that_is_reordered_extended_or_hashed_again(original, bundle, copied):
    cases = []
    for path in sorted(bundle.glob("*.json")):
        envelope = json.loads(path.read_bytes())
        rest = {key: independent_cid({k: v for k, v in envelope.items() if k != key}) for key in envelope}
        own = [key for key in envelope if envelope[key] == rest[key]]
        for altered in alterations(envelope):
            cases += [(path.name, altered), *((path.name, resealed(altered, member)) for member in own)]
    for name, altered in some(cases, 25):
        folder = copied(bundle)
        (folder / name).write_text(json.dumps(altered))
        assert [each.object for each in verify_bundle(folder, [original.key.public]).findings] == [f"file {name}"]


def test_a_bundle_s_proof_that_is_altered_and_hashed_again(original, bundle, copied):
    cases = [
        (name, at, altered)
        for name in ("proof/bundle.json", "proof/binding_link.json", "proof/records.json")
        for at, entry in enumerate(json.loads((bundle / name).read_bytes())["records"])
        for altered in alterations(entry["body"])
    ]
    for name, at, altered in some(cases, 15):
        folder, content = copied(bundle), json.loads((bundle / name).read_bytes())
        old, new = content["records"][at]["cid"], independent_cid(altered)
        content["records"][at] |= {"cid": new, "body": altered}
        (folder / name).write_text(json.dumps(content))
        assert_named(verify_bundle(folder, [original.key.public]), old, new)


def test_a_state_added_to_a_bundle(original, bundle, copied):
    folder = copied(bundle)
    (folder / "collection_execution_state.99.json").write_text("{}")
    assert_named(verify_bundle(folder, [original.key.public]), "state.99.json")
