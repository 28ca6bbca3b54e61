"""Expected values for stats, transform, anomaly, quality and metrics."""

import math
import statistics
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import scipy.spatial
import scipy.stats
from sklearn import covariance, metrics, preprocessing
from statsmodels.nonparametric.kde import KDEUnivariate
from statsmodels.stats.weightstats import DescrStatsW

from tests.engine.capabilities.oracles.cases import FLAG, GROUP, GUESS, SCORE, TABLE, N, W, X, Y, Z, cases_of, tested

CASES = []
x, xs, frame = pd.Series(X), X.tolist(), pd.DataFrame(TABLE)
repeated = np.repeat(X, W).tolist()

case = cases_of("stats", CASES)
case("sum", [X], float(sum(map(Fraction, xs))), rel=0, near=0)
case("sum", [[1e100, 1, -1e100]], 1, rel=0, near=0)
case("mean", [X], statistics.mean(xs), rel=0, near=0)
case("mean", [[0.1] * 3], 0.1, rel=0, near=0)
case("median", [X], statistics.median(xs))
case("min", [X], min(xs))
case("max", [X], max(xs))
case("range", [X], max(xs) - min(xs))
case("product", [X], float(math.prod(map(Fraction, xs))))
case("product", [[1e-200, 1e-200, 1e200, 1e200, -3]], -3)
case("quantile", [X, 0.95], statistics.quantiles(xs, n=20, method="inclusive")[-1])
case("quantile", [[1, 2, 3, 4], 0.5], 2, method="lower")
case("quantiles", [X, [0.25, 0.5, 0.75]], statistics.quantiles(xs, method="inclusive"))
case("percentile_rank", [W, 3], scipy.stats.percentileofscore(W, 3, "weak") / 100)
case("variance", [X], statistics.variance(xs))
case("variance", [[1e15 + 4, 1e15 + 7, 1e15 + 13, 1e15 + 16]], 30)
case("std", [X], statistics.pstdev(xs), ddof=0)
case("standard_error", [X], scipy.stats.sem(X))
case("coefficient_of_variation", [X], scipy.stats.variation(X, ddof=1))
case("iqr", [[1, 2, 3, 4, 10]], 2)
case("mad", [X], scipy.stats.median_abs_deviation(X))
case("mean_absolute_deviation", [[2, 2, 3, 4, 14]], 3.6)
case("rms", [[1, 7]], 5)
case("central_moment", [X, 5], scipy.stats.moment(X, 5))
case("skewness", [X], x.skew())
case("kurtosis", [X], x.kurt())
case("geometric_mean", [X], statistics.geometric_mean(xs))
case("harmonic_mean", [X], statistics.harmonic_mean(xs))
case("trimmed_mean", [X, 0.13], scipy.stats.trim_mean(X, 0.13))
case("weighted_mean", [X, W], statistics.mean(repeated))
case("weighted_variance", [X, W], statistics.pvariance(repeated))
case("weighted_std", [X, W], DescrStatsW(X, W, ddof=1).std, ddof=1)
case("weighted_quantile", [X, W], statistics.median_low(repeated))
case("describe", [X], dict(zip(["n", "mean", "std", "min", "q1", "median", "q3", "max"], x.describe(), strict=True)))
case("histogram", [[0, 1, 2, 2, 5, 6], 3], {"edges": [0, 2, 4, 6], "counts": [2, 2, 2]})
for ties in ("average", "min", "max", "dense"):
    case("rank", [W, ties], pd.Series(W).rank(method=ties, ascending=False), descending=True)
density = KDEUnivariate(X).fit(bw=x.std() * N**-0.2, fft=False)
case("kde", [X, [10, 25]], [density.evaluate(at)[0] for at in (10, 25)])
case("mode", [["b", "c", "c", "a", "b"]], "b")
case(
    "frequencies",
    [["b", "a", "b", "b"]],
    [{"value": "b", "n": 3, "share": 0.75}, {"value": "a", "n": 1, "share": 0.25}],
)
case("count_distinct", [W], len(set(W)))
case("entropy", [["a", "a", "b", "c"]], 1.5)
case("gini", [X], sum(abs(a - b) for a in xs for b in xs) / (2 * N * sum(xs)))
case("theil_index", [X], math.log(N) - scipy.stats.entropy(X))
case("lorenz_curve", [[4, 1, 3, 2], 2], [0.3, 1])
case("herfindahl", [[50, 30, 20]], 0.38)
case("top_share", [[10, 50, 30, 10], 2], 0.8)
case("covariance", [X, Y], statistics.covariance(xs, Y.tolist()))
case("correlation", [X, Y], statistics.correlation(xs, Y.tolist()))
case("spearman", [X, W], scipy.stats.spearmanr(X, W).statistic)
case("kendall", [[1, 2, 3, 4], [1, 3, 2, 2]], (3 - 2) / math.sqrt(6 * 5))
precision = np.linalg.inv(np.cov([X, Y, Z]))
case("partial_correlation", [X, Y, Z], -precision[0, 1] / math.sqrt(precision[0, 0] * precision[1, 1]))
case("covariance_matrix", [TABLE], {"matrix": [[statistics.covariance(a, b) for a in TABLE.T] for b in TABLE.T]})
case("correlation_matrix", [TABLE], {"matrix": frame.corr().values})
case("correlation_matrix", [TABLE, "spearman"], {"matrix": frame.corr("spearman").values})
counts = pd.crosstab(GROUP, W).values
case("contingency_table", [GROUP, W], {"rows": ["a", "b", "c"], "columns": [1, 2, 3, 4, 5], "counts": counts})
case("mutual_information", [GROUP, GUESS], metrics.mutual_info_score(GROUP, GUESS) / math.log(2))
case("cramers_v", [GROUP, W], scipy.stats.contingency.association(counts))

case = cases_of("transform", CASES)
holes = [None, 1, None, None, 7, 9, None]
case("standardize", [X], scipy.stats.zscore(X, ddof=1))
case("min_max_scale", [X, -1, 3], preprocessing.minmax_scale(X, (-1, 3)))
case("robust_scale", [X], preprocessing.robust_scale(X))
case("share_of_total", [[1, 3, 4]], [0.125, 0.375, 0.5])
case("clip", [[1, 5, 9], 2, 6], [2, 5, 6])
case("winsorize", [X, 0.1], scipy.stats.mstats.winsorize(X, (0.1, 0.1)))
case("bin", [[1, 2, 4, 5, 9], [2, 5]], [0, 1, 1, 2, 2])
case("quantile_bin", [X, 5], pd.qcut(X, 5, labels=False) + 1)
case("log", [X, 1], [math.log(value + 1) for value in xs])
case("box_cox", [[1, 4, 9], 0.5], {"values": [0, 2, 4], "power": 0.5})
# The logarithms are symmetric, so the best power is zero.
case("box_cox", [np.exp([-2, -1, 0, 1, 2])], {"values": [-2, -1, 0, 1, 2], "power": 0}, near=1e-5)
case("yeo_johnson", [[-3, 0, 3], 0.5], {"values": [-7 / 1.5, 0, 2]})
case("yeo_johnson", [[-5, -1, 0, 1, 5]], {"power": 1}, near=1e-5)
case("softmax", [[1000, 1000 + math.log(3)]], [0.25, 0.75])
case("fill_forward", [holes], pd.Series(holes).ffill())
case("impute", [holes], [7, 1, 7, 7, 7, 9, 7])
case("impute", [[1, None, 2], "mean"], [1, 1.5, 2])
case("interpolate", [holes], [None, 1, 3, 5, 7, 9, None])

case = cases_of("anomaly", CASES)
case(
    "zscore",
    [X, 1.5],
    {"rows": np.flatnonzero(abs(scipy.stats.zscore(X, ddof=1)) > 1.5), "high": x.mean() + 1.5 * x.std()},
)
case("mad", [[1, 2, 3, 4, 50]], {"rows": [4], "values": [50], "high": 3 + 3.5 / 0.6745})
case("iqr", [[-20, 2, 3, 4, 50]], {"low": -1, "high": 7, "rows": [0, 4], "values": [-20, 50]})
case("control_chart", [[5] * 9 + [14]], {"low": 5.9 - 2.66, "high": 5.9 + 2.66, "rows": [9]})
earlier = x.shift().rolling(5)
case("rolling_zscore", [X, 5, 2], {"rows": np.flatnonzero(abs(x - earlier.mean()) > 2 * earlier.std())})
case("rolling_zscore", [[0.1] * 9, 3], {"rows": []})
# The uranium isotope example of the NIST handbook, with the p-value by Grubbs's t formula.
isotopes = [199.31, 199.53, 200.19, 200.82, 201.92, 201.95, 202.18, 245.57]
g = max(scipy.stats.zscore(isotopes, ddof=1))
case(
    "grubbs",
    [isotopes],
    {
        "statistic": 2.4687,
        "p_value": 16 * scipy.stats.t.sf(math.sqrt(48 * g * g / (49 - 8 * g * g)), 6),
        "value": 245.57,
    },
    rel=1e-4,
)
case("cusum", [[12, 14, 10, 4], 10, 2, 0.5, 2.2], {"upper": [0.5, 2, 1.5, 0], "lower": [0, 0, 0, 2.5], "rows": [3]})
case("mahalanobis", [TABLE], np.sqrt(covariance.EmpiricalCovariance().fit(TABLE).mahalanobis(TABLE) * (N - 1) / N))
amounts = [*xs, 0.3, 1000, 0.0007, -60, 999.99]
leading = Counter(int(f"{abs(amount):e}"[0]) for amount in amounts)
digits = [leading[digit] for digit in range(1, 10)]
law = [len(amounts) * math.log10((digit + 1) / digit) for digit in range(1, 10)]
case("benford", [[*amounts, 0]], {"counts": digits} | tested(scipy.stats.chisquare(digits, law)))

case = cases_of("quality", CASES)
records = [["a", 1], ["b", None], ["a", 1], ["b", None], [None, 2]]
case("missing", [holes], {"rows": 4, "share": 4 / 7})
case("profile", [records], [{"rows": 5, "nulls": nulls, "distinct": 2, "top_count": 2} for nulls in (1, 2)])
case("complete_rows", [records], {"rows": 2, "share": 0.4})
case("duplicates", [records], {"rows": pd.DataFrame(records).duplicated().sum()})
case("orphans", [[1, 2, 2, 7], [1, 3, 7]], {"rows": 2, "share": 0.5})
case("out_of_range", [X, 15, 30], {"rows": (~x.between(15, 30)).sum()})
case("out_of_order", [[1, 3, 2, 2, 0]], {"rows": 2, "share": 0.4})
case("sequence_gaps", [[7, 1, 2, 2, 5, 6, 10]], {"after": [2, 7], "before": [5, 10]})
case("psi", [[1, 2, 3, 4], [1, 3, 4, 9], 2], 0.25 * math.log(3))
case("drift", [[1, 2, 3], [11, 12, 13]], {"mean_shift": 10, "ks_statistic": 1, "p_value": 2 / 20, "wasserstein": 10})
case(
    "category_drift",
    [list("aabc"), list("abdd")],
    scipy.spatial.distance.jensenshannon([2, 1, 1, 0], [1, 1, 0, 2], 2) ** 2,
)
case("process_capability", [[8, 10, 12], 4, 22], {"pp": 1.5, "ppk": 1})

case = cases_of("metrics", CASES)
alert = SCORE > 0.5
case("confusion_matrix", [GROUP, GUESS], {"counts": metrics.confusion_matrix(GROUP, GUESS)})
case(
    "confusion_matrix",
    [["a", "c"], ["b", "c"]],
    {"labels": ["a", "b", "c"], "counts": [[0, 1, 0], [0, 0, 0], [0, 0, 1]]},
)
case("accuracy", [GROUP, GUESS], metrics.accuracy_score(GROUP, GUESS))
case("balanced_accuracy", [GROUP, GUESS], metrics.balanced_accuracy_score(GROUP, GUESS))
report = dict(
    zip(["precision", "recall", "f1", "support"], metrics.precision_recall_fscore_support(GROUP, GUESS), strict=True)
)
case("classification_report", [GROUP, GUESS], report | {"macro_f1": metrics.f1_score(GROUP, GUESS, average="macro")})
case("cohens_kappa", [GROUP, GUESS], metrics.cohen_kappa_score(GROUP, GUESS))
case("precision", [FLAG, alert], metrics.precision_score(FLAG, alert))
case("recall", [FLAG, alert], metrics.recall_score(FLAG, alert))
case("specificity", [FLAG, alert], metrics.recall_score(~FLAG, ~alert))
case("f1", [FLAG, alert, 2], metrics.fbeta_score(FLAG, alert, beta=2))
case("matthews", [FLAG, alert], metrics.matthews_corrcoef(FLAG, alert))
roc = [part[1:] for part in metrics.roc_curve(FLAG, SCORE, drop_intermediate=False)]
case("roc_curve", [FLAG, SCORE], {"false_positive_rate": roc[0], "true_positive_rate": roc[1], "thresholds": roc[2]})
case("roc_auc", [FLAG, SCORE], metrics.roc_auc_score(FLAG, SCORE))
case("average_precision", [FLAG, SCORE], metrics.average_precision_score(FLAG, SCORE))
case("lift", [[1, 1, 0, 0], [9, 5, 5, 1], 0.5], 0.75 / 0.5)
case("log_loss", [FLAG, SCORE], metrics.log_loss(FLAG, SCORE))
case("brier_score", [FLAG, SCORE], metrics.brier_score_loss(FLAG, SCORE))
case(
    "calibration", [[0, 1, 1, 1], [0.1, 0.3, 0.8, 1], 3], {"predicted": [0.2, 0.9], "observed": [0.5, 1], "error": 0.2}
)
case("r_squared", [X, Y], metrics.r2_score(X, Y))
case("ndcg", [W, SCORE, 7], metrics.ndcg_score([W], [SCORE], k=7))
lonely = ["d", *GROUP[1:]]
case("silhouette", [TABLE, lonely], metrics.silhouette_score(TABLE, lonely))
case("adjusted_rand", [GROUP, GUESS], metrics.adjusted_rand_score(GROUP, GUESS))
case("cronbach_alpha", [TABLE], 1.5 * (1 - np.trace(frame.cov()) / frame.cov().values.sum()))
