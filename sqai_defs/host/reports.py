"""What the verbs give back, and what `--json` prints."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from sqai_defs.protocol.dataset import SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.usage import Usage

Status = Literal["missing", "running", "blocked", "failed", "sealed", "integrated"]


class Reported(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Problem(Reported):
    code: str
    message: str
    slot: str | None = None

    @classmethod
    def of(cls, error: SqaiError) -> "Problem":
        return cls(code=error.code, message=error.message, slot=error.slot)

    def error(self) -> SqaiError:
        return SqaiError(self.code, self.message, slot=self.slot)


class PartitionReport(Reported):
    collection: str
    partition: str
    status: Status
    execution_cid: str | None = None
    evidence_cid: str | None = None
    binding_cid: str | None = None
    """Of the published rows, which may be of older evidence."""
    state_cid: str | None = None
    revision: int | None = None
    coverage_complete: bool = False
    usage: Usage = Usage()
    """Cumulative, over the current execution."""
    budget: Usage = Usage()
    coverage: list[SlotCoverage] = Field(default_factory=list)
    details: dict[str, str] = Field(default_factory=dict)
    """For each slot that isn't complete, why."""
    results: dict[str, Any] = Field(default_factory=dict)
    """After an integration, the answers to its declared requests."""
    notes: list[str] = Field(default_factory=list)
    error: Problem | None = None

    @property
    def rows(self) -> int:
        return sum(slot.rows or 0 for slot in self.coverage)

    @property
    def can_be_recaptured(self) -> bool:
        gaps = (slot.status == "unavailable" or slot.observation_completeness == "partial" for slot in self.coverage)
        return self.status in ("sealed", "integrated") and any(gaps)

    @field_serializer("usage", "budget")
    def _usage_by_name(self, usage: Usage) -> dict[str, int]:
        return usage.wire()

    @field_serializer("coverage")
    def _coverage_by_name(self, coverage: list[SlotCoverage]) -> list[dict[str, Any]]:
        return [slot._asdict() for slot in coverage]


class Report(Reported):
    partitions: list[PartitionReport] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    error: Problem | None = None
    """A failure that belongs to no one partition."""


class Failed(SqaiError):
    """A verb failed for at least one partition. It carries the first error, and `report` has every partition."""

    def __init__(self, report: Report, problem: Problem) -> None:
        super().__init__(problem.code, problem.message, slot=problem.slot)
        self.report = report
