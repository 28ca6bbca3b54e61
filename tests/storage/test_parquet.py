import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from sqai_defs.storage.parquet import ParquetDraft, read_batches

EXTREMES = {
    pa.int64(): [-(2**63), 2**63 - 1, 0, -1, None],
    pa.decimal128(9, 2): [Decimal("-9999999.99"), Decimal("9999999.99"), None],
    pa.decimal128(18, 0): [1 - 10**18, 10**18 - 1, 0],
    pa.decimal128(38, 0): [1 - 10**38, 10**38 - 1, None],
    pa.date32(): [-719_162, 2_932_896, None],
    pa.timestamp("us", "UTC"): [-62_135_596_800_000_000, 253_402_300_799_999_999, None],
    pa.string(): ["", "é", None],
}


@pytest.mark.parametrize("kind", EXTREMES, ids=str)
def test_the_widest_steps_between_values_come_back_in_arrow_and_in_duckdb(tmp_path, kind):
    table = pa.table({"value": pa.array(random.Random(1).choices(EXTREMES[kind], k=150_000), kind)})
    draft = ParquetDraft(tmp_path / "rows.parquet", table.schema)
    for batch in table.to_batches(40_000):
        draft.write(batch)
    draft.finish()
    assert pa.Table.from_batches(read_batches(str(draft.path))).equals(table)
    with duckdb.connect() as connection:
        assert pa.table(connection.read_parquet(str(draft.path))).cast(table.schema).equals(table)
