import csv
import gzip
import io
import json
import os
import random
import re
import time
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.peeking import peek
from sqai_defs.readers.s3 import S3Files
from sqai_defs.readers.source import S3Access, SlotSource
from sqai_defs.readers.templates import Templates
from sqai_defs.tables import content, delimited, flat_json, limits, parquet
from sqai_defs.tables.types import contract_of
from tests.support.outside import shared
from tests.support.reading import Meter, fails, read, request_for
from tests.support.s3 import S3

SCHEMA = {"id": "integer", "unit_price": "decimal(9,2)", "note": "string?"}
CLEAN = "id,unit_price,note\n1,2.50,é\n2,3,\n"
ROWS = [(1, Decimal("2.5"), "é"), (2, 3, None)]


@pytest.fixture
def read_file(tmp_path):
    def run(data, name="t.csv", schema=SCHEMA, slot=None, file=None, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read({"file": {"path": name, **(file or {})}, **(slot or {})}, schema, directory=tmp_path, **options)

    return run


def workbook(*rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About"])
    sheet = book.create_sheet("Data")
    for row in rows:
        sheet.append(row)
    book.save(saved)
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", CLEAN.encode("utf-8-sig")),
        ("t.csv", CLEAN.replace("\n", "\r\n").replace(",", "\t").encode("utf-16")),
        ("t.csv", CLEAN.replace("\n", "\r")),
        ("t.csv", 'Sales "Q1\n\nNote; Unit Price ;ID;x\né;2,50;1;\n;;;\n  \n;3;2;z'),
        ("t.csv", "id, unit_price, note\n1, 2.50, é\n2, 3, \n"),
        ("t.csv.gz", gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode())),
        ("t.json", '{"data": [{"id": 1, "unitPrice": 2.50, "note": "é"}, {"ID": "2", "unit_price": 3}]}'),
        ("t.jsonl", '{"id": 1, "unit_price": 2.5, "note": "é"}\r\r{"id": 2, "unit_price": "3"}'),
        (
            "t.xlsx",
            workbook([], [None, "Sales"], [None, "id", "Unit price", "note"], [None, 1, 2.5, "é"], [], [None, 2, "3"]),
        ),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read_file, name, data):
    assert read_file(data, name) == ROWS


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("t.csv", CLEAN + "\n1.5,1,\n", ["t.csv, row 3 (line 5), column 'id': '1.5'"]),
        ("t.csv", CLEAN + "3,1.005,\n", ["row 3", "'unit_price'", "1.005"]),
        ("t.csv", CLEAN + "3,1\n", ["row 3 (line 4)", "2 cells"]),
        ("t.csv", CLEAN + ",1,\n", ["row 3", "null"]),
        ("t.csv", CLEAN + '3,1,"open\n4,1,x\n', ["line 4", "quote"]),
        ("t.csv", CLEAN + '3,1,"open\n4,1,"x"\n', ["line 4", "quote"]),
        ("t.csv", "id,price,note\n", ["no column 'unit_price'", "Did you mean 'price'"]),
        ("t.csv", CLEAN.encode("cp1252"), ["line 2", "`encoding`"]),
        ("t.csv", "", ["empty"]),
        ("t.csv", "0,1,x\n" + CLEAN, ["line 1", "above the header"]),
        ("t.csv", "x;2,5;;a\nid;unit_price;note;more\n", ["line 1", "above the header"]),
        ("t.xlsx", workbook([1, 2, "a"], list(SCHEMA), [2, 3]), ["line 1", "above the header"]),
        ("t.json", '{"error": "quota", "data": []}', ["`rows`"]),
        ("t.json", '[\n{"id": NaN}]', ["line 2", "NaN"]),
        ("t.json", "[[1, 2]]", ["not an object"]),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-8], ["cut short"]),
        ("t.jsonl", '{"id": 1, "unit_price": 1}\n{"id": 2', ["line 2"]),
        ("t.json", '[{"id": 1}]', ["'unit_price'", "missing"]),
        ("t.parquet", "PAR1", ["Parquet"]),
        ("t.xlsx", workbook(list(SCHEMA), [1, 2, "#DIV/0!"]), ["line 2", "#DIV/0!"]),
        ("t.xlsx", workbook(list(SCHEMA), [1, 2, "=A1"]), ["never calculated"]),
    ],
    ids=range(21),
)
def test_bad_input_names_its_place_and_cause(read_file, name, data, words):
    with fails("schema_invalid", *words):
        read_file(data, name)


@pytest.mark.parametrize("seed", range(12))
def test_any_block_boundary_gives_what_the_csv_module_wrote(read_file, monkeypatch, seed):
    monkeypatch.setattr(content, "BLOCK_BYTES", 7 + seed)
    monkeypatch.setattr(limits, "MIB", 1)
    monkeypatch.setattr(delimited, "_COLUMN_BYTES", 1)
    choose = random.Random(seed).choices
    rows = [(row, "".join(choose('a,"\r\né ', k=row % 6))) for row in range(40)]
    csv.writer(text := io.StringIO()).writerows([("id", "text"), *rows])
    assert read_file(text.getvalue() + '40,5" nail', schema={"id": "integer", "text": "string"}) == [
        *rows,
        (40, '5" nail'),
    ]


def test_large_cells_pass_and_the_limits_hold(read_file):
    assert read_file(f"a\n{'x' * 100_000}\n", schema={"a": "string"}) == [("x" * 100_000,)]
    with fails("limit_exceeded", "16 MiB"):
        read_file(f"a\n{'x' * (limits.CELL_BYTES + 1)}\n", schema={"a": "string"})
    with fails("limit_exceeded", "100 levels"):
        read_file("[" * 1_000_000, "t.json")


def test_a_hidden_value_is_not_quoted(read_file):
    with fails("schema_invalid", "policy hides") as caught:
        read_file(CLEAN + "3,private,\n", allowed_fields={"c": ["id"]})
    assert "private" not in caught.value.message


def test_skip_when_drops_totals_even_short_ones(read_file):
    skip = {"skip_when": {"column": "id", "op": "eq", "value": "Total"}}
    assert read_file(CLEAN + "Total,5.50,\nTotal,5.50\n", slot=skip) == ROWS
    with fails("schema_invalid", "oops"):
        read_file(CLEAN + "oops,1,\n", slot={"skip_when": {"column": "id", "op": "is_null"}})


def test_markers_and_expectations(read_file):
    rows = read_file(
        CLEAN, slot={"unavailable_when": {"column": "unit_price", "op": "gt", "value": 2.505}, "expect_rows": 2}
    )
    assert rows == ROWS[:1]
    assert rows.partial == ["unavailable_when: 1 of 2 rows had no data", "expect_rows: 1 of 2 rows"]
    with fails("provider_unavailable") as caught:
        read_file(CLEAN, slot={"unavailable_when": {"column": "id", "op": "in", "values": [1, 2]}})
    assert caught.value.definite


@pytest.mark.parametrize(("day", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_window_holds_a_short_or_long_day(read_file, day, hours):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC)
    data = "at\n" + "".join(f"{(start + timedelta(hours=hour)).isoformat()}\n" for hour in range(-30, 50))
    options = {"slot": {"window": "at"}, "day": day, "zone": "Europe/Rome"}
    assert len(read_file(data, schema={"at": "timestamp"}, **options)) == hours
    assert read_file(f"at\n{day}\n2026-03-30\n", schema={"at": "date"}, **options) == [(date.fromisoformat(day),)]


def test_the_machines_zone_changes_nothing(read_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        rows = read_file("at\n2021-08-06T13:18Z\n6 Aug 2021 13:18\n", schema={"at": "timestamp"})
    time.tzset()
    assert rows == [(datetime(2021, 8, 6, 13, 18, tzinfo=UTC),)] * 2


def test_a_duplicate_identity_is_found_among_spilled_keys(read_file):
    data = "a,b\n" + "".join(f"key-number-{row // 2},{row % 2}\n" for row in range(150_000))
    options = {"schema": {"a": "string", "b": "integer"}, "identity": ["a", "b"]}
    assert len(read_file(data, **options)) == 150_000
    with fails("duplicate_identity", "row 150001", "row 4:", "'key-number-1'"):
        read_file(data + "key-number-1,1\n", **options)


def test_globs(tmp_path):
    for age, name in enumerate(["b.csv", "a.csv", "~$a.csv", "deep/c.csv"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"id\n{age}\n")
        os.utime(tmp_path / name, (age, age))

    def ids(file, **slot):
        return read({"file": file, **slot}, {"id": "integer"}, directory=tmp_path)

    assert ids({"path": f"{tmp_path}/**/*.csv"}) == [(1,), (0,), (3,)]
    assert ids({"path": "*.csv", "pick": "latest"}) == [(1,)]
    assert ids({"path": "*.csv"}, expect_files=3).partial == ["expect_files: 2 of 3 files"]
    with fails("source_missing"):
        ids({"path": "*.tsv"})
    with fails("provider_unavailable"):
        ids({"path": "late.csv"}, missing="unavailable")


def test_peek_proposes_a_schema(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    result = peek(SlotSource(file={"path": "t.csv"}), request_for({}, directory=tmp_path), Meter(), 1)
    assert result.proposed == {"id": "integer", "unit_price": "decimal(18,2)", "note": "string?"}
    assert result.rows.num_rows == 1


def test_csv_spectrum():
    for path in shared("data/formats/csv-spectrum").glob("*.csv"):
        expected = json.loads(path.with_suffix(".json").read_text())
        rows = read({"file": {"path": str(path)}}, dict.fromkeys(expected[0], "string"))
        assert rows == [tuple(row.values()) for row in expected], path


def test_parquet_testing():
    for path in shared("data/formats/parquet").glob("*.parquet"):
        table = pq.read_table(path)
        schema = {field.name: str(contract_of(field.type).or_null()) for field in table.schema}
        rows = read({"file": {"path": str(path), "null_values": ["NaN"]}}, schema)
        assert len(rows) == table.num_rows
        for name, values in zip(schema, zip(*rows, strict=True), strict=True):
            if schema[name].startswith(("integer", "decimal", "number", "boolean")):
                assert list(values) == [value if value == value else None for value in table[name].to_pylist()], path


def test_s3_finds_1001_objects_and_tells_an_outage(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with S3() as server:
        bucket, files = server.create_bucket(), server.filesystem()
        for number in range(1001):
            with files.open_output_stream(f"{bucket}/in/{number:04}.csv") as stream:
                stream.write(b"id\n%d\n" % number)
        access = {key: getattr(server, key) for key in ("endpoint", "region", "access_key", "secret_key")}
        attempt = Attempt(None, request := request_for({}), Meter(600), Templates(request))
        found = S3Files(S3Access(**access), attempt).find("", f"s3://{bucket}/in/*.csv")
        assert sorted(found) == [f"s3://{bucket}/in/{number:04}.csv" for number in range(1001)]
        # The last of these is on the listing's second page.
        rows = read({"file": {"path": f"s3://{bucket}/in/*00.csv", "s3": access}}, {"id": "integer"}, meter=Meter(600))
        assert rows == [(number,) for number in range(0, 1001, 100)]
        with fails("source_missing"):
            read({"file": {"path": f"s3://{bucket}/late.csv", "s3": access}}, {"id": "integer"})
    with fails("provider_unavailable"):
        read({"file": {"path": f"s3://{bucket}/in/0000.csv", "s3": access}}, {"id": "integer"})


@pytest.mark.parametrize(
    ("rows", "column", "is_partial"),
    [
        ([{"id": 1, "total": 5}], {}, True),
        ([{"id": 1, "total": 5}], {"sparse": True}, False),
        ([{"id": 1}, {"id": 2, "Amount": 5}], {}, False),
        ([{"id": 1, "amount": None}], {}, False),
        ([{"id": 1, "price": {"gross": 5}}], {"from": "price.amount"}, True),
        ([{"id": 1, "price": None}], {"from": "price.amount"}, False),
    ],
)
def test_a_number_whose_key_no_row_has_makes_the_result_partial(read_file, rows, column, is_partial):
    options = {"schema": {"id": "integer", "amount": "integer?", "note": "string?"}}
    options["slot"] = {"columns": {"amount": column}}
    for name, data in (("t.json", json.dumps(rows)), ("t.jsonl", "\n".join(map(json.dumps, rows)))):
        assert ["amount'" in reason for reason in read_file(data, name, **options).partial] == [True] * is_partial


def test_a_glob_reads_a_linked_file_once_and_passes_over_no_folder_of_rows(tmp_path):
    (tmp_path / "2026").mkdir()
    (tmp_path / "2026/a.csv").write_text("id\n1\n")
    (tmp_path / "latest").symlink_to("2026")
    slot = {"file": {"path": "*/*.csv"}}
    assert read(slot, {"id": "integer"}, directory=tmp_path) == [(1,)]
    (tmp_path / "2026/b.csv").mkdir()
    with fails("configuration", "b.csv is not a file"):
        read(slot, {"id": "integer"}, directory=tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"row_group_size": 700},
        {"store_schema": False, "dictionary_pagesize_limit": 500, "write_batch_size": 50},
        {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_parquet_text_reads_the_same_in_any_encoding_and_slicing(read_file, monkeypatch, options):
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 10_000)
    texts = [None if row % 7 == 0 else "é" * 300 + str(row % 40) for row in range(2000)]
    columns = {
        "text": pa.array(texts, pa.large_string()),
        "coded": pa.array(texts).dictionary_encode(),
        "in.side": pa.array(texts, pa.binary()),
        "nest": [{"deep": text} for text in texts],
        "map": pa.array([{"k": text} for text in texts], pa.map_(pa.string(), pa.string())),
        "doc": pa.array([json.dumps({"k": text}) for text in texts], pa.json_()),
    }
    pq.write_table(pa.table(columns), saved := io.BytesIO(), **options)
    schema = dict.fromkeys(["text", "coded", "inside", "deep"], "string?") | {"map": "json", "doc": "json"}
    rows = read_file(saved.getvalue(), "t.parquet", schema, {"columns": {"deep": "nest.deep"}})
    assert [(*row[:4], json.loads(row[4]), json.loads(row[5])) for row in rows] == [
        (text, text, text, text, {"k": text}, {"k": text}) for text in texts
    ]


def test_an_error_cell_is_found_under_a_namespace_prefix(read_file):
    with (
        zipfile.ZipFile(io.BytesIO(workbook(list(SCHEMA), [1, 2, "#REF!"]))) as plain,
        zipfile.ZipFile(saved := io.BytesIO(), "w") as prefixed,
    ):
        for name in plain.namelist():
            xml = plain.read(name)
            if "worksheets/" in name:
                xml = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
            prefixed.writestr(name, xml)
    with fails("schema_invalid", "#REF!"):
        read_file(saved.getvalue(), "t.xlsx")


@pytest.mark.parametrize("type_", ["integer?", "number?", "decimal(9,2)?"])
def test_a_number_that_means_null_does_so_in_any_spelling(read_file, type_):
    rows = read_file("a\n-999\n-999.0\n5\n", schema={"a": type_}, file={"null_values": [-999, "0.001"]})
    assert rows == [(None,), (None,), (5,)]


JSON_VALUES = [
    ["1", "-7", "9007199254740993", "null"],
    ["1.50", "2", "-0.0", "null"],
    ["1e3", "-0", "0.0000001"],
    ["18446744073709551616", "1"],
    ['"1,5"', '""', '"NA"', "null"],
    ['"é"', '"null"', '"[1]"', '" "'],
    ['"\\u00e9\\""', '"2026-01-05"'],
    ['"2026-01-05T10:00:00Z"', "null"],
    ["true", "false", "null"],
    ['{"b": 1.0}', '"1"', "1"],
    ["null"],
]


@pytest.mark.parametrize("type_", ["string?", "string", "integer?", "decimal(30,2)?", "number?", "timestamp?", "json?"])
@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_json_read_by_column_is_what_it_is_by_row(read_file, monkeypatch, name, type_):
    def outcome(data, fewest):
        monkeypatch.setattr(flat_json, "_FEWEST_LINES", fewest)
        monkeypatch.setattr(flat_json, "_FEWEST_BYTES", fewest)
        try:
            return read_file(data, name, {"a": type_}, file={"null_values": ["NA"]})
        except SlotFailure as failure:
            return failure.message

    for values in JSON_VALUES:
        rows = [f'{{"other": [1], "a":  {value} }}' for value in values]
        data = "\n".join(rows) + "\n" if name == "t.jsonl" else f"[{','.join(rows)}]"
        assert outcome(data, 1) == outcome(data, 10**9), data


def test_only_a_file_that_shows_it_has_no_rows_is_complete(read_file):
    assert "empty file" in read_file("", "t.jsonl").partial[0]
    assert not read_file("", "t.jsonl", slot={"expect_rows": 0}).partial
    pq.write_table(pa.table({name: pa.nulls(0, pa.string()) for name in SCHEMA}), saved := io.BytesIO())
    empties = {"csv": ",".join(SCHEMA), "json": "[]", "xlsx": workbook(list(SCHEMA)), "parquet": saved.getvalue()}
    for extension, data in empties.items():
        assert (rows := read_file(data, f"t.{extension}")) == [] and not rows.partial


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('a, b, c\n1, x,"y, z"\n2, w, v\n', [("1", "x", "y, z"), ("2", "w", "v")]),
        ('"a", "b", "c"\r\n"1", "x, ""y""", ""\r\n', [("1", 'x, "y"', "")]),
        (
            'a, b, c\n1, "5 inch, x\n2, "big" one,"k, ""l"", m"\n',
            [("1", '"5 inch', "x"), ("2", '"big" one', 'k, "l", m')],
        ),
        ('a, b, c\n1, "x" , "y" \n', [("1", "x", "y")]),
        ('a,b,c\n1, x, "y"\n', [("1", " x", ' "y"')]),
        ("a, b, c\n1,x,y\n2, w,v\n", [("1", "x", "y"), ("2", " w", "v")]),
    ],
)
def test_a_space_belongs_to_the_delimiter_where_the_header_and_first_row_have_it(read_file, text, rows):
    assert read_file(text, "t.csv", schema=dict.fromkeys("abc", "string")) == rows
