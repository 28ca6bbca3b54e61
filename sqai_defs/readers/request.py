"""What the host hands a reader for one attempt."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import INTEGER, Schema

ROW_NUMBER = "row_number"


def captured_schema(declared: Schema, identity: Sequence[str]) -> Schema:
    """The fields that are stored: those declared and, where there is no identity, `row_number`."""
    return declared if identity else {**declared, ROW_NUMBER: INTEGER}


class Meter(Protocol):
    """The attempt's budget and deadline. Its methods raise `SlotFailure`, which a reader lets through untouched."""

    def spend(self, *, requests: int = 0, bytes: int = 0, tokens: int = 0, cost_units: int = 0) -> None:
        """Charge before a request is made, and for each chunk before it is used. With no amounts it only checks."""

    def refund(self, *, tokens: int = 0, cost_units: int = 0) -> None:
        """Give back the part of an advance charge that the provider reports it didn't use."""

    def sleep(self, seconds: float) -> None:
        """Wait, but no longer than the attempt lasts."""

    def seconds_left(self) -> float:
        """Until the slot's timeout."""

    def interrupting(self, stop: Callable[[], object]) -> AbstractContextManager[None]:
        """While inside, another thread calls `stop` if the attempt ends early, to break a blocking call."""


@dataclass(frozen=True)
class ReadRequest:
    collection: str
    slot: str
    directory: Path
    """The project folder, where relative paths start."""
    schema: Schema
    """The declared fields, without a generated `row_number`. Empty only when `peek` is to propose them."""
    identity: Sequence[str]
    """Empty: the reader appends `row_number`, counting the kept rows from 1."""
    partition: str
    window: tuple[datetime, datetime] | None
    """Half-open, in the partitions' zone. None unless partitioned by time."""
    timezone: str
    """The partitions' zone, else UTC."""
    policy: Policy
    """Gives the allowed hosts, the trusted programs, and the fields whose values no message may quote."""
    item: str | None = None
    """The slot's `for_each` item, as written."""
