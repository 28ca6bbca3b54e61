"""How a source's column names meet the declared ones."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

from sqai_defs.protocol.errors import did_you_mean
from sqai_defs.tables.errors import invalid

Wanted = Sequence[str] | None
"""The source columns to read, or None for all."""


class ColumnName(str):
    """A source's column, which is looked for under its `others` where it is absent, as from before a rename."""

    others: Sequence[str] = ()

    @classmethod
    def of(cls, written: str | Sequence[str]) -> Self:
        first, *others = [written] if isinstance(written, str) else written
        name = cls(first)
        name.others = others
        return name


def spellings_of(name: str) -> list[str]:
    return [str(name), *(name.others if isinstance(name, ColumnName) else ())]


def folded(name: str) -> str:
    """A name without the differences that people don't mean: case, spaces, joining marks and Unicode form."""
    return _folded(name[:1000])


@lru_cache(maxsize=8192)
def _folded(name: str) -> str:
    return re.sub(r"(?<=\w)[-.](?=\w)|[\s_\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def candidates(names: Sequence[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """For each wanted column, the positions of its exact name or, failing that, of its other spellings."""
    spellings: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        spellings.setdefault(folded(name), []).append(position)
    exact = set(wanted)

    def matches(name: str) -> list[int]:
        alike = spellings.get(folded(name), [])
        return [at for at in alike if names[at] == name] or [at for at in alike if names[at] not in exact]

    return {name: next(filter(None, map(matches, spellings_of(name))), []) for name in wanted}


def positions(names: Sequence[str], wanted: Wanted, place: str) -> dict[str, int]:
    """Where each wanted column is. A missing or repeated one is an error."""
    if wanted is None:
        names = wanted = [name.strip() or f"column_{position}" for position, name in enumerate(names, 1)]
    found = candidates(names, wanted)
    for name, matches in found.items():
        if len(matches) > 1:
            raise invalid(f"{place} has {len(matches)} columns named {name!r}. Give each its own name.")
        if not matches:
            raise invalid(
                f"{place} has no column {name!r}. {listing(name, names)} Name the source's column in `columns`, "
                "or give the field a constant there, as in {value: null}."
            )
    return {name: matches[0] for name, matches in found.items()}


def listing(missing: str, names: Iterable[str]) -> str:
    known = [name[:60] for name in names]
    shown = ", ".join(map(repr, known[:20])) + (", …" if len(known) > 20 else "")
    return f"It has {shown or 'none'}.{did_you_mean(missing, known[:500])}"
