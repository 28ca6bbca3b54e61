"""Which declared values are secrets, and keeping them out of what is stored or said."""

import html
import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, unquote

MASK = "********"
REFERENCE = re.compile(r"\$\{([^{}]*)\}")

_SECRET_NAME = re.compile(
    r"token|secret|passw|pwd|credential|signature|authori[sz]|cookie|session|(?:api|access|private|subscription).?key"
    r"|(?:^|[^a-z])(?:key|sig|auth|pass|appid|jwt)$",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"(://[^/:@]*:)([^/]+)(?=@)|(://)([^/:@]+)(?=@)")
_SCHEME = re.compile(r"^[A-Za-z-]+ (?=\S{8,}$)")
_QUERY_PAIR = re.compile(r"([?&]([^=&#]+)=)([^&#]+)")


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _masked(text: str) -> str:
    """A reference such as `Bearer ${TOKEN}` names a secret without holding it."""
    return text if REFERENCE.search(text) else MASK


def masked_url(url: str) -> str:
    def user_info(found: re.Match[str]) -> str:
        if found[1]:
            return found[1] + _masked(found[2])
        return found[3] + _masked(found[4]) if url.startswith("http") else found[0]

    url = _PASSWORD.sub(user_info, url, count=1)
    return _QUERY_PAIR.sub(lambda pair: pair[1] + _masked(pair[3]) if looks_secret(pair[2]) else pair[0], url)


def masked(value: Any, name: str = "") -> Any:
    """A copy of declared values, with the literals under secret-looking names and in URLs replaced."""
    if isinstance(value, dict):
        return {key: masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, name) for item in value]
    if type(value) in (str, int) and looks_secret(name):
        return _masked(str(value))
    return masked_url(value) if isinstance(value, str) and "://" in value else value


class Redactor:
    """Learns each secret as it is resolved, and removes it from messages however it was escaped."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def learn(self, secret: str, label: str = MASK) -> str:
        # A provider may echo `Token abc` without its first word.
        for text in {secret, unquote(secret), _SCHEME.sub("", secret)} - {""}:
            self._labels.setdefault(text, label)
        return secret

    def learn_from_url(self, url: str) -> None:
        if (found := _PASSWORD.search(url)) and (found[2] or url.startswith("http")):
            self.learn(found[2] or found[4])
        for _, name, value in _QUERY_PAIR.findall(url):
            if looks_secret(name):
                self.learn(value)

    def holds_secret(self, text: str) -> bool:
        return self(text) != text

    def __call__(self, message: str) -> str:
        if not self._labels:
            return message
        secrets = sorted(self._labels, key=len, reverse=True)
        pattern = "|".join(f"({_spellings(secret)})" for secret in secrets)
        return re.sub(pattern, lambda found: self._labels[secrets[(found.lastindex or 1) - 1]], message)


def _spellings(secret: str) -> str:
    """A pattern for the secret as written, or with any of its marks escaped for a URL, JSON, Python or HTML."""
    pattern = re.sub("[^A-Za-z0-9]", lambda found: _escapes(found[0]), secret)
    # A very short secret is removed only as a whole word, or no message could be read.
    return pattern if len(secret) > 3 else rf"(?<!\w){pattern}(?!\w)"


@lru_cache(maxsize=256)
def _escapes(mark: str) -> str:
    code, percent = ord(mark), "".join(f"%{byte:02x}" for byte in mark.encode(errors="replace"))
    forms = {mark, percent, quote_plus(mark, errors="replace"), json.dumps(mark)[1:-1], repr(mark)[1:-1]}
    forms |= {f"\\{mark}", f"\\u{code:04x}", html.escape(mark), f"&#{code};", f"&#x{code:x};"}
    return f"(?i:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"
