"""Search by name and by plain-language question. The questions and their answers are model-labelled.

The vocabulary was tuned on the first two sets. Never tune it on the other two: write a new one first.
"""

import fnmatch
from pathlib import Path

import pytest

from sqai_defs.engine.capabilities.search import vocabulary
from tests.engine.capabilities.calling import CONTRACT, new_engine


def found(text, limit=3, allows=lambda name: True):
    return [capability.name for capability in CONTRACT.search(text, allows=allows, limit=limit)]


@pytest.mark.parametrize(
    ("questions", "least"),
    [
        ("questions_first.tsv", 45),
        ("questions_second.tsv", 45),
        ("questions_held_out.tsv", 41),
        ("questions_review.tsv", 47),
    ],
)
def test_the_right_function_is_in_the_first_three(questions, least):
    engine = new_engine()
    labelled = dict(line.split("\t") for line in Path(__file__).with_name(questions).read_text("utf-8").splitlines())
    assert len(labelled) == 50 and all(CONTRACT.get(name) for names in labelled.values() for name in names.split())
    missed = [
        question
        for question, names in labelled.items()
        if not {capability.name for capability in engine.search_capabilities(question, 3)} & set(names.split())
    ]
    assert 50 - len(missed) >= least, missed


def test_a_name_finds_itself_first():
    for capability in CONTRACT:
        assert found(capability.name, 1) == [capability.name]
    assert found("NPV?", 1) == ["finance.npv"]
    assert found("Sharpe ratio", 1) == ["risk.sharpe_ratio"]


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("average", "stats.mean"),
        ("standard deviation", "stats.std"),
        ("percentile", "stats.quantile"),
        ("net present value", "finance.npv"),
        ("internal rate of return", "finance.irr"),
        ("moving average", "timeseries.rolling_mean"),
        ("exponential moving average", "timeseries.ewma"),
        ("autocorrelation", "timeseries.acf"),
        ("analysis of variance", "hypothesis.anova"),
        ("principal component analysis", "regression.pca"),
        ("logistic regression", "regression.logistic"),
        ("expected shortfall", "risk.conditional_value_at_risk"),
        ("latin hypercube", "simulate.lhs"),
        ("edit distance", "text.levenshtein"),
        ("A/B test", "experiments.ab_test"),
    ],
)
def test_a_textbook_term_finds_its_function(term, name):
    assert name in found(term)


def test_every_line_of_the_vocabulary_leads_somewhere():
    assert [pattern for pattern in vocabulary() if not fnmatch.filter(CONTRACT.names, pattern)] == []


def test_a_synonym_finds_what_its_word_does():
    assert "text.similarity" in found("resemble")


def test_a_typing_error_is_forgiven():
    assert found("standard devation", 1) == ["stats.std"]
    assert found("amortisation", 1) == ["finance.amortization"]


def test_only_allowed_functions_are_found_and_they_fill_the_limit():
    names = found("mean", 5, lambda name: not name.startswith("stats."))
    assert len(names) == 5 and not any(name.startswith("stats.") for name in names)


@pytest.mark.parametrize("text", ["", "the of", "qqqq", "ж" * 100_000], ids=["empty", "filler", "unknown", "long"])
def test_text_that_matches_nothing_finds_nothing(text):
    assert found(text) == []
