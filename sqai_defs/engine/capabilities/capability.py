"""One entry of the contract, and a call of it whose literals have been checked but which has seen no data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from sqai_defs.engine.capabilities.refusals import contract_mismatch, invalid
from sqai_defs.protocol.cid import MAX_SAFE_INTEGER, Json, canonical
from sqai_defs.protocol.errors import SqaiError, did_you_mean
from sqai_defs.protocol.values import ValueContract

if TYPE_CHECKING:
    import pyarrow as pa

    from sqai_defs.engine.capabilities.declare import Declared


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    required: bool = True
    default: Any = None
    binds: Literal["column", "columns"] | None = None
    accepts: Sequence[str] = ()
    """The types of field that can be bound to it."""
    keeps_nulls: bool = False
    aligned: bool = False
    """Whether its rows pair up with those of the capability's other aligned parameters."""

    def __str__(self) -> str:
        return f"{self.name}: {self.type}" + ("" if self.required else f" = {canonical(self.default).decode()}")


class Capability:
    def __init__(self, entry: Json) -> None:
        self.entry = entry
        self.name: str = entry["name"]
        self.module, self.function = self.name.split(".")
        self.summary: str = entry["summary"]
        self.returns: str = entry["returns"]
        self.example: Json = entry["example"]
        self.determinism: Literal["exact", "pinned"] = entry["determinism"]
        self.seeded: bool = entry["seeded"]
        self.ordered: bool = entry["ordered"]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(**parameter) for parameter in self.entry["parameters"])

    @cached_property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))}) -> {self.returns}"

    @cached_property
    def _by_name(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters}

    @cached_property
    def declared(self) -> "Declared":
        """The code behind the entry. This is what first imports numpy."""
        from sqai_defs.engine.capabilities.declare import DECLARED

        import_module(f"{__package__}.catalogue.{self.entry['defined_in']}")
        if self.name not in DECLARED or DECLARED[self.name].entry() != self.entry:
            raise contract_mismatch(f"doesn't describe {self.name} as the code does")
        return DECLARED[self.name]

    def parameter(self, name: str) -> Parameter:
        if name not in self._by_name:
            raise self._refusal(f"It has no parameter {name[:80]!r}.{did_you_mean(name, self._by_name)}")
        return self._by_name[name]

    def prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], bound: Collection[str], seed: int | None
    ) -> "Call":
        """Check all that can be checked without data. `args` fill the parameters that aren't `bound`, in order."""
        given = self._by_parameter(args, kwargs, bound)
        if self.seeded and seed is None:
            raise SqaiError("seed_required", f"{self.name} is a simulation. Add a seed, such as 42, so it can replay.")
        if seed is not None and not 0 <= seed <= MAX_SAFE_INTEGER:
            raise invalid("A seed is a whole number from 0 to 2^53 - 1.")
        declared = self.declared
        try:
            values, arguments = declared.admit(given)
        except SqaiError as error:
            raise SqaiError(error.code, f"{self.name}: {error.message}") from None
        return Call(self, arguments, values, seed)

    def _by_parameter(self, args: Sequence[Any], kwargs: Mapping[str, Any], bound: Collection[str]) -> Json:
        for name in bound:
            if self.parameter(name).binds is None:
                raise self._refusal(f"`{name}` takes a literal value, not a column.")
        unbound = [name for name in self._by_name if name not in bound]
        if len(args) > len(unbound):
            raise self._refusal(f"It has {len(unbound)} unbound parameters, and got {len(args)} `args`.")
        given = dict(zip(unbound, args, strict=False))
        for name, value in kwargs.items():
            if self.parameter(name).name in given or name in bound:
                raise self._refusal(f"`{name}` is given twice.")
            given[name] = value
        for name in unbound:
            if name not in given:
                if self._by_name[name].required:
                    raise self._refusal(f"`{name}` is missing.")
                given[name] = self._by_name[name].default
        return given

    def _refusal(self, fault: str) -> SqaiError:
        return invalid(f"{self.name}: {fault} The signature is {self.signature}")


@dataclass(slots=True)
class Call:
    capability: Capability
    arguments: Json
    """The resolved literals, defaults included, as JSON."""
    _values: dict[str, Any]
    _seed: int | None

    def check_binding(self, parameter: str, contracts: Sequence[ValueContract]) -> None:
        wanted = self.capability.parameter(parameter)
        where = f"{self.capability.name}: `{parameter}`"
        if not contracts or (wanted.binds == "column" and len(contracts) > 1):
            count = "one field" if wanted.binds == "column" else "one field or more"
            raise invalid(f"{where} takes {count}, and got {len(contracts)}.")
        for contract in contracts:
            if contract.type not in wanted.accepts:
                raise invalid(f"{where} takes a field of type {' or '.join(wanted.accepts)}, not {contract}.")

    def run(self, columns: Mapping[str, "pa.ChunkedArray | pa.Table"]) -> Any:
        """The result as canonicalizable JSON. A call can run many times, such as once for each group."""
        try:
            return self.capability.declared.run(self._values, columns, self._seed)
        except SqaiError as error:
            raise SqaiError(error.code, f"{self.capability.name}: {error.message}") from None
