"""Bonds, valued on a coupon date, and options."""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.catalogue import finance_flows
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.kinds import Array, NonNegative, Positive, Rate
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined

Frequency = Annotated[int, Meta(ge=1, le=12)]
Maturity = Annotated[float, Meta(gt=0, le=200)]
Right = Literal["call", "put"]


def _bond_flows(face: float, coupon_rate: float, years: float, frequency: int) -> Array:
    periods = round(years * frequency)
    require(math.isclose(periods, years * frequency, rel_tol=1e-6), "`years` must be a whole number of coupon periods.")
    flows = np.full(periods + 1, face * coupon_rate / frequency)
    flows[0] = 0
    flows[-1] += face
    return flows


@exact(1000, 0.05, 0.06, 10)
def bond_price(
    face: Positive, coupon_rate: NonNegative, yield_rate: Rate, years: Maturity, frequency: Frequency = 2
) -> float:
    """Price of a bond on a coupon date, at an annual yield compounded `frequency` times a year."""
    return finance_flows.npv(yield_rate / frequency, _bond_flows(face, coupon_rate, years, frequency))


@pinned(1000, 0.05, 925, 10)
def bond_yield(
    face: Positive, coupon_rate: NonNegative, price: Positive, years: Maturity, frequency: Frequency = 2
) -> float:
    """Annual yield to maturity from a bond's price on a coupon date, compounded `frequency` times a year."""
    flows = _bond_flows(face, coupon_rate, years, frequency)
    flows[0] = -price
    return finance_flows.irr(flows) * frequency


class Duration(NamedTuple):
    macaulay: float
    modified: float
    dv01: float


@exact(1000, 0.05, 0.06, 10)
def bond_duration(
    face: Positive, coupon_rate: NonNegative, yield_rate: Rate, years: Maturity, frequency: Frequency = 2
) -> Duration:
    """Macaulay and modified duration in years, and the price change per basis point (DV01)."""
    flows, rate = _bond_flows(face, coupon_rate, years, frequency), yield_rate / frequency
    price = finance_flows.npv(rate, flows)
    macaulay = finance_flows.npv(rate, flows * np.arange(len(flows))) / price / frequency
    return Duration(macaulay, macaulay / (1 + rate), macaulay / (1 + rate) * price / 10_000)


@exact(1000, 0.05, 0.06, 10)
def bond_convexity(
    face: Positive, coupon_rate: NonNegative, yield_rate: Rate, years: Maturity, frequency: Frequency = 2
) -> float:
    """Second derivative of a bond's price by its annual yield, divided by the price."""
    flows, rate = _bond_flows(face, coupon_rate, years, frequency), yield_rate / frequency
    periods, scale = np.arange(len(flows)), frequency + yield_rate
    return finance_flows.npv(rate, flows * periods * (periods + 1)) / finance_flows.npv(rate, flows) / (scale * scale)


@pinned(100, 1, 0.05)
def forward_price(spot: Positive, years: NonNegative, rate: float, dividend_yield: float = 0) -> float:
    """Fair forward price of an asset, with continuously compounded rates."""
    return spot * math.exp((rate - dividend_yield) * years)


def _normal_cdf(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


class Greeks(NamedTuple):
    price: float
    delta: float
    gamma: float
    vega: float
    theta: float
    rho: float


@pinned(100, 105, 0.5, 0.05, 0.2)
def option_greeks(
    spot: Positive,
    strike: Positive,
    years: Positive,
    rate: float,
    volatility: Positive,
    right: Right = "call",
    dividend_yield: float = 0,
) -> Greeks:
    """Black-Scholes sensitivities of a European option: vega and rho per unit (not per 1%), theta per year."""
    sign, spread = 1 if right == "call" else -1, volatility * math.sqrt(years)
    d1 = math.log(forward_price(spot, years, rate, dividend_yield) / strike) / spread + spread / 2
    carried = spot * math.exp(-dividend_yield * years)
    asset_leg = sign * carried * _normal_cdf(sign * d1)
    cash_leg = sign * strike * math.exp(-rate * years) * _normal_cdf(sign * (d1 - spread))
    vega = carried * math.exp(-d1 * d1 / 2) * math.sqrt(years / math.tau)
    theta = dividend_yield * asset_leg - rate * cash_leg - vega * volatility / (2 * years)
    return Greeks(
        asset_leg - cash_leg, asset_leg / spot, vega / (spot * spot * volatility * years), vega, theta, years * cash_leg
    )


@pinned(100, 105, 0.5, 0.05, 0.2)
def black_scholes(
    spot: Positive,
    strike: Positive,
    years: Positive,
    rate: float,
    volatility: Positive,
    right: Right = "call",
    dividend_yield: float = 0,
) -> float:
    """Price of a European call or put option, with continuously compounded rates."""
    return option_greeks(spot, strike, years, rate, volatility, right, dividend_yield).price


@pinned(4.58, 100, 105, 0.5, 0.05)
def implied_volatility(
    price: Positive,
    spot: Positive,
    strike: Positive,
    years: Positive,
    rate: float,
    right: Right = "call",
    dividend_yield: float = 0,
) -> float:
    """The annual volatility at which Black-Scholes gives an option's price."""

    def excess(volatility: float) -> float:
        return black_scholes(spot, strike, years, rate, volatility, right, dividend_yield) - price

    require_defined(
        excess(1e-8) < 0 < excess(100), "No volatility gives that price: it is outside the option's bounds."
    )
    return float(scipy.optimize.brentq(excess, 1e-8, 100, xtol=1e-14))


@pinned(100, 105, 0.5, 0.05, 0.2, "put")
def american_option(
    spot: Positive,
    strike: Positive,
    years: Positive,
    rate: float,
    volatility: Positive,
    right: Right = "call",
    dividend_yield: float = 0,
    steps: Annotated[int, Meta(ge=1, le=5000)] = 500,
) -> float:
    """Price of an American call or put on a Cox-Ross-Rubinstein binomial tree."""
    step = years / steps
    up = math.exp(volatility * math.sqrt(step))
    chance = (forward_price(1, step, rate, dividend_yield) - 1 / up) / (up - 1 / up)
    require(0 < chance < 1, "The tree is too coarse for this rate and volatility. Use more `steps`.")
    payoffs = ((1 if right == "call" else -1) * (spot * up ** np.arange(-steps, steps + 1) - strike)).clip(min=0)
    values = payoffs[::2]
    for back in range(1, steps + 1):
        held = math.exp(-rate * step) * (chance * values[1:] + (1 - chance) * values[:-1])
        values = np.maximum(held, payoffs[back:-back:2])
    return float(values[0])
