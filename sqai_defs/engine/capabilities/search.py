"""Finds capabilities by name or by a plain-language question, with BM25 over names, keywords and summaries."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise

from sqai_defs.engine.capabilities.capability import Capability

_MAX_WORDS = 40
_SATURATION = 1.5
_LENGTH_PENALTY = 0.4
_PHRASE_WEIGHT = 0.5
# A question that doesn't name a distribution is rarely about one, and their near-identical entries would crowd it.
_DISTRIBUTION_WEIGHT = 0.8
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be by calculate can compute could did do does each find for from get give has have how i
        if in into is it its me my of on or our s should show so than that the their them there these this to us was
        we were what when which will with""",
    )
)
_SUFFIX = re.compile(r"(?<=...)(ations?|ating|ated?|ates|ions?|ities|ity|ings?|ies|ied|ed|ly|es|(?<!s)s|e|y)$")


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", text.casefold()) if word not in _FILLER]


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return _SUFFIX.sub("", re.sub(r"(?<=...)is(?=e|ing|at)", "iz", word))


def _terms(words: list[str]) -> list[str]:
    """The words' stems, and each pair of neighbours as a phrase."""
    stems = [_stem(word) for word in words]
    return stems + [" ".join(pair) for pair in pairwise(stems)]


class Index:
    def __init__(self, capabilities: Iterable[Capability]) -> None:
        documents = {}
        self._known: set[str] = set()
        for capability in capabilities:
            fields = (capability.function, capability.keywords, capability.module, capability.summary)
            name, keywords, module, summary = (_terms(_words(field)) for field in fields)
            self._known.update(_words(" ".join(fields)))
            documents[capability.name] = Counter(name * 3 + keywords * 2 + module + summary)
        typical = sum(terms.total() for terms in documents.values()) / len(documents)
        self._names = list(documents)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for found, terms in documents.items():
            damping = _SATURATION * (1 + _LENGTH_PENALTY * (terms.total() / typical - 1))
            prior = _DISTRIBUTION_WEIGHT if found.startswith("distributions.") else 1
            for term, count in terms.items():
                self._weights[term][found] = prior * (_PHRASE_WEIGHT if " " in term else 1) * count / (count + damping)

    def ranked(self, text: str) -> list[str]:
        text = text[: 25 * _MAX_WORDS]
        scores: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(_terms([self._respelt(word) for word in _words(text)[:_MAX_WORDS]])):
            for name, weight in (matches := self._weights.get(term, {})).items():
                scores[name] += weight * math.log(1 + len(self._names) / len(matches))
        typed = "_".join(re.findall(r"[\w.]+", text.casefold()))
        scores |= {name: math.inf for name in self._names if typed in (name, name.partition(".")[2])}
        return sorted(scores, key=lambda name: (-scores[name], name))

    def _respelt(self, word: str) -> str:
        """A long word that nothing holds is taken for a typing error, if a known word is very near."""
        if len(word) < 6 or _stem(word) in self._weights:
            return word
        return next(iter(get_close_matches(word, self._known, 1, 0.87)), word)
