import itertools
import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from sqai_defs.protocol.values import parse_type
from sqai_defs.tables.conversion import BadValue, Converter
from sqai_defs.tables.loading import load_table
from sqai_defs.tables.spelling import Spelling

ROME = {"zone": "Europe/Rome"}


def convert(type_, values, **spelling):
    return Converter(parse_type(type_), Spelling(**spelling), "cells").convert(values).to_pylist()


@pytest.mark.parametrize(
    ("type_", "value", "spelling", "expected"),
    [
        ("integer", "9007199254740993", {}, 9007199254740993),
        ("integer", 9007199254740993, {}, 9007199254740993),
        ("integer", "12.0", {}, 12),
        ("integer", " +1,234,567 ", {}, 1234567),
        ("integer", "1.234", {"decimal": ","}, 1234),
        ("decimal(20,10)", "1884518522.1684267241", {}, Decimal("1884518522.1684267241")),
        ("decimal(9,2)", "12,5", {}, Decimal("12.5")),
        ("decimal(9,2)", "(1.234,50)", {}, Decimal("-1234.5")),
        ("decimal(9,2)", "1,234", {"thousands": ","}, 1234),
        ("decimal(9,2)", Decimal("1.5"), {"decimal": ","}, Decimal("1.5")),
        ("decimal(9,2)", 0.1, {}, Decimal("0.1")),
        ("number", "NaN", {"null_values": ("NaN",)}, None),
        ("number", float("nan"), {"null_values": ("NaN",)}, None),
        ("number", "1 234,5", {}, 1234.5),
        ("string", "001", {}, "001"),
        ("string?", "NA", {}, "NA"),
        ("boolean", "Yes", {}, True),
        ("boolean", 0, {}, False),
        ("date", "25/12/2026", {}, date(2026, 12, 25)),
        ("date", "Mar 4, 2026", {}, date(2026, 3, 4)),
        ("date", "03/04/2026", {"format": "%m/%d/%Y"}, date(2026, 3, 4)),
        ("date", datetime(2026, 3, 4), {"format": "%m/%d/%Y"}, date(2026, 3, 4)),
        ("timestamp", "2021-08-06T13:18Z", ROME, datetime(2021, 8, 6, 13, 18, tzinfo=UTC)),
        ("timestamp", "2050-07-01 12:00", ROME, datetime(2050, 7, 1, 10, tzinfo=UTC)),
        (
            "timestamp",
            "29.03.2026 03:30",
            ROME | {"format": "%d.%m.%Y %H:%M"},
            datetime(2026, 3, 29, 1, 30, tzinfo=UTC),
        ),
        ("timestamp", "1/13/2026 12:05 AM", {}, datetime(2026, 1, 13, 0, 5, tzinfo=UTC)),
        ("timestamp", 86_400_000, {"format": "epoch_ms"}, datetime(1970, 1, 2, tzinfo=UTC)),
        ("json", '{"b": 1.50, "a": 1884518522.1684267241}', {}, '{"a":1884518522.1684267241,"b":1.5}'),
    ],
)
def test_a_spelling_with_one_meaning_is_read_exactly(type_, value, spelling, expected):
    assert convert(type_, [value, None], **spelling) == [expected, None]


@pytest.mark.parametrize(
    ("type_", "value", "words"),
    [
        ("integer", "1.5", "decimal places"),
        ("integer", "0x10", "not a number"),
        ("integer", "1.000", "`decimal`"),
        ("integer", "1.23457E+11", "spreadsheet"),
        ("integer", 2**63, "too large"),
        ("integer", float(2**53), "float"),
        ("decimal(10,2)", "1.005", "decimal places"),
        ("decimal(10,2)", str(2**128 + 1), "too large"),
        ("decimal(10,2)", "0." + "0" * 50 + "1", "decimal places"),
        ("number", "1,234", "`decimal`"),
        ("number", "NaN", "`null_values`"),
        ("number", "1e400", "range"),
        ("date", "03/04/2026", "`format`"),
        ("date", "2026-02-30", "real date"),
        ("date", "2026-02-03T10:00", "time of day"),
        ("timestamp", "2026-10-25 02:30", "twice"),
        ("timestamp", "2026-03-29 02:30", "doesn't occur"),
        ("timestamp", "2026-01-01T00:00:00.1234567Z", "microseconds"),
        ("string(2)", "abc", "bounds"),
        ("string", b"\xff", "UTF-8"),
        ("json", "[" * 101 + "]" * 101, "limit"),
    ],
)
def test_any_other_is_refused_with_its_position_and_cause(type_, value, words):
    with pytest.raises(BadValue) as caught:
        convert(type_, [None, value], **ROME)
    assert caught.value.index == 1 and words in str(caught.value.reason)


def test_a_point_beside_decimal_commas_may_group_thousands():
    with pytest.raises(BadValue):
        convert("number", ["12,5", "1.234"])


PIECES = {
    "numeric": ["1", "0", "9" * 18, "234", "50", "000", ".", ".", ",", "-", "+", "e", "x", " "],
    "temporal": ["2026-03-29", "2026-10-25", "0000-01-01", "T02:30", " 14", ":05", ":60", ".5", "Z", "+01", "-0230"],
}


@pytest.mark.parametrize("spelling", [ROME, {"decimal": ","}, {"decimal": "."}])
@pytest.mark.parametrize("type_", ["integer", "decimal(10,2)", "decimal(38,20)", "number", "date", "timestamp"])
def test_the_shortcuts_agree_with_reading_value_by_value(type_, spelling):
    def outcome(text):
        try:
            return convert(type_, [text], **spelling)
        except BadValue:
            return "refused"

    pieces, seeded = PIECES["temporal" if type_ in ("date", "timestamp") else "numeric"], random.Random(0)
    for _ in range(400):
        text = seeded.choice(pieces[:3] + pieces[8:9]) + "".join(seeded.choices(pieces, k=seeded.randrange(4)))
        # No shortcut takes a padded value.
        assert outcome(text) == outcome(f"\t{text}"), text


@pytest.mark.parametrize(
    "format",
    [
        "%b %d, %Y %I:%M:%S %p",
        "%d %b %Y %I:%M",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %H:%M %p",
        "%Y%m%d%H%M",
        "%Y-%m-%d %H:%M%z",
    ],
)
def test_formats_read_at_once_agree_with_reading_value_by_value(format):
    def outcome(text, **spelling):
        try:
            return convert("timestamp", [text], **spelling, **ROME)
        except BadValue:
            return "refused"

    numbers = ["0", "00", "1", "02", "3", "10", "12", "13", "24", "29", "31", "59", "60"]
    choices = {"Y": ["2024", "2026"], "y": ["00", "68", "69"], "b": ["Feb", "MAR", "oct", "Foo"], "p": ["AM", "pm"]}
    choices["z"] = ["+0000", "-02:30", "+1400"]
    seeded, read = random.Random(0), 0
    for _ in range(600):
        text = re.sub("%(.)", lambda found: seeded.choice(choices.get(found[1], numbers)), format)
        for spelling in ({"format": format}, {}):
            assert outcome(text, **spelling) == outcome(f"\t{text}", **spelling), text
        read += outcome(text, format=format) != "refused"
    assert read > 20


def test_negative_zero_is_zero():
    assert repr(convert("number", ["-0.0", -0.0]) + convert("number", pa.array([-0.0]))) == "[0.0, 0.0, 0.0]"


def test_a_file_without_a_schema_keeps_every_value(tmp_path):
    (tmp_path / "t.csv").write_text("Sales\n\ncode;big;price;day;odd\n001;18446744073709551615;1,5;2026-01-02;1,234\n")
    (tmp_path / "t.json").write_text('[{"a": "1", "b": {"c": 1}, "d": 0.123456, "e": true}, {"a": null}]')
    assert load_table(tmp_path / "t.csv").to_pylist() == [
        {"code": "001", "big": 2**64 - 1, "price": Decimal("1.5"), "day": date(2026, 1, 2), "odd": "1,234"}
    ]
    assert load_table(tmp_path / "t.json").to_pylist()[0] == {"a": "1", "b": '{"c":1}', "d": 0.123456, "e": True}


@pytest.mark.parametrize("type_", ["integer", "decimal(10,0)", "decimal(14,3)", "number"])
def test_the_shortcuts_agree_on_any_two_grouped_numbers(type_, monkeypatch):
    numbers = [
        "1.000",
        "1,000",
        "12",
        "1.234,5",
        "1,234.5",
        "1.234,567",
        "1.000,00",
        "1,000.00",
        "0,5",
        "0.5",
        "-1.234.567,25",
        "1.234",
        "1.000.000",
    ]

    def outcomes():
        for pair in itertools.product(numbers, repeat=2):
            try:
                yield pair, Converter(parse_type(type_), Spelling(), "cells").convert(list(pair)).to_pylist()
            except BadValue:
                yield pair, "refused"

    at_once = dict(outcomes())
    monkeypatch.setattr(Converter, "_numbers", lambda *_: None)
    assert at_once == dict(outcomes())
    assert at_once["12", "1.000"] == ("refused" if type_ in ("integer", "decimal(10,0)") else [12, 1])
