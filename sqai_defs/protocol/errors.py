"""The root of every error that we raise on purpose, and the hints that go with unknown names."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class SqaiError(Exception):
    """A stable `code` for programs, and a `message` that says where and what to do next."""

    def __init__(self, code: str, message: str, *, slot: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.slot = slot

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can leave a worker process. By default, the class would be called with the message alone."""
        return _blank, (type(self), self.message), self.__dict__


def _blank(kind: type[SqaiError], message: str) -> SqaiError:
    return kind.__new__(kind, message)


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


def some(items: Sequence[str], most: int = 5) -> str:
    """The first few, and how many more there are."""
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def missing_extra(extra: str, purpose: str) -> SqaiError:
    return SqaiError("missing_extra", f"{purpose} needs an extra. Install it with: pip install 'sqai-defs[{extra}]'")
