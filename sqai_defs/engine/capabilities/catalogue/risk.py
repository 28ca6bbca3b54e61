"""Return and risk of investments. Returns are simple, per period and fractions; `risk_free` is per period too."""

import math
from itertools import accumulate

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import average, ratio, total, varying
from sqai_defs.engine.capabilities.catalogue import hypothesis, stats, stats_pairs
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import ASSETS, MARKET, RETURNS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Fields,
    Level,
    NonNegatives,
    Numbers,
    Positive,
    Positives,
    Probabilities,
    Probability,
    Returns,
    Table,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.refusals import require, require_defined

PRICES = [100, 104, 101, 108, 97, 110]


@exact(PRICES, ordered=True, min_rows=2)
def returns(prices: Positives) -> Array:
    """Simple return of each period from prices: one fewer than the prices."""
    return np.diff(prices) / prices[:-1]


@pinned(PRICES, ordered=True, min_rows=2)
def log_returns(prices: Positives) -> Array:
    """Continuously compounded return of each period from prices: one fewer than the prices."""
    return np.log1p(returns(prices))


@exact(RETURNS)
def total_return(returns: Returns) -> float:
    """Compound return over all periods."""
    return stats.product(1 + returns) - 1


@pinned(RETURNS, 12)
def annualized_return(returns: Returns, periods_per_year: Positive = 252) -> float:
    """Geometric mean return, compounded to a year; by default, of 252 trading days."""
    return -1.0 if returns.min() == -1 else math.expm1(average(np.log1p(returns)) * periods_per_year)


@exact(RETURNS, 12, min_rows=2)
def volatility(returns: Numbers, periods_per_year: Positive = 252) -> float:
    """Sample standard deviation of returns, annualized; by default, over 252 trading days."""
    return stats.std(returns) * math.sqrt(periods_per_year)


@exact(RETURNS, 12)
def downside_deviation(returns: Numbers, periods_per_year: Positive = 252, target: float = 0) -> float:
    """Root mean square of shortfalls below a target return per period, over all periods, annualized."""
    return stats.rms((returns - target).clip(max=0)) * math.sqrt(periods_per_year)


@exact(RETURNS, ordered=True)
def drawdowns(returns: Returns) -> Array:
    """How far wealth is below its running peak after each period's return, as a positive fraction."""
    relative = accumulate((1 + returns).tolist(), lambda level, growth: min(1.0, level * growth), initial=1.0)
    return np.asarray(1 - np.array(list(relative)[1:]))


@exact(RETURNS, ordered=True, max_rows=1_000_000)
def max_drawdown(returns: Returns) -> float:
    """Largest peak-to-trough loss from a series of returns, as a positive fraction."""
    return float(drawdowns(returns).max())


@exact(RETURNS, 12, min_rows=2)
def sharpe_ratio(returns: Numbers, periods_per_year: Positive = 252, risk_free: float = 0) -> float:
    """Mean excess return over its sample standard deviation, annualized; `risk_free` is per period."""
    return (average(returns) - risk_free) * periods_per_year / volatility(varying(returns), periods_per_year)


@exact(RETURNS, 12, min_rows=2)
def sortino_ratio(returns: Numbers, periods_per_year: Positive = 252, target: float = 0) -> float:
    """Mean return above a target per period, over the downside deviation, annualized."""
    downside = downside_deviation(returns, periods_per_year, target)
    return ratio((average(returns) - target) * periods_per_year, downside, "the downside deviation")


@pinned(RETURNS, 12, ordered=True, max_rows=1_000_000)
def calmar_ratio(returns: Returns, periods_per_year: Positive = 252) -> float:
    """Annualized return over the maximum drawdown."""
    return ratio(annualized_return(returns, periods_per_year), max_drawdown(returns), "the drawdown")


@exact(RETURNS)
def omega_ratio(returns: Numbers, target: float = 0) -> float:
    """Total gains above a target return over total shortfalls below it."""
    excess = returns - target
    return ratio(total(excess.clip(min=0)), -total(excess.clip(max=0)), "the total shortfall")


@exact(RETURNS, MARKET, min_rows=2)
def beta(returns: Numbers, benchmark: Numbers) -> float:
    """Slope of returns on a benchmark's returns."""
    return stats_pairs.covariance(returns, benchmark) / stats.variance(varying(benchmark))


@exact(RETURNS, MARKET, 12, min_rows=2)
def alpha(returns: Numbers, benchmark: Numbers, periods_per_year: Positive = 252, risk_free: float = 0) -> float:
    """Jensen's alpha: mean return beyond what beta explains, times the periods in a year; `risk_free` is per period."""
    return (
        average(returns) - risk_free - beta(returns, benchmark) * (average(benchmark) - risk_free)
    ) * periods_per_year


@exact(RETURNS, MARKET, 12, min_rows=2)
def treynor_ratio(
    returns: Numbers, benchmark: Numbers, periods_per_year: Positive = 252, risk_free: float = 0
) -> float:
    """Mean excess return, times the periods in a year, per unit of beta; `risk_free` is per period."""
    return ratio((average(returns) - risk_free) * periods_per_year, beta(returns, benchmark), "beta")


@exact(RETURNS, MARKET, 12, min_rows=2)
def tracking_error(returns: Numbers, benchmark: Numbers, periods_per_year: Positive = 252) -> float:
    """Annualized volatility of the difference from a benchmark."""
    return volatility(returns - benchmark, periods_per_year)


@exact(RETURNS, MARKET, 12, min_rows=2)
def information_ratio(returns: Numbers, benchmark: Numbers, periods_per_year: Positive = 252) -> float:
    """Annualized mean return above a benchmark, over the tracking error."""
    varying(hypothesis.comparable_differences(returns, benchmark))
    return sharpe_ratio(returns - benchmark, periods_per_year)


@exact(RETURNS)
def value_at_risk(returns: Numbers, confidence: Level = 0.95) -> float:
    """Historical one-period loss that is exceeded only 1 - confidence of the time, as a positive number."""
    return -stats.quantile(returns, 1 - confidence)


@exact(RETURNS)
def conditional_value_at_risk(returns: Numbers, confidence: Level = 0.95) -> float:
    """Mean of the historical losses at or beyond the value at risk, as a positive number."""
    return -average(returns[returns <= -value_at_risk(returns, confidence)])


@pinned(RETURNS, min_rows=2)
def parametric_var(returns: Numbers, confidence: Level = 0.95) -> float:
    """One-period value at risk if returns are normal with the sample's mean and deviation, as a positive number."""
    return float(scipy.special.ndtri(confidence)) * stats.std(returns) - average(returns)


def _portfolio(returns: Fields, weights: list[float]) -> Array:
    require(len(weights) == len(returns.names), "`weights` needs one weight for each column of `returns`.")
    return np.asarray(returns.values @ weights)


@pinned(ASSETS, [0.6, 0.4], 12, min_rows=2)
def portfolio_volatility(returns: Table, weights: list[float], periods_per_year: Positive = 252) -> float:
    """Annualized volatility of assets held at fixed weights, from one column of returns for each."""
    return volatility(_portfolio(returns, weights), periods_per_year)


@pinned(ASSETS, [0.6, 0.4], min_rows=2)
def risk_contributions(returns: Table, weights: list[float]) -> Array:
    """Each asset's share of a portfolio's variance; they add up to 1."""
    portfolio = _portfolio(returns, weights)
    return np.array([weight * beta(asset, portfolio) for weight, asset in zip(weights, returns.values.T, strict=True)])


def _optimal_weights(returns: Fields, rewards: Array, long_only: bool) -> Array:
    covariance = stats_pairs.covariance_matrix(returns).matrix
    full_rank = np.linalg.matrix_rank(covariance) == len(covariance)
    require_defined(full_rank, "An asset is constant or a mix of others, or there are too few periods.")
    if long_only:
        root = np.linalg.cholesky(covariance)
        weights = scipy.optimize.nnls(root.T, np.linalg.solve(root, rewards))[0]
    else:
        weights = np.linalg.solve(covariance, rewards)
    require_defined(total(weights) > 0, "No fully invested portfolio is best: the assets don't beat `risk_free`.")
    return np.asarray(weights / total(weights))


@pinned(ASSETS, min_rows=3)
def min_variance_weights(returns: Table, long_only: bool = True) -> Array:
    """Weights of the fully invested portfolio with the least variance."""
    return _optimal_weights(returns, np.ones(len(returns.names)), long_only)


@pinned(ASSETS, min_rows=3)
def max_sharpe_weights(returns: Table, risk_free: float = 0, long_only: bool = True) -> Array:
    """Weights of the fully invested portfolio with the highest Sharpe ratio; `risk_free` is per period."""
    return _optimal_weights(returns, returns.values.mean(axis=0) - risk_free, long_only)


@exact(ASSETS, min_rows=2)
def inverse_volatility_weights(returns: Table) -> Array:
    """Portfolio weights in inverse proportion to each asset's volatility."""
    inverse = 1 / np.array([stats.std(asset) for asset in varying(returns.values).T])
    return np.asarray(inverse / total(inverse))


@exact(0.55, 1)
def kelly_fraction(win_probability: Probability, payoff: Positive) -> float:
    """Fraction of capital to stake on a bet that wins `payoff` per unit staked; negative means don't bet."""
    return win_probability - (1 - win_probability) / payoff


@exact([1000, 500], [0.02, 0.1], [0.4, 0.6])
def expected_credit_loss(
    exposures: NonNegatives, default_probabilities: Probabilities, loss_given_default: Probabilities
) -> float:
    """Sum over exposures of exposure times probability of default times loss given default."""
    return total(exposures * default_probabilities * loss_given_default)
