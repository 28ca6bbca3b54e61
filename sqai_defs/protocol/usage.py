"""The five dimensions in which budgets, reservations and consumption are counted."""

from collections.abc import Iterable
from typing import NamedTuple


class Usage(NamedTuple):
    requests: int = 0
    bytes: int = 0
    tokens: int = 0
    cost_units: int = 0
    duration_ms: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__add__, self, other))

    def minus(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__sub__, self, other))

    def capped(self, limit: "Usage") -> "Usage":
        return Usage(*map(min, self, limit))

    def within(self, limit: "Usage") -> bool:
        return all(map(int.__le__, self, limit))

    def beyond(self, limit: "Usage") -> list[str]:
        """The names of the dimensions that exceed `limit`."""
        return [name for name, used, allowed in zip(self._fields, self, limit, strict=True) if used > allowed]

    def wire(self) -> dict[str, int]:
        return self._asdict()


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def accounting_contract(currency: str) -> dict[str, str]:
    """What a unit of each dimension is. An execution binds this by its CID."""
    return {
        "version": "sqai-accounting/1",
        "requests": "one HTTP exchange, file opened, statement or call",
        "bytes": "one byte received, after decompression",
        "tokens": "one prompt or completion token, as the provider reports them",
        "cost_units": "one millionth of the currency",
        "currency": currency,
        "duration_ms": "one millisecond of one attempt",
    }
