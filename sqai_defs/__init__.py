"""Read collections on Dagster: union a table from many sources, and always know what is missing from it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqai_defs.host.project import Project as Project
    from sqai_defs.host.publishing.observations import Observations as Observations
    from sqai_defs.host.querying import create_sqai as create_sqai
    from sqai_defs.host.reports import Failed as Failed
    from sqai_defs.host.verification.bundle import verify_bundle as verify_bundle
    from sqai_defs.orchestration.component import ReadCollectionComponent as ReadCollectionComponent
    from sqai_defs.orchestration.factory import build_definitions as build_definitions
    from sqai_defs.orchestration.partitions import partitions_definition as partitions_definition
    from sqai_defs.orchestration.resource import SqaiResource as SqaiResource
    from sqai_defs.protocol.errors import SqaiError as SqaiError
    from sqai_defs.protocol.failures import ProviderRateLimit as ProviderRateLimit
    from sqai_defs.protocol.failures import ProviderUnavailable as ProviderUnavailable
    from sqai_defs.protocol.failures import TransportTimeout as TransportTimeout

# Loaded on first use, so that a command doesn't wait for Dagster, nor a query for the readers.
_HOMES = {
    "Failed": "host.reports",
    "Observations": "host.publishing.observations",
    "Project": "host.project",
    "ProviderRateLimit": "protocol.failures",
    "ProviderUnavailable": "protocol.failures",
    "ReadCollectionComponent": "orchestration.component",
    "SqaiError": "protocol.errors",
    "SqaiResource": "orchestration.resource",
    "TransportTimeout": "protocol.failures",
    "build_definitions": "orchestration.factory",
    "create_sqai": "host.querying",
    "partitions_definition": "orchestration.partitions",
    "verify_bundle": "host.verification.bundle",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    """`dg` finds the component by listing the package."""
    return __all__
