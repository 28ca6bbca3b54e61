"""What a file in `sources/` may say. The docstrings are what editors show, through the JSON Schema."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from sqai_defs.protocol.cid import MAX_SAFE_INTEGER
from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.failures import Tolerable
from sqai_defs.protocol.model import Closed
from sqai_defs.protocol.quantities import Bytes, Count, Milliseconds, Positive, byte_count, milliseconds
from sqai_defs.protocol.usage import Usage
from sqai_defs.protocol.values import ValueContract, parse_type
from sqai_defs.readers.source import SlotSource, Zone

DEFAULT_BUDGET = Usage(requests=1_000_000, bytes=byte_count("100GB"), duration_ms=milliseconds("30d"))

_NO_CAP = Usage(*[MAX_SAFE_INTEGER] * 5)
_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_CRON_WORDS = ("@hourly", "@daily", "@weekly", "@monthly")
_CRON_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat"
# The nearest spelling is the wrong advice for these: it would turn datetime and text into date.
_OTHER_TYPE_NAMES = {
    "string": ("text", "str", "varchar", "char", "uuid"),
    "integer": ("int", "bigint", "smallint", "long", "int32", "int64"),
    "number": ("float", "double", "real", "float32", "float64"),
    "decimal(p,s)": ("numeric", "money"),
    "timestamp": ("datetime", "timestamptz"),
    "json": ("object", "array", "list", "dict", "jsonb"),
}


def _field_type(text: object) -> ValueContract:
    try:
        return parse_type(str(text))
    except ProtocolError as error:
        word = re.split(r"[(?]", str(text).strip().lower())[0]
        if ours := next((ours for ours, theirs in _OTHER_TYPE_NAMES.items() if word in theirs), None):
            raise ValueError(f"{text!r} is not a type. Did you mean {ours!r}?") from None
        # In YAML's {…} form the comma of decimal(12,2) ends the value.
        raise ValueError(
            error.message + " Inside {…}, quote it." * (str(text).count("(") > str(text).count(")"))
        ) from None


def _cron(text: str) -> str:
    def is_field(field: str, low: int, high: int) -> bool:
        value = rf"(?:[0-9]{{1,2}}|{_CRON_NAMES})"
        term = rf"(?:\*|{value}(?:-{value})?)(?:/[1-9][0-9]?)?"
        numbers = re.findall(r"(?<![/0-9])[0-9]+", field)
        return bool(re.fullmatch(rf"{term}(?:,{term})*", field)) and all(low <= int(n) <= high for n in numbers)

    fields = text.lower().split()
    valid = len(fields) == 5 and all(
        is_field(field, *limits) for field, limits in zip(fields, _CRON_RANGES, strict=True)
    )
    if not valid and text not in _CRON_WORDS:
        raise ValueError(f"{text!r} is not a cron schedule such as '0 6 * * *'")
    return text


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Span = Annotated[Milliseconds, Field(gt=0)]
_Failures = Annotated[list[Tolerable], BeforeValidator(_listed, json_schema_input_type=list[Tolerable] | Tolerable)]
_Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
_Key = Annotated[str, Field(coerce_numbers_to_str=True), WithJsonSchema({"type": ["string", "number"]})]
_FieldType = Annotated[
    ValueContract,
    PlainValidator(_field_type),
    WithJsonSchema({"type": "string", "examples": ["string", "integer", "number?", "decimal(12,2)", "timestamp"]}),
]


class Budget(Closed):
    requests: Count | None = None
    """HTTP exchanges, files opened, statements and calls."""
    bytes: Bytes | None = None
    """Bytes received, after decompression."""
    duration: Milliseconds | None = None
    """The time of all attempts, added up."""
    tokens: Count | None = None
    cost_units: Count | None = None
    """Millionths of the currency."""

    def usage(self, otherwise: Usage) -> Usage:
        stated = (self.requests, self.bytes, self.tokens, self.cost_units, self.duration)
        return Usage(*(default if value is None else value for value, default in zip(stated, otherwise, strict=True)))


class TimeRange(Closed):
    start: str
    """The first window starts here."""
    end: str | None = None
    """The last window ends here. Left out, partitions go on."""
    timezone: Zone = "UTC"


class Partitioning(Closed):
    hourly: TimeRange | None = None
    daily: TimeRange | None = None
    weekly: TimeRange | None = None
    monthly: TimeRange | None = None
    static: Annotated[list[_Key], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("Give exactly one of hourly, daily, weekly, monthly and static")
        return self


class Active(Closed):
    from_: _Key | None = Field(None, alias="from")
    """The first partition that the slot belongs to."""
    until: _Key | None = None
    """The last partition that the slot belongs to."""


class Snapshot(Closed):
    within: _Span
    """How long after its window a read may still stand for it."""


class SlotDeclaration(SlotSource):
    required: bool = True
    """The collection fails unless this slot succeeds."""
    allowed_failures: _Failures | None = None
    """The failures that leave an optional slot as a gap. Left out: all three."""
    max_attempts: Positive = 30
    """Attempts in the execution's life, recaptures included."""
    tries: Positive = 3
    """Attempts in one launch."""
    active: Active | None = None
    settle: Milliseconds = 0
    """How long after the window its data is final. An earlier read is partial."""
    snapshot: Snapshot | None = None
    """For a provider that only knows "now"."""
    timeout: _Span = milliseconds("30m")
    """The deadline of one whole attempt."""
    budget: Budget | None = None
    """A cap on this slot's share of the execution's budget."""
    for_each: Annotated[list[_Key], Field(min_length=1)] | None = None
    """Makes one slot for each item, which the slot can use as {item}."""

    @property
    def cap(self) -> Usage:
        return self.budget.usage(_NO_CAP) if self.budget else _NO_CAP


class Recapture(Closed):
    every: _Span = milliseconds("15m")
    """The least time between two tries at one gap."""
    within: _Span = milliseconds("7d")
    """How long after an execution starts its gaps are tried."""
    corrections: _Span | None = None
    """For this long after an execution starts, complete slots are read again too."""


class Integration(Closed):
    results: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    """Named engine requests, run on each partition as it is integrated."""


class Declaration(Closed):
    description: str | None = None
    partitions: Partitioning | None = None
    """Left out, there is one partition, `all`."""
    schema_: dict[str, _FieldType] = Field(alias="schema", default_factory=dict)
    """Each field and its type. A final ? makes it nullable."""
    identity: _Names = Field(default_factory=list)
    """The fields that are unique within one slot. Left out, a generated `row_number` serves."""
    source_field: str = "source"
    """The field that holds each row's slot."""
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 32
    """How many slots of one partition are read at once."""
    budget: Budget = Field(default_factory=Budget)
    """For one partition's execution, recaptures included."""
    currency: Annotated[str, Field(pattern=r"^[A-Z]{3}$")] = "USD"
    """Of prices and cost units."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Merged into every slot."""
    slots: Annotated[dict[str, SlotDeclaration], Field(min_length=1)]
    schedule: Annotated[str, AfterValidator(_cron)] | None = None
    """When to capture the windows that have ended, as cron in the partitions' zone."""
    recapture: Recapture | None = None
    """Turns the recapture sensor on."""
    integration: Integration = Field(default_factory=Integration)
