"""The execution state machine: every transition, and the admission of states made elsewhere.

A state has a revision, an append-only ledger of attempts, each slot's current outcome, and at most one reservation.
There are two transitions, and each makes one revision:

    reserve(slot)     the serial adapter sets aside all that remains for one dispatch
    settle(attempts)  measured attempts join the ledger and release the reservation, if there is one

What an attempt does to its slot's outcome is its `Effect`. Nothing else changes an outcome, and nothing lowers usage.
"""

import hashlib
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqai_defs.protocol.cid import Json, canonical
from sqai_defs.protocol.definition import slots_of
from sqai_defs.protocol.evidence import attempts_of, check_attempts, check_outcomes
from sqai_defs.protocol.shapes import admit_shape, require
from sqai_defs.protocol.usage import Usage


class Effect(StrEnum):
    RESOLVES = "resolves"
    """A Result, or a permitted failure on the last try, becomes the outcome."""
    UNRESOLVES = "unresolves"
    """A failure that the slot doesn't permit leaves it with no outcome."""
    NONE = "none"
    """Another try follows, or the attempt was cut short on our side and says nothing of the provider."""


class Settlement(NamedTuple):
    slot: str
    attempt_evidence_cid: str
    usage: Usage
    effect: Effect
    verdict: Json | None = None
    """With `RESOLVES`: `status` and `failure`, or `status`, `run_id`, `result_artifact_cid` and `completeness`."""


class ExecutionState:
    """The newest state of one execution. A refused transition changes nothing."""

    def __init__(self, execution: Json, definition: Json) -> None:
        self.execution_cid: str = execution["collection_execution_cid"]
        self.slots = slots_of(definition)
        self.budget = Usage(**execution["initial_budget"])
        self.revision = 0
        self.previous_state_cid: str | None = None
        self.reservation: Json | None = None
        self.usage = Usage()
        self.attempts: list[Json] = []
        self.attempts_by_slot: dict[str, list[Json]] = {name: [] for name in self.slots}
        self.outcomes: dict[str, Json] = {}
        self._attempt_cids: set[str] = set()
        self._bound = dict.fromkeys(self.slots, 0)  # how many of a slot's attempts belong to earlier outcomes
        # Each state binds the whole ledger, so its CID is put together from parts that are encoded only once.
        self._ledger_hash = hashlib.sha256(b'{"attempts":[')
        self._encoded_attempts = bytearray(b'{"attempts":[')
        self._encoded_outcomes = dict.fromkeys(self.slots, b"")

    @property
    def remaining(self) -> Usage:
        """The budget less usage, before any reservation."""
        return self.budget.minus(self.usage)

    def attempts_left(self, slot: str) -> int:
        return int(self.slots[slot]["max_attempts"]) - len(self.attempts_by_slot[slot])

    def reserve(self, slot: str, *, previous: str | None = None) -> None:
        """`previous` is the current state's CID, where the caller already has it."""
        require(slot in self.slots, "unknown_slot", f"The definition has no slot {slot!r}.")
        require(self.reservation is None, "unresolved_consumption", "A reservation is outstanding.")
        require(self.attempts_left(slot) > 0, "attempts_exhausted", f"Slot {slot} has no attempts left.")
        self._advance(previous)
        self.reservation = {"slot": slot, "usage": self.remaining.wire()}

    def settle(self, settlements: Sequence[Settlement], *, previous: str | None = None) -> None:
        names = [each.slot for each in settlements]
        require(names and len(set(names)) == len(names), "invalid_transition", "A revision settles each slot once.")
        if self.reservation is not None:
            require(names == [self.reservation["slot"]], "unresolved_consumption", "Another slot is reserved.")
        attempts = [
            {"slot": each.slot, "attempt_evidence_cid": each.attempt_evidence_cid, "usage": each.usage.wire()}
            for each in settlements
        ]
        spent = check_attempts(attempts, self.slots, self.remaining)
        outcomes = [self._outcome_after(each) for each in settlements]

        self._advance(previous)
        self.reservation = None
        self.usage = self.usage.plus(spent)
        for settlement, attempt, outcome in zip(settlements, attempts, outcomes, strict=True):
            self._append(attempt)
            if outcome is not None:
                self.outcomes[settlement.slot] = outcome
                self._encoded_outcomes[settlement.slot] = canonical(outcome)
                self._bound[settlement.slot] = len(self.attempts_by_slot[settlement.slot])
            elif settlement.effect is Effect.UNRESOLVES:
                self.outcomes.pop(settlement.slot, None)
                self._encoded_outcomes[settlement.slot] = b""

    def state_cid(self) -> str:
        digest = self._ledger_hash.copy()
        for chunk in self._after_attempts(self._position()):
            digest.update(chunk)
        return "sha256:" + digest.hexdigest()

    def encoded(self, state_cid: str) -> list[bytes]:
        """The canonical bytes of `envelope()`, in pieces, given its CID."""
        return [bytes(self._encoded_attempts), *self._after_attempts(self._position() | {"state_cid": state_cid})]

    def envelope(self) -> Json:
        return self._position() | {
            "collection_execution_cid": self.execution_cid,
            "attempts": list(self.attempts),
            "outcomes": [self.outcomes[name] for name in self.slots if name in self.outcomes],
            "state_cid": self.state_cid(),
        }

    def _after_attempts(self, position: Json) -> Iterator[bytes]:
        yield b'],"collection_execution_cid":%s,"outcomes":[' % canonical(self.execution_cid)
        yield b",".join(filter(None, self._encoded_outcomes.values()))
        yield b"]," + canonical(position)[1:]

    def _position(self) -> Json:
        return {
            "version": "actql-collection-execution-state/0.1",
            "revision": self.revision,
            "previous_state_cid": self.previous_state_cid,
            "reservation": self.reservation,
        }

    def _advance(self, previous: str | None) -> None:
        self.previous_state_cid = previous or self.state_cid()
        self.revision += 1

    def _append(self, attempt: Json) -> None:
        encoded = b"," * bool(self.attempts) + canonical(attempt)
        self._ledger_hash.update(encoded)
        self._encoded_attempts += encoded
        self.attempts.append(attempt)
        self.attempts_by_slot[attempt["slot"]].append(attempt)
        self._attempt_cids.add(attempt["attempt_evidence_cid"])

    def _outcome_after(self, settlement: Settlement) -> Json | None:
        name, attempt_cid, usage, effect, verdict = settlement
        require(attempt_cid not in self._attempt_cids, "attempt_repeated", "The attempt is already in the ledger.")
        require(self.attempts_left(name) > 0, "attempts_exhausted", f"Slot {name} has no attempts left.")
        require(min(usage) >= 0, "invalid_transition", "Usage can't be negative.")
        require((verdict is None) != (effect is Effect.RESOLVES), "invalid_transition", "Only an outcome resolves.")
        if verdict is None:
            return None
        bound = ["slot", "program_definition_cid"]
        if verdict["status"] == "available":
            bound += ["result", "result_schema_cid"]
        earlier = [(a["attempt_evidence_cid"], a["usage"]) for a in self.attempts_by_slot[name][self._bound[name] :]]
        attempts = [{"attempt_evidence_cid": c, "usage": u} for c, u in [*earlier, (attempt_cid, usage.wire())]]
        outcome = verdict | {member: self.slots[name][member] for member in bound} | {"attempts": attempts}
        check_outcomes([outcome], self.slots)
        return outcome


def admit_state(envelope: Any, execution: Json, definition: Json) -> Json:
    state = admit_shape("collection_execution_state", envelope)
    slots, budget = slots_of(definition), Usage(**execution["initial_budget"])
    ours = state["collection_execution_cid"] == execution["collection_execution_cid"]
    require(ours, "execution_mismatch", "The state belongs to another execution.")
    if state["revision"] == 0:
        empty = not any(state[member] for member in ("previous_state_cid", "attempts", "outcomes", "reservation"))
        require(empty, "invalid_state", "The initial state has no predecessor, attempts, outcomes or reservation.")
    else:
        require(state["previous_state_cid"], "invalid_state", "A later state binds its predecessor.")
    usage = check_attempts(state["attempts"], slots, budget)
    check_outcomes(state["outcomes"], slots)
    cited = attempts_of(state["outcomes"])
    check_attempts(cited, slots, budget)
    cids = {attempt["attempt_evidence_cid"] for attempt in cited}
    ledgered = [attempt for attempt in state["attempts"] if attempt["attempt_evidence_cid"] in cids]
    accounted = sorted(ledgered, key=lambda attempt: attempt["slot"]) == cited
    require(accounted, "invalid_state", "An outcome cites attempts that the ledger doesn't account for in that order.")
    if reservation := state["reservation"]:
        require(reservation["slot"] in slots, "unknown_slot", f"The definition has no slot {reservation['slot']!r}.")
        fits = usage.plus(Usage(**reservation["usage"])).within(budget)
        require(fits, "budget_exhausted", "Usage and the reservation exceed the budget.")
    return state


def admit_successor(previous: Json, state: Json) -> None:
    """Both states are admitted, and `state` is to come directly after `previous`."""
    chained = (state["revision"], state["previous_state_cid"]) == (previous["revision"] + 1, previous["state_cid"])
    require(chained, "broken_chain", f"Revision {state['revision']} doesn't follow revision {previous['revision']}.")
    kept, added = state["attempts"][: len(previous["attempts"])], state["attempts"][len(previous["attempts"]) :]
    require(kept == previous["attempts"], "invalid_transition", "A revision rewrote the attempt ledger.")
    settled = [attempt["slot"] for attempt in added]
    if reservation := previous["reservation"]:
        released = settled == [reservation["slot"]] and Usage(**added[0]["usage"]).within(Usage(**reservation["usage"]))
        require(released, "unresolved_consumption", "Only the reserved slot's settlement releases a reservation.")
    touched = set(settled)
    before, after = ([o for o in each["outcomes"] if o["slot"] not in touched] for each in (previous, state))
    require(before == after, "invalid_transition", "An outcome changed without an attempt.")
