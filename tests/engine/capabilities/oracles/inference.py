"""Expected values for hypothesis, experiments, regression and survival."""

import math
import statistics
from itertools import combinations

import numpy as np
import pandas as pd
import scipy.stats
import statsmodels.api as sm
from sklearn import cluster, decomposition, linear_model, preprocessing
from statsmodels.duration import hazard_regression, survfunc
from statsmodels.sandbox.stats.runs import runstest_1samp
from statsmodels.stats import (
    contingency_tables,
    meta_analysis,
    multicomp,
    multitest,
    oneway,
    outliers_influence,
    power,
    proportion,
    rates,
    stattools,
    weightstats,
)

from tests.engine.capabilities.oracles.cases import (
    BY_GROUP,
    FLAG,
    GROUP,
    GUESS,
    SEASONAL,
    TABLE,
    N,
    W,
    X,
    Y,
    Z,
    cases_of,
    interval,
    tested,
)

CASES = []
SHORT = Y[:25] + 3
DESIGN = sm.add_constant(TABLE)


def welch(x, y, usevar="unequal"):
    comparison = weightstats.CompareMeans.from_data(x, y)
    result = comparison.ttest_ind(usevar=usevar)
    return tested(result) | {"df": result[2]} | interval(x.mean() - y.mean(), comparison.tconfint_diff(usevar=usevar))


case = cases_of("hypothesis", CASES)
case("one_sample_t_test", [X, 20, "greater"], tested(scipy.stats.ttest_1samp(X, 20, alternative="greater")))
case("t_test", [X, SHORT], welch(X, SHORT))
case("t_test", [X, SHORT, True], welch(X, SHORT, "pooled"))
case(
    "t_test_from_summary",
    [15, 3, 40, 17, 4, 30, False, "less"],
    tested(scipy.stats.ttest_ind_from_stats(15, 3, 40, 17, 4, 30, False, "less")),
)
case("paired_t_test", [X, Y], tested(scipy.stats.ttest_rel(X, Y)))
case("equivalence_test", [X, SHORT, 8], {"p_value": weightstats.ttost_ind(X, SHORT, -8, 8, "unequal")[0]})
dummies = sm.OLS(X, sm.add_constant(pd.get_dummies(GROUP, drop_first=True, dtype=float))).fit()
case(
    "anova", [X, GROUP], tested(scipy.stats.f_oneway(*BY_GROUP)) | {"eta_squared": dummies.rsquared, "df_within": N - 3}
)
case("welch_anova", [X, GROUP], tested(oneway.anova_oneway(BY_GROUP)))
tukey = multicomp.pairwise_tukeyhsd(X, GROUP)
case(
    "tukey_hsd",
    [X, GROUP],
    [
        {"first": a, "second": b, "difference": -d, "p_value": p}
        for (a, b), d, p in zip(combinations("abc", 2), tukey.meandiffs, tukey.pvalues, strict=True)
    ],
    rel=1e-6,
)
# With three groups the statistic has two degrees of freedom, and its tail is exp(-x / 2).
case("kruskal", [[1, 2, 3, 4, 5, 6], list("aabbcc")], tested([32 / 7, math.exp(-16 / 7)]))
case("levene", [X, GROUP], tested(oneway.anova_oneway([abs(g - np.median(g)) for g in BY_GROUP], use_var="equal")))
bartlett = (6 * math.log(7) - 2 * math.log(64)) / (1 + (3 / 2 - 1 / 6) / 6)
case("bartlett", [[-1, 0, 1, -2, 0, 2, -4, 0, 4], list("aaabbbccc")], tested([bartlett, math.exp(-bartlett / 2)]))
case("friedman", [[[1, 2, 3], [4, 5, 9], [0, 7, 8], [2, 3, 4]]], tested([8, math.exp(-4)]))
case("mann_whitney", [[1, 2, 4], [3, 5, 6, 7]], tested([1, 4 / 35]))
case("wilcoxon", [[2, 4, 6, 8, 10, 3], [3, 2, 3, 4, 5, 3]], tested([1, 4 / 32]))
case("ks_test", [[1, 2, 3], [4, 5, 6, 7]], tested([1, 2 / 35]))
# For three values the null distribution of W has a closed form.
case("shapiro", [[1, 2, 4]], tested([27 / 28, 6 / math.pi * (math.asin(math.sqrt(27 / 28)) - math.pi / 3)]), rel=1e-5)
case("jarque_bera", [X], tested(stattools.jarque_bera(X)))


def omnibus(values):
    """D'Agostino, Belanger and D'Agostino (1990)."""
    n, (m2, m3, m4) = len(values), (np.mean((values - values.mean()) ** k) for k in (2, 3, 4))
    y = m3 / m2**1.5 * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    w2 = math.sqrt(6 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9)) - 2) - 1
    z1 = math.asinh(y * math.sqrt((w2 - 1) / 2)) / math.sqrt(math.log(w2) / 2)
    x = (m4 / m2**2 - 3 * (n - 1) / (n + 1)) / math.sqrt(
        24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    )
    b = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9)) * math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / b * (2 / b + math.sqrt(1 + 4 / b**2))
    z2 = (1 - 2 / (9 * a) - math.cbrt((1 - 2 / a) / (1 + x * math.sqrt(2 / (a - 4))))) / math.sqrt(2 / (9 * a))
    return z1**2 + z2**2


case("dagostino", [X], tested([omnibus(X), math.exp(-omnibus(X) / 2)]))
case(
    "chi2_table", [[[30, 10], [20, 25]]], tested(scipy.stats.chi2_contingency([[30, 10], [20, 25]], False)) | {"df": 1}
)
case("chi2_independence", [GROUP, GUESS], tested(scipy.stats.chi2_contingency(pd.crosstab(GROUP, GUESS))))
case("chi2_goodness_of_fit", [[20, 30, 50], [1, 1, 2]], tested([2, math.exp(-1)]) | {"min_expected": 25})
case("fisher_exact", [3, 1, 1, 3, "greater"], {"odds_ratio": 9, "p_value": 17 / 70})
case("fisher_exact", [4, 0, 0, 4], {"odds_ratio": None, "p_value": 2 / 70})
case("binomial_test", [9, 10], tested([0.9, 22 / 1024]))
case("mcnemar", [12, 4], {"p_value": contingency_tables.mcnemar([[5, 12], [4, 5]]).pvalue})
case("poisson_rate_test", [5, 10, 0, 30, "greater"], tested([0.5, 0.25**5]))
case(
    "correlation_test",
    [X, Z],
    {"statistic": statistics.correlation(X, Z), "p_value": sm.OLS(X, sm.add_constant(Z)).fit().pvalues[1]},
)
case("correlation_test", [[1, 2, 3, 4], [2, 5, 6, 9], "kendall"], tested([1, 2 / 24]))
case("runs_test", [SEASONAL], tested(runstest_1samp(SEASONAL, "median", correction=False)))
for ours, theirs in (("holm", "holm"), ("bonferroni", "bonferroni"), ("bh", "fdr_bh"), ("by", "fdr_by")):
    case("adjust_p_values", [Z[:9] / 60, ours], multitest.multipletests(Z[:9] / 60, method=theirs)[1])
case("combine_p_values", [[0.1, 0.2]], tested([-2 * math.log(0.02), 0.02 * (1 - math.log(0.02))]))

case = cases_of("experiments", CASES)
arms, table = [200, 4000, 250, 3900], contingency_tables.Table2x2([[250, 3650], [200, 3800]])
case("mean_interval", [X, 0.9], interval(X.mean(), weightstats.DescrStatsW(X).tconfint_mean(0.1)))
case("proportion_interval", [45, 200], interval(0.225, proportion.proportion_confint(45, 200, method="wilson")))
case("proportion_interval", [0, 10, 0.95, "exact"], interval(0, [0, 1 - 0.025**0.1]))
case("rate_interval", [12, 400], interval(0.03, rates.confint_poisson(12, 400, "exact-c")))
wald = proportion.confint_proportions_2indep(250, 3900, 200, 4000, method="wald")
case(
    "ab_test",
    arms,
    tested(proportion.proportions_ztest([250, 200], [3900, 4000]))
    | {"lift": 250 / 195 - 1, "difference": interval(250 / 3900 - 0.05, wald)},
)
case("bayesian_ab_test", [0, 1, 1, 1], 5 / 6)
case("bayesian_ab_test", [299_999, 999_998, 1, 1], 1 - 0.3**2, rel=1e-6)
case("relative_risk", arms, interval(table.riskratio, table.riskratio_confint()))
case("odds_ratio", arms, interval(table.oddsratio, table.oddsratio_confint()))
detected = proportion.power_proportions_2indep(0.01, 0.05, 8000).power
case("power_proportions", [0.05, 0.06, 8000], detected)
case("minimum_detectable_effect", [0.05, 8000, detected], 0.01)
case("power_means", [0.5, 30], power.TTestIndPower().power(0.5, 30, 0.05), rel=1e-7)
case(
    "sample_size_proportions",
    [0.05, 0.06],
    math.ceil(proportion.samplesize_proportions_2indep_onetail(0.01, 0.05, 0.8)),
)
case("sample_size_means", [0.5], 64)  # Cohen's table.
case("sample_size_survey", [0.05], 385)
case("sample_size_survey", [0.05], 278, population=1000)
case("cohens_d", [[1, 3, 5], [4, 6, 8]], 1.5)
case(
    "hedges_g",
    [X, SHORT],
    meta_analysis.effectsize_smd(SHORT.mean(), SHORT.std(ddof=1), 25, X.mean(), X.std(ddof=1), N)[0],
)
case("cohens_h", [0.25, 0.5], math.pi / 6)
case("cliffs_delta", [W, W[:9] + 1], np.sign(np.subtract.outer(W[:9] + 1, W)).mean())
late = W > 2
crossed = sm.OLS(Y, np.column_stack([np.ones(N), FLAG, late, FLAG & late])).fit()
case(
    "difference_in_differences",
    [Y, FLAG, late],
    interval(crossed.params[3], crossed.conf_int()[3]) | {"p_value": crossed.pvalues[3]},
)
unexplained = sm.OLS(Y, sm.add_constant(X)).fit().resid
case("cuped", [Y, X, late], welch(unexplained[late], unexplained[~late]))


def coefficients(fit):
    return {"coefficients": fit.params, "standard_errors": fit.bse, "p_values": fit.pvalues}


case = cases_of("regression", CASES)
line, ols = scipy.stats.linregress(X, Y), sm.OLS(Y, DESIGN).fit()
case(
    "linear",
    [X, Y],
    {
        "slope": line.slope,
        "intercept": line.intercept,
        "r_squared": line.rvalue**2,
        "slope_error": line.stderr,
        "p_value": line.pvalue,
    },
)
case(
    "ols",
    [TABLE, Y],
    coefficients(ols)
    | {"r_squared": ols.rsquared, "adjusted_r_squared": ols.rsquared_adj, "residual_std": ols.scale**0.5},
)
case("ols", [TABLE, Y, True], coefficients(sm.OLS(Y, DESIGN).fit(cov_type="HC1", use_t=True)))
case("ols", [[[1], [2], [3]], [3, 5, 7]], {"coefficients": [1, 2], "p_values": [None, None], "r_squared": 1})
case("ols", [TABLE * [1e12, 1e-9, 1], Y], {"p_values": ols.pvalues})
case("predict", [TABLE, Y, [[1, 2, 3]]], ols.predict([1, 1, 2, 3]))
case("polynomial", [X, Y, 2], sm.OLS(Y, np.vander(X, 3, increasing=True)).fit().params)
ridge = linear_model.Ridge(30).fit(TABLE, Y)
case("ridge", [TABLE, Y, 30], {"coefficients": [ridge.intercept_, *ridge.coef_]})
case(
    "huber", [TABLE, Y], {"coefficients": sm.RLM(Y, DESIGN).fit(tol=1e-13, conv="coefs", maxiter=200).params}, rel=1e-6
)
case("quantile", [TABLE, Y, 0.7], {"coefficients": sm.QuantReg(Y, DESIGN).fit(0.7, p_tol=1e-10).params}, rel=1e-4)
case("theil_sen", [[0, 1, 2, 3, 4], [1, 3, 5, 7, 100]], {"slope": 2, "intercept": 1})
case("logistic", [TABLE, FLAG], coefficients(sm.Logit(FLAG, DESIGN).fit(disp=0)), rel=1e-6)
case("poisson", [TABLE[:, :1], W, Z], coefficients(sm.Poisson(W, DESIGN[:, :2], exposure=Z).fit(disp=0)), rel=1e-6)
case("vif", [TABLE], [outliers_influence.variance_inflation_factor(DESIGN, column) for column in (1, 2, 3)])
pca = decomposition.PCA().fit(TABLE)
case("pca", [TABLE, False], {"variances": pca.explained_variance_, "loadings": pca.components_})
case("pca", [TABLE], {"variance_ratios": decomposition.PCA().fit(preprocessing.scale(TABLE)).explained_variance_ratio_})
everyone = cluster.AgglomerativeClustering(4, connectivity=np.ones((N, N))).fit_predict(TABLE)
case("cluster", [TABLE, 4], {"labels": pd.factorize(everyone)[0]})
case("cluster", [[[9], [0], [1], [11]], 2], {"labels": [0, 1, 1, 0], "centers": [[10], [0.5]]})

case = cases_of("survival", CASES)
months = X // 3
curve = survfunc.SurvfuncRight(months, late)
case(
    "kaplan_meier",
    [months, late],
    {
        "times": curve.surv_times,
        "at_risk": curve.n_risk,
        "events": curve.n_events,
        "survival": curve.surv_prob,
        "standard_errors": curve.surv_prob_se,
    },
)
case("nelson_aalen", [[1, 2, 2, 5], [1, 1, 0, 1]], {"times": [1, 2, 5], "cumulative_hazard": [1 / 4, 7 / 12, 19 / 12]})
case("median_survival", [months, late], curve.quantile(0.5))
case("restricted_mean", [[1, 2, 2, 5], [1, 1, 0, 1], 4], 1 + 0.75 + 2 * 0.5)
case("log_rank", [months, late, GROUP], tested(survfunc.survdiff(months, late, GROUP)))
features = np.column_stack([Y, Z])
case("cox", [months, late, features], coefficients(hazard_regression.PHReg(months, features, late).fit()), rel=1e-6)
