import json
import re

import pytest

from sqai_defs.protocol.errors import ProtocolError
from sqai_defs.protocol.value_admission import admit_value
from sqai_defs.protocol.values import assignable, contract_from_wire, parse_type, schema_assignable, widens
from tests.support.outside import shared


def vectors(name):
    cases = json.loads(shared(f"spec/vectors/{name}.json").read_text("utf-8"))["cases"]
    assert len(cases) > 30
    return cases


def verdict(value, contract):
    try:
        admit_value(value, contract)
    except ProtocolError as error:
        return error.code
    return "accepted"


def test_actql_s_assignable_vectors():
    for case in vectors("assignable"):
        actual, expected = contract_from_wire(case["actual"]), contract_from_wire(case["expected"])
        assert assignable(actual, expected) == case["assignable"], case
        assert actual.wire() == case["actual"]


def test_actql_s_value_vectors():
    for case in vectors("value-admission"):
        expected = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", case["expected"]).lower()
        assert verdict(case["value"], contract_from_wire(case["checked_contract"])) == expected, case["id"]


@pytest.mark.parametrize(
    ("actual", "expected", "is_assignable", "is_widening"),
    [
        ("string", "string?", True, True),
        ("string?", "string", False, False),
        ("string(5)", "string(10)", True, True),
        ("string", "string(10)", False, False),
        ("string(min_length=2)", "string(min_length=1)", True, True),
        ("decimal(10,2)", "decimal(12,3)", False, True),
        ("decimal(10,2)", "decimal(10,3)", False, False),
        ("integer", "decimal(19,0)", True, True),
        ("integer", "decimal(20,0)", False, True),
        ("integer", "number", False, False),
        ("date", "timestamp", False, False),
    ],
)
def test_assignable_and_lossless_widening(actual, expected, is_assignable, is_widening):
    assert assignable(parse_type(actual), parse_type(expected)) == is_assignable
    assert widens(parse_type(actual), parse_type(expected)) == is_widening


def test_schemas_need_the_same_names():
    text = parse_type("string")
    assert not schema_assignable({"a": text, "b": text}, {"a": text})
    assert schema_assignable({"a": text, "b": text}, {"b": text, "a": text.or_null()})


@pytest.mark.parametrize("text", ["integer?", "decimal(12,2)", "json", "string(min_length=1,max_utf8_bytes=8)?"])
def test_a_spelling_comes_back(text):
    assert str(parse_type(text)) == text


@pytest.mark.parametrize(
    "text", ["int", "decimal", "decimal(2,3)", "decimal(39,0)", "date(3)", "integer(3)", "array", ""]
)
def test_bad_spellings(text):
    with pytest.raises(ProtocolError):
        parse_type(text)


@pytest.mark.parametrize(
    ("value", "contract", "expected"),
    [
        ("2026-01-05T00:00:00.000001Z", "timestamp", "accepted"),
        ("2026-01-05T00:00:00.001000Z", "timestamp", "invalid_timestamp"),
        ("2026-01-05\n", "date", "invalid_date"),
        ("007", "integer", "invalid_decimal"),
        (7, "integer", "wrong_type"),
        (True, "number", "wrong_type"),
        (-0.0, "number", "not_canonical"),
        ("éé", "string(max_utf8_bytes=3)", "string_constraint"),
    ],
)
def test_values_are_never_coerced(value, contract, expected):
    assert verdict(value, parse_type(contract)) == expected
