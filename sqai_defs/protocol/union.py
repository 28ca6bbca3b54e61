"""The union contract, and the binding that hands integration exactly two relations: observations and coverage."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqai_defs.protocol.cid import Json, canonical, cid
from sqai_defs.protocol.dataset import COVERAGE_FIELDS
from sqai_defs.protocol.evidence import make_inputs
from sqai_defs.protocol.shapes import admit_shape, require
from sqai_defs.protocol.value_admission import admit_row
from sqai_defs.protocol.values import (
    PRIMITIVE_TYPES,
    STRING,
    Schema,
    schema_assignable,
    schema_from_wire,
    schema_wire,
)

COVERAGE_SCHEMA: Schema = {
    name: COVERAGE_FIELDS[name] for name in ("source", "status", "reason", "observation_completeness")
}
"""The fields that ActQL's own coverage relation has."""


def make_union(schema: Schema, source_field: str, identity: Sequence[str]) -> Json:
    return admit_union(
        {
            "version": "actql-collection-union/0.1",
            "schema": schema_wire(schema),
            "source_field": source_field,
            "row_identity_fields": list(identity),
        }
    )


def admit_union(envelope: Any) -> Json:
    union = admit_shape("collection_union_contract", envelope)
    schema = schema_from_wire(union["schema"])
    require(union["source_field"] not in schema, "invalid_union", "The source field must not be a field of the rows.")
    for name in union["row_identity_fields"]:
        usable = name in schema and schema[name].type in PRIMITIVE_TYPES and not schema[name].nullable
        require(usable, "invalid_union", f"The identity field {name!r} must be a non-null primitive in the schema.")
    return union


def make_result(schema_cid: str, payload: str, rows: int, completeness: str) -> Json:
    """The manifest of one slot's rows. Its CID is the outcome's `result_artifact_cid`."""
    return {
        "version": "sqai-result/1",
        "result_schema_cid": schema_cid,
        "payload": payload,
        "rows": rows,
        "completeness": completeness,
    }


def make_pipeline(union: Json, sources: Sequence[str]) -> Json:
    steps = [{"op": "REL.derive", "input": name, "field": union["source_field"], "literal": name} for name in sources]
    return {"version": "sqai-pipeline/1", "steps": [*steps, {"op": "REL.unionAll", "inputs": list(sources)}]}


def make_binding(evidence: Json, union: Json, results: Mapping[str, Json]) -> Json:
    """The binding that we store. It names the rows by their Results' identities, so it costs nothing per row."""
    inputs = make_inputs(evidence)
    exact = {name: cid(result) for name, result in results.items()} == inputs["results"]
    require(exact, "binding_mismatch", "The Results are not the ones that the evidence names.")
    parts = [{"source": name} | {key: results[name][key] for key in ("payload", "rows")} for name in inputs["results"]]
    rows = {"identity": cid({"version": "sqai-observations/1", "parts": parts}), "count": sum(p["rows"] for p in parts)}
    return _binding("sqai-integration-binding/1", evidence, union, rows)


def make_inline_binding(evidence: Json, union: Json, rows: Mapping[str, Sequence[Json]]) -> Json:
    """ActQL's exact binding, from each available slot's rows as JSON."""
    available = make_inputs(evidence)["results"]
    require(rows.keys() == available.keys(), "binding_mismatch", "Only, and all, available slots supply rows.")
    observations = [row | {union["source_field"]: name} for name in available for row in rows[name]]
    return bind_inline(evidence, union, observations, cid)


def bind_inline(evidence: Json, union: Json, observations: object, identify: Callable[[object], str]) -> Json:
    """`observations` may be a stand-in for rows too many to hold, if `identify` hashes the rows in its place."""
    return _binding("actql-collection-integration-binding/0.1", evidence, union, observations, identify)


def admit_inline_binding(envelope: Any, evidence: Json, union: Json) -> Json:
    binding = admit_shape("collection_integration_binding", envelope)
    observations = binding["inputs"]["observations"]
    schema = {**schema_from_wire(union["schema"]), union["source_field"]: STRING}
    for number, row in enumerate(observations["rows"]):
        admit_row(row, schema, f"observations[{number}]")
    follows = binding == _binding(binding["version"], evidence, union, observations["rows"])
    require(follows, "binding_mismatch", "The binding doesn't follow from this evidence and union contract.")
    sources = [row[union["source_field"]] for row in observations["rows"]]
    in_order = sources == sorted(sources) and set(sources) <= binding["source_results"].keys()
    require(in_order, "binding_mismatch", "Observations come from available slots only, in canonical slot order.")
    key = [union["source_field"], *union["row_identity_fields"]]
    distinct = {canonical([row[name] for name in key]) for row in observations["rows"]}
    require(len(distinct) == len(sources), "duplicate_identity", "Two rows of one source have the same identity.")
    return binding


def _binding(version: str, evidence: Json, union: Json, rows: object, identify: Callable[[object], str] = cid) -> Json:
    schema_cid = cid(union["schema"])
    same = all(outcome.get("result_schema_cid", schema_cid) == schema_cid for outcome in evidence["outcomes"])
    require(same, "binding_mismatch", "Every Result must have exactly the union's schema.")
    projected = make_inputs(evidence)
    inputs = {
        "observations": {
            "schema": union["schema"] | {union["source_field"]: STRING.wire()},
            "rows": rows,
            "completeness": "complete" if evidence["coverage_complete"] else "partial",
        },
        # Complete as a record of outcomes, whatever they are.
        "coverage": {"schema": schema_wire(COVERAGE_SCHEMA), "rows": projected["coverage"], "completeness": "complete"},
    }
    body = {
        "version": version,
        "collection_evidence_cid": evidence["collection_evidence_cid"],
        "union_contract_cid": cid(union),
        "source_results": projected["results"],
        "pipeline_cid": cid(make_pipeline(union, list(projected["results"]))),
        "input_cids": {name: identify(materialization) for name, materialization in inputs.items()},
        "inputs": inputs,
    }
    return body | {"integration_binding_cid": identify(body)}


def make_start_request(binding: Json, program: Json, plans: Mapping[str, str], declared: Mapping[str, Schema]) -> Json:
    """Pin an integration before it runs.

    `program` holds the named engine requests, `plans` the hash of each as admitted, and `declared` the schemas that
    the Program expects of the two inputs.
    """
    require(declared.keys() == binding["inputs"].keys(), "unbound_template", "Both inputs must be declared and bound.")
    require(plans.keys() == program["results"].keys(), "unbound_template", "Every result needs an admitted plan.")
    for name, expected in declared.items():
        actual = schema_from_wire(binding["inputs"][name]["schema"])
        require(schema_assignable(actual, expected), "not_assignable", f"The Program can't accept these {name}.")
    return {
        "version": "sqai-integration-start/1",
        "integration_binding_cid": binding["integration_binding_cid"],
        "input_cids": binding["input_cids"],
        "program": program,
        "program_definition_cid": cid(program),
        "plans": dict(plans),
        "environment": {
            name: {"schema": relation["schema"], "completeness": relation["completeness"]}
            for name, relation in binding["inputs"].items()
        },
    }
