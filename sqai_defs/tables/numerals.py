"""Numbers as people write them. A spelling with one meaning is read, and any other is refused."""

import math
import re
from decimal import Decimal

from sqai_defs.protocol.values import ValueContract

PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?")
GROUP_OR_POINT = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"
"""1.234: a fraction in most files, and a thousand and more in those with decimal commas."""
SET_THE_MARK = 'Set `decimal` to "," or "." for this column or file'

_LONGEST = 400
_GROUP_OR_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_SHORTENED = re.compile(r"-?[0-9][.,][0-9]{1,5}E\+(?:1[1-9]|[23][0-9])")
_LOOKALIKES = str.maketrans("\u2212\u00a0\u202f\u2009\u2019０１２３４５６７８９．，－＋", "-   '0123456789.,-+")


class Refused(ValueError):
    """Why a value can't be read, as the rest of a sentence that begins with the value. It never quotes the value."""


def not_a(kind: str) -> Refused:
    return Refused(f"is not {kind}. Correct it, list it in `null_values`, or drop its row with `skip_when`")


def ambiguous_mark() -> Refused:
    return Refused(f"is ambiguous: its mark may start a fraction or group thousands. {SET_THE_MARK}")


def grouped_pattern(decimal: str, thousands: str | None) -> str:
    """Digits under a known decimal mark, as a pattern that both Python and Arrow read."""
    groups = [thousands] if thousands else ["," if decimal == "." else ".", " ", "'"]
    # Indian grouping has twos above the last three.
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:(?:[{g}][0-9]{{3}})*|(?:[{g}][0-9]{{2}})+)[{g}][0-9]{{3}}" for g in groups)
    return f"[+-]?(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]{{1,6}})?"


def read_number(text: str, decimal: str | None, thousands: str | None, whole: bool) -> tuple[Decimal, str]:
    """The number, and the decimal mark that it was read with."""
    text = text.translate(_LOOKALIKES)
    if len(text) > _LONGEST:
        raise not_a("a number")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if whole and _SHORTENED.fullmatch(text):
        raise Refused("is how a spreadsheet shortens a long number, so digits are lost. Export the column as text")
    if decimal is None and (_GROUP_OR_COMMA.fullmatch(text) or (whole and re.fullmatch(GROUP_OR_POINT, text))):
        raise ambiguous_mark()
    for mark in decimal or ".,":
        if re.fullmatch(grouped_pattern(mark, thousands), text):
            return Decimal(re.sub(f"[^0-9eE+{mark}-]", "", text).replace(",", ".")), mark
    if re.fullmatch(r"[-+(]?[^\d.,]\D{0,4}\d[\d.,' ]*\)?|[-+]?\d[\d.,' ]*[^\d.,]\D{0,4}", text):
        raise Refused("is not a number alone. If it has a sign such as € or kg, set that as the column's `unit`")
    raise not_a("a number" + (f' with the decimal mark "{decimal}"' if decimal else ""))


def exact_text(number: Decimal, contract: ValueContract) -> str:
    """The number as Arrow reads it into the contract's type, provided that nothing is lost."""
    if contract.precision is None or contract.scale is None:
        nearest = float(number)
        if not math.isfinite(nearest) or (number and not nearest):
            raise Refused("is beyond the range of a number")
        return repr(nearest)
    if not number:
        return "0"
    kind = str(contract).rstrip("?")
    if number.adjusted() >= contract.precision - contract.scale or (
        contract.is_integer and not -(2**63) <= number < 2**63
    ):
        raise Refused(f"is too large for {kind}. Declare a wider decimal")
    if places(number) > contract.scale:
        raise Refused(f"has more decimal places than {kind} holds. Declare a decimal with a larger scale, or number")
    return f"{number:.{contract.scale}f}"


def places(number: Decimal) -> int:
    """The decimal places that the number needs, counted without the rounding that Decimal's arithmetic does."""
    _, digits, exponent = number.as_tuple()
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return max(-int(exponent) - zeros, 0) if number else 0
