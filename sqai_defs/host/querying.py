"""Makes an engine for a project, or for connected tables alone."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from sqai_defs.engine.engine import Engine
from sqai_defs.engine.limits import Limits
from sqai_defs.protocol.errors import UsageError
from sqai_defs.protocol.policy import Policy

if TYPE_CHECKING:
    from sqai_defs.host.project import Project

PerSource = Mapping[str, Sequence[str]] | Sequence[str]
"""`{"sales": ["region", "revenue"]}`, or `["sales.region", "sales.revenue"]`."""


def create_sqai(
    project: "Project | str | PathLike[str] | None" = None,
    *,
    allowed_sources: Sequence[str] | None = None,
    allowed_fields: PerSource | None = None,
    allowed_slots: PerSource | None = None,
    allowed_functions: Sequence[str] | None = None,
    policy: Policy | Mapping[str, Any] | None = None,
    limits: Limits | None = None,
) -> Engine:
    """An engine whose policy is what the project's, `policy` and the `allowed_` arguments all allow.

    Without a project it answers from connected tables and literals, and keeps its results in memory.
    """
    narrowing = _policy(policy or {}).narrowed(
        _policy(
            {
                "allowed_sources": allowed_sources,
                "allowed_fields": _per_source(allowed_fields, "allowed_fields"),
                "allowed_slots": _per_source(allowed_slots, "allowed_slots"),
                "allowed_functions": "all-readonly" if allowed_functions is None else allowed_functions,
            }
        )
    )
    if project is None:
        return Engine(None, narrowing, limits=limits)
    from sqai_defs.host.project import Project

    opened = project if isinstance(project, Project) else Project(project)
    for name, meant in narrowing.misspelt_sources(opened.collection_names()):
        raise UsageError("invalid_policy", f"The policy limits {name!r}. Did you mean {meant!r}?")
    return Engine(opened.collections, opened.policy.narrowed(narrowing), opened.shelf, opened.signer, limits=limits)


def _policy(members: Policy | Mapping[str, Any]) -> Policy:
    try:
        return Policy.model_validate(members)
    except ValidationError as failure:
        error = failure.errors()[0]
        where = error["loc"][0] if error["loc"] else "policy"
        raise UsageError("invalid_policy", f"In `{where}`: {error['msg']}") from None


def _per_source(allowed: PerSource | None, argument: str) -> Mapping[str, Sequence[str]]:
    if allowed is None or isinstance(allowed, Mapping):
        return allowed or {}
    # An empty list reads as "nothing is allowed", but a source that isn't listed shows everything.
    if not allowed or not all(isinstance(name, str) and "." in name for name in allowed):
        raise UsageError("invalid_policy", f'`{argument}` is like {{"sales": ["region"]}} or ["sales.region"].')
    grouped: dict[str, list[str]] = {}
    for source, _, name in (entry.partition(".") for entry in allowed):
        grouped.setdefault(source, []).append(name)
    return grouped
