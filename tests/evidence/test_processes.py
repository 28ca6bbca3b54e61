"""Real processes that read a real HTTP provider, while they are killed, paused and raced."""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

import duckdb
import pytest

from sqai_defs import Project
from sqai_defs.host.capture.launching import LaunchOptions, open_launch
from tests.support.invariants import FULL, Invariants, query
from tests.support.projects import declare, failing, http_slot, only, published, rows_reply
from tests.support.provider import Provider, Reply
from tests.support.simulation import Viewless
from tests.support.workers import CONTEXT, worker

KILLS_PER_VERB = 50 if FULL else 4
RACES = 10 if FULL else 1
SLOTS, PAGES = "abc", 2
RESERVED = """
    select (select coalesce(sum(json_extract(held, '$[0]')), 0) from grants where slot = ?1)
        + (select coalesce(sum(json_extract(body, '$.usage.requests')), 0) from records
            where json_extract(body, '$.slot') = ?1)
"""


class Shop:
    """Serves each slot in pages, and looks in the ledger for the reservation of each request as it arrives."""

    def __init__(self, provider):
        self.provider = provider
        self.amount = "1.00"
        self.meanwhile = lambda: None
        self.unreserved = []
        self._visits = {}
        self._mutex = threading.Lock()

    def open(self, directory, **keys):
        """Requests name their project, so that a dead worker's last one isn't put down to the next."""
        name = directory.name
        self._visits[name] = directory, Counter()
        paging = {"params": {"project": name}, "paginate": {"page": "page", "start": 1}}
        slots = {slot: http_slot(self.provider.on(f"/{slot}", self._serve)) for slot in SLOTS}
        declare(directory, {slot: {"http": each["http"] | paging} for slot, each in slots.items()}, **keys)
        return Viewless(directory)

    def seen(self, directory):
        return self._visits[directory.name][1]

    def _serve(self, request):
        directory, seen = self._visits[request.query["project"]]
        slot, page = request.path[1:], request.query["page"]
        with self._mutex:
            seen[slot] += 1
            if query(directory, RESERVED, slot)[0][0] < seen[slot]:
                self.unreserved.append(request.target)
        self.meanwhile()
        return rows_reply(int(page), amount=self.amount, delay=0.005) if int(page) <= PAGES else Reply(json=[])


@pytest.fixture
def shop():
    with Provider() as provider:
        yield (opened := Shop(provider))
    assert opened.unreserved == []


def rows(amount):
    return [(slot, page, amount) for slot in SLOTS for page in range(1, PAGES + 1)]


def prepare(shop, directory, verb, concurrency):
    """The project as it is before `verb`. Whatever is read after this has the amount 2."""
    project, shop.amount = shop.open(directory, concurrency=concurrency), "1.00"
    if verb in ("recapture", "integrate"):
        project.capture("orders")
        (Project(directory) if verb == "integrate" else project).integrate("orders")
    shop.amount = "2.00"
    if verb == "integrate":
        project.recapture("orders", slots=list(SLOTS))
    if verb == "reconcile":
        with worker(directory, "capture") as victim:
            shop.meanwhile = victim.process.kill
            victim.said()
        shop.meanwhile = lambda: None
        assert only(project.status("orders")).status == "blocked"
    return project


def recover(project, verb):
    project.reconcile("orders")
    project.capture("orders", missing=True)
    if verb == "recapture":
        project.recapture("orders", slots=list(SLOTS))
    (Project(project.directory) if verb == "integrate" else project).integrate("orders")


def viewed(directory):
    with closing(duckdb.connect(directory / ".sqai/warehouse.duckdb", read_only=True)) as views:
        return views.execute("select source, id, amount::varchar from orders.observations").fetchall()


@pytest.mark.parametrize("verb", ["capture", "recapture", "integrate", "reconcile"])
def test_a_kill_at_any_moment_loses_nothing(shop, tmp_path, verb):
    rng, kills, span = random.Random(verb), 0, None
    keys = {"slots": list(SLOTS)} if verb == "recapture" else {}
    before = rows("1.00") if verb in ("recapture", "integrate") else []
    for run in range(20 * KILLS_PER_VERB):
        directory = tmp_path / f"{verb}{run}"
        project = prepare(shop, directory, verb, concurrency=rng.choice([1, 3]))
        invariants = Invariants(directory).check()
        earlier = len(invariants.attempts)
        with worker(directory, verb, **keys) as victim:
            victim.wait_until_ready()
            if span:  # the first run is the undisturbed one
                time.sleep(rng.uniform(0, span))
                victim.process.kill()
            said = victim.said()
        if said and isinstance(said[-1], tuple):
            ending, span = said.pop()
            assert ending == "done"
            ended = {"integrate": "integrated", "reconcile": "failed"}.get(verb, "sealed")
            assert only(project.status("orders")).status == ended
        else:
            assert victim.process.exitcode == -signal.SIGKILL
            kills += 1

        invariants.check()
        acknowledged = round(max(said, default=0) * len(SLOTS))
        assert len(invariants.attempts) - earlier >= acknowledged
        assert published(project) in (before, rows("2.00") if verb == "integrate" else before)
        if verb == "integrate":
            assert viewed(directory) in (before, rows("2.00"))
        recover(project, verb)
        assert not invariants.check().grants
        assert published(project) == rows("2.00")
        assert project.verify().findings == []
        if verb == "capture":
            assert sum(bool(each["result"]) for each in invariants.attempts.values()) == len(SLOTS), "read again"
        if verb == "integrate":
            assert viewed(directory) == rows("2.00")
        shutil.rmtree(directory / ".sqai/store")
        if kills == KILLS_PER_VERB:
            return
    pytest.fail(f"only {kills} kills landed")


def test_a_paused_worker_that_wakes_after_reconciliation_changes_nothing(shop, tmp_path):
    project, paused = shop.open(tmp_path, concurrency=1), threading.Event()
    invariants = Invariants(tmp_path)
    with open_launch(project, project.collection("orders"), "all", LaunchOptions(), "shared"):
        pass
    with worker(tmp_path, "join", launch_id="shared") as sleeper:
        shop.meanwhile = lambda: (os.kill(sleeper.process.pid, signal.SIGSTOP), paused.set())
        assert paused.wait(120)
        shop.meanwhile = lambda: None
        (granted,) = invariants.check().grants.values()
        assert failing(project.reconcile, "orders", "all").error.code == "running"
        assert only(project.reconcile("orders", "all", force=True)).usage == tuple(granted)
        shop.amount = "2.00"
        sealed = only(project.capture("orders"))
        os.kill(sleeper.process.pid, signal.SIGCONT)
        sleeper.said()
    assert only(project.status("orders")).state_cid == sealed.state_cid
    assert len(invariants.check().attempts) == len(SLOTS) + 1
    project.integrate("orders")
    assert published(project) == rows("2.00")
    assert project.verify().findings == []


def race(directory, verb, **keys):
    barrier = CONTEXT.Barrier(4)
    with ExitStack() as stack:
        racers = [stack.enter_context(worker(directory, verb, barrier=barrier, **keys)) for _ in range(4)]
        return Counter(racer.ending() for racer in racers)


@pytest.mark.parametrize("run", range(RACES))
def test_four_processes_that_race_to_create_the_store_read_each_slot_once(shop, tmp_path, run):
    project = shop.open(tmp_path)
    endings = race(tmp_path, "capture", missing=True, partition="all")
    assert endings["done"] >= 1
    assert endings.keys() <= {"done", "running"}
    assert shop.seen(tmp_path) == dict.fromkeys(SLOTS, PAGES + 1)
    assert race(tmp_path, "integrate") == {"done": 4}
    assert len(Invariants(tmp_path).check().executions) == len(query(tmp_path, "select * from publications")) == 1
    assert published(project) == viewed(tmp_path) == rows("1.00")
    verification = project.verify()
    assert (verification.findings, len(verification.signers)) == ([], 1)


@pytest.mark.parametrize("run", range(RACES))
@pytest.mark.parametrize("concurrency", [1, 3])
def test_four_processes_in_one_launch_dispatch_each_attempt_once(shop, tmp_path, concurrency, run):
    project = shop.open(tmp_path, concurrency=concurrency)
    with open_launch(project, project.collection("orders"), "all", LaunchOptions(), "shared"):
        pass
    assert race(tmp_path, "join", launch_id="shared") == {"done": 4}
    assert shop.seen(tmp_path) == dict.fromkeys(SLOTS, PAGES + 1)
    assert len(Invariants(tmp_path).check().attempts) == len(SLOTS)
    assert only(project.status("orders")).status == "sealed"
    assert project.verify().findings == []
