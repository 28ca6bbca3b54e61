"""Payload identity: a SHA-256 over logical column values, however they are chunked, encoded or stored.

docs/sources.md gives the recipe. Changing it strands every stored payload, so a change needs a new `RECIPE`.
"""

import hashlib

import numpy as np
import pyarrow as pa

from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.values import Schema, ValueContract, schema_cid
from sqai_defs.tables.arrays import text_parts, true_in, values_of
from sqai_defs.tables.types import arrow_type

RECIPE = "sqai-payload/1"


class _FieldDigest:
    """Three separate streams, so that no boundary between batches shows in any of them."""

    def __init__(self, contract: ValueContract) -> None:
        self._type = arrow_type(contract)
        self._nulls, self._lengths, self._values = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()

    def update(self, array: pa.Array, first_row: int) -> None:
        if array.type != self._type:
            array = array.cast(self._type)
        if array.null_count:
            self._nulls.update((np.flatnonzero(true_in(array.is_null())) + first_row).astype("<i8").data)
            array = array.drop_null()
        if pa.types.is_string(self._type):
            lengths, data = text_parts(array)
            self._lengths.update(lengths.data)
            self._values.update(data.data)
        elif pa.types.is_boolean(self._type):
            self._values.update(true_in(array).data)
        else:
            self._values.update(values_of(array, f"V{self._type.byte_width}").view(np.uint8).data)

    def hexdigest(self) -> str:
        return hashlib.sha256(self._nulls.digest() + self._lengths.digest() + self._values.digest()).hexdigest()


class PayloadDigest:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._fields = {name: _FieldDigest(contract) for name, contract in schema.items()}
        self.rows = 0

    def update(self, batch: pa.RecordBatch) -> None:
        for name, field in self._fields.items():
            field.update(batch.column(name), self.rows)
        self.rows += batch.num_rows

    def identity(self) -> str:
        fields = {name: field.hexdigest() for name, field in self._fields.items()}
        return cid({"recipe": RECIPE, "schema_cid": schema_cid(self._schema), "rows": self.rows, "fields": fields})
