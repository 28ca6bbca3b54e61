"""Canonical JSON (RFC 8785 under ActQL's rules for keys and numbers) and the content identifiers made from it."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import msgspec
import rfc8785

from sqai_defs.protocol.errors import ProtocolError

Json = dict[str, Any]

MAX_SAFE_INTEGER = 2**53 - 1

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_OUTLINE = bytes.maketrans(b"123456789}]", b"000000000,,")
_LONG_NUMBER = b"0" * len(str(MAX_SAFE_INTEGER)) + b","


def _fraction(numeral: str) -> float:
    if "e" in numeral or numeral.endswith(".0"):
        raise ValueError("RFC 8785 spells it another way")
    return float(numeral)


_decode = msgspec.json.Decoder(float_hook=_fraction).decode


def utf16(text: str) -> bytes:
    """The sort key of the protocol's lexical order."""
    return text.encode("utf-16-be", "surrogatepass")


def in_canonical_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=utf16)


def normal_key(key: str) -> str:
    return unicodedata.normalize("NFC", key.replace("\r\n", "\n").replace("\r", "\n"))


def canonical(value: object) -> bytes:
    """The one byte string of a JSON value. Refuses -0, non-finite numbers and integers that no float64 spells."""
    if (encoded := _if_plain(value)) is not None:
        return encoded
    exponents: list[float] = []
    try:
        plain = _normalized(value, exponents)
        # The C encoder is ten times as fast and differs from RFC 8785 only in how it writes exponents.
        return rfc8785.dumps(plain) if exponents else _encode(plain).encode()
    except (UnicodeEncodeError, rfc8785.CanonicalizationError, RecursionError) as error:
        raise ProtocolError("not_canonical", f"The value has no canonical JSON form: {error}") from None


def cid_of_bytes(body: bytes) -> str:
    return "sha256:" + hashlib.sha256(body).hexdigest()


def cid(value: object) -> str:
    return cid_of_bytes(canonical(value))


def _if_plain(value: object) -> bytes | None:
    """Most envelopes hold only ASCII and small numbers, which need no normalizing and so no walk in Python."""
    try:
        encoded = _encode_sorted(value)
        if encoded.isascii() and b"\\r" not in encoded and _LONG_NUMBER not in encoded.translate(_OUTLINE) + b",":
            # Reading it back shows whatever the encoder changed, as it does a NaN, a date or a key that isn't text.
            return encoded if _decode(encoded) == value else None
    except (TypeError, ValueError, RecursionError):
        pass
    return None


def _normalized(value: Any, exponents: list[float]) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {key: item if type(item) is str else _normalized(item, exponents) for key, item in _members(value)}
    if isinstance(value, list | tuple):
        return [item if type(item) is str else _normalized(item, exponents) for item in value]
    if isinstance(value, int) and abs(value) <= MAX_SAFE_INTEGER:
        return value
    if isinstance(value, int | float):
        return _number(value, exponents)
    raise ProtocolError("not_canonical", f"A {type(value).__name__} is not a JSON value.")


def _members(value: dict[Any, Any]) -> list[tuple[str, Any]]:
    try:
        keys = "".join(value)
    except TypeError:
        raise ProtocolError("not_canonical", "The keys of a JSON object are strings.") from None
    if keys.isascii() and "\r" not in keys:
        return sorted(value.items())
    members = {normal_key(key): item for key, item in value.items()}
    if len(members) != len(value):
        raise ProtocolError("not_canonical", "Two keys of one object are the same once normalized.")
    return [(key, members[key]) for key in in_canonical_order(members)]


def _number(value: int | float, exponents: list[float]) -> int | float:
    if isinstance(value, int):
        spelt = value.bit_length() < 1024 and (float(value) == value or rfc8785.dumps(float(value)) == b"%d" % value)
        if not spelt:
            raise ProtocolError("not_canonical", "An integer beyond 2^53 would lose digits; write it as a string.")
    number = float(value)
    if not math.isfinite(number) or (number == 0 and math.copysign(1, number) < 0):
        raise ProtocolError("not_canonical", f"{number} has no canonical JSON form.")
    if abs(number) > MAX_SAFE_INTEGER or 0 < abs(number) < 1e-4:
        exponents.append(number)
    elif number.is_integer():
        return int(number)
    return number
