"""HTTP exchanges for one attempt: connections, redirects, the rate limit, and what each status means.

It uses httpx2's transports without its client, which would log every URL with its secrets.
"""

import re
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any

import httpx2

from sqai_defs.protocol.failures import SlotFailure
from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import exception_rule, failure, misconfigured
from sqai_defs.readers.http_auth import Credentials
from sqai_defs.readers.source import Remote, seconds_between
from sqai_defs.tables.content import Content

_MOST_REDIRECTS = 10
_CONNECT_SECONDS = 30
_ERROR_BYTES = 16_384
_HEADERS = {"user-agent": "sqai-defs", "accept": "application/json, */*;q=0.8", "accept-encoding": "gzip"}

_shared = threading.Lock()
_next_turn: dict[str, float] = {}


@dataclass(frozen=True)
class Call:
    url: httpx2.URL
    body: bytes | None = None
    """JSON, which makes it a POST."""


def origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


@lru_cache(maxsize=64)
def _tls(is_needed: bool, ca_bundle: str | None) -> ssl.SSLContext:
    """Shared, since loading the authorities takes longer than most requests."""
    return ssl.create_default_context(cafile=ca_bundle) if is_needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Session:
    def __init__(self, remote: Remote, attempt: Attempt) -> None:
        self._remote = remote
        self._attempt = attempt
        declared = httpx2.URL(attempt.templates.url(remote.url))
        self.url = declared.copy_with(username=None, password=None) if declared.userinfo else declared
        self._credentials = Credentials(remote, declared, attempt, self._post_form)
        self._transports: dict[str, httpx2.HTTPTransport] = {}
        self._sockets: dict[str, socket.socket] = {}
        self.last_status: int | None = None
        """Of the newest request, if it was answered."""
        self._stack = ExitStack()
        self._stack.enter_context(attempt.meter.interrupting(self._interrupt))

    @property
    def has_connected(self) -> bool:
        return bool(self._sockets)

    def close(self) -> None:
        self._stack.close()
        for handle in self._sockets.values():
            handle.close()

    def _interrupt(self) -> None:
        for handle in list(self._sockets.values()):
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def fetch(self, call: Call, place: str) -> Iterator[tuple[httpx2.Response, Content]]:
        """A successful response and its body. Any other is raised as a failure."""
        redirects, is_renewed = 0, False
        try:
            while True:
                with closing(self._send(call)) as response:
                    status, is_home = response.status_code, origin(call.url) == origin(self.url)
                    if status in (301, 302, 303, 307, 308) and "location" in response.headers:
                        if (redirects := redirects + 1) > _MOST_REDIRECTS:
                            raise failure("http.other", f"{place} redirects more than {_MOST_REDIRECTS} times.")
                        url = self.follow(call.url, response.headers["location"])
                        call = replace(call, url=url) if status != 303 else Call(url)
                    elif status == 401 and is_home and not is_renewed and self._credentials.renew():
                        is_renewed = True
                    elif status in (200, 201, 203, 204):
                        if response.headers.get("content-encoding", "gzip").lower() not in (
                            "gzip",
                            "identity",
                            "x-gzip",
                        ):
                            raise failure("http.other", f"{place} came in a compression other than gzip.")
                        yield response, Content(place, self._chunks(response), self._attempt.spend_bytes)
                        return
                    else:
                        raise self._refusal(response, place)
        except httpx2.TransportError as error:
            message = f"{place} failed with {type(error).__name__}: {self._attempt.templates.redact(str(error))[:200]}"
            raise failure(exception_rule(error), message) from None

    def follow(self, base: httpx2.URL, link: str) -> httpx2.URL:
        """The URL that a redirect or a next link leads to, if it may be visited."""
        url = base.join(link).copy_with(username=None, password=None)
        if origin(url) == origin(self.url):
            return url
        is_upgrade = (url.scheme, url.host, url.port, self.url.port) == ("https", self.url.host, None, None)
        listed = {host.lower() for host in self._attempt.request.policy.allowed_hosts}
        is_listed = bool(listed & {url.host, url.netloc.decode(), origin(url)})
        if url.scheme not in ("https", self.url.scheme) or not (is_listed or is_upgrade):
            raise failure(
                "http.host_not_allowed",
                f"The provider points to {origin(url)}. If it is to be trusted, add its host to `allowed_hosts` in "
                "contracts/policy.yaml. A link from https to http is never followed.",
            )
        pairs = url.params.multi_items()
        kept = [pair for pair in pairs if not self._attempt.templates.redact.holds_secret(pair[1])]
        return url if kept == pairs else url.copy_with(params=kept)

    def _send(self, call: Call) -> httpx2.Response:
        url, headers = call.url, _HEADERS | ({} if call.body is None else {"content-type": "application/json"})
        self._wait_for_turn(url)
        if origin(url) == origin(self.url):
            url, own = self._credentials.sign(url)
            headers |= own
        elif call.body is not None and self._attempt.templates.redact.holds_secret(call.body.decode()):
            raise failure("http.host_not_allowed", f"The request's body holds a secret, so can't go to {origin(url)}.")
        return self._exchange(url, headers, call.body)

    def _post_form(self, url: httpx2.URL, headers: dict[str, str], form: bytes) -> bytes:
        headers = _HEADERS | headers | {"content-type": "application/x-www-form-urlencoded"}
        with closing(self._exchange(url, headers, form)) as response:
            if response.status_code in (400, 401, 403, 404):
                message = f"{origin(url)} refused a token with HTTP {response.status_code}. Check `auth.oauth2`."
                raise failure("http.token_refused", message)
            if response.status_code != 200:
                raise self._refusal(response, f"The token request to {origin(url)}")
            return self._start_of(response, 16 * _ERROR_BYTES)

    def _exchange(self, url: httpx2.URL, headers: dict[str, str], body: bytes | None) -> httpx2.Response:
        def trace(event: str, details: dict[str, Any]) -> None:
            # A duplicate still reaches the connection after TLS has taken over the original.
            if event.endswith("connect_tcp.complete"):
                if earlier := self._sockets.get(origin(url)):
                    earlier.close()
                self._sockets[origin(url)] = details["return_value"].get_extra_info("socket").dup()

        transport, meter = self._transport(url), self._attempt.meter
        meter.spend(requests=1)
        left = min(max(meter.seconds_left(), 0.001), 86_400)
        timeout = {"connect": min(left, _CONNECT_SECONDS), "read": left, "write": left, "pool": left}
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url,
            headers={name.encode(): value.encode() for name, value in headers.items()},
            content=body,
            extensions={"timeout": timeout, "trace": trace},
        )
        self.last_status = None
        response = transport.handle_request(request)
        response.request, self.last_status = request, response.status_code
        return response

    def _transport(self, url: httpx2.URL) -> httpx2.HTTPTransport:
        if origin(url) not in self._transports:
            remote, templates = self._remote, self._attempt.templates
            proxy = remote.proxy and templates.url(remote.proxy)
            if not proxy and not urllib.request.proxy_bypass(url.netloc.decode()):
                proxy = urllib.request.getproxies().get(url.scheme)
            bundle = remote.ca_bundle and str(self._attempt.request.directory / templates.fill(remote.ca_bundle))
            try:
                with _shared:
                    tls = _tls(url.scheme == "https", bundle)
            except OSError:
                raise misconfigured(f"`ca_bundle` {bundle} is not a readable PEM file.") from None
            self._transports[origin(url)] = self._stack.enter_context(httpx2.HTTPTransport(verify=tls, proxy=proxy))
        return self._transports[origin(url)]

    def _wait_for_turn(self, url: httpx2.URL) -> None:
        while self._remote.rate_limit:
            with _shared:
                now = time.monotonic()
                wait = _next_turn.get(origin(url), now) - now
                if wait <= 0:
                    _next_turn[origin(url)] = now + seconds_between(self._remote.rate_limit)
                    return
            self._attempt.meter.sleep(wait)
            self._attempt.meter.spend()

    def _chunks(self, response: httpx2.Response) -> Iterator[bytes]:
        for chunk in response.iter_raw():
            self._attempt.meter.spend()
            yield chunk

    def _start_of(self, response: httpx2.Response, size: int) -> bytes:
        start = b""
        for chunk in Content("The response", self._chunks(response), self._attempt.spend_bytes).pieces():
            if len(start := start + chunk) >= size:
                break
        return start[:size]

    def _refusal(self, response: httpx2.Response, place: str) -> SlotFailure:
        status, headers = response.status_code, response.headers
        try:
            body = self._start_of(response, _ERROR_BYTES).decode(errors="replace")
        except httpx2.TransportError:
            body = ""
        if status in (404, 410):
            return self._attempt.missing(f"{place} answered HTTP {status}")
        rule, wait = f"http.{status}", _retry_after(headers)
        if status == 403 and headers.get("x-ratelimit-remaining") == "0":
            rule += ".limit_spent"
        elif status == 429 and re.search(r'"(?:code|type)"\s*:\s*"insufficient_quota"', body):
            rule += ".insufficient_quota"
        # A refusal of credentials often quotes a part of them, which no redaction would find.
        words = "" if status == 401 or not body.strip() else f": {self._attempt.quoted(body)}"
        advice = " Check `auth`." if status == 401 else ""
        return failure(rule, f"{place} answered HTTP {status}{words}.{advice}", retry_after=wait)


def _retry_after(headers: httpx2.Headers) -> float | None:
    def clock(text: str) -> float | None:
        with suppress(ValueError, OverflowError):
            if parsed := parsedate_tz(text):
                return mktime_tz((*parsed[:9], parsed[9] or 0))
        return None

    # A date is measured against the provider's own clock, which may differ from ours.
    now, stated = clock(headers.get("date", "")) or time.time(), headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", stated):
        return float(stated)
    if (until := clock(stated)) is not None:
        return max(until - now, 0)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and re.fullmatch("[0-9]{1,10}", reset):
        return max(int(reset) - now, 0) if int(reset) > 10**9 else int(reset)
    return None
