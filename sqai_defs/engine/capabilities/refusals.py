"""The ways in which a computation is refused. No message quotes a value from a column."""

from sqai_defs.protocol.errors import SqaiError

REGENERATE = "python -m sqai_defs.engine.capabilities.generate"


def contract_mismatch(fault: str) -> SqaiError:
    advice = f"Reinstall sqai-defs or, in a checkout, run: {REGENERATE}"
    return SqaiError("contract_mismatch", f"The capability contract {fault}. {advice}")


def invalid(message: str) -> SqaiError:
    return SqaiError("invalid_argument", message)


def undefined(message: str) -> SqaiError:
    return SqaiError("undefined_result", message)


def require(condition: object, message: str) -> None:
    """The arguments must fit together."""
    if not condition:
        raise invalid(message)


def require_defined(condition: object, message: str) -> None:
    """The mathematics must have an answer for these values."""
    if not condition:
        raise undefined(message)


def require_rows(count: int, least: int, what: str) -> None:
    if count < least:
        raise SqaiError("insufficient_data", f"It needs at least {least:,} {what}, and got {count:,}.")


def require_within(size: int, most: int, what: str) -> None:
    if size > most:
        raise SqaiError("limit_exceeded", f"It takes at most {most:,} {what}, and got {size:,}. Use fewer.")
