"""The headers and parameters that prove who we are. They go to the slot's own origin only."""

import base64
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus, urlencode

import httpx2

from sqai_defs.readers.attempt import Attempt
from sqai_defs.readers.classification import failure, misconfigured
from sqai_defs.readers.secrets import looks_secret
from sqai_defs.readers.source import OAuth2, Remote


@dataclass
class _Token:
    value: str = ""
    expires: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_tokens: dict[tuple[str, ...], _Token] = {}


def with_params(url: httpx2.URL, params: dict[str, object]) -> httpx2.URL:
    """Sets parameters and leaves the rest of the query byte for byte, as a signed link needs."""
    names = {spell(name) for name in params for spell in (str, quote_plus, quote)}
    kept = [pair for pair in url.query.decode().split("&") if pair and pair.partition("=")[0] not in names]
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in params.items()}
    added = urlencode(values, doseq=True, quote_via=quote)
    return url.copy_with(query="&".join([*kept, added]).encode()) if added else url


class Credentials:
    def __init__(
        self,
        remote: Remote,
        url: httpx2.URL,
        attempt: Attempt,
        post: Callable[[httpx2.URL, dict[str, str], bytes], bytes],
    ) -> None:
        self._remote, self._url, self._attempt, self._post = remote, url, attempt, post
        self._fill, self._secret = attempt.templates.fill, attempt.templates.secret
        self._sent = self._refused = ""

    def sign(self, url: httpx2.URL) -> tuple[httpx2.URL, dict[str, str]]:
        auth, templates = self._remote.auth, self._attempt.templates
        headers = {name.lower(): str(value) for name, value in templates.fill_all(self._remote.headers).items()}
        # A next link rarely repeats the key that the first request carried.
        declared = dict(self._url.params) | templates.fill_all(getattr(self._remote, "params", {}))
        params = {name: value for name, value in declared.items() if looks_secret(name) and name not in url.params}
        if auth is None:
            if self._url.userinfo:
                headers["authorization"] = self._basic(self._url.username, self._url.password)
        elif auth.basic:
            headers["authorization"] = self._basic(self._fill(auth.basic.username), self._secret(auth.basic.password))
        elif auth.api_key and auth.api_key.header:
            headers[auth.api_key.header.lower()] = self._secret(auth.api_key.value)
        elif auth.api_key:
            params[str(auth.api_key.param)] = self._secret(auth.api_key.value)
        else:
            self._sent = self._token(auth.oauth2) if auth.oauth2 else self._secret(str(auth.bearer))
            headers["authorization"] = f"Bearer {self._sent}"
        for name, value in headers.items():
            if not value.isprintable():
                raise misconfigured(f"The header {name} would hold a line end or another control character.")
        return with_params(url, params), {name: value.strip() for name, value in headers.items()}

    def renew(self) -> bool:
        """After a 401: whether a second request would carry another token."""
        auth, self._refused = self._remote.auth, self._sent
        return bool(auth and (auth.oauth2 or (auth.bearer and self._secret(auth.bearer) != self._sent)))

    def _basic(self, user: str, password: str) -> str:
        return "Basic " + self._attempt.templates.redact.learn(base64.b64encode(f"{user}:{password}".encode()).decode())

    def _token(self, grant: OAuth2) -> str:
        templates = self._attempt.templates
        url, client, secret = (
            templates.url(grant.token_url),
            self._fill(grant.client_id),
            self._secret(grant.client_secret),
        )
        form = {"grant_type": "client_credentials", **templates.fill_all(grant.params)}
        form |= {"scope": self._fill(grant.scope)} if grant.scope else {}
        token = _tokens.setdefault((url, client, secret, urlencode(form)), _Token())
        while not token.lock.acquire(timeout=0.1):
            self._attempt.meter.spend()
        try:
            if time.monotonic() >= token.expires or token.value == self._refused:
                headers = {}
                if grant.credentials_in == "body":
                    form |= {"client_id": client, "client_secret": secret}
                else:
                    headers["authorization"] = self._basic(quote_plus(client), quote_plus(secret))
                body = self._post(httpx2.URL(url), headers, urlencode(form).encode())
                try:
                    answer = json.loads(body)
                    token.value = str(answer["access_token"])
                    token.expires = time.monotonic() + 0.9 * float(answer.get("expires_in") or 3600)
                except (ValueError, KeyError, TypeError):
                    raise failure("http.token_refused", "The token endpoint's answer has no access_token.") from None
            self._refused = ""
            return templates.redact.learn(token.value)
        finally:
            token.lock.release()
