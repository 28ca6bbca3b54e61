"""A small project with a history, and the ways in which its stored objects can be altered."""

import copy
import json

from tests.support.projects import SetClock, declare, file_slot, write_rows

TOTAL = {"kind": "query", "source_name": "orders", "metric": "amount", "aggregation": "sum"}
PUBLISHED = [("east", 1, "10.00"), ("east", 2, "20.00"), ("west", 1, "6.00")]


def with_a_history(directory):
    """Two executions, a recapture, two publications and a removal, and evidence that is sealed but not published."""
    slots = {"east": file_slot("east"), "west": file_slot("west", required=False)}
    clock = SetClock("2026-06-01T00:00Z")
    project = declare(directory, slots, clock=clock, concurrency=1, integration={"results": {"total": TOTAL}})
    write_rows(directory, "east", (1, 9))
    project.capture("orders")
    clock.advance(days=1)
    write_rows(directory, "east", (1, 10), (2, 20))
    project.capture("orders")
    project.integrate("orders")
    clock.advance(days=9)
    assert project.gc(retention="1d").files == 1
    write_rows(directory, "west", (1, 6))
    project.recapture("orders")
    project.integrate("orders")
    return project


def flipped(content, at=None):
    at = len(content) // 2 if at is None else at
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def damage_file(path, how, other):
    if how == "deleted":
        path.unlink()
    else:
        content = path.read_bytes()
        path.write_bytes({"flipped": flipped(content), "cut": content[:-2], "swapped": other.read_bytes()}[how])


def places(value, path=()):
    """The path to each part of a JSON value, with that part."""
    yield path, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    changed = copy.copy(value)
    changed[path[0]] = replaced(value[path[0]], path[1:], new)
    return changed


def alterations(envelope):
    """Extended with a member, and with each list reordered or extended."""
    yield envelope | {"extra": 1}
    for path, part in places(envelope):
        if isinstance(part, list) and part:
            yield replaced(envelope, path, [*part, part[-1]])
            if part != part[::-1]:
                yield replaced(envelope, path, part[::-1])


ODD_VALUES = (
    *(None, True, 0, -1, 1.5, -0.0, 2**53, 2**64, 10**400, float("inf"), float("nan")),
    *("", " ", "x", "\0", "\ud800", "é\r\n", "../../x", "a" * 5000, "sha256:" + "0" * 64, "{partition", "${"),
    *([], [None], [[]], {}, {"": None}, {"type": {}}, json.loads("[" * 150 + "]" * 150)),
)


def mutated(value, rng):
    """One part replaced by an odd value or by another part, or left out."""
    parts = list(places(value))
    path, part = rng.choice(parts)
    if isinstance(part, dict) and part and rng.random() < 0.5:
        dropped = rng.choice(list(part))
        return replaced(value, path, {key: each for key, each in part.items() if key != dropped})
    return replaced(value, path, rng.choice(ODD_VALUES) if rng.random() < 0.7 else rng.choice(parts)[1])
