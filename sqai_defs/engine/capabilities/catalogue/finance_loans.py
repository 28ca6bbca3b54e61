"""Annuities, loans, interest rates and depreciation. As in spreadsheets, money paid out is negative."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import ratio, total
from sqai_defs.engine.capabilities.catalogue import finance_flows
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.kinds import Array, Count, NonNegative, Positive, Rate, Size, Steps
from sqai_defs.engine.capabilities.refusals import require, require_defined
from sqai_defs.engine.capabilities.rounding import net

When = Literal["end", "begin"]


def _growth(rate: float, periods: Any) -> Any:
    return np.exp(periods * math.log1p(rate))


def _annuity(rate: float, periods: Any, when: When) -> Any:
    """What a payment of 1 a period has grown to by the end."""
    return np.expm1(periods * math.log1p(rate)) / rate * (1 + rate * (when == "begin")) if rate else periods


@pinned(0.05, 10, -100, -1000)
def fv(rate: Rate, periods: NonNegative, payment: float = 0, present_value: float = 0, when: When = "end") -> float:
    """Future value of a sum and level payments, with Excel's signs: money paid out is negative."""
    return float(-present_value * _growth(rate, periods) - payment * _annuity(rate, periods, when))


@pinned(0.05, 10, -100)
def pv(rate: Rate, periods: NonNegative, payment: float = 0, future_value: float = 0, when: When = "end") -> float:
    """Present value of level payments and a final sum, with Excel's signs: money paid out is negative."""
    return float(payment * _annuity(rate, -periods, when) - future_value * _growth(rate, -periods))


@pinned(0.005, 360, 200000)
def pmt(rate: Rate, periods: Positive, present_value: float, future_value: float = 0, when: When = "end") -> float:
    """Level payment per period on a loan or annuity, at a rate per period; negative for a positive loan."""
    return float((present_value + future_value * _growth(rate, -periods)) / _annuity(rate, -periods, when))


@pinned(0.005, 12, 360, 200000)
def loan_balance(rate: Rate, period: Count, periods: Size, principal: float) -> float:
    """What is still owed on a level-payment loan just after a period's payment, made at its end."""
    require(period <= periods, "`period` can't be after the last of `periods`.")
    return pv(rate, periods - period, pmt(rate, periods, principal))


@pinned(0.005, 12, 360, 200000)
def ipmt(rate: Rate, period: Size, periods: Size, present_value: float) -> float:
    """Interest part of one end-of-period loan payment, counted from 1; negative for a positive loan."""
    require(period <= periods, "`period` can't be after the last of `periods`.")
    return -rate * loan_balance(rate, period - 1, periods, present_value)


@pinned(0.005, 12, 360, 200000)
def ppmt(rate: Rate, period: Size, periods: Size, present_value: float) -> float:
    """Principal part of one end-of-period loan payment, counted from 1; negative for a positive loan."""
    return pmt(rate, periods, present_value) - ipmt(rate, period, periods, present_value)


@pinned(0.01, -100, 2000)
def nper(rate: Rate, payment: float, present_value: float, future_value: float = 0, when: When = "end") -> float:
    """Number of periods that level payments take to repay a loan or reach a goal, with Excel's signs."""
    repaid = net([payment * (1 + rate * (when == "begin")), present_value * rate])
    linear = ratio(-(present_value + future_value), repaid, "the payment net of interest")
    require_defined(linear >= 0 and linear * rate > -1, "These payments never get there. Money paid out is negative.")
    return math.log1p(linear * rate) / math.log1p(rate) if rate else linear


@pinned(24, -100, 2000)
def rate(
    periods: Steps,
    payment: float,
    present_value: float,
    future_value: float = 0,
    when: When = "end",
    guess: Rate | None = None,
) -> float:
    """Interest rate per period that level payments imply, with Excel's signs: money paid out is negative."""
    flows = np.full(periods + 1, float(payment))
    flows[0 if when == "end" else -1] = 0
    flows[[0, -1]] += present_value, future_value
    return finance_flows.irr(flows, guess)


class Schedule(NamedTuple):
    payment: float
    total_interest: float
    interest: Array
    principal: Array
    balance: Array


@pinned(0.01, 6, 1000)
def amortization(rate: Rate, periods: Steps, principal: Positive) -> Schedule:
    """Schedule of a loan with level end-of-period payments: interest, principal and closing balance, unrounded."""
    payment = -pmt(rate, periods, principal)
    balance = -payment * _annuity(rate, np.arange(-periods, 1), "end")
    interest = rate * balance[:-1]
    return Schedule(payment, total(interest), interest, payment - interest, balance[1:])


@pinned(0.12, 12)
def effective_rate(nominal: Rate, periods_per_year: Size) -> float:
    """Effective annual interest rate of a nominal rate that compounds several times a year."""
    return math.expm1(periods_per_year * math.log1p(nominal / periods_per_year))


@pinned(0.1268, 12)
def nominal_rate(effective: Rate, periods_per_year: Size) -> float:
    """Nominal annual interest rate that compounds to an effective rate."""
    return periods_per_year * math.expm1(math.log1p(effective) / periods_per_year)


@exact(0.07, 0.03)
def real_rate(nominal: Rate, inflation: Rate) -> float:
    """Rate of return after inflation, by the exact Fisher equation."""
    return (nominal - inflation) / (1 + inflation)


@pinned(0.03, 1, 0.04, 2)
def forward_rate(near_rate: Rate, near_years: NonNegative, far_rate: Rate, far_years: Positive) -> float:
    """Annual rate between two maturities that their annually compounded spot rates imply."""
    require(far_years > near_years, "`far_years` must be after `near_years`.")
    return math.expm1(
        (far_years * math.log1p(far_rate) - near_years * math.log1p(near_rate)) / (far_years - near_years)
    )


@pinned(100, 180, 5)
def cagr(start_value: Positive, end_value: NonNegative, years: Positive) -> float:
    """Compound annual growth rate between two values."""
    return math.pow(end_value / start_value, 1 / years) - 1


@pinned(0.07)
def doubling_time(rate: Positive) -> float:
    """Periods that it takes to double at a compound growth rate."""
    return math.log(2) / math.log1p(rate)


def _depreciable(cost: float, salvage: float) -> float:
    require(salvage <= cost, "`salvage` can't be above `cost`.")
    return cost - salvage


@exact(10000, 1000, 5)
def straight_line_depreciation(cost: NonNegative, salvage: NonNegative, life: Positive) -> float:
    """Depreciation per period when it is the same in each."""
    return _depreciable(cost, salvage) / life


@exact(10000, 1000, 5)
def declining_balance_depreciation(cost: NonNegative, salvage: NonNegative, life: Steps, factor: Positive = 2) -> Array:
    """Depreciation in each period at factor / life of the book value, never below salvage, as in Excel's DDB."""
    _depreciable(cost, salvage)
    book = np.cumprod([cost] + [max(0.0, 1 - factor / life)] * life)
    return -np.diff(book.clip(min=salvage))


@exact(10000, 1000, 5)
def sum_of_years_depreciation(cost: NonNegative, salvage: NonNegative, life: Steps) -> Array:
    """Depreciation in each period by the sum of the years' digits."""
    return _depreciable(cost, salvage) * np.arange(life, 0, -1) / (life * (life + 1) / 2)
