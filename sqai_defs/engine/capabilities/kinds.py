"""The types that capabilities are annotated with. The contract and every check of an argument come from them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.refusals import require

Array = np.ndarray[Any, np.dtype[Any]]
Label = str | int | float | bool


class Categories(NamedTuple):
    """A column of any type, as each row's position in the sorted distinct `names`. A null is -1.

    The names of dates and timestamps are their ISO text, and those of decimals stay `Decimal` until the end.
    """

    codes: Array
    names: list[Label]
    times: str | None = None
    """Whether the names are of bound dates or of bound timestamps."""

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))

    def names_beside(self, other: "Categories") -> list[Label]:
        """The names in a form that equals those of `other` wherever the values do."""
        alike = isinstance(self.names[0], str) == isinstance(other.names[0], str)
        require(alike, "One column holds text and the other numbers, so no value could match.")
        alike = len({self.times, other.times} - {None}) < 2
        require(alike, "One column holds dates and the other timestamps, so no value could match. Bucket by `day`.")
        if any(isinstance(name, float) for name in other.names):
            return [float(name) for name in self.names]
        return self.names

    def split(self, values: Array) -> list[Array]:
        """The aligned `values` of each category."""
        return np.split(values[np.argsort(self.codes, kind="stable")], np.cumsum(self.counts)[:-1])


class Fields(NamedTuple):
    """Several aligned columns as the rows of `values`. Literal columns are named x1, x2 and so on."""

    values: Array
    names: list[str]


@dataclass(frozen=True)
class Column:
    """Marks a parameter that takes a list or, by a binding, a field."""

    holds: Literal["number", "flag", "date", "text", "label"]
    several: bool = False
    aligned: bool = True
    keeps_nulls: bool = False
    bounds: Meta | None = None


Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Rate = Annotated[float, Meta(gt=-1)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Level = Annotated[float, Meta(gt=0, lt=1)]
Smoothing = Annotated[float, Meta(gt=0, le=1)]
Tail = Annotated[float, Meta(ge=0, lt=0.5)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Size = Annotated[int, Meta(ge=1, le=10**15)]
Steps = Annotated[int, Meta(ge=1, le=10_000)]
Period = Annotated[int, Meta(ge=2, le=10_000)]
Lags = Annotated[int, Meta(ge=1, le=100)]
Ddof = Annotated[int, Meta(ge=0, le=1)]
Text = Annotated[str, Meta(max_length=10_000)]
Alternative = Literal["two-sided", "less", "greater"]

Numbers = Annotated[Array, Column("number")]
Positives = Annotated[Array, Column("number", bounds=Meta(gt=0))]
NonNegatives = Annotated[Array, Column("number", bounds=Meta(ge=0))]
Probabilities = Annotated[Array, Column("number", bounds=Meta(ge=0, le=1))]
Returns = Annotated[Array, Column("number", bounds=Meta(ge=-1))]
Sample = Annotated[Array, Column("number", aligned=False)]
NumbersWithNulls = Annotated[Array, Column("number", keeps_nulls=True)]
"""A null arrives as NaN."""
Flags = Annotated[Array, Column("flag")]
Dates = Annotated[Array, Column("date")]
Texts = Annotated[list[str], Column("text")]
Labels = Annotated[Categories, Column("label")]
LabelSample = Annotated[Categories, Column("label", aligned=False)]
LabelsWithNulls = Annotated[Categories, Column("label", keeps_nulls=True)]
Table = Annotated[Fields, Column("number", several=True)]
Records = Annotated[Fields, Column("label", several=True, keeps_nulls=True)]
"""Fields of any type, each as the codes of its categories."""

Grid = Annotated[Array, "list[list[number]]"]
Padded = Annotated[Array, "list[number | null]"]
"""A masked array: rows that have no result, such as those before a window fills, are null."""
