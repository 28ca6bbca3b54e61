"""Envelopes, bundles and declarations with odd parts. Each is admitted or refused with our own error, never another."""

import json
import random
import socket
from collections import Counter

import pytest
import yaml

from sqai_defs import Project, SqaiError, verify_bundle
from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.definition import admit_definition, admit_execution
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.evidence import admit_evidence, admit_execution_evidence, admit_inputs
from sqai_defs.protocol.execution import admit_state
from sqai_defs.protocol.shapes import admit_shape, sealed, unsealed
from sqai_defs.protocol.union import admit_inline_binding, admit_union
from sqai_defs.storage.keys import HostKey, new_key_pem
from tests.support.evidence import TOTAL, mutated
from tests.support.invariants import FULL
from tests.support.projects import write

SCALE = 15 if FULL else 1
URL = "http://127.0.0.1:9/orders"
DECLARATION = {
    "partitions": {"daily": {"start": "2026-01-01", "end": "2026-02-01", "timezone": "Europe/Rome"}},
    "schema": {"id": "integer", "at": "timestamp", "amount": "decimal(12,2)", "note": "string(40)?"},
    "identity": ["id"],
    "source_field": "shop",
    "concurrency": 4,
    "budget": {"requests": 500, "bytes": "2GB", "duration": "10m", "tokens": 9},
    "defaults": {"timeout": "30s", "tries": 2},
    "slots": {
        "east": {
            "file": {"path": "data/{item}/{start:%Y/%m}.csv", "delimiter": ";", "encoding": "latin-1"},
            "for_each": ["eu-1", "eu-2"],
            "columns": {"amount": "Umsatz", "at": {"from": "Datum", "format": "%d.%m.%Y", "timezone": "Europe/Berlin"}},
            "window": "at",
            "settle": "1h",
            "active": {"from": "2026-01-05", "until": "2026-01-09"},
            "skip_when": {"any": [{"column": "note", "op": "in", "values": ["total"]}]},
        },
        "west": {
            "required": False,
            "allowed_failures": ["transport_timeout"],
            "snapshot": {"within": "12h"},
            "budget": {"requests": 5},
            "http": {
                "url": URL,
                "params": {"since": "{start}"},
                "headers": {"X-Day": "{partition}"},
                "auth": {"bearer": "${FUZZED_TOKEN}"},
                "rows": "data.rows",
                "paginate": {"offset": "skip", "limit": "take", "size": 100},
            },
        },
        "south": {"sql": {"url": "sqlite:///shop.db", "query": "select * from orders where at >= :start"}},
    },
    "schedule": "0 6 * * *",
    "recapture": {"every": "15m", "within": "7d"},
    "integration": {"results": {"total": TOTAL}},
}


def outcomes(attempt, count):
    """How often each error code, or None, came of `attempt(rng)`."""
    seen = Counter()
    for seed in range(count):
        try:
            seen[attempt(random.Random(seed))] += 1
        except SqaiError as error:
            seen[error.code] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(seen) > 1
    return seen


def test_envelopes(bundle):
    found = {path.stem: json.loads(path.read_bytes()) for path in bundle.glob("*.json")}
    definition, execution = found["read_collection_definition"], found["collection_execution"]
    evidence, state = found["collection_evidence"], found["collection_execution_state.6"]
    union = found["collection_union_contract"]
    admissions = [
        (definition, "collection_definition_cid", admit_definition),
        (execution, "collection_execution_cid", lambda each: admit_execution(each, definition)),
        (found["collection_execution_state.5"], "state_cid", lambda each: admit_state(each, execution, definition)),
        (evidence, "collection_evidence_cid", lambda each: admit_evidence(each, definition)),
        (found["collection_inputs"], None, lambda each: admit_inputs(each, evidence)),
        (found["read_collection_outcome.east"], None, lambda each: admit_shape("read_collection_outcome", each)),
        (union, None, admit_union),
        (
            found["collection_execution_evidence"],
            "execution_evidence_cid",
            lambda each: admit_execution_evidence(each, state, definition),
        ),
        (
            found["collection_integration_binding"],
            "integration_binding_cid",
            lambda each: admit_inline_binding(each, evidence, union),
        ),
    ]

    def attempt(rng):
        envelope, member, admit = rng.choice(admissions)
        changed = mutated(envelope, rng)
        # With a right CID it gets past the first check, to the ones behind.
        admit(sealed(unsealed(changed, member), member) if member and isinstance(changed, dict) else changed)

    assert outcomes(attempt, 2000 * SCALE)["invalid_envelope"]


def test_a_forger_s_bundle(bundle, copied):
    """One record is changed, and each that names it is hashed and signed again, so that it is read and not skipped."""
    folder, forger = copied(bundle), HostKey(new_key_pem(), "a forger")
    files = {name: (bundle / f"proof/{name}.json").read_text() for name in ("records", "bundle", "binding_link")}

    def attempt(rng):
        contents = {name: json.loads(text) for name, text in files.items()}
        entries = [entry for content in contents.values() for entry in content["records"]]
        chosen = rng.choice([*entries, *contents["bundle"]["records"] * 3])
        chosen["body"], stale = mutated(chosen["body"], rng), [chosen]
        while stale:
            entry = stale.pop()
            old, entry["cid"] = entry["cid"], cid(entry["body"])
            entry["signature"] = entry["signature"] and forger.sign(entry["cid"])
            for other in entries if old != entry["cid"] else ():
                if old in (text := json.dumps(other["body"])) and other is not chosen:
                    other["body"] = json.loads(text.replace(old, entry["cid"]))
                    stale.append(other)
        for name, content in contents.items():
            (folder / f"proof/{name}.json").write_text(json.dumps(content))
        try:
            verification = verify_bundle(folder, [forger.public])
        except ProtocolError as error:
            pytest.fail(f"a fault in a bundle is a finding, not {error!r}")
        verification.model_dump_json()
        return verification.error and verification.error.code

    assert outcomes(attempt, 150 * SCALE)["damaged"]


@pytest.mark.parametrize("level", ["structure", "text"])
def test_declarations(tmp_path, monkeypatch, level):
    """They are checked and never launched, and nothing may reach for the network meanwhile."""
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("checking a declaration used the network"))
    monkeypatch.setenv("FUZZED_TOKEN", "token")
    sound = yaml.safe_dump(DECLARATION)
    path = write(tmp_path / "sources/orders.yaml", sound)
    assert len(Project(tmp_path).collection("orders").slots) == 4
    marks = [*":-[]{}&*!|>'\"#%@`?,\t\n\0 ", "<<: ", "&a ", "*a", "!!binary ", "!!python/name:x ", "---\n", "9" * 5000]

    def attempt(rng):
        at = rng.randrange(len(sound))
        if level == "text":
            path.write_text(sound[:at] + rng.choice(marks) + sound[at + rng.randrange(3) :])
        else:
            path.write_text(yaml.dump(mutated(DECLARATION, rng), Dumper=yaml.SafeDumper))
        project = Project(tmp_path)
        project.collection("orders")
        project.check().model_dump_json()

    assert outcomes(attempt, 150 * SCALE)["invalid_declaration"]
