"""One verification under way. Where the host stops at the first fault, an audit notes it and goes on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqai_defs.host.evidence.records import storable
from sqai_defs.host.reports import Problem
from sqai_defs.host.verification.report import Check, Finding, Question, Step, Verdict, Verification, VerifiedPartition
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import SqaiError, some
from sqai_defs.storage.errors import Damaged, ServerError
from sqai_defs.storage.keys import signer_of
from sqai_defs.storage.ledger import Record, intact

Fetch = Callable[[Sequence[str]], dict[str, Record]]
"""Those of the named records that exist, unchecked."""


# These say nothing about the evidence.
_NO_VERDICT = {
    "newer_format",
    "missing_extra",
    "busy",
    "storage_failure",
    "invalid_settings",
    "state_moved",
    "not_moved",
    "move_unfinished",
}


class Payload(NamedTuple):
    """What an attempt says of one stored file."""

    file: str
    identity: str
    rows: int
    union_cid: str


@dataclass
class Claim:
    """Who relies on a payload."""

    union: Json
    partition: VerifiedPartition
    slot: str
    is_current: bool = False
    """Published, or behind a current outcome, so no retention excuses its absence."""


class Audit:
    def __init__(self, fetch: Fetch, trusted: Collection[str], *, without: Step | None = None) -> None:
        self.fetch = fetch
        self._trusted = trusted
        self._checks = {
            step: Check(verdict_of=step.value[0], unit=step.value[1], claim=step.value[2])
            for step in Step
            if step is not without
        }
        self._said: set[tuple[Step, str, str | None]] = set()
        self._signed: defaultdict[str, set[str]] = defaultdict(set)
        self._untrusted: dict[str, Finding] = {}
        self.partition: VerifiedPartition | None = None
        """The one in hand, to which findings are put down."""
        self.partitions: list[VerifiedPartition] = []
        self.referred: set[str] = set()
        """The records that something examined refers to."""
        self.heads: set[str] = set()
        """The CIDs of the executions, states, evidence and bindings that held."""
        self.payloads: dict[Payload, Claim] = {}
        self.notes: list[str] = []
        self.damage = 0
        """How often integrity has failed so far."""

    @contextmanager
    def examining(self, step: Step, subject: str) -> Iterator[None]:
        """An error inside is a finding about `subject`, or about the object that the error names."""
        try:
            yield
        except Damaged as error:
            self.find(step, error.subject, error.problem)
        except SqaiError as error:
            if error.code in _NO_VERDICT or isinstance(error, ServerError):
                raise
            self.find(step, subject, f"doesn't hold: {error.message.rstrip('.')}", error.code)

    @contextmanager
    def within(self, partition: VerifiedPartition) -> Iterator[None]:
        self.partition = partition
        try:
            yield
        finally:
            self.partition = None

    def count(self, step: Step, examined: int = 1) -> None:
        self._checks[step].examined += examined

    def find(self, step: Step, subject: str, problem: str, code: str = "damaged") -> None:
        finding = self._finding(subject, problem, code)
        self.damage += self._checks[step].verdict_of == "integrity"
        # A damaged record also stops the later checks that need it, which have nothing to add.
        if self._said.isdisjoint((each, finding.message, finding.partition) for each in (step, Step.RECORDS)):
            self._said.add((step, finding.message, finding.partition))
            self._checks[step].findings.append(finding)

    def records(self, cids: Iterable[str]) -> dict[str, Record]:
        """Raises for the first that is damaged, once all are noted."""
        wanted = list(dict.fromkeys(cids))
        found = self.fetch(wanted)
        self.count(Step.RECORDS, sum(cid not in self.referred for cid in wanted))
        self.referred.update(wanted)
        damage = []
        for cid in wanted:
            try:
                intact(cid, found.get(cid))
            except Damaged as error:
                self.find(Step.RECORDS, error.subject, error.problem)
                damage.append(error)
        if damage:
            raise damage[0]
        return found

    def record(self, cid: str) -> Record:
        return self.records([cid])[cid]

    def authenticate(self, subject: str, cid: str, signature: str | None) -> None:
        if signer := signer_of(signature, cid):
            self._signed[signer].add(cid)
            if signer not in self._trusted and signer not in self._untrusted:
                problem = f"is signed by {signer}, which isn't trusted"
                self._untrusted[signer] = self._finding(subject, problem, "untrusted_issuer")
        else:
            # It may be damage or a forgery. Either way it is not intact, and nobody vouches for it.
            self.count(Step.SIGNATURES)
            self.find(Step.SIGNATURES, subject, "has no valid signature", "invalid_signature")
            self.find(Step.RECORDS, subject, "has no valid signature", "invalid_signature")

    def finish(self, how_to_trust: str) -> Verification:
        signatures = self._checks[Step.SIGNATURES]
        signatures.examined += sum(map(len, self._signed.values()))
        for signer, first in self._untrusted.items():
            others = len(self._signed[signer]) - 1
            first.message += f" So are {others:,} more objects." * bool(others) + f" {how_to_trust}"
            signatures.findings.append(first)
        checks = list(self._checks.values())
        findings = [finding for check in checks for finding in check.findings]

        def verdict(question: Question) -> Verdict:
            return "failed" if any(check.findings for check in checks if check.verdict_of == question) else "passed"

        if excluded := [
            f"{each.collection} {each.partition} without {slot} ({reason})"
            for each in self.partitions
            for slot, reason in each.excluded.items()
        ]:
            self.notes.append(f"Slots were excluded, which the ActQL envelopes don't count as gaps: {some(excluded)}.")
        return Verification(
            integrity=verdict("integrity"),
            issuer_trust=verdict("issuer_trust"),
            disclosure=verdict("disclosure"),
            checks=checks,
            partitions=self.partitions,
            signers=sorted(self._signed),
            notes=list(dict.fromkeys(self.notes)),
            error=Problem(code=findings[0].code, message=findings[0].message) if findings else None,
        )

    def _finding(self, subject: str, problem: str, code: str) -> Finding:
        where = self.partition
        subject, problem = storable(subject), storable(problem)
        return Finding(
            code=code,
            object=subject.removeprefix("The "),
            message=f"{subject} {problem}.",
            collection=where.collection if where else None,
            partition=where.partition if where else None,
        )
