"""What the engine hands back: an answer, an explanation or a refusal, each with its `status`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sqai_defs.engine.errors import Status
from sqai_defs.protocol.cid import Json


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Gap(Reply):
    partition_key: str
    source: str | None
    """None when the whole partition is missing."""
    status: str
    reason: str | None = None


class Coverage(Reply):
    """What the rows behind an answer lack. The counts are of slots in partitions."""

    complete: bool
    available: int
    expected: int
    first_partition: str | None = None
    last_partition: str | None = None
    """What was read, which may be less than a range that starts before the collection or ends after today."""
    as_of: str | None = None
    stale_partitions: list[str] = Field(default_factory=list)
    gaps: list[Gap] = Field(default_factory=list)
    total_gaps: int = 0
    gaps_truncated: bool = False


class Input(Reply):
    source: str
    identity: str
    """The hash of just the data that the request selects."""
    pin: str
    """Names this version of the source, for a replay."""


class Bound(Reply):
    """What one binding fed to a computation."""

    parameters: list[str]
    rows: int
    dropped_rows: int
    missing_periods: int
    filled: bool


class Determinism(Reply):
    runtime_bundle_version: str
    runtime_bundle_sha256: str
    runtime_signature: str | None
    platform: str
    architecture: str
    cpu_level: str | None
    """Recorded only where the result may depend on it."""
    precision_mode: str
    thread_count: int
    seed: int | None
    input_hash: str


class Replay(Reply):
    identical: bool
    """Whether the hashes and the bytes of the result came out the same."""
    differences: list[Literal["request", "data", "contract", "runtime", "result"]]


class Sealed(Reply):
    """What is fixed before execution."""

    status: Literal["ok"] = "ok"
    kind: Literal["query", "computation"]
    request: Json
    """Resolved: every name, default and relative date is spelt out. It can be asked again as it is."""
    coverage: Coverage
    inputs: list[Input]
    bound: list[Bound] = Field(default_factory=list, exclude_if=lambda bound: not bound)
    contract_hash: str
    plan_hash: str
    input_hash: str
    invocation_hash: str
    decision_path: Literal["exact_spec", "inferred_source"]
    deterministic_scope: str


class Explanation(Sealed):
    confidence: float
    """1 when the request names everything; less when its source was inferred from its fields."""
    columns: list[str] | None = None


class Executed(Sealed):
    computation_hash: str
    result_id: str
    determinism: Determinism
    truncated: bool = False
    offset: int = 0
    next_offset: int | None = None
    replay: Replay | None = Field(None, exclude_if=lambda replay: replay is None)


class TableAnswer(Executed):
    """The answer to a query, or to a computation for each group."""

    columns: list[str]
    rows: list[list[Any]]
    total_rows: int


class ValueAnswer(Executed):
    value: Any
    total_rows: int | None = Field(None, exclude_if=lambda total: total is None)
    """The length of the value, if it is a list, or of its longest list."""


class Refusal(Reply):
    status: Status
    code: str
    message: str
    source: Literal["sqai"] = "sqai"
    retryable: bool = False
    nearest_matches: list[str] = Field(default_factory=list)
    coverage: Coverage | None = Field(None, exclude_if=lambda coverage: coverage is None)

    def __getattr__(self, name: str) -> Any:
        """Code that goes on to `rows` or `value` without a look at `status` is told why there are none."""
        reason = "" if name.startswith("_") else f", because the request was refused ({self.code}): {self.message}"
        raise AttributeError(f"The answer has no {name!r}{reason}")


class FieldInfo(Reply):
    name: str
    type: str
    aggregations: list[str]
    operators: list[str]
    buckets: list[str]


class SourceInfo(Reply):
    name: str
    kind: Literal["collection", "coverage", "table"]
    fields: list[FieldInfo]
    timezone: str
    slots: list[str] | None = None
    partitions: Json | None = None
    """`first`, `last`, `expected` and `integrated`."""
    rows: int | None = None
    error: str | None = None
    """Why the source can't be read now. It then has no fields."""


Answer = TableAnswer | ValueAnswer
