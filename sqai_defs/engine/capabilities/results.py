"""Turns what a capability returns into canonicalizable JSON, or refuses it as undefined."""

import math
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

from sqai_defs.engine.capabilities.kinds import Array
from sqai_defs.engine.capabilities.refusals import undefined
from sqai_defs.protocol.cid import MAX_SAFE_INTEGER

NOT_FINITE = "The result is undefined or too large for these values. Look for constant input or a zero divisor."
TOO_SMALL = "These values are too close to zero to compute with. Give them in a smaller unit."


def to_json(value: Any) -> Any:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise undefined(NOT_FINITE)
        return float(value) + 0.0  # Adding zero turns -0.0 into 0.0.
    if value is None or type(value) is str or type(value) is bool:
        return value
    if isinstance(value, int):
        return value if abs(value) <= MAX_SAFE_INTEGER else str(value)
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return to_json(value._asdict())  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray):
        return _array(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    return to_json(value.item())


def _array(values: Array) -> Any:
    if values.dtype.kind == "f":
        if not np.isfinite(np.ma.filled(values, 0.0)).all():
            raise undefined(NOT_FINITE)
        return (values + 0.0).tolist()
    if values.dtype.kind == "M":
        if ((values < np.datetime64(date.min)) | (values > np.datetime64(date.max))).any():
            raise undefined("A resulting date is outside the years 1 to 9999.")
        return np.datetime_as_string(values).tolist()
    return values.tolist()
