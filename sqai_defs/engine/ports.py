"""What the engine needs from whoever hosts it."""

from collections.abc import Sequence
from typing import Protocol

from sqai_defs.protocol.dataset import Dataset, Part, Shape


class Collections(Protocol):
    """The integrated collections. Every method may raise `SqaiError`."""

    def names(self) -> Sequence[str]: ...

    def shape(self, name: str) -> Shape: ...

    def dataset(self, name: str, pin: str | None = None) -> Dataset:
        """What is published now, or was at `pin`. The same object comes back while nothing has changed."""

    def locate(self, parts: Sequence[Part]) -> list[str]:
        """The absolute path of a local Parquet file for each part, its bytes verified."""


class ResultShelf(Protocol):
    """Keeps large results across restarts."""

    def put(self, result_id: str, body: bytes) -> None: ...

    def get(self, result_id: str) -> bytes | None:
        """None when nothing is kept under that id. Damage raises `SqaiError`."""


class Signer(Protocol):
    def sign(self, cid: str) -> str:
        """`ed25519:<public key>:<signature>`, both in unpadded URL-safe base64, over the UTF-8 of `cid`."""
