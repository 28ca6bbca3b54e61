"""The root of every error that we raise on purpose, and the hints that go with unknown names."""

import difflib
from collections.abc import Iterable


class SqaiError(Exception):
    """A stable `code` for programs, and a `message` that says where and what to do next."""

    def __init__(self, code: str, message: str, *, slot: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.slot = slot


class UsageError(SqaiError):
    """The call or the declaration is wrong, so nothing was tried."""


class ProtocolError(SqaiError):
    """An envelope, value or transition breaks the protocol."""


def nearest(name: str, known: Iterable[str], limit: int = 3) -> list[str]:
    """The known names that `name` most resembles, best first."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in difflib.get_close_matches(name[:200].casefold(), by_folded, limit, 0.5)]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no name is near."""
    matches = nearest(name, known, 1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def missing_extra(extra: str, purpose: str) -> SqaiError:
    return SqaiError("missing_extra", f"{purpose} needs an extra. Install it with: pip install 'sqai-defs[{extra}]'")
