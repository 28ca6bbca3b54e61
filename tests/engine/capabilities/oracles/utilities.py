"""Expected values for numeric, text and dates."""

import cmath
import math
from datetime import date, timedelta

import numpy as np
import pandas as pd

from tests.engine.capabilities.oracles.cases import cases_of

CASES = []

case = cases_of("numeric", CASES)
root = math.sqrt(0.5)
case("dot", [[1, 2, 3], [4, -5, 6]], 12)
for metric, distance in (("euclidean", 5), ("manhattan", 7), ("chebyshev", 4)):
    case("distance", [[1, 1], [4, -3], metric], distance)
case("cosine_similarity", [[1, 0], [3, 3]], root)
case("haversine", [[0, 60], [0, 0], [0, 60], [90, 180]], [6371.0088 * math.pi / 2, 6371.0088 * math.pi / 3])
case("solve", [[[2, 1], [1, -3]], [4, -5]], [1, 2])
case("inverse", [[[1, 2], [3, 4]]], [[-2, 1], [1.5, -0.5]])
case("determinant", [[[1, 2], [3, 4]]], -2)
case("matrix_multiply", [[[1, 2], [3, 4]], [[5], [6]]], [[17], [39]])
case("singular_values", [[[3, 0], [4, 5]]], [math.sqrt(45), math.sqrt(5)])
case("eigen", [[[2, 1], [1, 2]]], {"values": [3, 1], "vectors": [[root, root], [root, -root]]})
case("cholesky", [[[4, 2], [2, 10]]], [[2, 0], [1, 3]])
case("markov_steady_state", [[[0.9, 0.1], [0.5, 0.5]]], [5 / 6, 1 / 6])
signal = [3, 1, 4, 1, 5]
spectrum = np.array([sum(v * cmath.exp(-2j * math.pi * k * t / 5) for t, v in enumerate(signal)) for k in range(3)])
case(
    "fft",
    [signal, 0.5],
    {"frequencies": [0, 0.4, 0.8], "real": spectrum.real, "imaginary": spectrum.imag, "magnitude": abs(spectrum)},
)
case("convolve", [[1, 2, 3], [1, 10]], [1, 12, 23, 30])
# The five-point weights of Savitzky and Golay are -3, 12, 17, 12, -3 over 35.
case("savitzky_golay", [[0, 0, 0, 0, 0, 35, 0, 0, 0, 0, 0], 5], [0, 0, 0, -3, 12, 17, 12, -3, 0, 0, 0])


def halved_at_the_cutoff(filtered):
    assert np.allclose(filtered[80:120], np.sin(np.arange(80, 120) * math.tau / 10) / 2)


case("butterworth", [np.sin(np.arange(200) * math.tau / 10), 0.1], halved_at_the_cutoff)
case("integrate", [[3, 0, 1], [9, 0, 1]], 10.5)
case("integrate", [[0, 1, 3], [0, 1, 9], "simpson"], 9)
case("derivative", [[0, 1, 3], [0, 1, 9]], [1, 2, 4])
case("interpolate_at", [[0, 1, 3], [0, 1, 9], [2]], [5])
case("interpolate_at", [[0, 1, 3, 4], [0, 1, 27, 64], [2], "cubic"], [8])
case("interpolate_at", [[0, 1, 2, 3], [0, 0, 1, 1], [0.5, 1.5], "pchip"], [0, 0.5])
case("polynomial_roots", [[5, -2, 1]], {"real": [1, 1], "imaginary": [-2, 2]})
case("linear_program", [[3, 5], [[1, 0], [0, 2], [3, 2]], [4, 12, 18], "max"], {"objective": 36, "x": [2, 6]})
case("assignment", [[[4, 1, 3], [2, 0, 5], [3, 2, 2]]], {"columns": [1, 0, 2], "total": 5})

case = cases_of("text", CASES)
case("levenshtein", ["kitten", "sitting"], 3)
case("levenshtein", ["caf\u00e9", "cafe\u0301"], 0)
case("damerau_levenshtein", ["ca", "abc"], 2)
case("hamming", ["karolin", "kathrin"], 3)
case("jaro_winkler", ["MARTHA", "MARHTA"], 17 / 18 + 0.3 / 18)
case("similarity", ["Acme, Ltd.", "ACME limited"], 1 - 4 / 12)
case("jaccard", ["red wool hat", "Hat, red sock"], 0.5)
case(
    "closest_matches",
    ["ACME", ["globex", "acne", "Acme!", "acne"], 2],
    [{"value": "Acme!", "similarity": 1}, {"value": "acne", "similarity": 0.75}],
)
case(
    "near_duplicates",
    [["acme", "acne", "globex", "acme"], 0.75],
    [{"first": "acme", "second": "acne", "similarity": 0.75}],
)
case("word_frequencies", [["Late again", "too late, again"], 1, 2], [{"term": "late again", "n": 2}])
case("word_frequencies", [["हिन्दी भाषा हिन्दी"], 1], [{"term": "हिन्दी", "n": 2}])
case("lengths", [["", "cafe\u0301", "😀"]], [0, 4, 1])

case = cases_of("dates", CASES)
days = [date(1969, 12, 28) + timedelta(step * 517) for step in range(45)] + [
    date(2024, 2, 29),
    date(2021, 1, 3),
    date(2026, 1, 31),
]
spelt, stamps = [day.isoformat() for day in days], pd.to_datetime(days)
starts, ends = ["2026-01-31", "2026-01-15", "2026-03-15"], ["2026-02-28", "2026-03-31", "2026-01-16"]


def iso(moments):
    return [moment.date().isoformat() for moment in moments]


case("days_between", [spelt, spelt[::-1]], [(b - a).days for a, b in zip(days, days[::-1], strict=True)])
case("months_between", [starts, ends], [1, 2, -1])
case("age", [["1990-02-28", "1990-03-01", "2000-02-29"], "2026-02-28"], [36, 35, 26])
case("year_fraction", [starts, ends], np.array([28, 75, -58]) / 365)
case("year_fraction", [starts, ends, "30/360"], np.array([28, 76, -59]) / 360)
case("year_fraction", [starts, ends, "30e/360"], np.array([28, 75, -59]) / 360)
case("add_days", [spelt, -45], [(day - timedelta(45)).isoformat() for day in days])
case("add_months", [spelt, 13], iso(stamps + pd.DateOffset(months=13)))
case("business_days_between", [["2026-12-21"], ["2027-01-04"], ["2026-12-25", "2026-12-26"]], [9])
case("add_business_days", [spelt, 7], iso(stamps + pd.offsets.BDay(7)))
case("add_business_days", [spelt, -3], iso(stamps - pd.offsets.BDay(3)))
case("is_business_day", [spelt], [day.weekday() not in (4, 5) for day in days], weekend="fri-sat")
case("weekday", [spelt], [day.isoweekday() for day in days])
case(
    "iso_week",
    [spelt],
    {"year": [day.isocalendar().year for day in days], "number": [day.isocalendar().week for day in days]},
)
case(
    "fiscal_quarter", [spelt, 4], {"year": stamps.to_period("Q-MAR").qyear, "number": stamps.to_period("Q-MAR").quarter}
)
for unit in ("week", "month", "quarter", "year"):
    case("period_start", [spelt, unit], iso(stamps.to_period(unit[0].upper()).start_time))
    case("period_end", [spelt, unit], iso(stamps.to_period(unit[0].upper()).end_time))
case("missing_periods", [["2026-04-30", "2026-01-31", "2026-01-02"], "month"], ["2026-02-01", "2026-03-01"])
