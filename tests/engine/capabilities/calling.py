"""Calls capabilities through the engine, with their columns as literals or bound to connected tables."""

from datetime import date
from itertools import count

import pyarrow as pa

from sqai_defs.engine.capabilities.contract import load_contract
from sqai_defs.engine.engine import Engine
from sqai_defs.protocol.policy import Policy
from tests.engine.capabilities.oracles.cases import plain

CONTRACT = load_contract()
SEED = 42

_sources = count()


def new_engine():
    return Engine(None, Policy(), None, None)


def compute(engine, name, args=(), kwargs=None, **more):
    capability = CONTRACT.get(name)
    request = {"module": capability.module, "function": capability.function, "args": args, "kwargs": kwargs}
    return engine.ask({"kind": "computation", "seed": SEED if capability.seeded else None} | request | more)


def value(name, *args, **kwargs):
    """The result for literals, with no engine in between."""
    return CONTRACT.get(name).prepare(plain(args), kwargs, (), SEED).run({})


def as_fields(parameter, literal):
    """A literal column or matrix as Arrow columns, by field name."""
    if parameter.binds == "columns":
        return {f"x{place + 1}": pa.array(column) for place, column in enumerate(zip(*literal, strict=True))}
    return {parameter.name: pa.array(list(map(date.fromisoformat, literal)) if "date" in parameter.type else literal)}


def split(name, kwargs):
    """The arguments that can be bound, as fields by parameter, and the rest."""
    bindable = {p.name: p for p in CONTRACT.get(name).parameters if p.binds}
    fields = {key: as_fields(bindable[key], value) for key, value in kwargs.items() if key in bindable}
    return fields, {key: value for key, value in kwargs.items() if key not in fields}


def compute_bound(engine, name, fields, kwargs, **more):
    """Aligned parameters share one source, and each of the others gets its own."""
    aligned = [key for key in fields if CONTRACT.get(name).parameter(key).aligned]
    bindings = []
    for parameters in filter(None, [aligned, *([key] for key in fields if key not in aligned)]):
        source = f"source{next(_sources)}"
        engine.connect(pa.table({k: v for key in parameters for k, v in fields[key].items()}), name=source)
        bindings.append(
            {"source": source, "parameters": parameters, "fields": [list(fields[key]) for key in parameters]}
        )
    return compute(engine, name, (), kwargs, bindings=bindings, **more)
