"""Awkward input: every capability answers in its declared type, or refuses with a typed error."""

import math
import re
import statistics
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
import pytest

from sqai_defs.engine.capabilities.spelling import alternatives, spell
from sqai_defs.protocol.cid import canonical
from sqai_defs.protocol.errors import SqaiError
from tests.engine.capabilities.calling import CONTRACT, compute, compute_bound, new_engine, split
from tests.engine.capabilities.growing import TAKE_ROWS, grown, mapped, run

REFUSALS = {"invalid_argument", "insufficient_data", "undefined_result", "limit_exceeded"}
JSON_TYPES = {
    "number": (int, float),
    "integer": (int,),
    "string": (str,),
    "date": (str,),
    "boolean": (bool,),
    "null": (type(None),),
}


def by_name(capability):
    return capability.name


@pytest.fixture(scope="module")
def engine():
    return new_engine()


def conforms(value, annotation):
    if len(alternatives(annotation)) > 1:
        return any(conforms(value, option) for option in alternatives(annotation))
    if get_origin(annotation) in (list, dict):
        items = value.values() if get_origin(annotation) is dict else value
        return type(value) is get_origin(annotation) and all(conforms(item, get_args(annotation)[-1]) for item in items)
    if get_origin(annotation) is not Annotated and hasattr(annotation, "_fields"):
        members = get_type_hints(annotation, include_extras=True)
        return list(value) == list(members) and all(conforms(value[name], members[name]) for name in members)
    return is_spelt(value, spell(annotation))


def is_spelt(value, spelling):
    if listed := re.fullmatch(r"list\[(.*)\]", spelling):
        return type(value) is list and all(is_spelt(item, listed[1]) for item in value)
    return any(type(value) in JSON_TYPES[option] for option in spelling.split(" | "))


def outcome(capability, fields, literals):
    """The code of the refusal, or "ok" for a well-formed result."""
    try:
        value = run(capability, fields, literals)
    except SqaiError as error:
        assert error.code in REFUSALS and error.message.startswith(capability.name)
        return error.code
    canonical(value)
    assert conforms(value, capability.declared.function.__annotations__["return"]), value
    return "ok"


@pytest.mark.parametrize("capability", list(CONTRACT), ids=by_name)
def test_the_example_runs_and_extreme_literals_are_survived(capability):
    fields, literals = split(capability.name, capability.example["kwargs"])
    assert outcome(capability, fields, literals) == "ok"
    for parameter in capability.parameters:
        if parameter.type.startswith(("number", "integer")):
            for extreme in (0, -1, 1, 1e-300, 1e300, -1e300, 10**15):
                outcome(capability, fields, literals | {parameter.name: extreme})


@pytest.mark.parametrize("capability", TAKE_ROWS, ids=by_name)
def test_empty_short_constant_and_extreme_columns_are_survived(capability):
    fields, literals = grown(capability, 24)
    empty = outcome(capability, mapped(fields, lambda column: column[:0]), literals)
    assert empty == ("insufficient_data" if capability.entry["rows"]["min"] else "ok")
    for rows in range(1, 7):
        outcome(capability, mapped(fields, lambda column, rows=rows: column[:rows]), literals)
    outcome(capability, mapped(fields, lambda column: column.take([0] * 24)), literals)
    for factor in (0, -1, 1e300, 1e-300):

        def scaled(column, factor=factor):
            return (
                pa.array(column.to_numpy(False) * factor, from_pandas=True) if column.type == pa.float64() else column
            )

        outcome(capability, mapped(fields, scaled), literals)


@pytest.mark.parametrize("capability", TAKE_ROWS, ids=by_name)
def test_nulls_are_dropped_kept_or_refused_by_the_engine(engine, capability):
    fields, literals = split(capability.name, capability.example["kwargs"])
    with_null = mapped(fields, lambda column: pa.concat_arrays([pa.nulls(1, column.type), column]))
    answer = compute_bound(engine, capability.name, with_null, literals, allow_gaps=True)
    assert answer.status == "ok", answer.message
    if not any(parameter.keeps_nulls for parameter in capability.parameters):
        assert answer.value == run(capability, fields, literals)

    nothing = compute_bound(
        engine, capability.name, mapped(fields, lambda column: pa.nulls(3, column.type)), literals, allow_gaps=True
    )
    assert nothing.status == "ok" or nothing.code == "insufficient_data"


@pytest.mark.parametrize("capability", TAKE_ROWS, ids=by_name)
def test_large_input_is_survived_and_one_row_past_the_limit_is_refused(capability):
    most = capability.entry["rows"]["max"]
    fields, literals = grown(capability, min(most, 3000))
    assert outcome(capability, *shaped(capability, fields, literals)) == "ok"
    with pytest.raises(SqaiError) as refused:
        run(capability, mapped(fields, lambda column: repeated(column, most + 1)), literals)
    assert refused.value.code == "limit_exceeded"


def shaped(capability, fields, literals):
    """Random rows won't do for a square matrix, an increasing axis, or cash flows with one rate."""
    first = capability.parameters[0].name
    if capability.function in ("solve", "inverse", "determinant", "eigen", "cholesky", "markov_steady_state"):
        square = np.eye(200) / 2 + 1 / 400
        return fields | {first: {f"x{place}": pa.array(column) for place, column in enumerate(square)}}, literals
    if capability.name == "numeric.derivative":
        return fields | {"x": {"x": fields["x"]["x"].sort()}}, literals
    if capability.name == "numeric.linear_program":
        return fields, literals | {"constraints": np.eye(200).tolist(), "limits": [1] * 200}
    return fields, literals | {"guess": 0.1} if capability.name == "finance.irr" else literals


def repeated(column, rows):
    return pa.chunked_array([column] * (rows // len(column) + 1))[:rows]


@pytest.mark.parametrize("capability", [c for c in TAKE_ROWS if not c.ordered and not c.entry["per_row"]], ids=by_name)
def test_shuffled_rows_give_the_same_bits(capability):
    fields, literals = grown(capability, min(200, capability.entry["rows"]["max"]))
    order = np.random.default_rng(1).permutation(200)
    assert canonical(run(capability, fields, literals)) == canonical(
        run(capability, mapped(fields, lambda column: column.take(order)), literals)
    )


@pytest.mark.parametrize("decades", [0, 8, 300])
def test_long_ill_conditioned_sums_and_means_are_exact(decades):
    random = np.random.default_rng(decades)
    values = random.normal(size=35_000) * 10.0 ** random.integers(-decades, decades + 1, 35_000)
    values = random.permutation(np.concatenate([values, -values[:-3], np.zeros(40_000)]))
    fields = {"values": {"values": pa.array(values)}}
    assert run(CONTRACT.get("stats.sum"), fields, {}) == math.fsum(values)
    assert run(CONTRACT.get("stats.mean"), fields, {}) == statistics.mean(values.tolist())


@pytest.mark.parametrize("precision", [15, 30])
def test_a_decimal_column_gives_the_nearest_floats(precision):
    decimals = [Decimal(int(n)).scaleb(-7) for n in np.random.default_rng(0).integers(-(10**14), 10**14, 2000)]
    fields = {"values": {"values": pa.array([None, *decimals], pa.decimal128(precision, 7))}}
    assert run(CONTRACT.get("transform.fill_forward"), fields, {}) == [None, *map(float, decimals)]


def test_results_for_each_row_line_up_with_rows_that_hold_nulls(engine):
    def value(name, **columns):
        return compute_bound(engine, name, {key: {key: pa.array(items)} for key, items in columns.items()}, {}).value

    assert value("transform.share_of_total", values=[1, None, 3]) == [0.25, None, 0.75]
    assert value("anomaly.iqr", values=[None, 2, 3, None, 4, 3, 50])["rows"] == [6]
    assert value("dates.iso_week", dates=[None, date(2021, 1, 3)]) == {"year": [None, 2020], "number": [None, 53]}
    day = date(2026, 1, 1)
    assert value("dates.days_between", start=[day, None, day], end=[None, day, date(2026, 1, 9)]) == [None, None, 8]


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("stats.max", pa.array([Decimal("0.57"), Decimal("1234567.89")], pa.decimal128(30, 12)), 1234567.89),
        ("stats.min", pa.array([Decimal("-0.07"), Decimal("3")], pa.decimal128(12, 2)), -0.07),
        ("stats.mean", pa.array([True, False, True, True]), 0.75),
        ("stats.mode", pa.array([2**62 + 1, 2**62 + 1, 2**62]), str(2**62 + 1)),
        ("stats.mode", pa.array([Decimal("1.50")]), "1.50"),
        ("stats.mode", pa.array([date(2026, 1, 2)]), "2026-01-02"),
        ("stats.mode", pa.array([datetime(2026, 1, 2, 3, tzinfo=UTC)]), "2026-01-02T03:00:00Z"),
        ("dates.weekday", pa.array([datetime(1969, 12, 31, 23, tzinfo=UTC)]), [3]),
    ],
)
def test_every_stored_type_is_read_rightly(engine, name, column, expected):
    parameter = CONTRACT.get(name).parameters[0].name
    assert compute_bound(engine, name, {parameter: {"field": column}}, {}).value == expected


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "code", "says"),
    [
        ("finance.npv", [0.1], {"cashflows": [1]}, "invalid_argument", "Did you mean 'cash_flows'?"),
        ("finance.npv", [0.1], {}, "invalid_argument", "`cash_flows` is missing"),
        ("finance.npv", [0.1, [1], 2], {}, "invalid_argument", "2 unbound parameters"),
        ("finance.npv", [0.1, [1]], {"rate": 0.2}, "invalid_argument", "given twice"),
        ("finance.npv", [-1, [1]], {}, "invalid_argument", "`rate` must be number(>-1)"),
        ("finance.npv", [True, [1]], {}, "invalid_argument", "`rate` must be"),
        ("finance.npv", [0.1, [1, None]], {}, "invalid_argument", "$[1]"),
        ("finance.npv", [0.1, [1, "nan"]], {}, "invalid_argument", "finite"),
        ("finance.irr", [[1, 2]], {}, "undefined_result", "a negative and a positive"),
        ("finance.irr", [[-100, 230, -132]], {}, "undefined_result", "2 rates fit"),
        ("stats.correlation", [[1, 2, 3], [1, 2]], {}, "invalid_argument", "`x` has 3 and `y` has 2"),
        ("stats.correlation", [[0.1] * 3, [1, 2, 3]], {}, "undefined_result", "all values are equal"),
        ("stats.geometric_mean", [[1, 0]], {}, "invalid_argument", "must be > 0"),
        ("stats.variance", [[1e200, -1e200]], {}, "undefined_result", "too large"),
        ("stats.mode", [["a", 1]], {}, "invalid_argument", "mixes"),
        ("hypothesis.t_test", [[0.1] * 3, [0.7] * 7], {}, "undefined_result", "variance is zero"),
        ("regression.ols", [[[1, 2], [2, 4], [3, 6], [5, 10]], [1, 2, 4, 3]], {}, "undefined_result", "combination"),
        ("regression.ols", [[[1, 2], [2]], [1, 2]], {}, "insufficient_data", "at least 3"),
        ("regression.logistic", [[[1], [2], [3], [4]], [0, 0, 1, 1]], {}, "undefined_result", "separate"),
        ("regression.logistic", [[[1], [2], [2], [4]], [0, 0, 1, 1]], {}, "undefined_result", "separate"),
        ("survival.cox", [[1, 2, 3], [1, 1, 1], [[1], [2], [3]]], {}, "undefined_result", "converge"),
        ("numeric.inverse", [[[0.1, 0.2], [0.3, 0.6]]], {}, "undefined_result", "singular"),
        ("numeric.inverse", [[[1, 2], [3]]], {}, "invalid_argument", "rows of one length"),
        ("distributions.uniform_cdf", [1, 5, 2], {}, "invalid_argument", "don't describe"),
        ("distributions.cauchy_fit", [[5] * 8 + [1, 9]], {}, "undefined_result", "no spread"),
        ("dates.add_days", [["9999-12-31"], 1], {}, "undefined_result", "outside the years"),
        ("text.levenshtein", ["a" * 10_001, "b"], {}, "invalid_argument", "length<=10000"),
        ("simulate.bootstrap", [list(range(1000))], {"samples": 10**6}, "limit_exceeded", "draws"),
        ("simulate.lhs", [{"units": 1}, [{"times": ["unit"]}]], {}, "invalid_argument", "Did you mean 'units'?"),
        ("simulate.lhs", [{"a": 1, "b": 2}, [{"times": ["a"]}]], {}, "invalid_argument", "'b' isn't in any term"),
        ("simulate.lhs", [{"a": 1}, [{"formula": "a * 2"}]], {}, "invalid_argument", "unknown field `formula`"),
        (
            "simulate.decision_tree",
            [[{"name": "a"}, {"name": "b", "parent": "a", "probability": 0.5}]],
            {},
            "invalid_argument",
            "add up to 1",
        ),
    ],
)
def test_a_refusal_names_its_cause(engine, name, args, kwargs, code, says):
    refusal = compute(engine, name, args, kwargs)
    assert (refusal.code, says in refusal.message) == (code, True), refusal.message


def test_labels_match_across_numeric_types_and_never_across_text_and_numbers(engine):
    def orphans(reference):
        prices = {"values": {"price": pa.array([Decimal("0.10"), Decimal("2.00"), Decimal("3.50")])}}
        return compute_bound(engine, "quality.orphans", prices | {"reference": {"listed": pa.array(reference)}}, {})

    assert orphans([0.1, 2.0]).value["rows"] == 1
    assert orphans([Decimal("3.5")]).value["rows"] == 2
    assert orphans([2]).value["rows"] == 2
    assert orphans(["2"]).code == "invalid_argument"


def test_a_field_of_the_wrong_type_is_refused(engine):
    refusal = compute_bound(engine, "stats.mean", {"values": {"city": pa.array(["Rome"])}}, {})
    assert refusal.code == "invalid_argument" and "not string" in refusal.message


def test_literals_resolve_with_their_defaults():
    call = CONTRACT.get("stats.quantile").prepare(["0.50"], {}, ["values"], None)
    assert call.arguments == {"q": 0.5, "method": "linear"}


def test_npv_by_region_is_one_request(engine):
    flows = {"region": ["w", "e", "w", "e"], "year": [2, 2, 1, 1], "flow": [220, 110, -100, -50]}
    engine.connect(pa.table(flows), name="flows")
    binding = {"parameter": "cash_flows", "source": "flows", "field": "flow", "order_by": "year"}
    answer = compute(engine, "finance.npv", [0.1], bindings=[binding], group_by="region")
    assert answer.rows == [["e", pytest.approx(50)], ["w", pytest.approx(100)]]
