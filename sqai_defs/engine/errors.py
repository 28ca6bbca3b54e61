"""Why a request gets no answer, and the status that each reason has."""

from collections.abc import Iterable, Sequence
from typing import Literal

from sqai_defs.protocol.errors import SqaiError, nearest

Status = Literal["needs_clarification", "rejected", "error"]

_UNCLEAR = {
    "unknown_source",
    "unknown_field",
    "unknown_slot",
    "unknown_partition",
    "ambiguous_source",
    "seed_required",
    "order_needed",
}
_REJECTED = {
    "policy_denied_source",
    "policy_denied_field",
    "policy_denied_function",
    "unsupported_operation",
    "invalid_request",
    "invalid_filter",
    "invalid_argument",
    "limit_exceeded",
    "incomplete_coverage",
    "series_has_holes",
    "misaligned_bindings",
    "result_not_found",
}


def status_of(code: str) -> Status:
    return "needs_clarification" if code in _UNCLEAR else "rejected" if code in _REJECTED else "error"


class RequestError(SqaiError):
    """An error that may come with the names that the asker could have meant."""

    def __init__(self, code: str, message: str, nearest_matches: Sequence[str] = ()) -> None:
        super().__init__(code, message)
        self.nearest_matches = list(nearest_matches)


def invalid(message: str) -> RequestError:
    return RequestError("invalid_request", message)


def too_large(message: str) -> RequestError:
    return RequestError("limit_exceeded", message)


def unknown(code: str, fault: str, name: str, visible: Iterable[str]) -> RequestError:
    """`visible` holds only names that the policy allows, so that no hint shows a denied one."""
    names = list(visible)
    matches = nearest(name, names)
    if matches:
        advice = f"Did you mean {matches[0]!r}?"
    else:
        advice = f"Choose from: {', '.join(map(repr, names[:20])) or 'nothing'}{', ...' * (len(names) > 20)}."
    return RequestError(code, f"{fault} {name[:80]!r}. {advice}", matches)


def denied(kind: Literal["source", "field", "function"], what: str) -> RequestError:
    """The message says where the denied name is, and never repeats it."""
    return RequestError(
        f"policy_denied_{kind}",
        f"The policy doesn't allow {what}. This is final: list the sources to see what it does.",
    )
