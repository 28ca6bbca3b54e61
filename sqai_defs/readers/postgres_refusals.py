"""Why libpq couldn't connect.

It reports a wrong password like a refused connection, so pg8000, which keeps the SQLSTATE, asks the server again.
"""

import os
import socket
import ssl
import struct
from itertools import cycle
from typing import Any

import pg8000.native
import psycopg
from psycopg import pq

from sqai_defs.protocol.failures import TOLERABLE, SlotFailure
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import causes, exception_rule, failure, misconfigured

_TLS_REQUEST = struct.pack("!ii", 8, 80877103)
# The demands on a server that pg8000 can make too. Under any other, it is not given the password.
_MATCHED = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "ssl_min_protocol_version": ("TLSv1", "TLSv1.1", "TLSv1.2"),
    "hostaddr": (),
    "require_auth": (),
    "requirepeer": (),
    "sslcrl": (),
    "sslcrldir": (),
}


def refusal(url: str, attempt: Attempt, message: str) -> SlotFailure | None:
    """None if a server accepts the user now. Several hosts are an outage only if each is."""
    try:
        options = _options(url)
    except psycopg.Error:
        return misconfigured(message)
    hosts = (options.get("host") or options.get("hostaddr", "")).split(",")
    found = None
    for host, port in zip(hosts, cycle(options.get("port", "").split(","))):
        attempt.meter.spend()
        found = _ask(host or "/var/run/postgresql", port or "5432", options, attempt, message)
        if found is None or found.failure not in TOLERABLE:
            break
    return found


def _options(url: str) -> dict[str, str]:
    """As libpq settles them, from the URL, the environment, a service file and a password file."""
    pq.Conninfo.parse(url.encode())
    begun = pq.PGconn.connect_start(url.encode())
    try:
        options = {option.keyword.decode(): option.val.decode() for option in begun.info if option.val}
        # A password file's entry is for one host.
        return options if "," in options.get("host", "") else options | {"password": begun.password.decode()}
    finally:
        begun.finish()


def _ask(host: str, port: str, options: dict[str, str], attempt: Attempt, message: str) -> SlotFailure | None:
    is_matched = all(options[name] in values for name, values in _MATCHED.items() if name in options)
    seconds = min(max(attempt.meter.seconds_left(), 0.1), 10)
    local = f"{host}/.s.PGSQL.{port}" if host.startswith("/") else None
    if local and not os.path.exists(local):
        return failure("connection.lost", message)
    try:
        if not local:
            _await_greeting(host, int(port), seconds)
        pg8000.native.Connection(
            options.get("user", ""),
            password=options.get("password", "") if is_matched else "",
            database=options.get("dbname"),
            host=host,
            port=int(port),
            unix_sock=local,
            ssl_context=not local and _tls(options),
            timeout=seconds,
        ).close()
    except pg8000.native.DatabaseError as error:
        return failure(f"sqlstate.{error.args[0].get('C')}", message)
    except (pg8000.native.InterfaceError, OSError, ValueError) as error:
        rule = next((exception_rule(cause) for cause in causes(error) if isinstance(cause, OSError)), "exception.other")
        return misconfigured(message) if rule == "exception.other" else failure(rule, message)
    return None


def _tls(options: dict[str, str]) -> Any:
    """For pg8000: False is never, None is if offered, True is always, and a context also verifies."""
    mode = options.get("sslmode", "prefer")
    authorities = options.get("sslrootcert") or os.path.expanduser("~/.postgresql/root.crt")
    # With a file of authorities, libpq verifies under `require` too.
    if mode.startswith("verify") or (mode == "require" and os.path.exists(authorities)):
        context = ssl.create_default_context(cafile=None if authorities == "system" else authorities)
        context.check_hostname = mode == "verify-full"
        return context
    return {"disable": False, "require": True}.get(mode)


def _await_greeting(host: str, port: int, seconds: float) -> None:
    """A proxy without its database hangs up, which pg8000 doesn't tell from a server that has no TLS."""
    with socket.create_connection((host, port), seconds) as channel:
        channel.sendall(_TLS_REQUEST)
        if not channel.recv(1):
            raise ConnectionResetError
