"""Generates the pinned contract from the typed functions, and the reference page from the contract."""

import pkgutil
from importlib import import_module

from sqai_defs.engine.capabilities import catalogue
from sqai_defs.engine.capabilities.contract import FORMAT, PINNED, Contract, code_hash
from sqai_defs.engine.capabilities.declare import DECLARED
from sqai_defs.engine.capabilities.reference import reference_page
from sqai_defs.protocol.cid import Json, canonical, cid

REFERENCE = PINNED.parents[1] / "docs" / "capabilities.md"


def contract_file() -> bytes:
    for module in pkgutil.iter_modules(catalogue.__path__):
        import_module(f"{catalogue.__name__}.{module.name}")
    entries = [DECLARED[name].entry() for name in sorted(DECLARED)]
    tail: Json = {"code_hash": code_hash(), "format": FORMAT}
    tail["contract_hash"] = cid({"capabilities": entries, **tail})
    return b'{"capabilities":[\n' + b",\n".join(map(canonical, entries)) + b"\n],\n" + canonical(tail)[1:] + b"\n"


def main() -> None:
    pinned = contract_file()
    PINNED.write_bytes(pinned)
    contract = Contract(pinned)
    REFERENCE.write_bytes(reference_page(contract).encode())
    print(f"{len(contract.names)} capabilities, {contract.hash}")


if __name__ == "__main__":
    main()
