"""Columns that leave a method less to work with than it expects: one bin, an absent group, no words."""

import math
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from tests.engine.capabilities.calling import compute_bound, new_engine, value


def test_psi_sees_a_fall_from_a_reference_that_is_nearly_all_at_its_top():
    reference = [0] * 5 + [1] * 95
    expected = 0.95 * math.log(1 / 0.05) + (0.0001 - 0.95) * math.log(0.0001 / 0.95)
    assert value("quality.psi", reference, [0] * 100) == pytest.approx(expected)
    assert value("quality.psi", reference, reference) == 0


@pytest.mark.parametrize("absent", ["a", "z"])
def test_a_group_censored_before_any_event_leaves_the_log_rank_test_alone(absent):
    durations, groups = [3, 5, 7, 4, 6, 9], list("bbbccc")
    expected = value("survival.log_rank", durations, [1] * 6, groups)
    assert value("survival.log_rank", [1, *durations], [0] + [1] * 6, [absent, *groups]) == pytest.approx(expected)


@pytest.mark.parametrize("word", ["สวัสดี", "မြန်မာ", "ខ្មែរ", "हिन्दी", "שָׁלוֹם"])
def test_combining_marks_stay_in_their_word(word):
    assert value("text.word_frequencies", [f"{word}, {word} ❤️"]) == [{"term": word, "n": 2}]


def test_texts_that_differ_only_in_marks_or_symbols_are_no_perfect_match():
    assert value("text.similarity", "ดี", "ดู") == 0.5
    assert value("text.similarity", "😀", "😢") == 0
    assert value("text.similarity", "😀!", "😀") == 1


def test_dates_are_not_silently_unequal_to_timestamps():
    fields = {
        "values": {"day": pa.array([date(2026, 1, 1)])},
        "reference": {"at": pa.array([datetime(2026, 1, 1, tzinfo=UTC)])},
    }
    for name, keys in (("quality.orphans", fields), ("quality.category_drift", ("current", "reference"))):
        refusal = compute_bound(new_engine(), name, dict(zip(keys, fields.values(), strict=True)), {})
        assert refusal.code == "invalid_argument" and "dates and the other timestamps" in refusal.message
