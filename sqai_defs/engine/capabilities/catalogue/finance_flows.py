"""Discounted cash flows and the rates that they earn."""

import math

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import total
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import DAYS, FLOWS
from sqai_defs.engine.capabilities.kinds import Array, Dates, Numbers, Rate
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined
from sqai_defs.engine.capabilities.rounding import EPSILON

MAX_FLOWS = 100_000

_ONE_SIGN = "A rate of return needs both a negative and a positive cash flow."
# Candidate values of log(1 + rate), densest near zero.
_GROWTH_GRID = np.sinh(np.linspace(-9, 9, 1200)) / 100


@exact(0.1, FLOWS, ordered=True)
def npv(rate: Rate, cash_flows: Numbers) -> float:
    """Net present value of one cash flow a period, the first at t = 0 and so not discounted (unlike Excel's NPV)."""
    value = 0.0
    for flow in reversed(cash_flows.tolist()):
        value = flow + value / (1 + rate)
    return value


def _rate_of_return(flows: Array, times: Array, guess: float | None = None) -> float:
    """The rate at which flows, in order of time, have no net present value."""
    flows, times = flows[flows != 0], times[flows != 0]
    sign_changes = np.count_nonzero(np.diff(np.sign(flows)))
    require_defined(sign_changes, _ONE_SIGN)

    def scaled_value(growth: float) -> float:
        # Valuing at the end that shrinks every other flow keeps the sign, and can't overflow.
        return float(flows @ np.exp(growth * (times[0 if growth > 0 else -1] - times)))

    grid = _GROWTH_GRID[[0, -1]] if sign_changes == 1 else _GROWTH_GRID
    crossings = np.flatnonzero(np.diff([scaled_value(growth) > 0 for growth in grid]))
    rates = [
        math.expm1(scipy.optimize.brentq(scaled_value, *grid[i : i + 2], xtol=1e-16, maxiter=500)) for i in crossings
    ]
    require_defined(rates, "No rate gives these cash flows a net present value of zero.")
    require_defined(len(rates) == 1 or guess is not None, f"{len(rates)} rates fit. Give `guess` to pick the nearest.")
    return min(rates, key=lambda rate: abs(rate - (guess or 0)))


@pinned(FLOWS, ordered=True, min_rows=2, max_rows=MAX_FLOWS)
def irr(cash_flows: Numbers, guess: Rate | None = None) -> float:
    """Internal rate of return per period. If several rates fit, `guess` is needed and picks the nearest."""
    return _rate_of_return(cash_flows, np.arange(len(cash_flows)), guess)


def _years_since_first(dates: Array) -> Array:
    return np.asarray((dates - dates.min()).astype(np.float64) / 365)


@pinned(0.1, FLOWS, DAYS)
def xnpv(rate: Rate, cash_flows: Numbers, dates: Dates) -> float:
    """Net present value of dated cash flows at the earliest date, with an annual rate and 365-day years."""
    return total(cash_flows * (1 + rate) ** -_years_since_first(dates))


@pinned(FLOWS, DAYS, min_rows=2, max_rows=MAX_FLOWS)
def xirr(cash_flows: Numbers, dates: Dates, guess: Rate | None = None) -> float:
    """Annual internal rate of return of cash flows on any dates, with 365-day years."""
    times, day = np.unique(_years_since_first(dates), return_inverse=True)
    flows = np.bincount(day, cash_flows)
    # What rounding leaves of a day's flows that cancel would count as a change of sign.
    flows[np.abs(flows) <= EPSILON * np.bincount(day) * np.bincount(day, np.abs(cash_flows))] = 0
    return _rate_of_return(flows, times, guess)


@pinned(FLOWS, 0.08, 0.1, ordered=True, min_rows=2)
def mirr(cash_flows: Numbers, finance_rate: Rate, reinvest_rate: Rate) -> float:
    """Modified internal rate of return: outflows are financed at one rate and inflows reinvested at another."""
    require_defined(cash_flows.min() < 0 < cash_flows.max(), _ONE_SIGN)
    inflows, outflows = npv(reinvest_rate, cash_flows.clip(min=0)), -npv(finance_rate, cash_flows.clip(max=0))
    require_defined(
        min(inflows, outflows) > 1e-300 and inflows / outflows > 1e-300,
        "Over this many periods, these rates compound beyond what can be computed. Give rates per period.",
    )
    return math.pow(inflows / outflows, 1 / (len(cash_flows) - 1)) * (1 + reinvest_rate) - 1


@exact(FLOWS, ordered=True)
def payback_period(cash_flows: Numbers) -> float:
    """Periods until the cumulative cash flow is non-negative for good, interpolated within the last period."""
    balance = np.cumsum(cash_flows)
    # Flows in cents that cancel exactly may miss zero by a rounding error.
    owing = np.flatnonzero(balance < -1e-12 * np.abs(cash_flows).max())
    if not len(owing):
        return 0.0
    last = int(owing[-1])
    require_defined(last + 1 < len(balance), "These cash flows never pay back.")
    return float(last - balance[last] / cash_flows[last + 1])


@pinned(0.1, FLOWS, ordered=True)
def discounted_payback_period(rate: Rate, cash_flows: Numbers) -> float:
    """Payback period of the cash flows once each is discounted to t = 0."""
    return payback_period(cash_flows * (1 + rate) ** -np.arange(len(cash_flows)))


@exact(0.1, FLOWS, ordered=True, min_rows=2)
def profitability_index(rate: Rate, cash_flows: Numbers) -> float:
    """Present value of the later cash flows per unit of the investment at t = 0."""
    require(cash_flows[0] < 0, "The first cash flow is the investment, so it must be negative.")
    return float(1 - npv(rate, cash_flows) / cash_flows[0])


@exact(100, 0.08, 0.02)
def perpetuity(payment: float, rate: Rate, growth: Rate = 0) -> float:
    """Present value of a payment that comes one period from now and then grows forever."""
    require_defined(rate > growth, "`rate` must be above `growth`, or the value has no limit.")
    return payment / (rate - growth)


@exact(0.1, [100, 110, 120], 0.02, ordered=True)
def dcf_value(rate: Rate, cash_flows: Numbers, terminal_growth: Rate) -> float:
    """Value of free cash flows at t = 1, 2, ..., plus a terminal value that grows from the last one forever."""
    terminal = perpetuity(cash_flows[-1] * (1 + terminal_growth), rate, terminal_growth)
    return npv(rate, np.concatenate([[0], cash_flows[:-1], [cash_flows[-1] + terminal]]))
