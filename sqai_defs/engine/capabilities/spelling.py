"""How the contract spells a Python annotation. The spelling is the same under every version of Python."""

import types
import typing
from datetime import date
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from sqai_defs.engine.capabilities.columns import COMPARISONS
from sqai_defs.engine.capabilities.kinds import Column
from sqai_defs.protocol.cid import canonical

_PLAIN = {float: "number", int: "integer", str: "string", bool: "boolean", date: "date", type(None): "null"}
_ELEMENTS = {"number": "number", "flag": "boolean", "date": "date", "text": "string", "label": "label"}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (typing.Union, types.UnionType) else (annotation,)


def spell(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if len(alternatives(annotation)) > 1:
        # Python caches unions as sets, so their order depends on what was imported first.
        options = sorted(map(spell, arguments), key=lambda option: (option == "null", option))
        return " | ".join(options).replace("boolean | integer | number | string", "label")
    if origin is Annotated:
        return _annotated(arguments[0], arguments[-1])
    if origin is Literal:
        return " | ".join(sorted(map(_json, arguments)))
    if origin is list:
        return f"list[{spell(arguments[0])}]"
    if origin is dict:
        return f"map[{spell(arguments[1])}]"
    if origin is np.ndarray:
        return "list[number]"
    return _PLAIN[annotation] if annotation in _PLAIN else _record(annotation)


def _annotated(base: Any, mark: Column | msgspec.Meta | str) -> str:
    if isinstance(mark, str):
        return mark
    if isinstance(mark, msgspec.Meta):
        return spell(base) + _bounds(mark)
    element = _ELEMENTS[mark.holds] + (_bounds(mark.bounds) if mark.bounds else "") + " | null" * mark.keeps_nulls
    return f"list[list[{element}]]" if mark.several else f"list[{element}]"


def _bounds(meta: msgspec.Meta) -> str:
    symbols = COMPARISONS | {"min_length": "length>=", "max_length": "length<="}
    stated = [(symbol, getattr(meta, name)) for name, symbol in symbols.items() if getattr(meta, name) is not None]
    return "(" + ", ".join(symbol + _json(bound).replace("0" * 15, "e15") for symbol, bound in stated) + ")"


def _record(record: Any) -> str:
    members = {name: spell(hint) for name, hint in get_type_hints(record, include_extras=True).items()}
    if issubclass(record, msgspec.Struct):
        for field in msgspec.structs.fields(record):
            if not field.required:
                default = field.default_factory() if callable(field.default_factory) else field.default
                members[field.name] += f" = {_json(default)}"
        if (config := record.__struct_config__).tag_field:
            members = {config.tag_field: _json(config.tag)} | members
    return "{" + ", ".join(f"{name}: {spelt}" for name, spelt in members.items()) + "}"


def _json(value: object) -> str:
    return canonical(value).decode()
