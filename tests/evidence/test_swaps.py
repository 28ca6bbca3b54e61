"""Each compare-and-swap, lost on purpose, with the interleaving fixed."""

import threading

import pytest

from sqai_defs import SqaiError
from sqai_defs.host.capture.launching import LaunchOptions, join_launch, open_launch
from sqai_defs.host.publishing.results import ResultProgram
from sqai_defs.protocol.failures import FailureClass
from tests.support.invariants import query
from tests.support.projects import failing, only, standing, wait_until
from tests.support.simulation import Read, Viewless, World


def test_a_worker_whose_revision_is_stale_does_not_read_again(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}})
    collection = world.project.collection("orders")
    with (
        open_launch(world.project, collection, "all", LaunchOptions(), "shared") as first,
        join_launch(Viewless(tmp_path), collection, "all", "shared") as second,
    ):
        assert (first.wait("a").error, second.wait("a").error) == (None, None)
    world.check()
    assert len(world.served) == 1


def test_what_one_attempt_holds_is_not_granted_to_another(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}, "b": {}}, budget={"tokens": 10})

    def linger():
        wait_until(lambda: len(world.served) == 2 or query(tmp_path, "select 1 from grants where waiting"))

    world.script = lambda slot: Read(tokens=6, meanwhile=linger)
    assert failing(world.project.capture, "orders").error.code == "budget_exhausted"
    world.check()
    assert sum(asked["tokens"] for asked in world.served.values()) == 6


def test_a_reconciled_attempt_cannot_settle_on_its_successor_s_grant(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}})
    project, collection = world.project, world.project.collection("orders")
    arrived = {amount: threading.Event() for amount in (1, 2)}
    resumed = {amount: threading.Event() for amount in (1, 2)}
    reads = iter([Read(n, meanwhile=lambda n=n: (arrived[n].set(), resumed[n].wait(60))) for n in (1, 2)])
    world.script = lambda slot: next(reads)
    with (
        open_launch(project, collection, "all", LaunchOptions(), "shared") as old,
        join_launch(project, collection, "all", "shared") as new,
    ):
        old.start()
        assert arrived[1].wait(60)
        project.reconcile("orders", "all", force=True)
        new.start()
        assert arrived[2].wait(60)
        resumed[1].set()
        late = old.wait("a")
        resumed[2].set()
        assert late.error and late.error.code == "reconciled"
        assert new.seal().status == "sealed"
    project.integrate("orders")
    world.check()
    assert world.published() == {"a": [2]}


def test_of_two_integrations_that_saw_one_publication_the_later_loses(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}})
    world.project.capture("orders")

    def overtaken(_):
        monkeypatch.setattr(ResultProgram, "run", lambda _: {})
        world.script = lambda slot: Read(2)
        world.project.capture("orders")
        world.project.integrate("orders")
        return {}

    monkeypatch.setattr(ResultProgram, "run", overtaken)
    assert failing(world.project.integrate, "orders").error.code == "publish_conflict"
    assert world.published() == {"a": [2]}


def test_every_commit_may_land_and_then_raise(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}, "b": {}}, concurrency=1)
    faults = iter(["landed", None] * 99)
    world.fault, world.script = lambda: next(faults), lambda slot: Read(pages=20)
    world.project.capture("orders")
    world.project.recapture("orders", slots=["b"])
    assert only(world.project.integrate("orders")).usage.requests == 60
    world.check()
    assert (len(world.invariants.executions), len(world.invariants.attempts)) == (1, 3)
    assert world.project.verify().findings == []


def test_no_slot_waits_for_an_attempt_that_a_fault_of_ours_left_unsettled(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {}, "b": {}}, concurrency=1)
    monkeypatch.setattr("sqai_defs.host.capture.dispatch.read_into", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        world.project.capture("orders")
    assert only(world.project.status("orders")).status == "blocked"


def test_a_resume_that_a_budget_stops_names_the_budget_and_not_the_old_outage(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {"required": False, "tries": 1, "budget": {"requests": 1}}})
    world.script = lambda slot: Read(failure=FailureClass.PROVIDER_UNAVAILABLE)
    assert failing(world.project.capture, "orders").error.code == "all_unavailable"
    assert failing(world.project.capture, "orders").error.code == "budget_exhausted"


def test_a_slot_that_is_refused_its_turn_names_that_and_not_its_last_failure(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch, {"a": {"tries": 1}, "b": {"tries": 1}}, budget={"requests": 3}, concurrency=1)
    world.script = lambda slot: Read(failure=FailureClass.PROVIDER_UNAVAILABLE)
    failing(world.project.capture, "orders")
    world.script = lambda slot: Read()
    assert failing(world.project.capture, "orders").error.code == "budget_exhausted"


@pytest.mark.parametrize("seconds", [float("nan"), float("inf"), -5])
def test_an_absurd_retry_after_is_settled_like_any_other(tmp_path, monkeypatch, seconds):
    world = World(tmp_path, monkeypatch, {"a": {}, "b": {"required": False}})
    limited = Read(failure=FailureClass.PROVIDER_RATE_LIMIT, retry_after=seconds)
    world.script = lambda slot: limited if slot == "b" else Read()
    assert standing(only(world.project.capture("orders"))) == {"a": "complete", "b": "unavailable"}


@pytest.mark.parametrize("years", [-30, 30])
def test_a_clock_that_jumps_neither_frees_a_reservation_nor_charges_for_the_years(tmp_path, monkeypatch, years):
    world = World(tmp_path, monkeypatch, {"a": {}, "b": {"required": False}}, concurrency=1)
    world.script = lambda slot: Read(meanwhile=world.crash if slot == "b" else lambda: world.clock.jump(years))
    with pytest.raises(SqaiError):
        world.project.capture("orders")
    world.check()
    assert only(world.project.status("orders")).usage.duration_ms == 1
    world.clock.jump(-years)
    assert failing(world.project.capture, "orders").status == "blocked"
    world.project.reconcile("orders")

    # A wait that was asked for by the wrong calendar must not bar the provider for years.
    world.clock.jump(years)
    world.script = lambda slot: Read(failure=FailureClass.PROVIDER_RATE_LIMIT, retry_after=3600)
    assert standing(only(world.project.capture("orders")))["b"] == "unavailable"
    world.clock.jump(-years)
    world.script = lambda slot: Read()
    assert only(world.project.recapture("orders")).coverage_complete
    world.check()
    assert world.project.verify().findings == []
