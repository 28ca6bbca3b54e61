"""The structure of a table that has no target: collinearity, principal components and clusters."""

from typing import NamedTuple

import numpy as np

from sqai_defs.engine.capabilities.arithmetic import near_one, ratio, total, varying
from sqai_defs.engine.capabilities.catalogue import stats_pairs
from sqai_defs.engine.capabilities.declare import pinned
from sqai_defs.engine.capabilities.examples import TABLE
from sqai_defs.engine.capabilities.kinds import (
    Array,
    Grid,
    Lags,
    Table,
)
from sqai_defs.engine.capabilities.least_squares import least_squares
from sqai_defs.engine.capabilities.libraries import scipy
from sqai_defs.engine.capabilities.records import Integers
from sqai_defs.engine.capabilities.refusals import require_rows


@pinned(TABLE, min_rows=3)
def vif(features: Table) -> Array:
    """Variance inflation factor of each column: above about 5, the others largely explain it."""
    deviations = varying(features.values) - features.values.mean(axis=0)
    return np.asarray(
        np.diag(least_squares(deviations, deviations[:, 0]).unit_covariance) * np.square(deviations).sum(axis=0)
    )


class Components(NamedTuple):
    columns: list[str]
    variances: Array
    variance_ratios: Array
    loadings: Grid


@pinned(TABLE, min_rows=2)
def pca(table: Table, standardize: bool = True) -> Components:
    """Principal components of the (standardized) columns, largest first, each with its largest loading positive."""
    moments = (stats_pairs.correlation_matrix if standardize else stats_pairs.covariance_matrix)(table).matrix
    variances, vectors = np.linalg.eigh(moments)
    variances = variances[::-1].clip(min=0)
    return Components(
        table.names, variances, ratio(variances, total(variances), "the variance"), signed(vectors.T[::-1])
    )


def signed(vectors: Array) -> Array:
    """Rows flipped so that the largest entry of each is positive: of near ties, the first."""
    largest = np.abs(vectors).round(9).argmax(axis=1)
    return np.asarray(vectors * np.sign(vectors[np.arange(len(vectors)), largest])[:, None])


class Clusters(NamedTuple):
    labels: Integers
    centers: Grid


@pinned(TABLE, 2, per_row=("labels",), min_rows=2, max_rows=5000)
def cluster(table: Table, k: Lags) -> Clusters:
    """Ward clustering of rows into k groups, numbered from 0 by first appearance; the columns aren't rescaled."""
    require_rows(len(np.unique(table.values, axis=0)), k, "distinct rows")
    tree = scipy.cluster.hierarchy.ward(near_one(table.values))
    tree[:, 2] = np.arange(len(tree))  # Tied heights would otherwise leave fewer than k groups.
    _, first, found = np.unique(
        scipy.cluster.hierarchy.fcluster(tree, k, "maxclust"), return_index=True, return_inverse=True
    )
    labels = np.argsort(np.argsort(first))[found]
    return Clusters(labels, np.array([table.values[labels == label].mean(axis=0) for label in range(k)]))
