"""What must hold of a ledger after every step, checked from its SQLite file with none of the product's code."""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass

from tests.support.envelopes import independent_cid

DIMENSIONS = ("requests", "bytes", "tokens", "cost_units", "duration_ms")

FULL = os.environ.get("SQAI_TEST_FULL") == "1"
"""Run the full counts, and not the quick seeded form."""


def query(directory, sql, *parameters):
    with closing(sqlite3.connect(directory / ".sqai/ledger.sqlite", timeout=120)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def reservation(directory, slot):
    """The id of the attempt that has a committed grant for the slot, and what it holds."""
    for attempt_id, held in query(directory, "select attempt_id, held from grants where slot = ?", slot):
        return attempt_id, dict(zip(DIMENSIONS, json.loads(held), strict=True))
    return None, dict.fromkeys(DIMENSIONS, 0)


@dataclass
class Execution:
    budget: dict
    chain: list
    attempts: list
    grants: dict

    @property
    def usage(self):
        return {name: sum(attempt["usage"][name] for attempt in self.attempts) for name in DIMENSIONS}


class Invariants:
    """Remembers what it saw last, since some of what must hold is about change."""

    def __init__(self, directory):
        self._directory = directory
        self._publications = []
        self.executions = {}

    @property
    def attempts(self):
        return {each["attempt_id"]: each for execution in self.executions.values() for each in execution.attempts}

    @property
    def grants(self):
        return {id: held for execution in self.executions.values() for id, held in execution.grants.items()}

    def check(self):
        tables = self._snapshot()
        records = {cid: json.loads(body) for cid, body, _ in tables["records"]}
        before, self.executions = self.executions, {}
        for *_, cid, start_cid, _ in tables["executions"]:
            assert records[start_cid]["execution_cid"] == cid
            self.executions[cid] = _execution(cid, records, tables)
        for cid, earlier in before.items():
            now = self.executions[cid]
            assert now.chain[: len(earlier.chain)] == earlier.chain, "a revision was rewritten"
            assert all(now.usage[name] >= earlier.usage[name] for name in DIMENSIONS), "usage fell"
            assert earlier.grants.keys() <= now.grants.keys() | self.attempts.keys(), "a reservation vanished"
        assert len(self.attempts) == sum(len(each.attempts) for each in self.executions.values()), "charged twice"
        assert not self.attempts.keys() & self.grants.keys(), "an attempt is both charged and reserved"
        for file in {attempt["result"]["file"] for attempt in self.attempts.values() if attempt["result"]}:
            content = (self._directory / f".sqai/store/rows/{file[7:]}.parquet").read_bytes()
            assert hashlib.sha256(content).hexdigest() == file[7:]
        for *_, revision, _, seal_cid in tables["seals"]:
            seal = records[seal_cid]
            assert self.executions[seal["execution_cid"]].chain[revision] == seal["state_cid"]
        publications = sorted(tables["publications"])
        assert publications[: len(self._publications)] == self._publications, "a publication was rewritten"
        for *_, publication_cid in publications:
            members = ("seal_cid", "binding_cid", "start_request_cid", "results_cid", "union_contract_cid")
            assert {records[publication_cid][member] for member in members} <= records.keys(), "half published"
        self._publications = publications
        return self

    def _snapshot(self):
        names = ("records", "executions", "revisions", "grants", "seals", "publications")
        if not (self._directory / ".sqai/ledger.sqlite").exists():
            return dict.fromkeys(names, ())
        with closing(sqlite3.connect(self._directory / ".sqai/ledger.sqlite", timeout=120)) as connection:
            connection.execute("begin")
            made = connection.execute("select count(*) from sqlite_master").fetchone()[0]
            return {name: connection.execute(f"select * from {name}").fetchall() if made else () for name in names}


def _execution(cid, records, tables):
    definition = records[records[cid]["collection_definition_cid"]]
    assert {slot["program_definition_cid"] for slot in definition["slots"]} <= records.keys()
    revisions = sorted(row for row in tables["revisions"] if row[0] == cid)
    assert [row[1] for row in revisions] == list(range(len(revisions))) != [], "revisions don't chain"
    execution = Execution(
        budget=definition["budget"],
        chain=[row[2] for row in revisions],
        attempts=[records[attempt] for row in revisions for attempt in row[5].split()],
        grants={row[2]: json.loads(row[6]) for row in tables["grants"] if row[0] == cid},
    )
    for at, name in enumerate(DIMENSIONS):
        reserved = sum(held[at] for held in execution.grants.values())
        assert execution.usage[name] + reserved <= execution.budget[name], f"over budget in {name}"
    for slot in definition["slots"]:
        assert sum(attempt["slot"] == slot["slot"] for attempt in execution.attempts) <= slot["max_attempts"]
    return execution


def assert_chained(states):
    """Each ActQL state has the CID of its own body, and names the one before."""
    previous = None
    for revision, state in enumerate(states):
        assert (state["revision"], state["previous_state_cid"]) == (revision, previous)
        previous = independent_cid({key: value for key, value in state.items() if key != "state_cid"})
        assert previous == state["state_cid"]
