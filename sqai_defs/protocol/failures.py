"""The classes of failure that end an attempt. Three can be tolerated; every other fails the collection."""

from enum import StrEnum
from typing import Literal

from sqai_defs.protocol.errors import SqaiError


class FailureClass(StrEnum):
    PROVIDER_UNAVAILABLE = "provider_unavailable"
    TRANSPORT_TIMEOUT = "transport_timeout"
    PROVIDER_RATE_LIMIT = "provider_rate_limit"

    AUTHENTICATION = "authentication"
    AUTHORIZATION = "authorization"
    EGRESS_DENIED = "egress_denied"
    CANCELLED = "cancelled"
    SCHEMA_INVALID = "schema_invalid"
    DUPLICATE_IDENTITY = "duplicate_identity"
    SOURCE_MISSING = "source_missing"
    PROVIDER_ERROR = "provider_error"
    INCOMPLETE_READ = "incomplete_read"
    LIMIT_EXCEEDED = "limit_exceeded"
    CONFIGURATION = "configuration"
    BUDGET_EXHAUSTED = "budget_exhausted"
    SAFETY_REFUSAL = "safety_refusal"
    STORAGE_FAILURE = "storage_failure"
    ENGINE_FAILURE = "engine_failure"
    UNRESOLVED_CONSUMPTION = "unresolved_consumption"
    UNKNOWN = "unknown"


TOLERABLE = (FailureClass.PROVIDER_RATE_LIMIT, FailureClass.PROVIDER_UNAVAILABLE, FailureClass.TRANSPORT_TIMEOUT)
"""In canonical order."""

Tolerable = Literal["provider_unavailable", "transport_timeout", "provider_rate_limit"]


class SlotFailure(SqaiError):
    """Ends an attempt. Its `code` is its class.

    `rule` names the entry of the classification table that gave the class. `retry_after` is the provider's own wait in
    seconds. `definite` marks a provider's plain statement that it has no data yet, which a try a second later would
    only repeat.
    """

    def __init__(
        self,
        failure: FailureClass,
        message: str,
        *,
        rule: str | None = None,
        retry_after: float | None = None,
        definite: bool = False,
    ) -> None:
        super().__init__(failure.value, message)
        self.failure = failure
        self.rule = rule
        self.retry_after = retry_after
        self.definite = definite


class ProviderUnavailable(SlotFailure):
    """For a Python slot to raise when its provider is down."""

    def __init__(self, message: str = "The provider is unavailable.", *, retry_after: float | None = None) -> None:
        super().__init__(FailureClass.PROVIDER_UNAVAILABLE, message, rule="python.raised", retry_after=retry_after)


class TransportTimeout(SlotFailure):
    """For a Python slot to raise when its provider didn't answer in time."""

    def __init__(self, message: str = "The provider didn't answer in time.") -> None:
        super().__init__(FailureClass.TRANSPORT_TIMEOUT, message, rule="python.raised")


class ProviderRateLimit(SlotFailure):
    """For a Python slot to raise when its provider asks it to slow down."""

    def __init__(self, message: str = "The provider's rate limit is reached.", *, retry_after: float | None = None):
        super().__init__(FailureClass.PROVIDER_RATE_LIMIT, message, rule="python.raised", retry_after=retry_after)
