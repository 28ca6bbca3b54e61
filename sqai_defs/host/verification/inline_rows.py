"""Stored rows as RFC 8785 JSON, spelt as ActQL's value contracts ask, a column at a time."""

import json
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqai_defs.protocol.cid import canonical, in_canonical_order
from sqai_defs.protocol.values import Schema, ValueContract
from sqai_defs.tables.arrays import scalar, text_array, text_parts, true_in

# The backslash comes first, since the other escapes add more of them.
_ESCAPED = [ord("\\"), ord('"'), *range(0x20)]
# Arrow writes an exponent from 1e10, and RFC 8785 only from 1e21.
_WRITTEN_OUT = range(10, 21)


def json_rows(batch: pa.RecordBatch, schema: Schema, source_field: str, source: str) -> bytes:
    """Each row as an object with the source field added, and a comma before it."""
    pieces: list[pa.Array | str] = []
    for name in in_canonical_order([*schema, source_field]):
        pieces.append(("," if pieces else ",{") + canonical(name).decode() + ":")
        if name == source_field:
            pieces.append(canonical(source).decode())
        else:
            pieces.append(_values(batch.column(name), schema[name]).fill_null(scalar("null")))
    return text_parts(_joined(*pieces, "}"))[1].tobytes()


def _values(array: pa.Array, contract: ValueContract) -> pa.Array:
    if contract.type in _BARE:
        return _BARE[contract.type](array)
    if contract.type == "decimal" and contract.scale:
        texts = _decimals(array, contract.scale)
    elif contract.type == "timestamp":
        texts = pc.binary_replace_slice(array.view(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
        in_milliseconds = pc.binary_replace_slice(texts, 23, 26, "")
        texts = _joined(pc.if_else(pc.ends_with(texts, "000"), in_milliseconds, texts), "Z")
    else:
        texts = _escaped(array) if contract.type == "string" else array.cast(pa.string())
    return _joined('"', texts, '"')


def _joined(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(scalar(each) if isinstance(each, str) else each for each in (*pieces, "")))


def _escaped(texts: pa.Array) -> pa.Array:
    data = text_parts(texts)[1]
    present = set(np.unique(data[(data < 0x20) | (data == ord('"')) | (data == ord("\\"))]).tolist())
    for code in filter(present.__contains__, _ESCAPED):
        texts = pc.replace_substring(texts, chr(code), json.dumps(chr(code))[1:-1])
    return texts


def _signed(texts: pa.Array, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    spelt = spell(pc.ascii_ltrim(texts, "-"))
    return pc.if_else(pc.starts_with(texts, "-"), _joined("-", spelt), spelt)


def _decimals(array: pa.Array, scale: int) -> pa.Array:
    """From the unscaled digits, since Arrow writes a small decimal with an exponent."""
    return _signed(
        array.view(pa.decimal128(38, 0)).cast(pa.string()),
        lambda digits: pc.binary_replace_slice(pc.ascii_lpad(digits, scale + 1, "0"), -scale, -scale, "."),
    )


def _numbers(array: pa.Array) -> pa.Array:
    texts = array.cast(pa.string())
    return _signed(texts, _without_small_exponents) if true_in(pc.match_substring(texts, "e+")).any() else texts


def _without_small_exponents(texts: pa.Array) -> pa.Array:
    for exponent in _WRITTEN_OUT:
        chosen = pc.ends_with(texts, f"e+{exponent}").fill_null(scalar("false", pa.bool_()))
        if true_in(chosen).any():
            digits = pc.ascii_rpad(pc.replace_substring_regex(texts.filter(chosen), r"\.|e.*", ""), exponent + 1, "0")
            spelt = pc.ascii_rtrim(pc.binary_replace_slice(digits, exponent + 1, exponent + 1, "."), ".")
            texts = pc.replace_with_mask(texts, chosen, spelt)
    return texts


def _documents(array: pa.Array) -> pa.Array:
    """A `json` field keeps every digit, and RFC 8785 only a float64's. So a number that has more becomes a string."""
    distinct = array.dictionary_encode()
    parse = json.JSONDecoder(parse_int=_number_or_text, parse_float=_number_or_text).decode
    return text_array([canonical(parse(text)).decode() for text in distinct.dictionary.to_pylist()]).take(
        distinct.indices
    )


def _number_or_text(numeral: str) -> float | str:
    number = float(numeral)
    return number if Decimal(repr(number)) == Decimal(numeral) else numeral


_BARE: dict[str, Callable[[pa.Array], pa.Array]] = {
    "number": _numbers,
    "boolean": lambda array: array.cast(pa.string()),
    "json": _documents,
}
