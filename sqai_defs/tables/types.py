"""The Arrow type that holds each value contract, and the contract that holds each Arrow type."""

import pyarrow as pa

from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.values import INTEGER, Schema, ValueContract

TIMESTAMP = pa.timestamp("us", "UTC")

_ARROW = {
    "string": pa.string(),
    "json": pa.string(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
}


def arrow_type(contract: ValueContract) -> pa.DataType:
    if contract.type == "decimal":
        return pa.int64() if contract.is_integer else pa.decimal128(contract.precision, contract.scale)
    if contract.type not in _ARROW:
        raise UsageError("unsupported_type", f"A table can't hold a {contract.type} field; declare it as json.")
    return _ARROW[contract.type]


def arrow_schema(schema: Schema) -> pa.Schema:
    return pa.schema([pa.field(name, arrow_type(contract), contract.nullable) for name, contract in schema.items()])


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(type_)


def contract_of(type_: pa.DataType) -> ValueContract:
    """The contract, not nullable, that holds the type's values exactly. `conversion.convert` gets them there."""
    if pa.types.is_dictionary(type_):
        return contract_of(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType):
        named = {"arrow.json": "json", "arrow.uuid": "string", "arrow.bool8": "boolean"}.get(type_.extension_name)
        return ValueContract(named) if named else contract_of(type_.storage_type)
    if pa.types.is_integer(type_):
        return ValueContract("decimal", precision=20, scale=0) if type_ == pa.uint64() else INTEGER
    if pa.types.is_decimal(type_):
        scale = max(type_.scale, 0)
        precision = max(type_.precision - type_.scale, 0) + scale
        # decimal(19,0) is held as int64, which lacks some numbers of 19 digits.
        precision += (precision, scale) == (19, 0)
        return (
            ValueContract("decimal", precision=precision, scale=scale) if precision <= 38 else ValueContract("string")
        )
    for holds, name in (
        (pa.types.is_floating, "number"),
        (pa.types.is_boolean, "boolean"),
        (pa.types.is_date, "date"),
        (pa.types.is_timestamp, "timestamp"),
        (pa.types.is_nested, "json"),
    ):
        if holds(type_):
            return ValueContract(name)
    if is_text(type_) or is_bytes(type_) or pa.types.is_null(type_) or pa.types.is_time(type_):
        return ValueContract("string")
    raise UsageError("unsupported_type", f"No field type holds Arrow's {type_}; cast it to text or a number first.")
