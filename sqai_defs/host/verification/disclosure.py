"""Disclosure: whether today's policy allows what the evidence shows."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from sqai_defs.host.base import Host
from sqai_defs.host.publishing.published import PublishedCollections
from sqai_defs.host.verification.audit import Audit
from sqai_defs.host.verification.report import Step
from sqai_defs.protocol.cid import Json, cid
from sqai_defs.protocol.dataset import Dataset
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.policy import Policy

if TYPE_CHECKING:
    from sqai_defs.engine.engine import Engine


class Authority(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a policy says of one collection. It names no other, so it can travel in a bundle."""

    source_allowed: bool
    hidden_fields: list[str]
    hidden_slots: list[str]

    @classmethod
    def of(cls, policy: Policy, name: str, fields: Iterable[str] = (), slots: Iterable[str] = ()) -> "Authority":
        return cls(
            policy.allows_source(name),
            [field for field in fields if not policy.allows_field(name, field)],
            [slot for slot in slots if not policy.allows_slot(name, slot)],
        )

    def notes(self) -> list[str]:
        return [
            f"The bundle holds {kind} that the policy hides from queries: {', '.join(hidden)}."
            for kind, hidden in (("fields", self.hidden_fields), ("slots", self.hidden_slots))
            if hidden
        ]


def audit_authority(audit: Audit, name: str, authority: Authority) -> None:
    audit.count(Step.POLICY)
    if not authority.source_allowed:
        problem = "is not among the policy's allowed_sources, so its evidence may not be disclosed"
        audit.find(Step.POLICY, f"The source {name}", problem, "policy_denied_source")
    audit.notes += authority.notes()


class ResultAuthority:
    """Admits the requests behind published results again. They were admitted under the policy of their day."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._denials: dict[str, SqaiError | None] = {}

    def audit(self, audit: Audit, publication_cid: str, start_request: Json) -> None:
        program = start_request.get("program")
        requests = program.get("results") if isinstance(program, dict) else None
        for name, request in requests.items() if isinstance(requests, dict) else ():
            if denial := self._denial(request):
                problem = "shows what the policy no longer allows. Change the declared result, and integrate again"
                audit.find(Step.POLICY, f"The result {name!r} of publication {publication_cid}", problem, denial.code)

    def _denial(self, request: object) -> SqaiError | None:
        if (key := cid(request)) not in self._denials:
            self._denials[key] = None
            try:
                self._engine.admit(request)
            except SqaiError as error:
                self._denials[key] = error if error.code.startswith("policy_denied") else None
        return self._denials[key]

    @cached_property
    def _engine(self) -> "Engine":
        from sqai_defs.engine.engine import Engine

        return Engine(_Declared(self._host), self._host.policy)


class _Declared(PublishedCollections):
    """With no rows, so that the verdict on disclosure doesn't hang on the other two."""

    def dataset(self, name: str, pin: str | None = None) -> Dataset:
        return Dataset(self.shape(name), [], "")
