import hashlib
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from sqai_defs.protocol.cid import cid
from sqai_defs.protocol.values import parse_type, schema_cid
from sqai_defs.tables.digest import PayloadDigest
from sqai_defs.tables.types import arrow_schema

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
COLUMNS = {
    "string?": (["é", None, "", "abc"], str.encode),
    "integer?": ([256, None, -1, 2**63 - 1], lambda v: struct.pack("<q", v)),
    "number?": ([0.1, 2.0, None, -3.5], lambda v: struct.pack("<d", v)),
    "boolean?": ([True, False, None, True], lambda v: bytes([v])),
    "date?": ([None, date(1969, 1, 2), date(2026, 1, 1), None], lambda v: struct.pack("<i", (v - EPOCH.date()).days)),
    "timestamp?": ([EPOCH.replace(2026), None, None, EPOCH], lambda v: struct.pack("<q", int(v.timestamp()) * 10**6)),
    "decimal(9,2)?": ([Decimal("-1.25"), None, 0, 7], lambda v: int(v * 100).to_bytes(16, "little", signed=True)),
}
SCHEMA = {name: parse_type(name) for name in COLUMNS}


def by_the_recipe():
    fields = {}
    for name, (values, encode) in COLUMNS.items():
        encoded = [encode(value) for value in values if value is not None]
        nulls = b"".join(struct.pack("<q", row) for row, value in enumerate(values) if value is None)
        lengths = b"".join(struct.pack("<i", len(value)) for value in encoded if name == "string?")
        streams = (hashlib.sha256(stream).digest() for stream in (nulls, lengths, b"".join(encoded)))
        fields[name] = hashlib.sha256(b"".join(streams)).hexdigest()
    return cid({"recipe": "sqai-payload/1", "schema_cid": schema_cid(SCHEMA), "rows": 4, "fields": fields})


@pytest.mark.parametrize("size", [1, 3, 4])
def test_identity_follows_the_recipe_under_any_chunking_encoding_and_order(size):
    table = pa.table({name: values for name, (values, _) in COLUMNS.items()}, arrow_schema(SCHEMA))
    table = table.set_column(0, "string?", table[0].dictionary_encode())
    digest = PayloadDigest(dict(reversed(SCHEMA.items())))
    for batch in table.to_batches(size):
        digest.update(batch)
    assert digest.identity() == by_the_recipe()
