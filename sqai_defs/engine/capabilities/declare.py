"""How a typed function becomes a capability: its entry in the contract, the checks of its input, and its run.

`exact` is for functions made of + - * /, square roots, sorting and exact sums, which give the same bits on any machine.
Anything that touches a power, a logarithm, BLAS or scipy is `pinned`. There is no third decorator, so a function that
writes or reads a clock has no way in, and randomness comes only from a seeded `rng` parameter.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from sqai_defs.engine.capabilities import columns, rows
from sqai_defs.engine.capabilities.kinds import Column
from sqai_defs.engine.capabilities.libraries import one_quiet_thread
from sqai_defs.engine.capabilities.refusals import invalid, require_rows, require_within, undefined
from sqai_defs.engine.capabilities.results import NOT_FINITE, TOO_SMALL, to_json
from sqai_defs.engine.capabilities.spelling import alternatives, spell
from sqai_defs.protocol.cid import Json
from sqai_defs.protocol.errors import SqaiError

MAX_ROWS = 10_000_000
MAX_LISTED_ROWS = 1_000_000
"""For capabilities whose result holds a list, which may be as long as the input."""
MAX_CELLS = 20_000_000

DECLARED: dict[str, "Declared"] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


class _Input(NamedTuple):
    annotation: Any
    default: Any
    column: Column | None
    literal_type: Any


@dataclass
class Declared:
    function: Callable[..., Any]
    determinism: Literal["exact", "pinned"]
    example: tuple[Any, ...]
    ordered: bool
    per_row: bool | tuple[str, ...]
    min_rows: int
    stated_max_rows: int | None

    @property
    def defined_in(self) -> str:
        return self.function.__module__.rpartition(".")[2]

    @property
    def name(self) -> str:
        return f"{self.defined_in.partition('_')[0]}.{self.function.__name__.removesuffix('_')}"

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _seeded(self) -> bool:
        return "rng" in self._signature.parameters

    @cached_property
    def _inputs(self) -> dict[str, _Input]:
        return {name: _input(parameter) for name, parameter in self._signature.parameters.items() if name != "rng"}

    @cached_property
    def _max_rows(self) -> int:
        listed = "list[" in spell(self._signature.return_annotation)
        return self.stated_max_rows or (MAX_LISTED_ROWS if listed else MAX_ROWS)

    def entry(self) -> Json:
        example: Json = {"kwargs": dict(zip(self._inputs, self.example, strict=False))}
        takes_rows = any(wanted.column for wanted in self._inputs.values())
        return {
            "name": self.name,
            "defined_in": self.defined_in,
            "summary": " ".join((self.function.__doc__ or "").split()),
            "parameters": [_described(name, wanted, bool(self.per_row)) for name, wanted in self._inputs.items()],
            "returns": spell(self._signature.return_annotation),
            "example": example | {"seed": 42} if self._seeded else example,
            "determinism": self.determinism,
            "read_only": True,
            "seeded": self._seeded,
            "ordered": self.ordered,
            "per_row": bool(self.per_row),
            "rows": {"min": self.min_rows, "max": self._max_rows} if takes_rows else None,
        }

    def admit(self, given: Json) -> tuple[dict[str, Any], Json]:
        """The literals as the function takes them, and as JSON."""
        values, arguments = {}, {}
        for name, literal in given.items():
            wanted = self._inputs[name]
            try:
                # Not strict, because answers spell decimals as strings and JSON doesn't tell 3 from 3.0.
                value = msgspec.convert(literal, wanted.literal_type, strict=False)
                arguments[name] = to_json(msgspec.to_builtins(value))
            except (msgspec.ValidationError, UnicodeError) as error:
                raise invalid(f"`{name}` must be {spell(wanted.annotation)}. {str(error)[:200]}.") from None
            except SqaiError:
                raise invalid(f"`{name}` must hold only finite numbers.") from None
            if wanted.column and value is not None:
                self._check_size(name, len(value), len(value[0]) if wanted.column.several and value else 1)
                value = columns.from_literal(wanted.column, name, value)
            values[name] = value
        self._check_alignment(values)
        return values, arguments

    def run(self, literals: dict[str, Any], bound: Mapping[str, Any], seed: int | None) -> Any:
        if self._skips_nulls:
            bound, kept = rows.without_nulls(bound)
            if kept is not None:
                members = () if isinstance(self.per_row, bool) else self.per_row
                return rows.realigned(self.run(literals, bound, seed), members, kept)
        values = dict(literals)
        for name, data in bound.items():
            if column := self._inputs[name].column:
                self._check_size(name, len(data), getattr(data, "num_columns", 1))
                values[name] = columns.from_arrow(column, name, data)
        if bound:
            self._check_alignment(values)
        for names in self._reordered:
            if given := [name for name in names if values[name] is not None]:
                values.update(zip(given, rows.in_fixed_order([values[name] for name in given]), strict=True))
        tiny = any(map(columns.is_tiny, values.values()))
        if self._seeded:
            values["rng"] = np.random.Generator(np.random.PCG64(seed))
        try:
            # An overflow must stop the run: dividing by its infinity would give a finite, wrong answer. An underflow
            # is harmless beside larger values, but if a whole column is tiny, its squares would all pass for zero.
            with one_quiet_thread() if self.determinism == "pinned" else nullcontext():  # noqa: SIM117
                with np.errstate(all="ignore", over="raise", under="raise" if tiny else "ignore"):
                    return to_json(self.function(**values))
        except (ArithmeticError, ValueError) as error:
            # A library's own message might quote the data.
            raise undefined(TOO_SMALL if tiny and isinstance(error, FloatingPointError) else NOT_FINITE) from error

    def _check_size(self, name: str, count: int, width: int) -> None:
        if not self.min_rows <= count <= self._max_rows or count * width > MAX_CELLS:
            require_rows(count, self.min_rows, f"rows in `{name}`")
            require_within(count, self._max_rows, f"rows in `{name}`")
            require_within(count * width, MAX_CELLS, f"cells in `{name}`")

    @cached_property
    def _aligned(self) -> list[str]:
        return [name for name, wanted in self._inputs.items() if wanted.column and wanted.column.aligned]

    @cached_property
    def _skips_nulls(self) -> bool:
        return bool(self.per_row) and not any(
            wanted.column.keeps_nulls for wanted in self._inputs.values() if wanted.column
        )

    @cached_property
    def _reordered(self) -> list[list[str]]:
        """The sets of columns to put in a fixed order. Exact sums need none."""
        if self.determinism == "exact" or self.ordered or self.per_row:
            return []
        apart = [[name] for name, wanted in self._inputs.items() if wanted.column and not wanted.column.aligned]
        return [self._aligned, *apart]

    def _check_alignment(self, values: dict[str, Any]) -> None:
        if len(self._aligned) > 1:
            sizes = {name: columns.row_count(values[name]) for name in self._aligned if values.get(name) is not None}
            if len(set(sizes.values())) > 1:
                counts = " and ".join(f"`{name}` has {count:,}" for name, count in sizes.items())
                raise invalid(f"Its rows must pair up, but {counts}. Bind the fields together, or give equal lists.")


def _input(parameter: inspect.Parameter) -> _Input:
    options = alternatives(parameter.annotation)
    marks = [mark for option in options for mark in getattr(option, "__metadata__", ()) if isinstance(mark, Column)]
    if not marks:
        return _Input(parameter.annotation, parameter.default, None, parameter.annotation)
    literal = columns.literal_type(marks[-1])
    return _Input(parameter.annotation, parameter.default, marks[-1], literal | None if len(options) > 1 else literal)


def _described(name: str, wanted: _Input, per_row: bool) -> Json:
    described: Json = {"name": name, "type": spell(wanted.annotation)}
    if wanted.default is not inspect.Parameter.empty:
        described |= {"required": False, "default": wanted.default}
    if column := wanted.column:
        described |= {
            "binds": "columns" if column.several else "column",
            "accepts": columns.field_types(column),
            "aligned": column.aligned,
            "keeps_nulls": column.keeps_nulls or per_row,
        }
    return described


def _declare(
    determinism: Literal["exact", "pinned"],
    *example: Any,
    ordered: bool = False,
    per_row: bool | tuple[str, ...] = False,
    min_rows: int = 1,
    max_rows: int | None = None,
) -> Callable[[Function], Function]:
    """`example` fills the first parameters, and the docstring is the summary.

    `per_row` says that the result, or the named members of it, must line up with the rows of the input.
    """

    def register(function: Function) -> Function:
        declared = Declared(function, determinism, example, ordered, per_row, min_rows, max_rows)
        DECLARED[declared.name] = declared
        return function

    return register


exact = partial(_declare, "exact")
pinned = partial(_declare, "pinned")
