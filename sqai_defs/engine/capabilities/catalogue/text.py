"""String distances, fuzzy matching and word counts. Text is compared in Unicode NFC, by code point."""

import re
import unicodedata
from collections import Counter
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from sqai_defs.engine.capabilities.arithmetic import ratio
from sqai_defs.engine.capabilities.declare import exact, pinned
from sqai_defs.engine.capabilities.examples import NAMES
from sqai_defs.engine.capabilities.kinds import Smoothing, Steps, Text, Texts
from sqai_defs.engine.capabilities.libraries import rapidfuzz
from sqai_defs.engine.capabilities.refusals import require, require_within

MAX_COMPARED_CHARACTERS = 200_000
"""On each side, when every text is compared with every other."""

Short = Annotated[str, Meta(max_length=1000)]


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@cache
def _word() -> re.Pattern[str]:
    # `\w` alone would split words at combining marks, which many scripts write their vowels with.
    marks = "".join(sign for sign in map(chr, range(0x20000)) if unicodedata.category(sign).startswith("M"))
    return re.compile(rf"\w+(?:(?![\x00-\x7f])[{marks}]\w*)*")


def _words(text: str) -> list[str]:
    return _word().findall(_nfc(text).casefold())


def _plain(text: str) -> str:
    """The words or, failing any, the symbols: else any two emoji would be a perfect match."""
    return " ".join(_words(text) or (sign for sign in _nfc(text) if unicodedata.category(sign).startswith("S")))


@exact("kitten", "sitting")
def levenshtein(a: Text, b: Text) -> int:
    """Edit distance: the fewest insertions, deletions and substitutions that turn a into b."""
    return int(rapidfuzz.distance.Levenshtein.distance(_nfc(a), _nfc(b)))


@exact("receive", "recieve")
def damerau_levenshtein(a: Text, b: Text) -> int:
    """Edit distance in which swapping two adjacent characters is also one edit."""
    return int(rapidfuzz.distance.DamerauLevenshtein.distance(_nfc(a), _nfc(b)))


@exact("karolin", "kathrin")
def hamming(a: Text, b: Text) -> int:
    """Number of positions at which two strings of equal length differ."""
    require(len(_nfc(a)) == len(_nfc(b)), "Both strings must have the same length.")
    return int(rapidfuzz.distance.Hamming.distance(_nfc(a), _nfc(b)))


@pinned("MARTHA", "MARHTA")
def jaro_winkler(a: Text, b: Text) -> float:
    """Similarity of short strings from 0 to 1, favouring a shared prefix."""
    return float(rapidfuzz.distance.JaroWinkler.similarity(_nfc(a), _nfc(b)))


@pinned("Acme Ltd.", "ACME Limited")
def similarity(a: Text, b: Text) -> float:
    """One minus the edit distance over the longer length, ignoring case and punctuation."""
    return float(rapidfuzz.distance.Levenshtein.normalized_similarity(_plain(a), _plain(b)))


@pinned("red wool hat", "Hat, red")
def jaccard(a: Text, b: Text) -> float:
    """Shared distinct words as a fraction of all distinct words in two texts, ignoring case."""
    first, second = set(_words(a)), set(_words(b))
    return ratio(len(first & second), len(first | second), "the number of words")


class Match(NamedTuple):
    value: str
    similarity: float


@pinned("acme", NAMES, 2, max_rows=200_000)
def closest_matches(query: Short, candidates: Texts, limit: Steps = 5) -> list[Match]:
    """The distinct candidates most like a query, by `text.similarity`."""
    distinct = sorted(set(candidates))
    scorer = rapidfuzz.distance.Levenshtein.normalized_similarity
    found = rapidfuzz.process.extract(query, distinct, scorer=scorer, processor=_plain, limit=limit)
    return [Match(value, score) for value, score, _ in found]


class NearDuplicate(NamedTuple):
    first: str
    second: str
    similarity: float


@pinned(NAMES, 0.6)
def near_duplicates(values: Texts, threshold: Smoothing = 0.85) -> list[NearDuplicate]:
    """Pairs among up to 5,000 distinct values whose `text.similarity` reaches a threshold, closest first."""
    distinct = sorted(set(values))
    require_within(len(distinct), 5000, "distinct values")
    require_within(sum(map(len, distinct)), MAX_COMPARED_CHARACTERS, "characters in distinct values")
    plain = [_plain(value) for value in distinct]
    scores = rapidfuzz.process.cdist(
        plain, plain, scorer=rapidfuzz.distance.Levenshtein.normalized_similarity, dtype=np.float64
    )
    close = np.triu(scores >= threshold - 1e-12, 1)
    require_within(int(close.sum()), 100_000, "similar pairs")
    pairs = [NearDuplicate(distinct[i], distinct[j], scores[i, j]) for i, j in np.argwhere(close).tolist()]
    return sorted(pairs, key=lambda pair: -pair.similarity)


class Term(NamedTuple):
    term: str
    n: int


@pinned(["late delivery", "Delivery was late", "great"], max_rows=200_000)
def word_frequencies(texts: Texts, limit: Steps = 20, words: Annotated[int, Meta(ge=1, le=5)] = 1) -> list[Term]:
    """The most frequent words, or phrases of several `words`, ignoring case."""
    counts = Counter(
        " ".join(found[i : i + words]) for found in map(_words, texts) for i in range(len(found) - words + 1)
    )
    return [Term(*item) for item in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit]]


@exact(NAMES, per_row=True)
def lengths(texts: Texts) -> list[int]:
    """Number of characters in each text."""
    return [len(_nfc(text)) for text in texts]
