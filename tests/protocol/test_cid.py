import json
from datetime import date
from decimal import Decimal

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from sqai_defs.protocol.cid import canonical, cid, normal_key
from sqai_defs.protocol.errors import ProtocolError
from tests.support.outside import shared

numbers = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False).map(lambda x: x + 0.0)


def values(texts):
    return st.recursive(
        st.none() | st.booleans() | texts | numbers,
        lambda inner: st.lists(inner) | st.dictionaries(texts.map(normal_key), inner),
        max_leaves=12,
    )


@given(values(st.text()) | values(st.text(st.characters(codec="ascii"))))
def test_canonical_json_is_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("number", [1e-4, 9.999e-5, 1e-6, 1e-7, 0.1, 2.0**53, 1e15 + 0.5, 1e16, 1e21, -1.0, 5e-324])
def test_numbers_at_the_edges_of_the_quick_encoder(number):
    assert canonical([number]) == rfc8785.dumps([number])


def test_actql_vectors():
    cases = json.loads(shared("spec/vectors/canonical-json.json").read_text("utf-8"))["cases"]
    assert len(cases) > 15
    for case in cases:
        assert canonical(case["input"]).decode() == case["expected_json"], case["id"]
        assert cid(case["input"]) == case["expected_cid"], case["id"]


# The RFC's other two files have keys that ActQL normalizes.
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values"])
def test_the_rfc_s_own_files(name):
    folder = shared("data/formats/rfc8785")
    value = json.loads((folder / f"input/{name}.json").read_text("utf-8"))
    assert canonical(value) == (folder / f"output/{name}.json").read_bytes()


def test_keys_are_normalized_and_values_are_not():
    assert canonical({"e\u0301\r\n": "e\u0301\r"}).decode() == '{"\u00e9\\n":"e\u0301\\r"}'


@pytest.mark.parametrize(
    "value",
    [
        *(-0.0, float("nan"), float("inf"), 2**53 + 1, -(2**53) - 1, 10**400, "\ud800", {1: 2}, {"a": 2**53 + 1}),
        *({"e\u0301": 1, "\u00e9": 2}, {"a\r": 1, "a\n": 2}, b"", {1, 2}, date(2026, 1, 1), Decimal(1)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_has_no_canonical_form_is_refused(value):
    with pytest.raises(ProtocolError, match="canonical|JSON|same|digits"):
        canonical([value])
    with pytest.raises(ProtocolError):
        canonical(value)
