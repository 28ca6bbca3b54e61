from datetime import date

import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.errors import UsageError
from tests.support.engine import ok

COLUMNS = {"region": ["east", "west", "east"], "units": [1, 2, 4], "price": [0.5, None, 2.25]}
REQUEST = {"group_by": "region", "metrics": [{"field": f, "aggregation": "sum"} for f in ("units", "price")]}


def test_every_kind_of_table_gives_the_same_answer_and_hash(tmp_path):
    arrow = pa.table(COLUMNS)
    pq.write_table(arrow, tmp_path / "t.parquet")
    tables = [
        arrow,
        arrow.set_column(0, "region", arrow["region"].dictionary_encode()),
        arrow.to_reader(1),
        pandas.DataFrame(COLUMNS, index=[7, 3, 5]),
        polars.DataFrame(COLUMNS),
        COLUMNS,
        tmp_path / "t.parquet",
    ]
    answers = [ok(Engine().connect(table, name="t").ask(REQUEST)) for table in tables]
    assert answers[0].rows == [["east", 5, 2.75], ["west", 2, None]]
    assert len({answer.computation_hash for answer in answers}) == 1


def test_a_file_is_named_by_its_stem_and_keeps_leading_zeros(tmp_path):
    (tmp_path / "sales.csv").write_text("code,units,day\n007,1,2026-01-05\n010,2,2026-01-06\n")
    engine = Engine().connect(str(tmp_path / "sales.csv"))
    request = {"source_name": "sales", "select": ["code", "units"]}
    assert ok(engine.ask(request | {"filter": {"column": "day", "op": "gt", "value": date(2026, 1, 5)}})).rows == [
        ["010", 2]
    ]


def test_a_named_pandas_index_is_a_field():
    engine = Engine().connect(pandas.DataFrame(COLUMNS).set_index("region"), name="t")
    assert ok(engine.ask(REQUEST)).total_rows == 2


def test_negative_zero_is_zero():
    engine = Engine().connect({"v": [-0.0, 0.0]}, name="t")
    assert ok(engine.ask({"group_by": "v", "aggregation": "count"})).model_dump_json().count("[[0.0,2]]") == 1


def test_connecting_again_replaces_the_table():
    engine = Engine().connect({"v": [1.5]}, name="t")
    assert ok(engine.ask({"metric": "v", "aggregation": "sum"})).rows == [[1.5]]
    engine.connect({"v": [1e30, 1e-30, -1e30]}, name="t")
    assert ok(engine.ask({"metric": "v", "aggregation": "sum"})).rows == [[1e-30]]


@pytest.mark.parametrize(
    ("data", "name", "says"),
    [
        (pa.table({"v": [1.0, float("nan")]}), "t", "Row 2 of 'v'"),
        (pa.table([[1], [2]], ["v", "v"]), "t", "different name"),
        (pandas.DataFrame({"v": [1, "a"]}), "t", "one type in each column"),
        (42, "t", "not a table"),
        (COLUMNS, None, "needs a name"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(data, name, says):
    with pytest.raises(UsageError, match=says):
        Engine().connect(data, name=name)
