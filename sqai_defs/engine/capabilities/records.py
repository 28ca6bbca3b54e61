"""Result types that several modules share."""

from typing import Annotated, Any, NamedTuple

from sqai_defs.engine.capabilities.kinds import Array

Integers = Annotated[Array, "list[integer]"]


class Test(NamedTuple):
    statistic: float
    p_value: float

    @classmethod
    def of(cls, result: Any) -> "Test":
        """From one of scipy's test results."""
        return cls(float(result.statistic), float(result.pvalue))


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
