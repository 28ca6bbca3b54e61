"""The checks that `verify` makes, and what it says of them."""

from enum import Enum
from typing import Literal

from pydantic import Field

from sqai_defs.host.reports import Problem, Reported

Question = Literal["integrity", "issuer_trust", "disclosure"]
Verdict = Literal["passed", "failed"]


class Step(Enum):
    """In the order that they are listed: the verdict that each counts towards, what it counts, and what it claims."""

    RECORDS = "integrity", "record", "Every record is there, and matches its CID"
    STATES = "integrity", "state", "Each state follows from the last, within budget"
    SEALS = "integrity", "seal", "Sealed evidence follows from its state"
    PUBLICATIONS = "integrity", "publication", "Published bindings follow from sealed evidence"
    PAYLOADS = "integrity", "file", "Stored rows recompute to their identities"
    ENVELOPES = "integrity", "envelope", "The ActQL envelopes follow from the signed records"
    HEADS = "integrity", "head", "The ledger is not behind a head kept elsewhere"
    SIGNATURES = "issuer_trust", "signature", "Every signature holds, and is by a trusted key"
    POLICY = "disclosure", "partition", "The policy allows the source and its published results"


class Finding(Reported):
    code: str
    object: str
    message: str
    collection: str | None = None
    partition: str | None = None


class Check(Reported):
    claim: str
    verdict_of: Question
    unit: str
    examined: int = 0
    findings: list[Finding] = Field(default_factory=list)


class VerifiedPartition(Reported):
    collection: str
    partition: str
    execution_cid: str | None = None
    state_cid: str | None = None
    evidence_cid: str | None = None
    binding_cid: str | None = None
    excluded: dict[str, str] = Field(default_factory=dict)
    """Slots that the execution went without, and why. ActQL's envelopes don't count them as gaps."""
    attested: list[str] = Field(default_factory=list)
    """Python slots. That they only read is the policy's word, and can't be checked."""


class Verification(Reported):
    integrity: Verdict
    issuer_trust: Verdict
    disclosure: Verdict
    checks: list[Check]
    partitions: list[VerifiedPartition]
    signers: list[str]
    notes: list[str]
    error: Problem | None
    """The first finding."""

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def findings(self) -> list[Finding]:
        return [finding for check in self.checks for finding in check.findings]
