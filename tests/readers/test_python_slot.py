import pytest

from tests.support.reading import Meter, fails, read

MODULE = """
import os, time
from sqai_defs import ProviderRateLimit

def rows(day):
    import pyarrow as pa
    print("noise")
    yield {"id": 1, "day": day}
    yield [{"id": 2}]
    yield pa.table({"id": [3], "day": ["x"]})

def frames():
    import pandas, polars
    yield pandas.DataFrame({"id": [1], "day": [None]})
    yield polars.DataFrame({"id": [2], "day": ["x"]})

def limited():
    yield {"id": 1}
    raise ProviderRateLimit(retry_after=9)

def wrapped():
    wrapper = type("ResourceExtractionError", (Exception,), {"__module__": "dlt.extract.exceptions"})
    raise wrapper() from ConnectionRefusedError()

def stuck(): time.sleep(600)
def dies(): os._exit(0)
def broken(): return 1 / 0
def forgets(): pass
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "acme.py").write_text(MODULE)

    def run(name, meter=None, trusted=True, **args):
        options = {"directory": tmp_path, "day": "2026-01-02", "trusted_programs": [f"acme:{name}"] * trusted}
        return read(
            {"python": {"call": f"acme:{name}", "args": args}},
            {"id": "integer", "day": "string?"},
            meter=meter,
            **options,
        )

    return run


def test_dicts_lists_and_arrow(call):
    assert call("rows", day="{partition}") == [(1, "2026-01-02"), (2, None), (3, "x")]


def test_data_frames(call):
    assert call("frames") == [(1, None), (2, "x")]


@pytest.mark.parametrize(
    ("name", "options", "code"),
    [
        ("limited", {}, "provider_rate_limit"),
        ("wrapped", {}, "provider_unavailable"),
        ("dies", {}, "unknown"),
        ("broken", {}, "unknown"),
        ("forgets", {}, "unknown"),
        ("rows", {"trusted": False}, "authorization"),
    ],
)
def test_failures(call, name, options, code):
    with fails(code, name):
        call(name, **options)


def test_a_stuck_callable_is_killed(call):
    with fails("transport_timeout"):
        call("stuck", Meter(0.5))


def test_a_process_that_never_starts_is_not_the_providers_outage(call, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    with fails("unknown", "ended before"):
        call("rows", day="x" * 1_000_000)
