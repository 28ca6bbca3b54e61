"""What a source can do to a total without any value being malformed."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.readers.absent_keys import AbsentKeys
from sqai_defs.readers.source import SlotSource
from sqai_defs.tables import content, limits
from sqai_defs.tables.documents import record_batch
from sqai_defs.tables.loading import load_table
from tests.support.reading import fails, read, request_for

SALES = {"item": "string", "amount": "decimal(14,3)?"}


@pytest.fixture
def sales(tmp_path):
    def run(text, name="t.csv", column=None, schema=SALES, day=None, **slot):
        if text is not None:
            (tmp_path / name.replace("{partition}", day or "").replace("{start:%Y-%m}", "2026-01")).write_text(text)
        slot = {"file": {"path": name}, "columns": {"amount": column} if column else {}, **slot}
        return read(slot, schema, directory=tmp_path, day=day)

    return run


def amounts(rows):
    return [row[1] for row in rows]


@pytest.mark.parametrize("amount", ["decimal(14,2)", "decimal(14,3)", "number"])
def test_points_in_a_semicolon_file_are_not_taken_for_fractions_unless_one_must_be(sales, amount):
    text, schema = "item;amount\na;2.500\nb;800\nc;1.230\n", SALES | {"amount": amount}
    with fails("schema_invalid", "row 1", "'2.500' is ambiguous", "`decimal`"):
        sales(text, schema=schema)
    assert amounts(sales(text, column={"decimal": ","}, schema=schema)) == [2500, 800, 1230]
    assert amounts(sales(text, column={"decimal": "."}, schema=schema))[0] == 2.5
    assert amounts(sales(text + "d;0.25\n", schema=schema))[0] == 2.5
    assert amounts(sales(text.replace(";", ","), schema=schema))[0] == 2.5


def test_such_points_are_not_proposed_as_fractions(tmp_path):
    (tmp_path / "t.csv").write_text("item;amount\na;2.500\nb;800\n")
    assert load_table(tmp_path / "t.csv")["amount"].to_pylist() == ["2.500", "800"]


@pytest.mark.parametrize(
    ("unit", "cells", "values"),
    [
        ("€", ["10,50 €", "€3", "-4,25\u00a0€", "7", ""], ["10.5", "3", "-4.25", "7", None]),
        ("$", ["$1,234.50", "-$2", "($3.10)", "$ -4"], ["1234.5", "-2", "-3.1", "-4"]),
        ("Fr.", ["Fr. 1'200.50"], ["1200.5"]),
    ],
)
def test_a_unit_comes_off_either_end(sales, unit, cells, values):
    text = "item|amount\n" + "".join(f"a|{cell}\n" for cell in cells)
    assert amounts(sales(text, column={"unit": unit})) == [value and Decimal(value) for value in values]
    with fails("schema_invalid", "`unit`"):
        sales(text)


@pytest.mark.parametrize("cell", ["1€2", "$5"])
def test_nothing_but_the_declared_unit_at_an_end_comes_off(sales, cell):
    with fails("schema_invalid", cell):
        sales(f"item,amount\na,{cell}\n", column={"unit": "€"})


@pytest.mark.parametrize("label", ["Total", "Summe", "GRAND TOTAL:", "Gesamtsumme", "Totale generale", "Sum"])
def test_a_row_of_totals_is_not_data(sales, label):
    text = f"item;amount\na;10,25\nb;20,25\n{label};30,50\n"
    with fails("schema_invalid", "row 3", label, "`skip_when`"):
        sales(text)
    assert len(sales(text, skip_when={"column": "item", "op": "eq", "value": label})) == 2
    assert len(sales(text.replace("30,50", "30,75"))) == 3
    assert len(sales(text.replace(label, "c"))) == 3


def test_a_total_is_of_its_own_file_and_of_all_its_batches(sales, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(limits, "MIB", 1000)
    (tmp_path / "1.csv").write_text("item,amount\na,7\n")
    (tmp_path / "2.csv").write_text("item,amount\n" + "a,2\n" * 30_000 + "Total,60000\n")
    with fails("schema_invalid", "2.csv, row 30001"):
        sales(None, "*.csv")


def test_a_renamed_column_is_read_under_any_of_its_names(sales, tmp_path):
    (tmp_path / "1.csv").write_text("item,Old Name\na,1\n")
    (tmp_path / "2.csv").write_text("item,old_name,new\na,99,2\n")
    rows = [{"item": "a", "old_name": 3}, {"item": "a", "new": None, "old_name": 99}, {"item": "a", "p": {"q": 4}}]
    (tmp_path / "3.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "4.jsonl").write_text('{"item": "a", "old_name": 5}\n' * 300)
    (tmp_path / "5.jsonl").write_text('{"item": "a", "new": 6}\n' * 300)
    pq.write_table(pa.table({"item": ["a"], "old_name": [7]}), tmp_path / "6.parquet")
    for column in (names := ["new", "old_name", "p.q"], {"from": names}):
        found = sales(None, "?.*", column)
        assert (amounts(found), found.partial) == ([1, 2, 3, None, 4, *[5] * 300, *[6] * 300, 7], [])
    with fails("schema_invalid", "no column 'newest'"):
        sales(None, "1.csv", ["newest", "new"])


def test_the_names_are_stored_as_they_were_written():
    written = {"file": {"path": "t.csv"}, "columns": {"a": "x", "b": ["y", "z"], "c": {"from": ["y", "z"]}}}
    assert SlotSource.model_validate(written).model_dump(mode="json", exclude_defaults=True) == written


@pytest.mark.parametrize(
    ("pages", "suspects"),
    [
        ([[{"amount": 1}, {"amount": None}] * 3, [{"rebate": 2}]], {"amount": "1"}),
        ([[{"rebate": 2}], [{"amount": 1}] * 5], {"amount": "0"}),
        ([[{"rebate": 2}], [{"rebate": 2}]], {"amount": "0"}),
        ([[{"amount": 1}, {}] * 3, [{}], []], {}),
    ],
)
def test_a_page_may_lack_only_a_key_that_is_not_usual(pages, suspects):
    source = SlotSource.model_validate({"http": {"url": "http://127.0.0.1/"}})
    keys = AbsentKeys(source, request_for(SALES).schema)
    for number, rows in enumerate(pages):
        keys.note(record_batch(rows, ["amount"], str(number), 0))
    assert keys.suspects() == suspects


@pytest.mark.parametrize(
    ("name", "days", "slot", "is_partial"),
    [
        ("{partition}.csv", ["04"], {}, True),
        ("{partition}.csv", ["06"], {}, True),
        ("{partition}.csv", ["04"], {"expect_rows": 0}, False),
        ("{partition}.csv", ["04", "06"], {}, False),
        ("{partition}.csv", ["04", "05"], {}, False),
        ("{partition}.csv", [], {}, False),
        ("all.csv", ["04"], {}, False),
        ("{start:%Y-%m}.csv", ["04"], {}, False),
    ],
)
def test_another_day_s_file_is_no_proof_of_an_empty_day(sales, name, days, slot, is_partial):
    text = "on\n" + "".join(f"2026-01-{day}\n" for day in days)
    found = sales(text, name, schema={"on": "date"}, day="2026-01-05", window="on", **slot)
    assert (len(found), bool(found.partial)) == (days.count("05"), is_partial)


@pytest.mark.parametrize("other", ["2.500-", "(2.500)", "\u22122.500", "2.500\u00a0", "1.234.567", "12."])
def test_no_other_spelling_of_a_doubtful_number_settles_the_point(sales, other):
    with fails("schema_invalid", "'1.234' is ambiguous"):
        sales(f"item;amount\na;1.234\nb;{other}\n")


@pytest.mark.parametrize(
    "rows",
    [
        ["Kyiv,2026,10", "Sumy,2026,31"],
        ["a,1,5", "b,2,5", "TotalEnergies,3,7"],
        ["a,1,5", "b,2,5", "total loss,3,7"],
        ["Total,1,0.01"],
        ["a,1,5", "Total,2,5"],
    ],
)
def test_rows_that_only_resemble_a_total_are_data(sales, rows):
    schema = {"item": "string", "n": "integer", "amount": "number"}
    assert len(sales("item,n,amount\n" + "\n".join(rows), schema=schema)) == len(rows)


def test_a_file_of_another_period_need_not_have_today_s_keys(sales, tmp_path):
    (tmp_path / "old.jsonl").write_text('{"on": "2025-01-01"}')
    (tmp_path / "new.jsonl").write_text('{"on": "2026-01-05", "amount": 1}')
    options = {"schema": {"on": "date", "amount": "integer?"}, "window": "on"}
    assert sales(None, "*.jsonl", day="2026-01-05", **options).partial == []
    assert sales(None, "*.jsonl", day="2025-01-01", **options).partial
    assert sales(
        None, "old.jsonl", day="2025-01-01", skip_when={"column": "amount", "op": "is_null"}, **options
    ).partial
