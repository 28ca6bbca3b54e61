"""The row of totals that ends many exports. Read as data, it would double every sum."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_LABEL = re.compile(
    r"\W*(?:grand ?|sub ?)?(?:totals?|totale?s?|totaal|sum|suma|summ[ae]|somm[ae]|(?:ins)?gesamt(?:summe|ergebnis)?)\b"
    r"\W*(?P<more>.{0,20})",
    re.IGNORECASE,
)
_COLUMNS = 4


class TotalRows:
    """A label alone proves nothing, since a customer may be called Total. Its number must be the others' sum too."""

    def __init__(self) -> None:
        self._place = ""
        self._rows = 0
        self._last: list[pa.Array] = []
        self._sums: list[float] = []

    def label(self, columns: Sequence[pa.Array], place: str) -> int | None:
        """If the batch's last row is the total of its file so far, the position of the column that says so."""
        numbers = [column for column in columns if _is_number(column.type)][:_COLUMNS]
        if place != self._place:
            self._place, self._rows, self._sums = place, 0, [0.0] * len(numbers)
        else:
            # Only now, so that a file of one batch is never summed in vain.
            self._sums = [earlier + _sum(column) for earlier, column in zip(self._sums, self._last, strict=True)]
        self._last = numbers
        self._rows += len(columns[0])
        for at, column in enumerate(columns if self._rows > 2 else ()):
            if pa.types.is_string(column.type) and (label := _LABEL.fullmatch(column[-1].as_py() or "")):
                agree = [
                    math.isclose(stated, earlier + _sum(values[:-1]), rel_tol=1e-9, abs_tol=0.015)
                    for earlier, values in zip(self._sums, numbers, strict=True)
                    if (stated := values[-1].as_py())
                ]
                # With more words, as in "total loss", it takes every number to tell.
                if any(agree) and (all(agree) or not label["more"]):
                    return at
        return None


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def _sum(column: pa.Array) -> float:
    total: Any = pc.sum(column).as_py()
    return float(total or 0)
