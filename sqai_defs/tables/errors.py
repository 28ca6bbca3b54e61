"""The failure of data that is malformed, or doesn't fit its schema."""

from sqai_defs.protocol.failures import FailureClass, SlotFailure


def invalid(message: str) -> SlotFailure:
    return SlotFailure(FailureClass.SCHEMA_INVALID, message, rule="data.invalid")
