"""Expected values for finance, risk and operations."""

import math
import statistics
from datetime import date

import mpmath
import numpy as np
import numpy_financial as npf
import pandas as pd

from tests.engine.capabilities.oracles.cases import X, Y, Z, cases_of

CASES = []
FLOWS = [-1000, 300, 420, 560, 680]
NORMAL = statistics.NormalDist()

case = cases_of("finance", CASES)
case("npv", [0.1, FLOWS], 505.020148896933, rel=0, near=1e-12)
case("npv", [0.03, X], npf.npv(0.03, X))
case("irr", [FLOWS], npf.irr(FLOWS))
case("irr", [[0, -100, 0, 1]], -0.9)
case("irr", [[-100, 230, -132]], 0.2, guess=0.3)
case("irr", [[-100, 80, -10, 60]], npf.irr([-100, 80, -10, 60]))
dated = [-10000, 2750, 4250, 3250, 2750]
days = ["2008-01-01", "2008-03-01", "2008-10-30", "2009-02-15", "2009-04-01"]


def dated_value(rate):
    return sum(
        flow / (1 + rate) ** ((date.fromisoformat(day) - date(2008, 1, 1)).days / 365)
        for flow, day in zip(dated, days, strict=True)
    )


case("xnpv", [0.09, dated, days], dated_value(0.09))
case("xirr", [dated[::-1], days[::-1]], float(mpmath.findroot(dated_value, 0.3)))
case("mirr", [[-100, 60, -20, 90], 0.08, 0.11], npf.mirr([-100, 60, -20, 90], 0.08, 0.11))
case("payback_period", [FLOWS], 2.5)
case("payback_period", [[-100, 150, -100, 100]], 2.5)
case("payback_period", [[-0.8, 0.1, 0.7]], 2)
case("discounted_payback_period", [0.1, [-150, 110, 121]], 1.5)
case("profitability_index", [0.1, [-160, 110, 121]], 1.25)
case("perpetuity", [6, 0.08, 0.02], 100)
case("dcf_value", [0.1, [100, 102, 104.04], 0.02], 100 / 0.08)
for when in ("end", "begin"):
    case("fv", [0.05, 10, -100, -1000, when], npf.fv(0.05, 10, -100, -1000, when))
    case("pv", [0.05, 10, -100, 500, when], npf.pv(0.05, 10, -100, 500, when))
    case("pmt", [0.005, 360, 2e5, -1e4, when], npf.pmt(0.005, 360, 2e5, -1e4, when))
    case("nper", [0.01, -100, 2000, -50, when], npf.nper(0.01, -100, 2000, -50, when))
    case("rate", [24, -100, 2000, -50, when], npf.rate(24, -100, 2000, -50, when, tol=1e-12))
case("pmt", [0, 10, 500], -50)
case("fv", [0, 10, -5, -7], 57)
case("nper", [0, -50, 500], 10)
case("loan_balance", [0.005, 12, 360, 2e5], -npf.fv(0.005, 12, npf.pmt(0.005, 360, 2e5), 2e5))
case("ipmt", [0.005, 12, 360, 2e5], npf.ipmt(0.005, 12, 360, 2e5))
case("ppmt", [0.005, 12, 360, 2e5], npf.ppmt(0.005, 12, 360, 2e5))
repaid, interest = -npf.ppmt(0.01, range(1, 7), 6, 1000), -npf.ipmt(0.01, range(1, 7), 6, 1000)
case(
    "amortization",
    [0.01, 6, 1000],
    {"interest": interest, "principal": repaid, "balance": 1000 - repaid.cumsum(), "total_interest": interest.sum()},
    near=1e-9,
)
case("amortization", [0, 2, 100], {"payment": 50, "balance": [50, 0]})
case("effective_rate", [0.1, 2], 0.1025)
case("nominal_rate", [0.1025, 2], 0.1)
case("real_rate", [0.32, 0.1], 0.2)
case("forward_rate", [0.1, 1, 0.21, 2], 0.331)
case("cagr", [100, 133.1, 3], 0.1)
case("doubling_time", [math.sqrt(2) - 1], 2)
case("straight_line_depreciation", [30000, 7500, 10], 2250)
case("declining_balance_depreciation", [10000, 1000, 5], [4000, 2400, 1440, 864, 296])
case("sum_of_years_depreciation", [700, 100, 3], [300, 200, 100])
case("margin", [200, 150], 0.25)
case("markup", [200, 160], 0.25)
case("roi", [130, 100], 0.3)
case("break_even_units", [50000, 25, 15], 5000)
case("operating_leverage", [1000, 400, 400], 3)
case("wacc", [600, 400, 0.1, 0.05, 0.25], 0.075)
case("capm", [0.03, 1.2, 0.08], 0.09)
case("unlevered_beta", [1.4, 0.5, 0.2], 1)
case("liquidity_ratios", [500, 250, 100], {"current_ratio": 2, "quick_ratio": 1.6, "working_capital": 250})
case(
    "leverage_ratios", [300, 1200, 150, 20], {"debt_to_equity": 0.25, "debt_to_capital": 0.2, "interest_coverage": 7.5}
)
case(
    "dupont",
    [120, 1000, 2000, 800],
    {
        "net_margin": 0.12,
        "asset_turnover": 0.5,
        "equity_multiplier": 2.5,
        "return_on_assets": 0.06,
        "return_on_equity": 0.15,
    },
)
case("roic", [200, 0.25, 1000], 0.15)
case("free_cash_flow", [200, 0.25, 40, 60, 10], 120)
case(
    "cash_conversion_cycle",
    [120, 90, 50, 1460, 730],
    {"days_sales_outstanding": 30, "days_inventory": 45, "days_payable": 25, "cycle": 50},
)
case("altman_z", [100, 200, 300, 1000, 1500, 1000, 500], 0.12 + 0.28 + 0.99 + 1.2 + 1.5)
case("price_elasticity", [9, 11, 120, 80], -2)
case(
    "price_volume_mix",
    [[10, 20], [50, 50], [11, 19], [40, 80]],
    {"price": -40, "volume": 300, "mix": 200, "total": 460},
)


def bond(annual):
    return 25 * (1 - (1 + annual / 2) ** -20) / (annual / 2) + 1000 * (1 + annual / 2) ** -20


slope = float(mpmath.diff(bond, 0.06))
case("bond_price", [1000, 0.05, 0.06, 10], bond(0.06))
case("bond_yield", [1000, 0.05, bond(0.06), 10], 0.06)
case(
    "bond_duration",
    [1000, 0.05, 0.06, 10],
    {"modified": -slope / bond(0.06), "macaulay": -1.03 * slope / bond(0.06), "dv01": -slope / 1e4},
)
case("bond_convexity", [1000, 0.05, 0.06, 10], float(mpmath.diff(bond, 0.06, 2)) / bond(0.06))
case("forward_price", [100, 2, math.log(1.1) + 0.01, 0.01], 121)


def option(sign, spot, years, rate, volatility):
    forward, spread = spot * mpmath.exp((rate - 0.02) * years), volatility * mpmath.sqrt(years)
    d2 = mpmath.log(forward / 105) / spread - spread / 2
    return (
        sign * mpmath.exp(-rate * years) * (forward * mpmath.ncdf(sign * (d2 + spread)) - 105 * mpmath.ncdf(sign * d2))
    )


ORDERS = {
    "price": (0, 0, 0, 0),
    "delta": (1, 0, 0, 0),
    "gamma": (2, 0, 0, 0),
    "theta": (0, 1, 0, 0),
    "rho": (0, 0, 1, 0),
    "vega": (0, 0, 0, 1),
}
for right, sign in (("call", 1), ("put", -1)):
    greeks = {
        name: float(mpmath.diff(option, (sign, 100, 0.5, 0.05, 0.2), (0, *order))) for name, order in ORDERS.items()
    }
    case("option_greeks", [100, 105, 0.5, 0.05, 0.2, right, 0.02], greeks | {"theta": -greeks["theta"]})
    case("implied_volatility", [greeks["price"], 100, 105, 0.5, 0.05, right, 0.02], 0.2)
# Both are worked examples in Hull's textbook.
case("black_scholes", [42, 40, 0.5, 0.1, 0.2], 4.76, near=0.005)
case("american_option", [50, 50, 5 / 12, 0.1, 0.4, "put"], 4.283, near=0.0005)

case = cases_of("risk", CASES)
R, M = (X - 21) / 400, (Y - 22) / 500
r, assets = pd.Series(R), np.column_stack([R, M, (Z - 4) / 200])
wealth = pd.Series([1, *(1 + r).cumprod()])
underwater = (1 - wealth / wealth.cummax())[1:]
yearly = wealth.iloc[-1] ** (12 / len(R)) - 1
line, sigma = statistics.linear_regression(M - 0.001, R - 0.001), np.cov(assets.T)
case("returns", [X], pd.Series(X).pct_change()[1:])
case("log_returns", [X], np.diff(np.log(X)))
case("total_return", [R], wealth.iloc[-1] - 1)
case("annualized_return", [R, 12], yearly)
case("volatility", [R], r.std() * 252**0.5)
case("downside_deviation", [[0.1, -0.03, -0.04, 0], 4], 0.05)
case("drawdowns", [R], underwater)
case("max_drawdown", [[-0.5, 0.2, -0.5, 9]], 0.7)
case("sharpe_ratio", [R, 12, 0.001], (r.mean() - 0.001) / r.std() * 12**0.5)
case("sortino_ratio", [[0.1, -0.03, -0.04, 0], 4], 0.6)
case("calmar_ratio", [R, 12], yearly / underwater.max())
case("omega_ratio", [[0.04, -0.01, 0.02], 0.01], 2)
case("beta", [R, M], line.slope)
case("alpha", [R, M, 12, 0.001], 12 * line.intercept)
case("treynor_ratio", [R, M, 12, 0.001], 12 * (r.mean() - 0.001) / line.slope)
case("tracking_error", [R, M, 12], (r - M).std() * 12**0.5)
case("information_ratio", [R, M, 12], (r - M).mean() / (r - M).std() * 12**0.5)
case("value_at_risk", [R], -statistics.quantiles(R, n=20, method="inclusive")[0])
case("conditional_value_at_risk", [R, 0.9], -r.nsmallest(4).mean())
case("conditional_value_at_risk", [np.arange(-5, 6) / 100, 0.9], 0.045)
case("parametric_var", [R, 0.99], -statistics.NormalDist.from_samples(R).inv_cdf(0.01))
held = np.array([0.5, 0.3, 0.2])
case("portfolio_volatility", [assets, held, 12], math.sqrt(12 * held @ sigma @ held))
case("risk_contributions", [assets, held], held * (sigma @ held) / (held @ sigma @ held))
# The second and third columns are uncorrelated; the first only adds risk to the second.
simple = np.array([[3, 1, 2], [-1, -1, 2], [1, 1, -2], [-3, -1, -2]]) / 100
case("min_variance_weights", [simple[:, 1:]], [0.8, 0.2])
case("min_variance_weights", [[[3, 1], [-3, -1], [2, 1], [-2, -1]]], [0, 1])
case("min_variance_weights", [assets, False], np.linalg.inv(sigma).sum(axis=1) / np.linalg.inv(sigma).sum())
case("max_sharpe_weights", [simple[:, 1:] + [0.02, 0.05], 0.01], [0.5, 0.5])
case("inverse_volatility_weights", [simple[:, 1:]], [2 / 3, 1 / 3])
case("kelly_fraction", [0.6, 2], 0.4)
case("expected_credit_loss", [[1000, 500], [0.02, 0.1], [0.4, 0.6]], 38)

case = cases_of("operations", CASES)
buyers = ["a", "a", "a", "b", "c", "c"]
visits = ["2026-01-05", "2026-01-31", "2026-03-01", "2026-01-20", "2026-02-01", "2026-03-31"]
case("eoq", [10000, 40, 5], {"quantity": 400, "orders": 25, "cost": 2000})
case("safety_stock", [40, 10, 9, 0.9, 1], 50 * NORMAL.inv_cdf(0.9))
case("reorder_point", [40, 10, 9], 360 + 30 * NORMAL.inv_cdf(0.95))
case("newsvendor", [100, 20, 12, 6, 4], statistics.NormalDist(100, 20).inv_cdf(0.75))
case("inventory_turnover", [600, [90, 110]], 6)
case("fill_rate", [[10, 10], [15, 6]], 0.8)
case("abc_classes", [[3, 70, 12, 15]], ["C", "A", "B", "A"], b_share=0.9)
case("oee", [480, 400, 0.5, 600, 540], {"availability": 5 / 6, "performance": 0.75, "quality": 0.9, "oee": 0.5625})
case(
    "queue", [1, 1, 2], {"utilization": 0.5, "wait_probability": 1 / 3, "mean_wait": 1 / 3, "mean_queue_length": 1 / 3}
)
case("queue", [3, 0.25], {"wait_probability": 0.75, "mean_wait": 0.75, "mean_queue_length": 2.25})
# Two servers make a third of arrivals wait, and three make an eleventh.
case("staffing", [1, 1, 0, 0.9], 3)
case("staffing", [1, 1, math.log(2), 0.83], 2)
case(
    "funnel",
    [[200, 50, 0, 0]],
    {"from_previous": [None, 0.25, 0, None], "from_start": [1, 0.25, 0, 0], "dropped": [None, 150, 50, 0]},
)
case(
    "cohorts",
    [buyers, visits],
    {"cohorts": ["2026-01-01", "2026-02-01"], "sizes": [2, 1], "retained": [[1, 0, 0.5], [1, 1]]},
)
case("retention", [buyers, visits], [1, 1 / 3, 0.5])
case("churn_rate", [buyers, ["a", "z"]], 2 / 3)
case(
    "revenue_retention",
    [[100, 50, 50, 0], [120, 0, 40, 60]],
    {"net": 0.8, "gross": 0.7, "new": 60, "expansion": 20, "contraction": 10, "churned": 50},
)
case("customer_lifetime_value", [40, 0.2, 0.1], sum(40 * (0.8 / 1.1) ** t for t in range(300)))
case("net_promoter_score", [[10, 9, 8, 7, 6]], 20)
case(
    "rfm",
    [buyers, visits, [1, 2, 3, 4, 5, 6], "2026-04-01"],
    {"customers": ["a", "b", "c"], "recency_days": [31, 71, 1], "frequency": [3, 1, 2], "monetary": [6, 4, 11]},
)
case(
    "market_basket",
    [[1, 1, 1, 2, 2, 3, 3, 4], list("xyyxyxzz"), 1],
    [{"first": "x", "second": "y", "baskets": 2, "confidence": 2 / 3, "lift": 4 / 3}],
)
