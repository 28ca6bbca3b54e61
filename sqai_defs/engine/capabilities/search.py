"""Finds capabilities by name or by a plain-language question, with BM25 over names, keywords and summaries."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from sqai_defs.engine.capabilities.capability import Capability

_MAX_TEXT = 1000
_SATURATION = 1.5
_LENGTH_PENALTY = 0.4
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be by can could did do does each for from has have how i if in into is it its me my of on
        or our s should so than that the their them there these this to us was we were what when which will with""",
    )
)
_SUFFIX = re.compile(r"(?<=...)(ations?|ating|ated?|ates|ions?|ities|ity|ing|ies|ied|ed|ly|es|(?<!s)s|e|y)$")


def _terms(text: str) -> list[str]:
    words = re.findall(r"[a-z0-9]+", text.casefold())
    return [_SUFFIX.sub("", re.sub(r"(?<=...)is(?=e|ing|at)", "iz", word)) for word in words if word not in _FILLER]


class Index:
    def __init__(self, capabilities: Iterable[Capability]) -> None:
        documents = {
            c.name: Counter(_terms(c.function) * 3 + _terms(c.keywords) * 2 + _terms(f"{c.module} {c.summary}"))
            for c in capabilities
        }
        typical = sum(terms.total() for terms in documents.values()) / len(documents)
        self._names = list(documents)
        self._weights: dict[str, dict[str, float]] = defaultdict(dict)
        for name, terms in documents.items():
            damping = _SATURATION * (1 + _LENGTH_PENALTY * (terms.total() / typical - 1))
            for term, count in terms.items():
                self._weights[term][name] = count / (count + damping)

    def ranked(self, text: str) -> list[str]:
        text = text[:_MAX_TEXT]
        scores: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(_terms(text)):
            for name, weight in (matches := self._weights.get(term, {})).items():
                scores[name] += weight * math.log(1 + len(self._names) / len(matches))
        typed = "_".join(text.casefold().split())
        scores |= {name: math.inf for name in self._names if typed in (name, name.partition(".")[2])}
        return sorted(scores, key=lambda name: (-scores[name], name))
