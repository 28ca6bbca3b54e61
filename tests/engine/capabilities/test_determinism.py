"""The same bits in a new process, on a masked CPU, and whatever the number of BLAS threads."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import threadpoolctl

from tests.engine.capabilities.calling import CONTRACT, compute, new_engine
from tests.engine.capabilities.growing import grown

MASKED = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX",
    "OPENBLAS_CORETYPE": "Nehalem",
}
REPLAY = """
import json, sys
from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.policy import Policy
engine = Engine(None, Policy(), None, None)
answers = json.load(sys.stdin)
differing = [a["request"]["function"] for a in answers if engine.replay(a).computation_hash != a["computation_hash"]]
print(json.dumps({"differing": differing, "scipy": "scipy" in sys.modules}))
"""


def python(script, given=None, **environment):
    root = Path(__file__).parents[3]
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(given),
        env=os.environ | environment,
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def variations(capability):
    """The example and, since few inputs show a CPU's rounding, either longer columns or forty other literals."""
    example = capability.example["kwargs"]
    yield example
    if capability.entry["rows"]:
        fields, literals = grown(capability, min(300, capability.entry["rows"]["max"]))
        for key, columns in fields.items():
            rows = [list(row) for row in zip(*(column.to_pylist() for column in columns.values()), strict=True)]
            literals[key] = rows if capability.parameter(key).binds == "columns" else [row[0] for row in rows]
        yield literals
    elif capability.determinism == "exact":
        numbers = [p.name for p in capability.parameters if p.type.startswith("number") and p.name in example]
        for step in range(1, 41):
            yield example | {name: example[name] * (1 - step / 977) for name in numbers if name != "years"}


@pytest.fixture(scope="module")
def answers():
    engine = new_engine()
    found = {c.name: [compute(engine, c.name, kwargs=kwargs) for kwargs in variations(c)] for c in CONTRACT}
    assert all(group[0].status == "ok" for group in found.values())
    return {name: [a.model_dump(mode="json") for a in group if a.status == "ok"] for name, group in found.items()}


def test_every_capability_replays_in_a_new_process(answers):
    everything = [answer for group in answers.values() for answer in group[:2]]
    assert python(REPLAY, everything, PYTHONHASHSEED="7", OPENBLAS_NUM_THREADS="2")["differing"] == []


def test_exact_capabilities_give_the_same_bits_on_a_masked_cpu_and_never_load_scipy(answers):
    exact = [answer for c in CONTRACT if c.determinism == "exact" for answer in answers[c.name]]
    assert python(REPLAY, exact, **MASKED) == {"differing": [], "scipy": False}


def test_the_mask_does_change_pinned_results(answers):
    if not any(pool.get("architecture") in ("Haswell", "SkylakeX", "Zen") for pool in threadpoolctl.threadpool_info()):
        pytest.skip("This CPU has nothing to mask.")
    assert python(REPLAY, answers["transform.softmax"] + answers["regression.ridge"], **MASKED)["differing"]


def test_a_simulation_needs_a_seed_and_follows_it():
    engine = new_engine()
    seeded = [capability for capability in CONTRACT if capability.seeded]
    assert len(seeded) == 10 and {capability.module for capability in seeded} == {"simulate"}
    for capability in seeded:
        one, again, other, none = (
            compute(engine, capability.name, kwargs=capability.example["kwargs"], seed=seed) for seed in (1, 1, 2, None)
        )
        assert one.value == again.value != other.value
        assert none.code == "seed_required"


def test_blas_has_one_thread_even_when_scipy_loads_during_a_run_and_gets_its_threads_back():
    script = """
import json, numpy, threadpoolctl
from sqai_defs.engine.capabilities.libraries import one_quiet_thread, scipy
def threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
before = threads()
with one_quiet_thread():
    scipy.optimize
    during = threads()
print(json.dumps([set(during) <= {1}, set(threads()) == set(before)]))
"""
    assert python(script, OPENBLAS_NUM_THREADS="2") == [True, True]


def test_libraries_load_only_when_something_needs_them():
    script = """
import json, sys
from sqai_defs.engine.capabilities.contract import load_contract
def loaded():
    return [name for name in ("numpy", "pyarrow", "scipy", "pandas", "rapidfuzz") if name in sys.modules]
contract = load_contract()
contract.search("average", allows=bool, limit=3)[0].signature
steps = [loaded()]
contract.get("finance.npv").prepare([0.1, [1, 2]], {}, (), None).run({})
steps.append(loaded())
import io, pyarrow.csv
column = pyarrow.csv.read_csv(io.BytesIO(b"a,b\\n1,2\\n,3"))["a"]
contract.get("quality.missing").prepare([], {}, ["values"], None).run({"values": column})
print(json.dumps([*steps, loaded()]))
"""
    assert python(script) == [[], ["numpy"], ["numpy", "pyarrow"]]
