"""`check`: everything that can be known to be wrong without calling a provider."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from sqai_defs.host.base import Host
from sqai_defs.host.capture.outdated import outdated
from sqai_defs.host.capture.planning import Planner, naming
from sqai_defs.host.declarations.collection import Collection, Slot
from sqai_defs.host.evidence.status import standings
from sqai_defs.host.publishing.results import ResultProgram
from sqai_defs.host.publishing.stranded import stranded
from sqai_defs.host.reports import Problem, Reported
from sqai_defs.protocol.dataset import DatasetPartition, SlotCoverage
from sqai_defs.protocol.errors import SqaiError, did_you_mean
from sqai_defs.protocol.policy import Policy
from sqai_defs.readers.admission import admit_effect_free, asks_for_partition, check_references


class Checked(Reported):
    collection: str
    slots: int = 0
    fields: int = 0
    partitions: int = 0
    """Expected by now."""
    problems: list[Problem] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    """Things to see to that aren't faults of the declaration."""


class CheckReport(Reported):
    collections: list[Checked]
    error: Problem | None
    """The first problem."""


def check(host: Host, names: Sequence[str]) -> CheckReport:
    policy = host.policy
    checked = [_check(host, policy, name) for name in names]
    return CheckReport(collections=checked, error=next((each.problems[0] for each in checked if each.problems), None))


def _check(host: Host, policy: Policy, name: str) -> Checked:
    checked = Checked(collection=name)
    try:
        collection = host.collection(name)
    except SqaiError as error:
        checked.problems.append(Problem.of(error))
        return checked
    checked.slots, checked.fields = len(collection.slots), len(collection.declaration.schema_)
    checked.partitions = len(collection.expected_keys(host.clock.now()))
    key = collection.partitions.key(0)
    planner, failed = Planner(host, collection, key), set()
    for slot in collection.slots.values():
        # The slots of one `for_each` would all say the same.
        if id(slot.declared) not in failed and not _admit(planner, slot, checked):
            failed.add(id(slot.declared))
    if policy.allows_source(name):
        try:
            ResultProgram(host, collection, policy, [_without_rows(collection, key)])
        except SqaiError as error:
            checked.problems.append(Problem.of(error))
    else:
        checked.warnings.append("The policy doesn't allow this source, so it can be captured but not integrated.")
    checked.warnings += [*_unknown_in_policy(collection, policy), *stranded(host, collection)]
    checked.warnings += [*outdated(host, collection, standings(host, name)), *_same_everywhere(collection)]
    return checked


def _admit(planner: Planner, slot: Slot, checked: Checked) -> bool:
    try:
        with naming(slot.name):
            try:
                check_references(slot.declared, planner.request(slot))
            except SqaiError as error:
                # A machine that only checks declarations need not hold their secrets. SQL needs its URL's dialect.
                checked.warnings.append(f"Slot {slot.name}: {error.message}")
                if slot.declared.sql is None:
                    admit_effect_free(slot.declared, planner.request(slot))
                return False
            planner.declared(slot.name)
    except SqaiError as error:
        checked.problems.append(Problem.of(error))
        return False
    return True


def _same_everywhere(collection: Collection) -> Iterator[str]:
    """Between time partitions this is an error. Static ones may be meant to be read one at a time."""
    for name, slot in collection.declaration.slots.items() if collection.partitions.kind == "static" else ():
        if not asks_for_partition(slot) and slot.active is None:
            yield f"Slot {name} doesn't use {{partition}}, so a total over several partitions counts its rows in each."


def _without_rows(collection: Collection, key: str) -> DatasetPartition:
    coverage = [SlotCoverage(name, "available", None, "complete", 0) for name in collection.slots]
    window = collection.partitions.window(key)
    return DatasetPartition(key, coverage, window, binding_cid=collection.digest, schema=collection.schema)


def _unknown_in_policy(collection: Collection, policy: Policy) -> Iterator[str]:
    for kind, listed, known in (
        ("field", policy.allowed_fields, collection.shape.observations),
        ("slot", policy.allowed_slots, collection.slots),
    ):
        for name in listed.get(collection.name, ()):
            if name not in known:
                yield f"The policy allows a {kind} {name!r} that isn't declared.{did_you_mean(name, known)}"
