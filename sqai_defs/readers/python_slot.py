"""Python slots: a trusted callable, run in a process of its own so that a deadline can kill it."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from sqai_defs.protocol.failures import FailureClass, SlotFailure
from sqai_defs.readers.admission import admit_effect_free
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure
from sqai_defs.readers.source import PythonSource
from sqai_defs.tables.columnar import table_batches
from sqai_defs.tables.documents import record_batch
from sqai_defs.tables.raw import RawBatch


def read(source: PythonSource, attempt: Attempt) -> Iterator[RawBatch]:
    admit_effect_free(attempt.source, attempt.request)
    directory = attempt.request.directory.absolute()
    job = (source.call, attempt.templates.fill_all(source.args), [str(directory), *sys.path])
    attempt.meter.spend(requests=1)
    # What the callable prints may hold secrets, so it goes nowhere.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "sqai_defs.readers.python_worker"],
        cwd=directory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:

        def kill() -> None:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

        try:
            with attempt.meter.interrupting(kill):
                yield from _received(process, job, source.call, attempt)
        finally:
            kill()


def _received(process: "subprocess.Popen[bytes]", job: object, call: str, attempt: Attempt) -> Iterator[RawBatch]:
    assert process.stdin is not None and process.stdout is not None
    # A process that died at once is reported below. Its broken pipe must not pass for a provider's lost connection.
    with suppress(BrokenPipeError):
        unsent = pickle.dumps(job)
        while unsent:
            unsent = unsent[os.write(process.stdin.fileno(), unsent) :]
    rows, wanted = 0, attempt.wanted
    while len(header := process.stdout.read(8)) == 8:
        attempt.spend_bytes(size := int.from_bytes(header))
        if len(frame := process.stdout.read(size)) < size:
            break
        match pickle.loads(frame):
            case ("done",):
                return
            case ("failed", code, rule, words, retry_after):
                message = f"{call} raised {attempt.quoted(words)}"
                if code is None:
                    raise failure(rule, message)
                raise SlotFailure(FailureClass(code), message, rule=rule, retry_after=retry_after)
            case ("records", records):
                yield record_batch(records, wanted, call, rows)
                rows += len(records)
            case ("arrow", stream):
                for batch in table_batches(pa.ipc.open_stream(stream), wanted, call):
                    batch.rows_before = rows
                    rows += batch.rows
                    yield batch
    raise failure("python.died", f"The process of {call} ended before the callable did.")
