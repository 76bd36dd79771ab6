"""What every request passes first: where it comes from, who sends it, its size, and the server's load."""

import hmac
import ipaddress
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handspan.core.execution import report
from handspan.runtime import threads
from handspan.runtime.secrets import register_secret
from handspan.server.http import Refusal, overloaded
from handspan.types.errors import ConfigError

USER = "handspan.user"
MAX_BODY_BYTES = 8 * 2**20
MAX_REQUESTS = 4000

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


class Guard:
    """ASGI middleware. `is_public` says which paths need no credentials."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        is_public: Callable[[str], bool] = lambda _: False,
        max_body_bytes: int = MAX_BODY_BYTES,
        max_requests: int = MAX_REQUESTS,
    ) -> None:
        self._app = app
        self._access = access
        self._is_public = is_public
        self._max_body_bytes = max_body_bytes
        self._places = max_requests
        self._entry: ASGIApp = self._answer
        if access.origins:
            self._entry = CORSMiddleware(
                self._answer, access.origins, ("GET", "POST", "DELETE"), ("*",), allow_credentials=True
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._entry(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def watched(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        self._places -= 1
        try:
            await self._app(await self._admit(scope), self._limited(receive), watched)
            return
        except ClientDisconnect:
            return
        except Refusal as error:
            refusal = error
        except HTTPException as error:  # from the application's user or deps function
            refusal = Refusal(error.status_code, "refused", str(error.detail), error.headers)
        except Exception as error:
            report("A request failed", error)
            refusal = Refusal(500, "server_error", "The server failed. Its log says why.")
        finally:
            self._places += 1
        if not answered:
            await refusal.response()(scope, receive, send)

    async def _admit(self, scope: Scope) -> Scope:
        path = route_path(scope)
        is_public = self._is_public(path)
        if is_public and path == "/health":  # a load balancer asks by any name
            return scope
        headers = Headers(scope=scope)
        self._access.check_source(scope, headers)
        if self._places < 0:
            raise overloaded()
        if not is_public:
            scope = {**scope, USER: await self._access.identify(scope, headers)}
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))
        return scope

    def _limited(self, receive: Receive) -> Receive:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return counted

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise Refusal(413, "too_large", f"The body is over the limit of {self._max_body_bytes:,} bytes.")


def route_path(scope: Scope) -> str:
    """The path below the prefix that the app is mounted at."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def user_of(request: Request) -> str | None:
    user: str | None = request.scope[USER]
    return user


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
