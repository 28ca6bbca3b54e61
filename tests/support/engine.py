"""Collections and tables for the engine's tests, with no ledger behind them."""

import hashlib
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.dataset import Dataset, DatasetPartition, Part, Shape, SlotCoverage
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.values import parse_type
from sqai_defs.tables.types import arrow_schema

HASHES = ("contract_hash", "plan_hash", "input_hash", "invocation_hash", "computation_hash")


def schema_of(types):
    return {name: parse_type(text) for name, text in types.items()}


def table_of(types, rows):
    schema = arrow_schema(schema_of(types))
    return pa.Table.from_pylist([dict(zip(types, row, strict=True)) for row in rows], schema)


def connected(types, rows, name="t", **options):
    return Engine(**options).connect(table_of(types, rows), name=name)


class Partial(list):
    """A slot's rows, which are only some of them."""


class Published:
    """One collection, `orders`. Each `publish` makes a new version of it."""

    def __init__(self, folder, types, slots):
        self.folder, self.types = folder, types
        self._shape = Shape("orders", schema_of(types), "source", [], slots)
        self._versions = []
        self.paths = {}

    def publish(self, days, captured_as=None):
        """For each day, None if it isn't integrated, or each slot's rows, or the reason that it has none."""
        partitions = [self.partition(day, slots, (captured_as or {}).get(day)) for day, slots in days.items()]
        return self.publish_partitions(partitions)

    def publish_partitions(self, partitions):
        self._versions.append(Dataset(self._shape, partitions, str(len(self._versions))))
        return self

    def partition(self, day, slots, types=None):
        types = types or self.types
        start = datetime.fromisoformat(day).replace(tzinfo=UTC)
        window = (start, start + timedelta(days=1))
        if slots is None:
            return DatasetPartition(day, [SlotCoverage(slot, "not_integrated") for slot in self._shape.slots], window)
        coverage, parts = [], []
        for slot, rows in slots.items():
            if isinstance(rows, str):
                coverage.append(SlotCoverage(slot, "unavailable", rows))
                continue
            completeness = "partial" if isinstance(rows, Partial) else "complete"
            coverage.append(SlotCoverage(slot, "available", None, completeness, len(rows)))
            identity = hashlib.sha256(repr((types, list(rows))).encode()).hexdigest()
            self.paths[identity] = str(self.folder / f"{identity}.parquet")
            pq.write_table(table_of(types, rows), self.paths[identity])
            parts.append(Part(slot, identity, identity, len(rows)))
        return DatasetPartition(day, coverage, window, f"binding of {day}", day, False, schema_of(types), parts)

    def names(self):
        return ["orders"]

    def shape(self, name):
        return self._shape

    def dataset(self, name, pin=None):
        for dataset in reversed(self._versions):
            if pin in (None, dataset.pin):
                return dataset
        raise SqaiError("unknown_pin", "There is no such version.")

    def locate(self, parts):
        return [self.paths[part.file] for part in parts]


class Shelf(dict):
    put = dict.__setitem__


def ok(reply):
    assert reply.status == "ok", reply
    return reply


def refused(reply, code):
    assert getattr(reply, "code", None) == code, reply
    return reply


def where(column, op, value=None):
    return {"column": column, "op": op, "values" if op in ("in", "not_in") else "value": value}


def npv(rate=0.1, **binding):
    return {
        "module": "finance",
        "function": "npv",
        "args": [rate],
        "bindings": [{"parameter": "cash_flows", **binding}],
    }
