"""Describes the sources to someone who is about to write a request: only what the policy allows."""

from typing import Literal

from sqai_defs.engine.answers import FieldInfo, SourceInfo
from sqai_defs.engine.plans import aggregations_for, buckets_for
from sqai_defs.engine.ports import Collections
from sqai_defs.engine.sources import COVERAGE_SUFFIX, ConnectedTable, Source, Sources
from sqai_defs.protocol.errors import SqaiError
from sqai_defs.protocol.filters import operators_for
from sqai_defs.protocol.policy import Policy


def list_sources(sources: Sources, collections: Collections | None, policy: Policy) -> list[SourceInfo]:
    """A collection whose declaration or evidence is broken says so, and hides none of the others."""
    found = []
    for name in sources.visible_names():
        try:
            found.append(_describe(sources.named(name), collections, policy))
        except SqaiError as error:
            kind: Literal["collection", "coverage"] = "coverage" if name.endswith(COVERAGE_SUFFIX) else "collection"
            found.append(SourceInfo(name=name, kind=kind, fields=[], timezone="UTC", error=error.message))
    return found


def _describe(source: Source, collections: Collections | None, policy: Policy) -> SourceInfo:
    fields = [
        FieldInfo(
            name=name,
            type=str(contract),
            aggregations=list(aggregations_for(contract)),
            operators=list(operators_for(contract)),
            buckets=list(buckets_for(contract)),
        )
        for name, contract in source.fields.items()
    ]
    info = SourceInfo(name=source.name, kind=source.kind, fields=fields, timezone=source.timezone)
    if isinstance(source.origin, ConnectedTable):
        return info.model_copy(update={"rows": source.origin.rows})
    if source.kind == "coverage" or collections is None:
        return info
    partitions = collections.dataset(source.name).partitions
    slots = [slot for slot in source.origin.slots if policy.allows_slot(source.name, slot)]
    span = {
        "first": partitions[0].key if partitions else None,
        "last": partitions[-1].key if partitions else None,
        "expected": len(partitions),
        "integrated": sum(partition.binding_cid is not None for partition in partitions),
    }
    return info.model_copy(update={"slots": slots, "partitions": span})
