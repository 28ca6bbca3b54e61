"""Finds capabilities by name or by a plain-language question, with BM25 over names, summaries and `vocabulary.txt`."""

import fnmatch
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from sqai_defs.engine.capabilities.capability import Capability

VOCABULARY = Path(__file__).with_name("vocabulary.txt")
SYNONYMS = Path(__file__).with_name("synonyms.txt")

_MAX_WORDS = 40
_SATURATION = 1.2
_LENGTH_PENALTY = 0.2
_PHRASE_WEIGHT = 0.5
_TOPIC_WEIGHT = 0.4
_SYNONYM_WEIGHT = 0.6
_ALIAS_SCORE = 1000
# Most questions want a plain statistic, and the distributions' near-identical entries would crowd out the rest.
_MODULE_WEIGHTS = {"stats": 1.1, "distributions": 0.8}
_SUFFIX = re.compile(r"(?<=...)(ations?|ating|ated?|ates|ions?|ities|ity|ings?|ies|ied|ed|ly|es|(?<!s)s|e|y)$")


def _split(text: str) -> list[str]:
    """Words. Numbers are arguments rather than words, but any ordinal hints at a percentile."""
    return re.findall(r"(?<![a-z0-9])[a-z][a-z0-9]*", re.sub(r"[0-9](st|nd|rd|th)\b", " nth", text.casefold()))


_FILLER = frozenset(
    _split(
        """a about am an and any are as at be been by calculate can compute could did do does each find for from get
        give has have how i if in into is it its me my of on or our s should show so tell than that the their them
        there these they this to us want was we were what when which will with would you"""
    )
)


def _words(text: str) -> list[str]:
    return [word for word in _split(text) if word not in _FILLER]


@lru_cache(maxsize=8192)
def _stem(word: str) -> str:
    stem = _SUFFIX.sub("", re.sub(r"(?<=...)is(?=e|ing|at)", "iz", word))
    return re.sub(r"(?<=..)([b-df-hj-np-rt])\1$", r"\1", stem)


# These mostly say what the data is about, rather than what to do with it.
_TOPICS = frozenset(
    _stem(word)
    for word in _split(
        """client column company cost customer daily data day employee item month number one order people price product
        profit quarter region revenue row sales store table time two user value week year"""
    )
)


def _terms(words: list[str]) -> list[str]:
    """The words' stems, and each pair of neighbours as a phrase."""
    stems = [_stem(word) for word in words]
    return stems + [" ".join(pair) for pair in pairwise(stems)]


def _spelt_as_name(text: str) -> str:
    return "_".join(re.findall(r"[\w.]+", text.casefold()))


def vocabulary() -> dict[str, str]:
    """Words by the name, or pattern of names, that they lead to."""
    return dict(line.split(": ", 1) for line in _lines(VOCABULARY))


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8").splitlines() if not line.startswith("#")]


class Index:
    def __init__(self, capabilities: Iterable[Capability]) -> None:
        documents: dict[str, Counter[str]] = defaultdict(Counter)
        self._known: set[str] = set()
        self._aliases: dict[str, str] = {}

        def add(names: list[str], text: str, emphasis: int) -> None:
            words = _words(text)
            self._known.update(words)
            for name in names:
                documents[name].update(_terms(words) * emphasis)

        for capability in capabilities:
            add([capability.name], capability.function, 3)
            add([capability.name], f"{capability.summary} {capability.module}", 1)
        self._names = list(documents)
        for pattern, text in vocabulary().items():
            if "*" in pattern:
                add(fnmatch.filter(self._names, pattern), text, 1)
            else:
                add([pattern], text, 2)
                self._aliases |= {_spelt_as_name(phrase): pattern for phrase in text.split(";")}

        typical = sum(terms.total() for terms in documents.values()) / len(documents)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for name, terms in documents.items():
            damping = _SATURATION * (1 + _LENGTH_PENALTY * (terms.total() / typical - 1))
            prior = _MODULE_WEIGHTS.get(name.partition(".")[0], 1)
            for term, count in terms.items():
                self._weights[term][name] = prior * count / (count + damping)

        self._synonyms: dict[str, set[str]] = defaultdict(set)
        for line in _lines(SYNONYMS):
            self._known.update(line.split())
            stems = set(map(_stem, line.split()))
            for stem in stems:
                self._synonyms[stem] |= stems - {stem}

    def ranked(self, text: str) -> list[str]:
        text = text[: 25 * _MAX_WORDS]
        scores: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(_terms([self._respelt(word) for word in _words(text)[:_MAX_WORDS]])):
            emphasis = _PHRASE_WEIGHT if " " in term else _TOPIC_WEIGHT if term in _TOPICS else 1
            for name, score in self._matches(term).items():
                scores[name] += emphasis * score
        typed = _spelt_as_name(text)
        if typed in self._aliases:
            scores[self._aliases[typed]] = _ALIAS_SCORE
        scores |= {name: math.inf for name in self._names if typed in (name, name.partition(".")[2])}
        return sorted(scores, key=lambda name: (-scores[name], name))

    def _matches(self, term: str) -> dict[str, float]:
        """Each capability's score for a term, or for the best of its synonyms."""
        best: dict[str, float] = defaultdict(float)
        for word in (term, *self._synonyms.get(term, ())):
            matches = self._weights.get(word, {})
            # A rare synonym must not outweigh the common word that was typed.
            spread = max(len(matches), len(self._weights.get(term, ())), 1)
            worth = math.log(1 + len(self._names) / spread) * (1 if word == term else _SYNONYM_WEIGHT)
            for name, weight in matches.items():
                best[name] = max(best[name], worth * weight)
        return best

    def _respelt(self, word: str) -> str:
        """A long word that nothing holds is taken for a typing error, if a known word is very near."""
        if len(word) < 6 or _stem(word) in self._weights or _stem(word) in self._synonyms:
            return word
        return next(iter(get_close_matches(word, self._known, 1, 0.87)), word)
