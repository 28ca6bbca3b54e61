"""Our own envelopes, as the ledger keeps them. Each carries its format in `version`."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec

from sqai_defs.protocol.cid import MAX_SAFE_INTEGER, Json, cid
from sqai_defs.protocol.dataset import Part, SlotCoverage
from sqai_defs.protocol.execution import Effect, Settlement
from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.protocol.union import make_result
from sqai_defs.protocol.usage import Usage
from sqai_defs.storage.errors import Damaged, is_newer, newer_format
from sqai_defs.storage.keys import HostKey
from sqai_defs.storage.ledger import Record

_E = TypeVar("_E", bound="Envelope")

RESULT_NAME = "rows"

_LONGEST_MESSAGE = 2000

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_SAFE_INTEGER)]
# It names a file, and a bundle's records come from a stranger.
_FileHash = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


def storable(message: str) -> str:
    """A provider's text or a file's name may hold lone surrogates, which have no canonical form."""
    return message[:_LONGEST_MESSAGE].encode(errors="replace").decode()


class Envelope(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="version"):
    def wire(self) -> Json:
        body: Json = msgspec.to_builtins(self)
        return body

    def record(self, key: HostKey | None = None) -> Record:
        return Record.of(self.wire(), key.sign if key else None)


def decode(kind: type[_E], record: Record) -> _E:
    try:
        return msgspec.json.decode(record.text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        ours, version = str(kind.__struct_config__.tag), record.body().get("version")
        if is_newer(version, ours):
            raise newer_format(f"The record {record.cid}", version) from None
        raise Damaged(f"The record {record.cid}", f"is not a {ours} ({error})") from None


class Program(Envelope, frozen=True, tag="sqai-program/1"):
    """Everything that decides which rows a slot gives, with placeholders and secrets unresolved."""

    reader: dict[str, Any]
    item: str | None
    result_schema_cid: str
    identity: list[str]
    timezone: str


class Invocation(Envelope, frozen=True, tag="sqai-invocation/1"):
    program_definition_cid: str
    slot: str
    partition: str
    window: tuple[str, str] | None


class Scope(Envelope, frozen=True, tag="sqai-scope/1"):
    collection: str
    partition: str
    host_key: str
    endpoints: dict[str, str]
    """For each slot, the CID of where it reads from."""


class Start(Envelope, frozen=True, tag="sqai-execution-start/1"):
    """Signed. Files an execution under its partition, with what ActQL's envelope has no member for."""

    collection: str
    partition: str
    generation: int
    execution_cid: str
    union_contract_cid: str
    window: tuple[str, str] | None
    excluded: dict[str, str]
    started_at: str


class Captured(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    result_schema_cid: str
    payload: str
    file: _FileHash
    rows: _Count
    partial: list[str]
    """Why the rows are partial. Empty when they are complete."""

    @property
    def completeness(self) -> str:
        return "partial" if self.partial else "complete"

    def manifest(self) -> Json:
        return make_result(self.result_schema_cid, self.payload, self.rows, self.completeness)


class Failure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    failure: str
    message: str
    rule: str | None
    classification_cid: str

    @classmethod
    def of(cls, failure: SlotFailure, classification_cid: str) -> "Failure":
        return cls(failure.code, storable(failure.message), failure.rule, classification_cid)


class Attempt(Envelope, frozen=True, tag="sqai-attempt/1"):
    """Signed. One dispatch of one slot: what it consumed, and either its rows or its failure."""

    attempt_id: str
    run_id: str
    slot: str
    execution_cid: str
    scope_cid: str
    program_definition_cid: str
    invocation_cid: str
    started_at: str
    usage: dict[str, _Count]
    effect: Effect
    result: Captured | None
    failure: Failure | None
    effect_free: Literal["checked", "attested"]
    """`checked`, or `attested` for a Python callable, which only the policy vouches for."""

    def __post_init__(self) -> None:
        if self.usage.keys() != set(Usage._fields) or (self.result is None) == (self.failure is None):
            raise ValueError("an attempt has usage in five dimensions, and either a result or a failure")

    def settlement(self, attempt_cid: str) -> Settlement:
        verdict: Json | None = None
        if self.result is not None:
            verdict = {
                "status": "available",
                "run_id": self.run_id,
                "result_artifact_cid": cid(self.result.manifest()),
                "completeness": self.result.completeness,
            }
        elif self.failure is not None and self.effect is Effect.RESOLVES:
            verdict = {"status": "unavailable", "failure": self.failure.failure}
        return Settlement(self.slot, attempt_cid, Usage(**self.usage), self.effect, verdict)

    @property
    def detail(self) -> str:
        """Why the slot isn't complete, for people."""
        return self.failure.message if self.failure else "; ".join(self.result.partial if self.result else ())


class Seal(Envelope, frozen=True, tag="sqai-seal/1"):
    """Signed. Says that one state completes the collection. The evidence itself is derived from that state."""

    collection: str
    partition: str
    generation: int
    execution_cid: str
    revision: int
    state_cid: str
    evidence_cid: str
    execution_evidence_cid: str
    usage: dict[str, int]
    budget: dict[str, int]
    coverage: list[SlotCoverage]
    details: dict[str, str]
    sealed_at: str


class Publication(Envelope, frozen=True, tag="sqai-publication/1"):
    """Signed. One integration, with all that a reader of its rows needs."""

    collection: str
    partition: str
    sequence: int
    replaces: str | None
    """The CID of the partition's previous publication."""
    seal_cid: str
    evidence_cid: str
    binding_cid: str
    start_request_cid: str
    results_cid: str
    union_contract_cid: str
    window: tuple[str, str] | None
    coverage: list[SlotCoverage]
    parts: list[Part]
    policy_cid: str
    run_id: str
    integrated_at: str


class Results(Envelope, frozen=True, tag="sqai-integration-results/1"):
    answers: dict[str, dict[str, Any]]


class BindingLink(Envelope, frozen=True, tag="sqai-binding-link/1"):
    """Signed. The binding that we store and ActQL's, with its rows inline, are of the same evidence."""

    evidence_cid: str
    binding_cid: str
    inline_binding_cid: str


class Removal(Envelope, frozen=True, tag="sqai-removal/1"):
    """Signed. Superseded files that `gc` removed under a retention, so that their absence isn't taken for damage."""

    files: list[str]
    older_than: str
    removed_at: str
