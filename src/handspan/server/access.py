"""Who may use a server, and from where."""

import hmac
import ipaddress
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope

from handspan.runtime import threads
from handspan.runtime.secrets import register_secret
from handspan.server.http import Refusal
from handspan.types.errors import ConfigError

User = str | Callable[[Request], Any] | None
Token = str | Mapping[str, str] | None


class Access:
    """Who may come in, and from where. With no way to authenticate, only this machine may."""

    def __init__(
        self, user: User = None, token: Token = None, hosts: Iterable[str] = (), origins: Iterable[str] = ()
    ) -> None:
        if token is not None and callable(user):
            raise ConfigError("Give a token or a function that finds the user, not both.")
        if not (user is None or callable(user) or isinstance(user, str)):
            raise ConfigError("user must be a name, or a function (request) -> name.")
        self.user = user
        self.tokens = {} if token is None else _read_tokens(token, user)
        self.authenticates = bool(self.tokens) or callable(user)
        self.hosts = {_read_host(host) for host in _several(hosts)}
        self.origins = [_read_origin(origin) for origin in _several(origins)]
        if not self.authenticates and (public := [host for host in self.hosts if not is_loopback(host)]):
            raise ConfigError(f"Serving {min(public)!r} needs authentication: a token, or a user function.")

    def check_source(self, scope: Scope, headers: Headers) -> None:
        peer = (scope.get("client") or [""])[0]
        if not self.authenticates and _address(peer) and not is_loopback(peer):
            raise Refusal(
                403, "forbidden", "This server has no authentication, so it is for its own machine."
            )
        host = headers.get("host", "").lower()
        name = _host_name(host)
        # A hostile page can point its own name at this server, but cannot pass as an address.
        is_address = self.authenticates and _address(name)
        if not (is_loopback(name) or is_address or name in self.hosts or "*" in self.hosts):
            raise Refusal(
                403, "bad_host", f"The host {name!r:.100} is not allowed. Add it with hosts= or --allow-host."
            )
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            raise Refusal(
                403,
                "bad_origin",
                f"The origin {origin!r:.100} is not allowed. Add it with origins= or --allow-origin.",
            )

    async def identify(self, scope: Scope, headers: Headers) -> str | None:
        if callable(self.user):
            user = await threads.call(self.user, Request(scope))
            if user and isinstance(user, str):
                return user
            if user not in (None, False, ""):
                raise ConfigError(f"The user function must return text or None, not {type(user).__name__}.")
        elif not self.tokens:
            return self.user
        scheme, _, given = headers.get("authorization", "").partition(" ")
        for token, owner in self.tokens.items():
            if scheme.lower() == "bearer" and hmac.compare_digest(token, given.strip().encode()):
                return owner
        raise Refusal(
            401, "unauthorized", "The credentials are missing or wrong.", {"WWW-Authenticate": "Bearer"}
        )


def is_loopback(host: str) -> bool:
    address = _address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _several(given: Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given


def _read_host(host: str) -> str:
    name = host if _address(host) else _host_name(host.strip().rpartition("://")[2])
    if not name or ("*" in name and name != "*"):
        raise ConfigError(f"{host!r} is no host name. Write one such as 'agent.example.com', or '*' for any.")
    return name


def _read_origin(origin: str) -> str:
    parts = urlsplit(origin.strip().lower())
    if not (parts.scheme and parts.netloc) or "*" in origin:
        raise ConfigError(f"{origin!r} is no origin. Name each in full, such as 'https://app.example.com'.")
    return f"{parts.scheme}://{parts.netloc}"


def _read_tokens(given: str | Mapping[str, str], user: Any) -> dict[bytes, str | None]:
    tokens = dict(given) if isinstance(given, Mapping) else {given: user}
    if not tokens or not all(
        isinstance(token, str) and token.strip() and token.isascii() for token in tokens
    ):
        raise ConfigError("A token must be ASCII text, and not empty. Make one with `openssl rand -hex 24`.")
    for token in tokens:
        register_secret(token.strip())
    return {token.strip().encode(): owner for token, owner in tokens.items()}
