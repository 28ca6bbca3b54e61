"""Scores for classifiers, probabilities, rankings and clusterings."""

import math
from typing import NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import average, crosstab, near_one, ratio, total, varying
from sqai_defs.engine.capabilities.catalogue import stats, stats_pairs
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import GROUPS, OUTCOMES, PAIRED, PLANS, SCORES, TABLE, VALUES, WEIGHTS
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Categories,
    Flags,
    Grid,
    Label,
    Labels,
    Lags,
    NonNegatives,
    Numbers,
    Padded,
    Positive,
    Probabilities,
    Size,
    Smoothing,
    Table,
)
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require_defined, require_rows
from sqai_defs.engine.capabilities.rounding import as_whole_numbers

GUESSES = ["a", "b", "b", "c", "b", "a", "c", "a"]
ALERTS = [0, 1, 0, 1, 1, 1, 0, 0]


class Confusion(NamedTuple):
    labels: list[Label]
    counts: Grid


@exact(GROUPS, GUESSES)
def confusion_matrix(actual: Labels, predicted: Labels) -> Confusion:
    """Counts with one row for each actual class and one column for each predicted class."""
    true, guessed = actual.names_beside(predicted), predicted.names_beside(actual)
    labels = sorted({*true, *guessed})
    position = {label: index for index, label in enumerate(labels)}
    rows = Categories(np.array([position[name] for name in true])[actual.codes], labels)
    columns = Categories(np.array([position[name] for name in guessed])[predicted.codes], labels)
    return Confusion(labels, crosstab(rows, columns))


@exact(GROUPS, GUESSES)
def accuracy(actual: Labels, predicted: Labels) -> float:
    """Share of rows whose predicted class is right."""
    return int(np.trace(confusion_matrix(actual, predicted).counts)) / len(actual.codes)


@exact(GROUPS, GUESSES)
def balanced_accuracy(actual: Labels, predicted: Labels) -> float:
    """Mean recall over the actual classes."""
    counts = confusion_matrix(actual, predicted).counts
    sizes = counts.sum(axis=1)
    return average(np.diag(counts)[sizes > 0] / sizes[sizes > 0])


class ClassScores(NamedTuple):
    labels: list[Label]
    precision: Padded
    recall: Padded
    f1: Array
    support: Integers
    macro_f1: float


@exact(GROUPS, GUESSES)
def classification_report(actual: Labels, predicted: Labels) -> ClassScores:
    """Precision, recall and F1 of each class (null where undefined), and their macro F1."""
    labels, counts = confusion_matrix(actual, predicted)
    hits, support, guessed = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
    f1 = 2 * hits / (support + guessed)
    return ClassScores(
        labels, np.ma.masked_invalid(hits / guessed), np.ma.masked_invalid(hits / support), f1, support, average(f1)
    )


@exact(GROUPS, GUESSES)
def cohens_kappa(first: Labels, second: Labels) -> float:
    """Agreement of two raters beyond what chance would give."""
    counts, n = confusion_matrix(first, second).counts, len(first.codes)
    chance = int(counts.sum(axis=0) @ counts.sum(axis=1))
    return ratio(n * int(np.trace(counts)) - chance, n * n - chance, "the chance of disagreeing")


@exact(OUTCOMES, ALERTS)
def precision(actual: Flags, predicted: Flags) -> float:
    """Share of predicted positives that are real."""
    return ratio(total(actual & predicted), total(predicted), "the number of predicted positives")


@exact(OUTCOMES, ALERTS)
def recall(actual: Flags, predicted: Flags) -> float:
    """Share of real positives that were predicted."""
    return ratio(total(actual & predicted), total(actual), "the number of positives")


@exact(OUTCOMES, ALERTS)
def specificity(actual: Flags, predicted: Flags) -> float:
    """Share of real negatives that were predicted negative."""
    return ratio(total(~actual & ~predicted), total(~actual), "the number of negatives")


@exact(OUTCOMES, ALERTS)
def f1(actual: Flags, predicted: Flags, beta: Positive = 1) -> float:
    """Harmonic mean of precision and recall, with recall counted `beta` times as much."""
    weight = beta * beta
    return ratio(
        (1 + weight) * total(actual & predicted), weight * total(actual) + total(predicted), "the number of positives"
    )


@exact(OUTCOMES, ALERTS, min_rows=2)
def matthews(actual: Flags, predicted: Flags) -> float:
    """Matthews correlation of a binary classifier, from -1 to 1."""
    return stats_pairs.correlation(actual.astype(np.float64), predicted.astype(np.float64))


def _by_threshold(actual: Array, scores: Array) -> tuple[Array, Array, Array]:
    """Each distinct score from the highest down, with the positives and negatives that reach it."""
    require_defined(actual.any() and not actual.all(), "It needs both positive and negative rows.")
    thresholds, level = np.unique(-scores, return_inverse=True)
    return -thresholds, np.cumsum(np.bincount(level, actual)), np.cumsum(np.bincount(level, ~actual))


class Roc(NamedTuple):
    thresholds: Array
    false_positive_rate: Array
    true_positive_rate: Array


@exact(OUTCOMES, SCORES)
def roc_curve(actual: Flags, scores: Numbers) -> Roc:
    """False and true positive rates when scores at or above each threshold count as positive."""
    thresholds, positives, negatives = _by_threshold(actual, scores)
    return Roc(thresholds, negatives / negatives[-1], positives / positives[-1])


@exact(OUTCOMES, SCORES)
def roc_auc(actual: Flags, scores: Numbers) -> float:
    """Area under the ROC curve: the chance that a positive outscores a negative, with ties as half."""
    _, positives, negatives = _by_threshold(actual, scores)
    heights = positives - np.diff(positives, prepend=0) / 2
    return total(np.diff(negatives, prepend=0) * heights) / float(positives[-1] * negatives[-1])


@exact(OUTCOMES, SCORES)
def average_precision(actual: Flags, scores: Numbers) -> float:
    """Area under the precision-recall curve, as a step function."""
    _, positives, negatives = _by_threshold(actual, scores)
    return total(np.diff(positives, prepend=0) * positives / (positives + negatives)) / float(positives[-1])


@exact(OUTCOMES, SCORES, 0.25)
def lift(actual: Flags, scores: Numbers, fraction: Smoothing = 0.1) -> float:
    """Positive rate among the best-scored fraction of rows over the overall rate; tied rows count pro rata."""
    _, positives, negatives = _by_threshold(actual, scores)
    rows = positives + negatives
    taken = (fraction * len(actual) - np.append(0, rows[:-1])) / np.diff(rows, prepend=0)
    return total(np.diff(positives, prepend=0) * taken.clip(0, 1)) / float(positives[-1]) / fraction


@pinned(OUTCOMES, SCORES)
def log_loss(actual: Flags, probabilities: Probabilities) -> float:
    """Mean negative natural log of the probability given to what happened."""
    given = np.where(actual, probabilities, 1 - probabilities)
    require_defined(given.all(), "An outcome that happened was given no chance, so the loss is infinite.")
    return -average(np.log(given))


@exact(OUTCOMES, SCORES)
def brier_score(actual: Flags, probabilities: Probabilities) -> float:
    """Mean squared error of predicted probabilities."""
    return average(np.square(probabilities - actual))


class Calibration(NamedTuple):
    predicted: Array
    observed: Array
    counts: Integers
    error: float


@exact(OUTCOMES, SCORES, 2)
def calibration(actual: Flags, probabilities: Probabilities, bins: Lags = 10) -> Calibration:
    """Mean probability and observed rate in each occupied equal-width bin, and the expected calibration error."""
    occupied, codes = np.unique(np.searchsorted(np.arange(1, bins) / bins, probabilities), return_inverse=True)
    groups = Categories(codes, occupied.tolist())
    predicted, observed = (np.array([average(part) for part in groups.split(v)]) for v in (probabilities, actual))
    return Calibration(
        predicted, observed, groups.counts, stats.weighted_mean(np.abs(predicted - observed), groups.counts)
    )


@exact(VALUES, PAIRED, min_rows=2)
def r_squared(actual: Numbers, predicted: Numbers) -> float:
    """Share of the variance that predictions explain; negative when they are worse than the mean."""
    return 1 - average(np.square(predicted - actual)) / stats.variance(varying(actual), 0)


@pinned(WEIGHTS, SCORES, 5)
def ndcg(relevance: NonNegatives, scores: Numbers, k: Size = 10) -> float:
    """Normalized discounted cumulative gain of the k best-scored rows, with linear gains averaged over ties."""
    _, level, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    gains = np.repeat(np.bincount(level, relevance) / sizes, sizes)[:k]
    discounts = np.log2(np.arange(len(gains)) + 2)
    return ratio(total(gains / discounts), total(np.sort(relevance)[::-1][:k] / discounts), "all relevance")


@pinned(TABLE, PLANS, min_rows=3, max_rows=5000)
def silhouette(table: Table, clusters: Labels) -> float:
    """Mean Euclidean silhouette of a clustering, from -1 to 1; a row alone in its cluster scores 0."""
    require_defined(
        1 < len(clusters.names) < len(clusters.codes), "It needs two clusters or more, and fewer than rows."
    )
    sizes, rows = clusters.counts, np.arange(len(clusters.codes))
    points = near_one(table.values)
    sums = np.array([scipy.spatial.distance.cdist(points, part).sum(axis=1) for part in clusters.split(points)])
    within = sums[clusters.codes, rows] / (sizes[clusters.codes] - 1)
    sums[clusters.codes, rows] = np.inf
    nearest = (sums / sizes[:, None]).min(axis=0)
    return average(np.nan_to_num((nearest - within) / np.maximum(nearest, within)))


@exact(GROUPS, GUESSES, min_rows=2)
def adjusted_rand(first: Labels, second: Labels) -> float:
    """Agreement of two clusterings on pairs of rows: 1 is identical and 0 is chance."""
    both, a, b = (int((n * (n - 1) // 2).sum()) for n in (crosstab(first, second), first.counts, second.counts))
    pairs = math.comb(len(first.codes), 2)
    return 1.0 if both == a == b else 2 * (both * pairs - a * b) / ((a + b) * pairs - 2 * a * b)


@exact([[4, 5, 4], [2, 3, 2], [5, 5, 4], [3, 3, 4]], min_rows=2)
def cronbach_alpha(items: Table) -> float:
    """Internal consistency of survey items, one column each."""
    k = len(items.names)
    require_rows(k, 2, "columns")
    varying(np.cumsum(as_whole_numbers(items.values), axis=1)[:, -1])
    scores = np.cumsum(items.values, axis=1)[:, -1]
    return k / (k - 1) * (1 - math.fsum(stats.variance(item) for item in items.values.T) / stats.variance(scores))
