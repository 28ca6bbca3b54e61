"""What may be read and run. A policy is fixed when made, and combining two can only narrow."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from sqai_defs.protocol.model import Closed


class Policy(Closed):
    allowed_sources: tuple[str, ...] | None = None
    """Left out: every source."""
    allowed_fields: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """A source that isn't listed shows all its fields."""
    allowed_slots: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Limits rows and coverage alike. A source that isn't listed shows all its slots."""
    allowed_functions: Literal["all-readonly"] | tuple[str, ...] = "all-readonly"
    """Names such as `finance.npv`, or whole modules as `finance.*`."""
    allowed_hosts: tuple[str, ...] = ()
    """Hosts, beyond a slot's own origin, that redirects and next links may lead to."""
    trusted_programs: tuple[str, ...] = ()
    """The `package.module:function` callables that Python slots may run."""

    def allows_source(self, source: str) -> bool:
        return self.allowed_sources is None or source in self.allowed_sources

    def allows_field(self, source: str, field: str) -> bool:
        return source not in self.allowed_fields or field in self.allowed_fields[source]

    def allows_slot(self, source: str, slot: str) -> bool:
        return source not in self.allowed_slots or slot in self.allowed_slots[source]

    def allows_function(self, name: str) -> bool:
        allowed = self.allowed_functions
        return allowed == "all-readonly" or name in allowed or f"{name.partition('.')[0]}.*" in allowed

    def misspelt_sources(self, sources: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each limited name that resembles one of `sources` which has no limits, and that source.

        A source that isn't listed shows everything, so a slip would leave it open. A name far from all of them may be
        a table that is yet to be connected.
        """
        for limits in (self.allowed_fields, self.allowed_slots):
            unlimited = {name.lower(): name for name in sources if name not in limits and self.allows_source(name)}
            for name in sorted(limits.keys() - sources):
                for match in difflib.get_close_matches(name.lower(), unlimited, 1, 0.75):
                    yield name, unlimited[match]

    def narrowed(self, other: "Policy") -> "Policy":
        """What both allow."""
        sources = other.allowed_sources if self.allowed_sources is None else self.allowed_sources
        functions: Literal["all-readonly"] | tuple[str, ...] = "all-readonly"
        if named := [p.allowed_functions for p in (self, other) if p.allowed_functions != "all-readonly"]:
            candidates = dict.fromkeys(name for names in named for name in names)
            functions = tuple(name for name in candidates if self.allows_function(name) and other.allows_function(name))
        return Policy(
            allowed_sources=None if sources is None else tuple(filter(other.allows_source, sources)),
            allowed_fields=_shared_per_source(self.allowed_fields, other.allowed_fields),
            allowed_slots=_shared_per_source(self.allowed_slots, other.allowed_slots),
            allowed_functions=functions,
            allowed_hosts=_shared(self.allowed_hosts, other.allowed_hosts),
            trusted_programs=_shared(self.trusted_programs, other.trusted_programs),
        )


def _shared(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in first if name in second)


def _shared_per_source(
    first: dict[str, tuple[str, ...]], second: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    return {source: _shared(names, first.get(source, names)) for source, names in (first | second).items()}
