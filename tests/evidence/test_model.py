"""The host against a small model of the protocol, under every order of verbs and weather that Hypothesis finds."""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sqai_defs import Failed
from sqai_defs.protocol.failures import FailureClass
from tests.support.invariants import FULL, reservation
from tests.support.projects import only, standing
from tests.support.simulation import Read, World

SLOTS, REQUIRED, MAX_ATTEMPTS, REQUESTS = "abc", "a", 3, 8
RANK = {"complete": 2, "partial": 1, "unavailable": 0}
MOODS = st.sampled_from(["complete"] * 4 + ["partial", "unavailable", "unavailable", "denied", "crash"])
WEATHER = st.fixed_dictionaries(dict.fromkeys(SLOTS, MOODS))


class Model:
    """Each verb gives whether it succeeds. An outcome is its mood and the number of the read that gave it."""

    def __init__(self):
        self.reads = itertools.count(1)
        self.published = {}
        self.is_started = False
        self.start()

    def start(self):
        self.outcomes, self.attempts, self.requests, self.lost = {}, Counter(), 0, None

    @property
    def status(self):
        if self.lost:
            return "blocked"
        if len(self.outcomes) < len(SLOTS):
            return "failed" if self.is_started else "missing"
        return "integrated" if self.outcomes == self.published else "sealed"

    @property
    def is_sealed(self):
        return self.status in ("sealed", "integrated")

    def capture(self, weather, new):
        if self.lost:
            return False
        if new or self.is_sealed:
            self.start()
        self.is_started = True
        return self.read([slot for slot in SLOTS if slot not in self.outcomes], weather)

    def recapture(self, weather, slots):
        return self.is_sealed and self.read(sorted(slots), weather)

    def read(self, slots, weather):
        if any(self.attempts[slot] == MAX_ATTEMPTS for slot in slots):
            return False
        for slot in slots:
            if self.requests == REQUESTS:
                return False
            mood, number = weather[slot], next(self.reads)
            if mood == "crash":
                self.lost = slot
                return False
            self.attempts[slot] += 1
            self.requests += 1
            if mood == "denied" or (mood, slot) == ("unavailable", REQUIRED):
                self.outcomes.pop(slot, None)
            else:
                self.outcomes[slot] = mood, number
        return self.is_sealed

    def reconcile(self, granted):
        if self.lost:
            self.attempts[self.lost] += 1
            self.requests += granted
            self.lost = None
        return True

    def integrate(self, accept_loss):
        if not self.is_sealed:
            return False
        if not accept_loss and any(RANK[self.outcomes[s][0]] < RANK[mood] for s, (mood, _) in self.published.items()):
            return False
        self.published = dict(self.outcomes)
        return True


class HostAgainstModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model, self.folder, self.patch = Model(), tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        slots = {slot: {"required": slot == REQUIRED, "tries": 1, "max_attempts": MAX_ATTEMPTS} for slot in SLOTS}
        self.world = World(Path(self.folder.name), self.patch, slots, budget={"requests": REQUESTS}, concurrency=1)
        self.world.script, self.reads = self.script, itertools.count(1)

    def teardown(self):
        self.patch.undo()
        self.folder.cleanup()

    def script(self, slot):
        mood = self.weather[slot]
        return Read(
            amount=next(self.reads),
            partial=mood == "partial",
            failure={"unavailable": FailureClass.PROVIDER_UNAVAILABLE, "denied": FailureClass.AUTHORIZATION}.get(mood),
            meanwhile=self.world.crash if mood == "crash" else None,
        )

    def agree(self, expected, verb, **keys):
        try:
            getattr(self.world.project, verb)("orders", **keys)
        except Failed as failed:
            assert not expected, failed.message
        except Exception:
            if not self.world.project.ledger.database.is_dead:
                raise
        else:
            assert expected
        self.world.check()

    @initialize(commits_raise=st.booleans())
    def storage(self, commits_raise):
        """A commit that lands and then raises must make no difference at all."""
        faults = itertools.cycle(["landed", None])
        if commits_raise:
            self.world.fault = lambda: next(faults)

    @rule(weather=WEATHER, new=st.booleans())
    def capture(self, weather, new):
        self.weather = weather
        self.agree(self.model.capture(weather, new), "capture", new=new)

    @rule(weather=WEATHER, slots=st.sets(st.sampled_from(SLOTS), min_size=1))
    def recapture(self, weather, slots):
        self.weather = weather
        self.agree(self.model.recapture(weather, slots), "recapture", slots=sorted(slots))

    @rule()
    def reconcile(self):
        granted = reservation(self.world.directory, self.model.lost)[1]["requests"]
        self.agree(self.model.reconcile(granted), "reconcile")

    @rule(accept_loss=st.booleans())
    def integrate(self, accept_loss):
        self.agree(self.model.integrate(accept_loss), "integrate", accept_loss=accept_loss)

    @invariant()
    def stands_as_the_model_does(self):
        model, report = self.model, only(self.world.project.status("orders"))
        assert (report.status, report.usage.requests) == (model.status, model.requests)
        resolved = {slot: word for slot, word in standing(report).items() if word in RANK}
        assert resolved == {slot: mood for slot, (mood, _) in model.outcomes.items()}
        assert self.world.published() == {slot: [n] for slot, (mood, n) in model.published.items() if RANK[mood]}


TestHostAgainstModel = HostAgainstModel.TestCase
TestHostAgainstModel.settings = settings(
    max_examples=300 if FULL else 20,
    stateful_step_count=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
