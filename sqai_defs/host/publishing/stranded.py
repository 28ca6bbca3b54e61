"""Published partitions that today's declaration can't read."""

from collections.abc import Iterator, Sequence

from sqai_defs.host.base import Host
from sqai_defs.host.declarations.collection import Collection
from sqai_defs.host.declarations.partitions import as_options
from sqai_defs.host.publishing.published import current_publications, incompatibility


def stranded(host: Host, collection: Collection, keys: Sequence[str] | None = None) -> Iterator[str]:
    """A warning for each reason, with the command that mends it."""
    with host.ledger.reading() as tables:
        published = current_publications(host, tables, collection.name, keys)
    by_reason: dict[str | None, list[str]] = {}
    for key, (publication, schema) in sorted(published.items()):
        if collection.partitions.position(key) is None:
            by_reason.setdefault(None, []).append(key)
        elif reason := incompatibility(collection, key, schema, publication.window):
            by_reason.setdefault(reason, []).append(key)
    for reason, found in by_reason.items():
        others = f" (and {len(found) - 1} more, up to {found[-1]})" * (len(found) > 1)
        problem = f"The published partition {found[0]}{others} can't be read"
        if reason is None:
            yield f"{problem}: it is no longer a declared partition."
        else:
            which = as_options(collection.partitions.ranges(found))
            yield f"{problem}: {reason}. Run `sqai-defs capture {collection.name}{which}`, and then integrate."
