"""Inputs on which rounding, or a solver's tolerance, could decide the result. Each expects what exact sums give."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.signal
import scipy.stats

from sqai_defs.protocol.errors import SqaiError
from tests.engine.capabilities.calling import value
from tests.engine.capabilities.growing import TAKE_ROWS, grown, mapped, run
from tests.engine.capabilities.oracles.cases import SEASONAL, X, Y

HUNDRED = list(range(101))
TENTHS = [k / 10 for k in range(11)]
CANCELLING = [0.1, 0.2, -0.3]
SKEWED = [1000 + 30 * -math.log(k / 51) for k in range(1, 51)]


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_a_quantile_that_falls_on_a_value_is_that_value(method):
    assert [value("stats.quantile", HUNDRED, k / 100, method) for k in HUNDRED] == HUNDRED


def test_a_value_on_a_boundary_goes_to_the_stated_side():
    assert value("transform.quantile_bin", HUNDRED, 100) == [1, *HUNDRED[1:]]
    assert value("stats.histogram", TENTHS) == {"edges": TENTHS, "counts": [1] * 9 + [2]}
    assert value("operations.abc_classes", [0.7, 0.1, 0.08, 0.07, 0.05]) == list("AABBC")
    assert value("risk.conditional_value_at_risk", [-0.5, -0.1, *TENTHS[:9]], 0.9) == pytest.approx(0.3)
    assert value("anomaly.benford", [99999999999.99, 0.3, 0.7 + 0.1, 1000])["counts"] == [1, 0, 1, 0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("weight", [1, 0.05, 0.1, 0.3, 0.7, 1 / 3])
@pytest.mark.parametrize("rows", [6, 20, 100, 20_000])
def test_equal_weights_of_any_size_give_one_quantile(weight, rows):
    for q in ("0", "0.5", "0.8", "1"):
        expected = max(0, math.ceil(Fraction(q) * rows) - 1)
        assert value("stats.weighted_quantile", [-1, *range(rows)], [0] + [weight] * rows, float(q)) == expected


def test_a_count_whose_cdf_equals_q_is_the_quantile():
    assert [value("distributions.binomial_quantile", 0.5, 2 * k + 1, 0.5) for k in range(40)] == list(range(40))
    assert value("distributions.geometric_quantile", 0.25, 0.25) == 1
    assert value("distributions.geometric_quantile", 0.250000001, 0.25) == 2


def test_equal_decimal_differences_tie():
    x, y = np.array([[11, 23, 36, 42, 59, 64, 77, 81], [10, 24, 35, 40, 57, 66, 74, 78]])
    assert value("hypothesis.wilcoxon", x / 10, y / 10)["p_value"] == scipy.stats.wilcoxon(x, y).pvalue == 0.15625


def test_even_decimal_steps_are_no_gaps():
    readings = [round(1e9 + k / 100, 2) for k in range(100) if k != 6]
    assert value("quality.sequence_gaps", readings, 0.01) == {"after": [readings[5]], "before": [readings[6]]}
    assert value("quality.sequence_gaps", [2**52, 2**52 + 1, 2**52 + 3])["after"] == [2**52 + 1]


def test_flows_that_cancel_on_one_day_change_no_rate():
    days = ["2021-01-01", "2022-01-01", *["2023-06-01"] * 3]
    assert value("finance.xirr", [-100, 110, -0.1, -0.2, 0.3], days) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("name", "args", "says"),
    [
        ("transform.share_of_total", [CANCELLING], "total is zero"),
        ("stats.coefficient_of_variation", [CANCELLING], "mean is zero"),
        ("finance.price_volume_mix", [[1, 2, 3], CANCELLING, [1, 2, 3], [1, 1, 1]], "quantity is zero"),
        ("finance.operating_leverage", [1.1, 0.8, 0.3], "profit is zero"),
        ("finance.nper", [0.29, -29, 100], "net of interest is zero"),
        ("finance.mirr", [[-100, *[0] * 9000, 200], 0.1, 0.1], "compound beyond"),
        ("operations.queue", [0.29, 100, 29], "no limit"),
        ("hypothesis.paired_t_test", [[1.1, 2.2, 3.3], [1, 2.1, 3.2]], "variance is zero"),
        ("hypothesis.levene", [[0.1, 0.7, 0.2, 1.1], list("aabb")], "equally far"),
        ("risk.information_ratio", [[0.011, 0.022, 0.033], [0.01, 0.021, 0.032]], "are equal"),
        ("metrics.cronbach_alpha", [[[0.1, 0.2, 0.7], [0.7, 0.2, 0.1], [0.3, 0.3, 0.4]]], "are equal"),
        ("experiments.cuped", [[0.1, 0.7, 0.3, 0.9], [0.3, 2.1, 0.9, 2.7], [0, 0, 1, 1]], "explains all"),
        ("quality.sequence_gaps", [[2.0**60 + k for k in range(300)]], "told apart"),
        ("numeric.butterworth", [[5] * 100, 1e-9], "swamps"),
        ("transform.box_cox", [SKEWED], "all but equal"),
        ("transform.yeo_johnson", [SKEWED], "all but equal"),
        ("stats.std", [[1e-200, 3e-200]], "close to zero"),
    ],
)
def test_rounding_errors_never_pass_for_a_result(name, args, says):
    with pytest.raises(SqaiError, match=says) as refused:
        value(name, *args)
    assert refused.value.code == "undefined_result"


def test_the_advice_for_a_collapsed_power_transform_works():
    assert len(set(value("transform.box_cox", SKEWED / np.median(SKEWED))["values"])) == len(SKEWED)


def numbers(result):
    if isinstance(result, dict | list):
        return [
            number for item in (result.values() if isinstance(result, dict) else result) for number in numbers(item)
        ]
    return [result] if type(result) in (int, float) else []


# These hold a literal, or a 1, that doesn't scale with their columns.
UNSCALED = {"hypothesis.adjust_p_values", "risk.drawdowns", "transform.bin", "transform.clip"}
SCALED = [c for c in TAKE_ROWS if c.name not in UNSCALED and c.module not in ("dates", "text")]


@pytest.mark.parametrize("capability", SCALED, ids=lambda c: c.name)
def test_tiny_values_give_the_same_result_in_their_unit_or_none(capability):
    fields, literals = grown(capability, 40)

    def at(unit):
        def scaled(column):
            return pc.multiply(column, unit) if column.type == pa.float64() else column

        try:
            return numbers(run(capability, mapped(fields, scaled), literals))
        except SqaiError:
            return []

    tiny = 2.0**-600
    for usual, quadrupled, found in zip(at(1.0), at(4.0), at(tiny), strict=False):
        for power in (0, 1):
            if usual and quadrupled == pytest.approx(usual * 4**power, rel=1e-6, abs=0):
                assert found / tiny**power == pytest.approx(usual, rel=1e-4)


@pytest.mark.parametrize("name", ["regression.huber", "regression.quantile"])
@pytest.mark.parametrize("outlier", [1e9, 1e12, 1e15])
def test_a_robust_fit_ignores_how_far_out_an_outlier_is(name, outlier):
    near, far = (value(name, X[:, None], [size, *Y[1:]])["coefficients"] for size in (1000, outlier))
    assert far == pytest.approx(near, rel=1e-4)


@pytest.mark.parametrize("name", ["regression.huber", "regression.quantile"])
def test_a_robust_fit_ignores_a_common_level(name):
    intercept, slope = value(name, X[:, None], Y)["coefficients"]
    raised, same = value(name, X[:, None], Y + 1e10)["coefficients"]
    assert (raised - 1e10, same) == pytest.approx((intercept, slope), rel=1e-5)
    moved, same = value(name, X[:, None] + 1e11, Y)["coefficients"]
    assert (moved, same) == pytest.approx((intercept - 1e11 * slope, slope), rel=1e-5)


@pytest.mark.parametrize(("name", "more"), [("exponential_smoothing", []), ("holt", []), ("holt_winters", [4])])
def test_smoothing_is_fitted_as_well_at_any_level(name, more):
    low, high = (value(f"forecast.{name}", SEASONAL + level, 1, *more)["rmse"] for level in (0, 1e9))
    assert high == pytest.approx(low, rel=1e-5)


@pytest.mark.parametrize(("costs", "row", "limits"), [(1e-9, 1, 1), (1, 1e-10, 1), (1, 1, 1e-10), (1e25, 1e18, 1e22)])
def test_a_linear_program_has_one_optimum_in_any_units(costs, row, limits):
    constraints, ceilings = [[1, 0], [0, 2 * row], [3, 2]], np.array([4, 12 * row, 18]) * limits
    found = value("numeric.linear_program", [3 * costs, 5 * costs], constraints, ceilings, "max")
    assert np.array(found["x"]) / limits == pytest.approx([2, 6])


def test_savitzky_golay_keeps_a_polynomial_over_the_longest_window():
    curve = np.polynomial.polynomial.polyval(np.linspace(-1, 1, 1500), [5, 1, -2, 3, 1, -4])
    assert value("numeric.savitzky_golay", curve, 1001, 5) == pytest.approx(curve, abs=1e-12)
    assert value("numeric.savitzky_golay", X[:7], 7, 3) == pytest.approx(scipy.signal.savgol_filter(X[:7], 7, 3))


@pytest.mark.parametrize("smoothing", [1600, 1.1e11, 1e12])
def test_heavy_smoothing_solves_the_hodrick_prescott_equations(smoothing):
    with mpmath.workdps(40):
        second = mpmath.matrix(np.diff(np.eye(len(X)), 2, axis=0).tolist())
        exact = mpmath.lu_solve(mpmath.eye(len(X)) + smoothing * second.T * second, (X + 1e6).tolist())
    trend = value("timeseries.hp_filter", X + 1e6, smoothing)["trend"]
    assert trend == pytest.approx([float(level) for level in exact], abs=1e-6)


def test_the_exact_interval_of_a_rare_rate_is_poissons():
    found = value("experiments.proportion_interval", 3, 10**13, method="exact")
    assert [found["low"] * 1e13, found["high"] * 1e13] == pytest.approx(
        scipy.stats.chi2.ppf([0.025, 0.975], [6, 8]) / 2
    )
    assert value("experiments.proportion_interval", 0, 1, method="exact") == {"estimate": 0, "low": 0, "high": 0.975}
    assert value("experiments.proportion_interval", 1, 1, method="exact")["high"] == 1


@pytest.mark.parametrize("shape", [10**5, 10**6, 10**9])
def test_the_far_tail_of_a_large_gamma_shape_is_its_whole_series(shape):
    x = int(shape - 5 * math.sqrt(shape))
    with mpmath.workdps(30):
        first = mpmath.exp(shape * mpmath.log(x) - x - mpmath.loggamma(shape + 1))
        tail = float(first * mpmath.hyp1f1(1, shape + 1, x, maxterms=10**7))
    assert value("distributions.gamma_cdf", 3 * x, shape, 3) == pytest.approx(tail, rel=1e-7)
    assert value("distributions.gamma_quantile", tail, shape, 1) == pytest.approx(x, abs=1e-3)
    assert value("distributions.poisson_cdf", shape - 1, x, True) == pytest.approx(tail, rel=1e-7)
    assert value("distributions.poisson_quantile", 1 - tail * 1.00001, x) == shape - 1
    assert [value("distributions.poisson_cdf", count, x) for count in (-1, 0, 1e300)] == [0, 0, 1]
    if shape < 10**9:
        assert value("distributions.chi2_cdf", 2 * x, 2 * shape) == pytest.approx(tail, rel=1e-7)
