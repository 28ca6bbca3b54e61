"""The closed shapes of ActQL's nine collection envelopes. Admission here is of shape and self-CID only."""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from sqai_defs.protocol.cid import Json, cid
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.failures import Tolerable
from sqai_defs.protocol.quantities import StrictCount
from sqai_defs.protocol.values import check_field_name, schema_from_wire

SLOT_NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_T = TypeVar("_T")


def _distinct(items: list[str]) -> list[str]:
    if len(set(items)) != len(items):
        raise ValueError("the items of a set can't repeat")
    return items


_Cid = Annotated[str, Field(pattern=r"^sha256:[a-f0-9]{64}$")]
_Text = Annotated[str, Field(min_length=1)]
_Some = Annotated[list[_T], Field(min_length=1)]
_CidMap = Annotated[dict[str, _Cid], Field(min_length=1)]
_Schema = Annotated[Json, Field(min_length=1), AfterValidator(schema_from_wire)]
_Completeness = Literal["complete", "partial"]


class _Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Usage(_Shape):
    requests: StrictCount
    bytes: StrictCount
    tokens: StrictCount
    cost_units: StrictCount
    duration_ms: StrictCount


class _Slot(_Shape):
    slot: Annotated[str, Field(pattern=f"^{SLOT_NAME}$")]
    program_definition_cid: _Cid
    result: _Text
    result_schema_cid: _Cid
    required: bool
    allowed_failures: Annotated[list[Tolerable], AfterValidator(_distinct)]
    max_attempts: Annotated[StrictCount, Field(ge=1)]


class _Definition(_Shape):
    version: Literal["actql-read-collection/0.1"]
    slots: _Some[_Slot]
    budget: _Usage
    collection_definition_cid: _Cid


class _Attempt(_Shape):
    attempt_evidence_cid: _Cid
    usage: _Usage


class _LedgeredAttempt(_Attempt):
    slot: _Text


class _Resolved(_Shape):
    slot: _Text
    program_definition_cid: _Cid
    attempts: _Some[_Attempt]


class _Available(_Resolved):
    status: Literal["available"]
    run_id: _Text
    result: _Text
    result_schema_cid: _Cid
    result_artifact_cid: _Cid
    completeness: _Completeness


class _Unavailable(_Resolved):
    status: Literal["unavailable"]
    failure: Tolerable


_Outcome = Annotated[_Available | _Unavailable, Field(discriminator="status")]


class _Evidence(_Shape):
    version: Literal["actql-collection-evidence/0.1"]
    collection_definition_cid: _Cid
    outcomes: _Some[_Outcome]
    usage: _Usage
    coverage_complete: bool
    collection_evidence_cid: _Cid


class _Execution(_Shape):
    version: Literal["actql-collection-execution/0.1"]
    execution_id: _Text
    collection_definition_cid: _Cid
    scope_cid: _Cid
    accounting_contract_cid: _Cid
    invocation_bindings: _CidMap
    initial_budget: _Usage
    collection_execution_cid: _Cid


class _Reservation(_Shape):
    slot: _Text
    usage: _Usage


class _State(_Shape):
    version: Literal["actql-collection-execution-state/0.1"]
    collection_execution_cid: _Cid
    revision: StrictCount
    previous_state_cid: _Cid | None
    attempts: list[_LedgeredAttempt]
    outcomes: list[_Outcome]
    reservation: _Reservation | None
    state_cid: _Cid


class _ExecutionEvidence(_Shape):
    version: Literal["actql-collection-execution-evidence/0.1"]
    collection_execution_cid: _Cid
    state_cid: _Cid
    cumulative_usage: _Usage
    evidence: _Evidence
    execution_evidence_cid: _Cid


class _Union(_Shape):
    version: Literal["actql-collection-union/0.1"]
    schema_: _Schema = Field(alias="schema")
    source_field: Annotated[str, AfterValidator(check_field_name)]
    row_identity_fields: Annotated[_Some[_Text], AfterValidator(_distinct)]


class _Materialization(_Shape):
    schema_: _Schema = Field(alias="schema")
    rows: list[Json]
    completeness: _Completeness


class _InputCids(_Shape):
    observations: _Cid
    coverage: _Cid


class _Materializations(_Shape):
    observations: _Materialization
    coverage: _Materialization


class _Binding(_Shape):
    version: Literal["actql-collection-integration-binding/0.1"]
    collection_evidence_cid: _Cid
    union_contract_cid: _Cid
    source_results: _CidMap
    pipeline_cid: _Cid
    input_cids: _InputCids
    inputs: _Materializations
    integration_binding_cid: _Cid


class _Covered(_Shape):
    source: _Text
    status: Literal["available"]
    reason: None
    observation_completeness: _Completeness


class _Uncovered(_Shape):
    source: _Text
    status: Literal["unavailable"]
    reason: Tolerable
    observation_completeness: None


class _Inputs(_Shape):
    version: Literal["actql-collection-inputs/0.1"]
    collection_evidence_cid: _Cid
    results: _CidMap
    coverage: _Some[Annotated[_Covered | _Uncovered, Field(discriminator="status")]]


# By the name of its schema: each envelope's shape, and the member that holds its own CID.
_ENVELOPES: dict[str, tuple[Any, str | None]] = {
    "read_collection_definition": (_Definition, "collection_definition_cid"),
    "read_collection_outcome": (_Outcome, None),
    "collection_evidence": (_Evidence, "collection_evidence_cid"),
    "collection_execution": (_Execution, "collection_execution_cid"),
    "collection_execution_state": (_State, "state_cid"),
    "collection_execution_evidence": (_ExecutionEvidence, "execution_evidence_cid"),
    "collection_union_contract": (_Union, None),
    "collection_integration_binding": (_Binding, "integration_binding_cid"),
    "collection_inputs": (_Inputs, None),
}


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_ENVELOPES[name][0])


def sealed(body: Json, member: str) -> Json:
    """`body` with its own CID under `member`."""
    return body | {member: cid(body)}


def unsealed(envelope: Json, member: str) -> Json:
    return {key: value for key, value in envelope.items() if key != member}


def admit_shape(name: str, envelope: Any) -> Json:
    """Give `envelope` back untouched if it has the closed shape of the schema `name` and its self-CID is right."""
    try:
        _adapter(name).validate_python(envelope)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, (name, *first["loc"])))
        raise ProtocolError("invalid_envelope", f"{where}: {first['msg']}.") from None
    admitted: Json = envelope
    member = _ENVELOPES[name][1]
    if member and admitted[member] != cid(unsealed(admitted, member)):
        raise ProtocolError("cid_mismatch", f"{name}: {member} is not the CID of the envelope.")
    return admitted


def require(holds: object, code: str, message: str) -> None:
    if not holds:
        raise ProtocolError(code, message)
