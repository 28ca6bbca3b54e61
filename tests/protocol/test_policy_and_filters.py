from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.filters import Condition, Filter, conditions_in, operands
from sqai_defs.protocol.policy import Policy
from sqai_defs.protocol.values import parse_type

NAMES = ["a", "b", "c"]
FUNCTIONS = ["m.f", "m.g", "n.f"]
names = st.lists(st.sampled_from(NAMES), unique=True)
policies = st.builds(
    Policy,
    allowed_sources=st.none() | names,
    allowed_fields=st.dictionaries(st.sampled_from(NAMES), names),
    allowed_slots=st.dictionaries(st.sampled_from(NAMES), names),
    allowed_functions=st.just("all-readonly") | st.lists(st.sampled_from([*FUNCTIONS, "m.*", "n.*"])),
    allowed_hosts=names,
    trusted_programs=names,
)


def rights(policy):
    return (
        {("source", a) for a in NAMES if policy.allows_source(a)}
        | {("field", a, b) for a in NAMES for b in NAMES if policy.allows_field(a, b)}
        | {("slot", a, b) for a in NAMES for b in NAMES if policy.allows_slot(a, b)}
        | {("function", name) for name in FUNCTIONS if policy.allows_function(name)}
        | {("host", name) for name in policy.allowed_hosts}
        | {("program", name) for name in policy.trusted_programs}
    )


@given(policies, policies)
def test_narrowing_allows_exactly_what_both_do(first, second):
    assert rights(first.narrowed(second)) == rights(first) & rights(second)


def test_filters_nest():
    null = {"column": "a", "op": "is_null"}
    nested = {"conditions": [{"not": {"any": [null, {"all": [{"column": "b", "op": "in", "values": [1]}]}]}}]}
    assert [each.column for each in conditions_in(TypeAdapter(Filter).validate_python(nested))] == ["a", "b"]


@pytest.mark.parametrize(
    "written",
    [
        {"column": "a", "op": "eq"},
        {"column": "a", "op": "in", "value": 1},
        {"column": "a", "op": "is_null", "value": 1},
        {"column": "a", "op": "between", "value": [1]},
        {"colum": "a", "op": "is_null"},
        {"any": [], "all": []},
    ],
)
def test_a_filter_with_an_unused_or_missing_part_is_refused(written):
    with pytest.raises(ValidationError):
        TypeAdapter(Filter).validate_python(written)


@pytest.mark.parametrize(
    ("contract", "value", "expected"),
    [
        ("decimal(4,2)", 0.1, Decimal("0.1")),
        ("integer", "9007199254740993", Decimal(9007199254740993)),
        ("number", 1, 1.0),
        ("date", "2026-01-05", date(2026, 1, 5)),
        ("timestamp", "2026-01-05", datetime(2026, 1, 4, 23, tzinfo=UTC)),
        ("string", 1, None),
        ("integer", True, None),
        ("number", "nan", None),
        ("timestamp", "2026-10-25T02:30", None),
    ],
)
def test_operands_take_the_column_s_type(contract, value, expected):
    arguments = Condition(column="a", op="eq", value=value), parse_type(contract), ZoneInfo("Europe/Rome")
    if expected is None:
        with pytest.raises(UsageError):
            operands(*arguments)
    else:
        assert operands(*arguments) == [expected]
