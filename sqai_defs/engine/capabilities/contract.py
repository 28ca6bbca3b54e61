"""The pinned contract: which capabilities exist, checked against its own hash and against the code.

The file is canonical JSON with a line break around each capability. Canonical JSON holds no raw line break, so dropping
them gives the hashed bytes back, and a process that only runs queries never parses it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path

from sqai_defs.bundled import CONTRACTS
from sqai_defs.engine.capabilities.capability import Call, Capability, Parameter
from sqai_defs.engine.capabilities.refusals import contract_mismatch
from sqai_defs.engine.capabilities.search import Index
from sqai_defs.protocol.cid import cid_of_bytes

__all__ = ["Call", "Capability", "Contract", "Parameter", "load_contract"]

FORMAT = "sqai-capabilities/1"
PINNED = CONTRACTS / "capabilities.json"

_TAIL = re.compile(rb'"code_hash":"(?P<code>[\w:]+)",(?P<member>"contract_hash":"(?P<own>[\w:]+)",)"format":"[^"]+"}')


class Contract:
    def __init__(self, pinned: bytes) -> None:
        self._body = pinned.translate(None, b"\r\n")
        tail = _TAIL.fullmatch(self._body, self._body.rfind(b'"code_hash"'))
        if tail is None or cid_of_bytes(self._body.replace(tail["member"], b"")) != tail["own"].decode():
            raise contract_mismatch("doesn't match its own hash")
        if tail["code"].decode() != code_hash():
            raise contract_mismatch("was generated from other code")
        self.hash = tail["own"].decode()

    @cached_property
    def _capabilities(self) -> dict[str, Capability]:
        return {entry["name"]: Capability(entry) for entry in json.loads(self._body)["capabilities"]}

    @cached_property
    def _index(self) -> Index:
        return Index(self)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._capabilities)

    def __iter__(self) -> Iterator[Capability]:
        return iter(self._capabilities.values())

    def get(self, name: str) -> Capability | None:
        return self._capabilities.get(name)

    def search(self, text: str, *, allows: Callable[[str], bool], limit: int) -> list[Capability]:
        """The allowed capabilities that best answer a name or a plain-language question, best first."""
        return [self._capabilities[name] for name in self._index.ranked(text) if allows(name)][:limit]


@cache
def load_contract() -> Contract:
    try:
        return Contract(PINNED.read_bytes())
    except OSError as error:
        raise contract_mismatch(f"can't be read ({error.strerror})") from None


def code_hash(package: Path = Path(__file__).parent) -> str:
    """The identity of this package's source, whatever line ends the checkout gave it."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
        source = (package / name).read_bytes().replace(b"\r\n", b"\n")
        digest.update(f"{name} {len(source)}\n".encode() + source)
    return "sha256:" + digest.hexdigest()
