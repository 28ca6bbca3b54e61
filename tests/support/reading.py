"""Reading one slot with no host around it."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import parse_type
from sqai_defs.readers.reading import SlotRead
from sqai_defs.readers.request import ReadRequest
from sqai_defs.readers.source import SlotSource


class Meter:
    def __init__(self, timeout=60, **budget):
        self.used, self._budget, self._deadline = Counter(), budget, time.monotonic() + timeout

    def spend(self, **amounts):
        if self.seconds_left() <= 0:
            raise SlotFailure(FailureClass.TRANSPORT_TIMEOUT, "Timed out.")
        if any(self.used[name] + amount > self._budget.get(name, 2**62) for name, amount in amounts.items()):
            raise SlotFailure(FailureClass.BUDGET_EXHAUSTED, "The budget is spent.")
        self.used.update(amounts)

    def refund(self, **amounts):
        self.used.subtract(amounts)

    def sleep(self, seconds):
        time.sleep(max(min(seconds, self.seconds_left()), 0))

    def seconds_left(self):
        return self._deadline - time.monotonic()

    @contextmanager
    def interrupting(self, stop):
        timer = threading.Timer(self.seconds_left(), stop)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def request_for(schema, *, directory=".", identity=(), day=None, zone="UTC", item=None, **policy):
    start = day and datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone))
    window = start and (start, start + timedelta(days=1))
    fields = {name: parse_type(text) for name, text in schema.items()}
    return ReadRequest("c", "s", Path(directory), fields, identity, day or "all", window, zone, Policy(**policy), item)


class Rows(list):
    """Tuples of the declared fields, with the read's `partial`."""


def read(slot, schema, *, meter=None, **options):
    slot_read = SlotRead(SlotSource.model_validate(slot), request_for(schema, **options), meter or Meter())
    table = pa.Table.from_batches(slot_read, slot_read.schema)
    table.validate(full=True)
    rows = Rows(zip(*(table[name].to_pylist() for name in schema), strict=True))
    rows.partial = slot_read.partial
    return rows


@contextmanager
def fails(code, *words):
    with pytest.raises(SlotFailure) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    assert caught.value.__context__ is None and caught.value.__cause__ is None
    for word in words:
        assert word in caught.value.message
