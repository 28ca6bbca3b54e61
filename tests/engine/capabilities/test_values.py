"""Every capability, through the engine, against a value that didn't come from the call it wraps."""

import warnings

import pytest

from tests.engine.capabilities.calling import CONTRACT, compute, compute_bound, new_engine, split

with warnings.catch_warnings(action="ignore"):
    from tests.engine.capabilities.oracles import describing, inference, money, probability, series, utilities

CASES = [case for module in (describing, inference, money, probability, series, utilities) for case in module.CASES]


@pytest.fixture(scope="module")
def engine():
    return new_engine()


def assert_matches(value, expected, case, where="value"):
    if callable(expected):
        expected(value)
    elif isinstance(expected, dict):
        for key in expected:
            assert_matches(value[key], expected[key], case, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(value) == len(expected), where
        for place, item in enumerate(expected):
            assert_matches(value[place], item, case, f"{where}[{place}]")
    elif expected is None or isinstance(expected, str | bool):
        assert value == expected, where
    else:
        assert value == pytest.approx(expected, rel=case.rel, abs=case.near), where


def test_every_capability_has_a_case():
    assert {case.name for case in CASES} == set(CONTRACT.names)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_literals_give_the_expected_value_and_bound_columns_the_same(engine, case):
    answer = compute(engine, case.name, case.args, case.kwargs)
    assert answer.status == "ok", answer.message
    assert_matches(answer.value, case.expected, case)

    names = [parameter.name for parameter in CONTRACT.get(case.name).parameters]
    fields, literals = split(case.name, dict(zip(names, case.args, strict=False)) | case.kwargs)
    if fields:
        bound = compute_bound(engine, case.name, fields, literals)
        assert bound.status == "ok", bound.message
        assert bound.value == answer.value
