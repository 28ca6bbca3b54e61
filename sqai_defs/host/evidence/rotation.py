"""Which keys are trusted, and replacing the host's own."""

import os
from collections.abc import Sequence
from pathlib import Path

from sqai_defs.host.base import TRUSTED_KEYS, Host, read_public_keys
from sqai_defs.host.clock import stamp
from sqai_defs.host.reports import Reported
from sqai_defs.protocol.errors import SqaiError, UsageError
from sqai_defs.storage import durable
from sqai_defs.storage.errors import storing
from sqai_defs.storage.keys import HostKey, is_public_key, new_key_pem

_LOCK_SECONDS = 60


class Keys(Reported):
    public_key: str
    """What the host signs with now."""
    trusted: list[str]
    """The other keys whose signatures it accepts."""
    retired: str | None = None


def trusted_keys(host: Host) -> frozenset[str]:
    """It makes no host key where there is none, since the real one may be about to come back from a backup."""
    has_key = os.environ.get("SQAI_SIGNING_KEY") or _key_file(host).exists()
    return _listed(host).union([host.signer.public] if has_key and host.signer else [])


def given_keys(keys: Sequence[str | os.PathLike[str]]) -> frozenset[str]:
    """Each is a public key, or a file of them."""
    found: set[str] = set()
    for given in map(str, [keys] if isinstance(keys, str | os.PathLike) else keys):
        with storing(f"read {given}"):
            candidates = read_public_keys(Path(given)) if os.path.isfile(given) else {given.strip()}
        if not candidates or not all(map(is_public_key, candidates)):
            # It isn't quoted, since it may be a private key.
            raise UsageError(
                "invalid_key",
                "A key is a public key such as `ed25519:…`, or a file with one on each line, and one given is neither. "
                "`sqai-defs keys` prints the issuer's.",
            )
        found |= candidates
    return frozenset(found)


def keys(host: Host) -> Keys:
    return Keys(public_key=host.key.public, trusted=sorted(_listed(host) - {host.key.public}))


def rotate(host: Host) -> Keys:
    """Both keys are listed first, so a crash strands nothing, and a process that has the old trusts the new."""
    if os.environ.get("SQAI_SIGNING_KEY") or host.is_shared:
        raise SqaiError(
            "key_from_environment",
            f"The key comes from SQAI_SIGNING_KEY. Add {host.key.public} to {TRUSTED_KEYS}, then set the variable to "
            "a new key, such as `openssl genpkey -algorithm ed25519` prints.",
        )
    listing, pem, now = host.directory / TRUSTED_KEYS, new_key_pem(), stamp(host.clock.now())
    with host.ledger.database.lock("the host key", wait=_LOCK_SECONDS), storing("rotate the host key"):
        old, new = HostKey.at(_key_file(host)), HostKey(pem, "The new key")
        lines = listing.read_bytes().splitlines() if listing.exists() else []
        if old.public not in _listed(host):
            lines.append(f"{old.public}  # until {now}".encode())
        lines.append(f"{new.public}  # from {now}".encode())
        durable.write(listing, b"\n".join([*lines, b""]))
        durable.write(_key_file(host), pem, 0o600)
    host.signer = host.key = new
    return keys(host).model_copy(update={"retired": old.public})


def _key_file(host: Host) -> Path:
    return host.state_folder / "host.key"


def _listed(host: Host) -> frozenset[str]:
    path = host.directory / TRUSTED_KEYS
    with storing(f"read {path}"):
        return read_public_keys(path) if path.exists() else frozenset()
