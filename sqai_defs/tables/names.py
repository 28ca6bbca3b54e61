"""How a source's column names meet the declared ones."""

from collections.abc import Sequence
from typing import Self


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
