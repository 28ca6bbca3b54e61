"""The host's Ed25519 key, and signatures that carry the public key which made them."""

import base64
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sqai_defs.protocol.errors import SqaiError
from sqai_defs.storage import durable
from sqai_defs.storage.errors import storing


def _text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _raw(text: str) -> bytes:
    raw = base64.urlsafe_b64decode(text + "==")
    if _text(raw) != text:
        raise ValueError("not canonical base64")
    return raw


def is_public_key(text: str) -> bool:
    scheme, _, encoded = text.partition(":")
    try:
        return scheme == "ed25519" and len(_raw(encoded)) == 32
    except ValueError:
        return False


def new_key_pem() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class HostKey:
    def __init__(self, pem: bytes, origin: str) -> None:
        try:
            key = serialization.load_pem_private_key(pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise SqaiError("invalid_key", f"{origin} must hold an unencrypted Ed25519 private key in PEM form.")
        self._key = key
        self.public = "ed25519:" + _text(key.public_key().public_bytes_raw())

    @classmethod
    def at(cls, path: Path) -> "HostKey":
        """The key in `path`, made on first use."""
        with storing("open the host key"):
            if not path.exists():
                durable.create(path, new_key_pem(), 0o600)
            return cls(path.read_bytes(), str(path))

    def sign(self, cid: str) -> str:
        return f"{self.public}:{_text(self._key.sign(cid.encode()))}"


@lru_cache(maxsize=4096)
def signer_of(signature: str | None, cid: str) -> str | None:
    """The public key that signed `cid`, or None if the signature doesn't hold. Whether to trust it is another check."""
    try:
        scheme, public, signed = (signature or "").split(":")
        Ed25519PublicKey.from_public_bytes(_raw(public)).verify(_raw(signed), cid.encode())
    except (ValueError, InvalidSignature):
        return None
    return f"ed25519:{public}" if scheme == "ed25519" else None
