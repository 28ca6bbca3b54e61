"""Seeded runs of random verbs against a random provider, with failing writes, crashes and a clock that jumps.

A seed fixes a serial run exactly. In a concurrent one the threads' order is the machine's.
"""

import random
from collections import Counter

import pytest

from sqai_defs import Failed, SqaiError
from sqai_defs.protocol.failures import TOLERABLE, FailureClass
from tests.support.invariants import FULL, assert_chained
from tests.support.projects import every_state, only
from tests.support.simulation import Read, World

SEEDS = 2000 if FULL else 40
SEEDS_IN_A_TEST = 20
FAULTS = ("refused", "lost", "landed", "landed", "crash")
VERBS = (
    ("capture", {}),
    ("capture", {"missing": True}),
    ("capture", {"new": True}),
    ("capture", {"replay": True}),
    ("recapture", {}),
    ("recapture", {"slots": ["s0"]}),
    ("integrate", {}),
    ("integrate", {"accept_loss": True}),
    ("reconcile", {}),
    ("gc", {}),
)


def random_world(directory, monkeypatch, seed):
    rng = random.Random(seed)
    slots = {
        f"s{number}": {"required": rng.random() < 0.25, "tries": rng.randint(1, 3), "max_attempts": rng.randint(2, 9)}
        for number in range(rng.randint(1, 4))
    }
    slots["s0"] |= rng.choice([{}, {}, {"timeout": "60ms"}, {"budget": {"requests": 4, "bytes": 300}}])
    budget = {"requests": 900, "bytes": 90_000, "tokens": 900, "cost_units": 900, "duration": "90s"}
    tight = {"requests": 9, "bytes": 500, "tokens": 20, "cost_units": 20, "duration": "200ms"}
    budget |= {name: tight[name] for name in rng.sample(sorted(tight), rng.choice([0, 1, 1, 2]))}
    world = World(directory, monkeypatch, slots, budget=budget, concurrency=4 if seed % 2 else 1)
    scripts = {name: random.Random(f"{seed} {name}") for name in slots}
    world.script = lambda slot: random_read(scripts[slot], world)
    faults, rate = random.Random(f"{seed} faults"), rng.choice([0, 0.05, 0.15])
    world.fault = lambda: faults.choice(FAULTS) if faults.random() < rate else None
    return world, rng


def random_read(rng, world):
    failure = rng.choice([None] * 9 + [*TOLERABLE, FailureClass.AUTHENTICATION])
    years = rng.choice([-30, -3, 3, 30])
    return Read(
        amount=rng.randrange(1000),
        pages=rng.randint(1, 3),
        bytes=rng.randrange(150),
        tokens=rng.randrange(6),
        cost_units=rng.randrange(6),
        ms=rng.randrange(50),
        partial=rng.random() < 0.15,
        failure=failure,
        retry_after=rng.choice([None, 2, 3600]) if failure is FailureClass.PROVIDER_RATE_LIMIT else None,
        meanwhile=rng.choice([None] * 20 + [world.crash, lambda: world.clock.jump(years)]),
    )


def step(world, verb, keys, seen):
    before = world.published()
    try:
        report = world.project.gc() if verb == "gc" else getattr(world.project, verb)("orders", **keys)
    except SqaiError as error:
        assert error.code not in ("damaged", "engine_failure", "running"), error.message
        seen[error.code] += 1
        report = None
    world.check()
    status = only(world.project.status("orders"))
    if report and verb in ("capture", "recapture", "integrate") and report.partitions:
        seen[f"{verb} done"] += 1
        assert status.status in ("sealed", "integrated"), "a false success"
        assert (status.evidence_cid, status.usage) == (only(report).evidence_cid, only(report).usage)
    if status.status == "integrated":
        results = {a["slot"]: id for id, a in world.invariants.attempts.items() if a["result"]}
        reads = {slot.source: world.finished[results[slot.source]] for slot in status.coverage if slot.rows}
        assert world.published() == {name: [read.amount] * read.pages for name, read in reads.items()}
    if verb != "integrate":
        assert world.published() == before
    return status.status


def simulate(directory, monkeypatch, seed, seen):
    world, rng = random_world(directory, monkeypatch, seed)
    status = step(world, "capture", {}, seen)
    for _ in range(5):
        verb, keys = ("reconcile", {}) if status == "blocked" and rng.random() < 0.7 else rng.choice(VERBS)
        status = step(world, verb, keys, seen)
        seen[status] += 1

    # Whatever happened, the documented way out works once the weather clears.
    world.fault, world.script = lambda: None, lambda slot: Read(amount=7, ms=0)
    world.clock.advance(days=365 * 250)
    world.project.reconcile("orders")
    if status != "missing":
        assert_chained(every_state(world.project)[1])
    try:
        world.project.capture("orders", missing=True)
    except Failed as failed:
        assert failed.code in ("budget_exhausted", "attempts_exhausted")
        world.project.capture("orders", new=True)
    assert step(world, "integrate", {"accept_loss": True}, seen) == "integrated"
    assert not world.invariants.grants
    assert world.project.verify().findings == []


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_IN_A_TEST))
def test_simulations(tmp_path, monkeypatch, first):
    seen = Counter()
    for seed in range(first, first + SEEDS_IN_A_TEST):
        try:
            simulate(tmp_path / str(seed), monkeypatch, seed, seen)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(seen) >= 8, f"the simulations have grown tame: {seen}"
