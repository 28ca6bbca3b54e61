"""Our admission of the nine shapes, against ActQL's JSON Schemas."""

import copy
import json

import pytest

from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.evidence import make_execution_evidence, make_inputs
from sqai_defs.protocol.shapes import admit_shape
from sqai_defs.protocol.union import make_inline_binding
from tests.support.envelopes import UNION, actql_schema, independent_cid, mixed_run, resealed
from tests.support.outside import shared

run = mixed_run()
final = make_execution_evidence(run.states[-1], run.definition)
rows = {"a": [{"id": "1", "name": None}], "c": []}
EXAMPLES = {
    "read_collection_definition": (run.definition, "collection_definition_cid"),
    "read_collection_outcome": (run.state.outcomes["a"], None),
    "collection_evidence": (final["evidence"], "collection_evidence_cid"),
    "collection_execution": (run.execution, "collection_execution_cid"),
    "collection_execution_state": (run.states[1], "state_cid"),
    "collection_execution_evidence": (final, "execution_evidence_cid"),
    "collection_union_contract": (UNION, None),
    "collection_integration_binding": (make_inline_binding(final["evidence"], UNION, rows), "integration_binding_cid"),
    "collection_inputs": (make_inputs(final["evidence"]), None),
}
DROP = object()
REPLACEMENTS = [DROP, None, True, -1, 0, 0.5, 2**53, "", "a.b", "x", "partial", cid("other"), [], {}]


def mutants(node, path=()):
    if isinstance(node, dict):
        yield (*path, "extra"), 1
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from (((*path, key), replacement) for replacement in REPLACEMENTS)
        yield from mutants(child, (*path, key))


def mutated(envelope, path, replacement):
    node = result = copy.deepcopy(envelope)
    for step in path[:-1]:
        node = node[step]
    if replacement is DROP:
        del node[path[-1]]
    else:
        node[path[-1]] = replacement
    return result


def admitted(name, envelope):
    try:
        return admit_shape(name, envelope) is envelope
    except ProtocolError:
        return False


def test_the_oracle_is_the_pinned_one():
    protocol = shared("spec/actql-collection.txt").read_text("utf-8")
    schemas = json.loads(shared("spec/actql-schemas.json").read_text("utf-8"))
    assert schemas.keys() == EXAMPLES.keys()
    for name, schema in schemas.items():
        assert f"#/schemas/{name} {cid(schema)}" in protocol


@pytest.mark.parametrize("name", EXAMPLES)
def test_we_admit_exactly_what_the_schema_does(name):
    envelope, member = EXAMPLES[name]
    oracle = actql_schema(name)
    oracle.validate(envelope)
    for path, replacement in mutants(envelope):
        if path[0] != member and (name != "collection_integration_binding" or len(path) < 5):
            mutant = mutated(envelope, path, replacement)
            if member:
                mutant[member] = cid({key: value for key, value in mutant.items() if key != member})
            assert admitted(name, mutant) == oracle.is_valid(mutant), (path, replacement)


@pytest.mark.parametrize("name", [name for name, (_, member) in EXAMPLES.items() if member])
def test_a_self_cid_hashes_everything_but_itself(name):
    envelope, member = EXAMPLES[name]
    assert envelope[member] == independent_cid({key: value for key, value in envelope.items() if key != member})
    assert admitted(name, envelope)
    assert not admitted(name, envelope | {member: cid("other")})
    assert not admitted(name, resealed(envelope, member, extra=1))


@pytest.mark.parametrize(
    "row",
    [
        {"status": "available", "reason": "transport_timeout", "observation_completeness": "complete"},
        {"status": "available", "reason": None, "observation_completeness": None},
        {"status": "unavailable", "reason": "transport_timeout", "observation_completeness": "partial"},
        {"status": "unavailable", "reason": None, "observation_completeness": None},
        {"status": "unavailable", "reason": "HTTP 503 from the gateway", "observation_completeness": None},
    ],
)
def test_contradictory_coverage_and_raw_errors_are_rejected(row):
    inputs = EXAMPLES["collection_inputs"][0]
    assert not admitted("collection_inputs", inputs | {"coverage": [{"source": "a"} | row]})
