"""Rollback. An older copy of a ledger is sound in itself, and only a CID that was kept elsewhere can show it up."""

import re
from collections.abc import Sequence

from sqai_defs.host.verification.audit import Audit
from sqai_defs.host.verification.report import Step
from sqai_defs.protocol.errors import UsageError


def parsed_heads(heads: Sequence[str]) -> list[str]:
    """Each as a CID, or as the start of one."""
    parsed = []
    for head in [heads] if isinstance(heads, str) else heads:
        digits = head.strip().lower().removeprefix("sha256:")
        if not re.fullmatch("[0-9a-f]{12,64}", digits):
            raise UsageError("invalid_call", f"The head {head!r:.90} is not a CID, or the first 12 digits of one.")
        parsed.append(f"sha256:{digits}")
    return parsed


def audit_heads(audit: Audit, heads: Sequence[str]) -> None:
    for head in heads:
        audit.count(Step.HEADS)
        if not any(held.startswith(head) for held in audit.heads):
            problem = (
                "is no state, evidence or binding of what was verified. "
                "That is an older copy, or damaged, or the head is of another partition"
            )
            audit.find(Step.HEADS, f"The head {head}", problem, "ledger_behind")
