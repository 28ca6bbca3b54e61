"""From status codes, SQLSTATEs and exception types to failure classes, by the versioned table in contracts/."""

import errno
import json
from collections.abc import Iterator
from functools import cache

from sqai_defs.bundled import CONTRACTS
from sqai_defs.protocol.cid import Json, cid
from sqai_defs.protocol.failures import FailureClass, SlotFailure


@cache
def _table() -> Json:
    table: Json = json.loads((CONTRACTS / "failure_classification.json").read_bytes())
    return table


@cache
def classification_cid() -> str:
    return cid(_table())


def failure(rule: str, message: str, *, retry_after: float | None = None, definite: bool = False) -> SlotFailure:
    """The failure that a rule gives. A code that the table doesn't list falls to its family's fatal `other`."""
    if rule not in _table()["rules"]:
        rule = f"{rule.partition('.')[0]}.other"
    return SlotFailure(
        FailureClass(_table()["rules"][rule]), message, rule=rule, retry_after=retry_after, definite=definite
    )


def misconfigured(message: str) -> SlotFailure:
    return failure("slot.configuration", message)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def exception_rule(error: BaseException) -> str:
    """By the exception's type. Its causes only refine a listed one: a bad certificate or a full disk is no outage."""
    own = _listed(error)
    if own is None:
        return "exception.other"
    finer = (rule for rule in map(_listed, causes(error)) if rule and rule.startswith(("exception.ssl.", "errno.")))
    return next(finer, own) if own.startswith("exception.httpx2.Network") else own


def _listed(error: BaseException) -> str | None:
    if type(error).__name__.startswith("SSLWant"):
        return None
    rules = [f"exception.{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__]
    if isinstance(error, OSError):
        rules.append(f"errno.{errno.errorcode.get(error.errno or 0)}")
    return next((rule for rule in rules if rule in _table()["rules"]), None)
