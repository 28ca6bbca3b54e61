"""Expected values for timeseries and forecast."""

import math
import statistics

import numpy as np
import pandas as pd
import scipy.optimize
from sklearn import metrics
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.stats.stattools import durbin_watson
from statsmodels.tsa import ar_model, holtwinters, seasonal, stattools, tsatools
from statsmodels.tsa.filters.hp_filter import hpfilter

from tests.engine.capabilities.oracles.cases import SEASONAL, N, X, Y, cases_of, tested

CASES = []
S, s = SEASONAL, pd.Series(SEASONAL)
line = statistics.linear_regression(range(N), S)

case = cases_of("timeseries", CASES)
case("diff", [S, 4], s.diff(4))
case("diff", [[1, 2], 5], [None, None])
case("pct_change", [S, 4], s.pct_change(4))
case("pct_change", [[0, -10, -5]], [None, None, 0.5])
case("lag", [S, 3], s.shift(3))
case("cumulative_sum", [[1, 2, 4]], [1, 3, 7])
case("cumulative_product", [[2, 3, 4]], [2, 6, 24])
case("cumulative_max", [[2, 1, 4]], [2, 2, 4])
case("cumulative_min", [[2, 3, 1]], [2, 2, 1])
case("cumulative_mean", [S], s.expanding().mean())
case("rebase", [[50, 60, 25]], [100, 120, 50])
for window in (2, 7, N):
    for statistic in ("sum", "mean", "min", "max", "std"):
        case(f"rolling_{statistic}", [S, window], s.rolling(window).agg(statistic))
    case("rolling_quantile", [S, window, 0.3], s.rolling(window).quantile(0.3))
case("rolling_sum", [[1e30, 1, 2, 3], 2], [None, 1e30, 3, 5])
case("rolling_sum", [[4, 5], 1], [4, 5])
case("rolling_std", [[1e12, 1, 2, 3, 3, 3], 3], [None, None, statistics.stdev([1e12, 1, 2]), 1, 3**-0.5, 0])
case("rolling_correlation", [X, Y, 6], pd.Series(X).rolling(6).corr(pd.Series(Y)))
case("rolling_correlation", [[1, 1, 2], [1, 2, 1], 2], [None, None, -1])
case("weighted_moving_average", [[3, 6, 9], [1, 2]], [None, 5, 8])
case("ewma", [S, 0.3], s.ewm(alpha=0.3, adjust=False).mean())
case("ewm_std", [S, 0.3], s.ewm(alpha=0.3, adjust=False).std(bias=True))
case(
    "bollinger_bands",
    [S, 5],
    {"upper": s.rolling(5).mean() + 2 * s.rolling(5).std(ddof=0), "middle": s.rolling(5).mean()},
)
case("rsi", [[10, 13, 12, 14], 2], [None, None, 75, 87.5])
gap = s.ewm(span=12, adjust=False).mean() - s.ewm(span=26, adjust=False).mean()
case("macd", [S], {"macd": gap, "signal": gap.ewm(span=9, adjust=False).mean()})
case("acf", [S, 8], stattools.acf(S, nlags=8))
case("pacf", [S, 8], stattools.pacf(S, 8, method="ldb"))
case("cross_correlation", [X, S, 5], stattools.ccf(S, X, adjusted=False)[:6])
case("ljung_box", [X, 6], tested(acorr_ljungbox(X, [6]).values[0]))
case("durbin_watson", [X - Y], durbin_watson(X - Y))
for values, lags in ((S, 4), (X, 0), (X, 2)):
    case("adf", [values, lags], tested(stattools.adfuller(values, lags, autolag=None)))
case("kpss", [S, 7], tested(stattools.kpss(S, nlags=7)))
case(
    "granger_causality",
    [X, S, 2],
    tested(stattools.grangercausalitytests(np.column_stack([S, X]), [2])[2][0]["ssr_ftest"]),
)
case("trend", [S], {"slope": line.slope, "intercept": line.intercept})
case("detrend", [S], tsatools.detrend(S))
score = sum(np.sign(b - a) for i, a in enumerate(X) for b in X[i + 1 :])
case("mann_kendall", [X], {"p_value": math.erfc(abs(score) / math.sqrt(N * (N - 1) * (2 * N + 5) / 9))}, rel=1e-3)
for period, model in ((4, "additive"), (5, "multiplicative")):
    parts = seasonal.seasonal_decompose(S, model, period=period)
    case("decompose", [S, period, model], {"trend": parts.trend, "seasonal": parts.seasonal, "residual": parts.resid})
case("seasonally_adjust", [S, 4], S - seasonal.seasonal_decompose(S, period=4).seasonal)
case("dominant_period", [S], 4)
case("hp_filter", [S], dict(zip(["cycle", "trend"], hpfilter(S), strict=True)))
case("peaks", [[0, 5, 4, 4.5, 0, 3, 1], 1], {"rows": [1, 5], "values": [5, 3]})
case("change_points", [[1, 2] * 10 + [9, 10] * 8 + [4, 5] * 10], {"rows": [20, 36], "means": [1.5, 9.5, 4.5]})
case("change_points", [X], {"rows": []})
case("longest_streak", [[1, 1, 0, 1, 1, 1]], 3)
case("longest_streak", [[0, 0]], 0)

case = cases_of("forecast", CASES)
case("naive", [[1, 5], 2], [5, 5])
case("seasonal_naive", [[9, 1, 2, 3], 4, 3], [1, 2, 3, 1])
case("drift", [[1, 9, 5], 2], [7, 9])
case("recent_mean", [[9, 1, 2], 2, 2], [1.5, 1.5])
case("linear_trend", [S, 2], [line.intercept + line.slope * t for t in (N, N + 1)])
simple = holtwinters.SimpleExpSmoothing(S, initialization_method="known", initial_level=S[0])
case("exponential_smoothing", [S, 2, 0.3], {"forecast": simple.fit(0.3, optimized=False).forecast(2)})
best = scipy.optimize.minimize_scalar(lambda a: simple.fit(a, optimized=False).sse, bounds=(0, 1))
case("exponential_smoothing", [S], {"parameters": {"alpha": best.x}, "rmse": math.sqrt(best.fun / (N - 1))}, rel=1e-3)
damped = holtwinters.Holt(
    S[1:], damped_trend=True, initialization_method="known", initial_level=S[0], initial_trend=S[1] - S[0]
)
fitted = damped.fit(0.4, 0.2, damping_trend=0.9, optimized=False)
case("holt", [S, 3, 0.4, 0.2, 0.9], {"forecast": fitted.forecast(3), "rmse": math.sqrt(fitted.sse / (N - 1))})
slope = (S[4:8].mean() - S[:4].mean()) / 4
level = S[:4].mean() - 2.5 * slope
start = {"initial_level": level, "initial_trend": slope, "initial_seasonal": S[:4] - level - slope * np.arange(1, 5)}
winters = holtwinters.ExponentialSmoothing(
    S, trend="add", seasonal="add", seasonal_periods=4, initialization_method="known", **start
)
# statsmodels weighs the season against the previous level, so its gamma is ours times 1 - alpha.
fitted = winters.fit(0.4, 0.1, 0.3 * 0.6, optimized=False)
case(
    "holt_winters",
    [S, 3, 4, "additive", 0.4, 0.1, 0.3],
    {"forecast": fitted.forecast(3), "rmse": math.sqrt(fitted.sse / N)},
)
case("holt_winters", [[10, 30, 20] * 4, 4, 3, "multiplicative"], {"forecast": [10, 30, 20, 10]})
case("holt_winters", [[t + (3, -3)[t % 2] for t in range(12)], 3, 2], {"forecast": [15, 10, 17]})
case("theta", [[2, 4, 6, 8], 2, 0.5], {"forecast": [6.25 + 1.875, 6.25 + 2.875]})
case("croston", [[0, 4, 0, 0, 0, 8, 0], 2, 0.5], [2, 2])
case("croston", [[0, 4, 0, 0, 0, 8, 0], 1, 0.5, True], [1.5])
ar = ar_model.AutoReg(S, 4).fit()
ahead = ar.get_prediction(N, N + 5)
case(
    "autoregression",
    [S, 6, 4],
    {"forecast": ahead.predicted_mean, "low": ahead.conf_int()[:, 0], "coefficients": ar.params[1:]},
)
case("autoregression", [S, 6, 3, 1], {"forecast": S[-1] + ar_model.AutoReg(np.diff(S), 3).fit().forecast(6).cumsum()})
case("mae", [X, Y], metrics.mean_absolute_error(X, Y))
case("rmse", [X, Y], metrics.root_mean_squared_error(X, Y))
case("bias", [[1, 2], [4, 1]], 1)
case("mape", [X, Y], metrics.mean_absolute_percentage_error(X, Y))
case("smape", [[0, 10], [0, 30]], 0.5)
case("wape", [[0, 10, 30], [2, 8, 34]], 0.2)
case("mase", [[5, 6], [6, 8], [1, 3, 7]], 0.5)
case("pinball_loss", [X, Y, 0.9], metrics.mean_pinball_loss(X, Y, alpha=0.9))
case("interval_coverage", [[1, 5, 9, 4], [1, 6, 0, 0], [2, 7, 8, 4]], 0.5)
case("backtest", [[1, 2, 3, 4, 5, 7, 9, 8], "naive", 2, 2], {"predicted": [4, 4, 7, 7], "mae": 1.75, "bias": -1.75})
case("backtest", [S, "seasonal_naive", 4, 2, 4], {"predicted": S[-12:-4]})
