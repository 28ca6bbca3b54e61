"""Verbs in processes of their own, forked from one that has the imports done, to be killed, paused and raced."""

import multiprocessing
import time
from contextlib import contextmanager

from sqai_defs import Project, SqaiError
from sqai_defs.host.capture.launching import join_launch
from tests.support.simulation import Viewless

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [__name__, "sqai_defs.host.publishing.integration", "sqai_defs.host.publishing.warehouse", "httpx2"]
)


def _work(pipe, barrier, directory, verb, keys):
    """Sends `ready`, then the fraction done at each step, and last how it ended and how long it took."""
    project = (Project if verb == "integrate" else Viewless)(directory)
    collection = project.collection("orders")
    project.progress = lambda _, done: pipe.send(done)
    if barrier:
        barrier.wait(120)
    pipe.send("ready")
    began, ending = time.monotonic(), "done"
    try:
        if verb == "join":
            with join_launch(project, collection, "all", **keys) as launch:
                launch.run()
        else:
            getattr(project, verb)("orders", **keys)
    except SqaiError as error:
        ending = error.code
    pipe.send((ending, time.monotonic() - began))


class Worker:
    def __init__(self, directory, verb, keys, barrier):
        self._pipe, theirs = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=_work, args=(theirs, barrier, directory, verb, keys))
        self.process.start()
        theirs.close()

    def wait_until_ready(self):
        assert self._pipe.recv() == "ready"

    def said(self):
        """All that it sent, once it has ended."""
        self.process.join(300)
        messages = []
        try:
            while self._pipe.poll():
                messages.append(self._pipe.recv())
        except (EOFError, OSError):
            pass
        return messages

    def ending(self):
        return self.said()[-1][0]


@contextmanager
def worker(directory, verb, *, barrier=None, **keys):
    started = Worker(directory, verb, keys, barrier)
    try:
        yield started
    finally:
        started.process.kill()
        started.process.join()
