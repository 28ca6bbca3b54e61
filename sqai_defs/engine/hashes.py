"""The hashes that an answer carries. docs/hashes.md is the recipe, and a change here is a new version of it."""

import hashlib
from typing import Literal

from sqai_defs.protocol.cid import canonical

Domain = Literal["plan", "selection", "input", "invocation", "computation", "runtime"]


def digest(domain: Domain, body: object) -> str:
    return hashlib.sha256(f"sqai-{domain}/1\n".encode() + canonical(body)).hexdigest()
