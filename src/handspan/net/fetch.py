"""One HTTP request, with a bounded reply and redirects that keep credentials at their origin."""

import functools
import os
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, unquote_plus

import aiohttp
from yarl import URL

from handspan.net import pool
from handspan.runtime.secrets import is_secret_name, redact

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 10
CONNECT_SECONDS = 10

_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS)
_PUBLIC_HEADERS = {"accept", "accept-language", "user-agent"}
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class FetchError(Exception):
    """No usable reply came. The message holds no URL, since a URL may hold a key."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent  # the server may have acted on the request


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    url: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | aiohttp.Payload | None = None
    secrets: Collection[str] = ()  # the credentials in it, of any length
    repeatable: bool = True  # it may be sent again if the connection drops


@dataclass(frozen=True, slots=True, repr=False)
class Reply:
    status: int
    reason: str
    headers: Mapping[str, str]
    media_type: str  # empty if the server named none
    charset: str | None
    body: bytes
    cut: bool  # there was more than `max_bytes`
    url: URL

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.reason:.60}".rstrip()

    @property
    def text(self) -> str:
        try:
            return self.body.decode(self.charset or "utf-8", "replace").removeprefix("\ufeff")
        except (LookupError, ValueError):
            return self.body.decode(errors="replace")


async def fetch(request: Request, max_bytes: int = MAX_BYTES) -> Reply:
    """Return the reply, whatever its status. A redirect that is not safe to follow is the reply."""
    acted = False  # a write was answered with "see there", so whatever follows does not undo it
    for _ in range(MAX_REDIRECTS + 1):
        try:
            reply = await _once(request, max_bytes)
        except FetchError as error:
            error.sent |= acted
            raise
        following = _redirected(request, reply)
        if following is None:
            if acted and not reply.ok:
                raise FetchError(f"The server redirected to a page with {reply.status_line}.", sent=True)
            return reply
        acted |= following.method != request.method
        request = following
    raise FetchError(f"The server redirected more than {MAX_REDIRECTS} times.", sent=acted)


async def _once(request: Request, max_bytes: int) -> Reply:
    url = request.url
    try:
        async with pool.session().request(
            request.method,
            url,
            headers=request.headers,
            data=request.body,
            # aiohttp would call no body application/octet-stream, which strict servers answer with 415.
            skip_auto_headers=("Content-Type",) if request.body is None else None,
            allow_redirects=False,
            proxy=_proxy(url.scheme, url.host_port_subcomponent),
            timeout=_TIMEOUT,
            middlewares=() if request.repeatable else (_send_once,),
        ) as response:
            body = bytearray()
            # aiohttp inflates only as fast as this reads, and drops a connection that is left unread.
            while len(body) <= max_bytes and (chunk := await response.content.readany()):
                body += chunk
            return Reply(
                response.status,
                response.reason or "",
                response.headers,
                response.content_type if "Content-Type" in response.headers else "",
                response.charset,
                bytes(body[:max_bytes]),
                len(body) > max_bytes,
                url,
            )
    except _NEVER_SENT as error:
        raise FetchError(f"Could not connect to {url.host}: {_cause(error)}.", sent=False) from None
    except ValueError:
        raise FetchError(f"The URL or headers for {url.host} are not valid.", sent=False) from None
    except (aiohttp.ClientError, OSError):
        raise _dropped(url) from None


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or a DELETE whose connection drops, unless it gets an error it does not know."""
    try:
        return await send(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _dropped(request.url) from None


def _dropped(url: URL) -> FetchError:
    return FetchError(f"The request went to {url.host}, but no whole reply came.", sent=True)


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return "the proxy cannot be reached"
        case aiohttp.ClientConnectorCertificateError():
            return "its TLS certificate is not trusted"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name was not found"
        case aiohttp.ClientConnectorError():
            return os.strerror(error.errno).lower() if error.errno else "it is not reachable"
    return f"no answer in {CONNECT_SECONDS} s"


@functools.lru_cache(maxsize=256)
def _proxy(scheme: str, host: str | None) -> URL | None:
    return pool.proxy_for(URL(f"{scheme}://{host}"))


def _redirected(request: Request, reply: Reply) -> Request | None:
    if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
        return None
    try:
        location = quote(reply.headers["Location"], safe=string.punctuation, errors="surrogateescape")
        target = request.url.join(URL(location, encoded=True))
        is_local = same_origin(target, request.url)
    except ValueError:
        return None
    if target.scheme not in ("http", "https") or not target.host:
        return None
    if request.method not in ("GET", "HEAD") and reply.status < 307:
        if reply.status != 303 and (reply.status, request.method) != (302, "POST"):
            return None  # a GET would pass for success, and the same request again might act twice
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
        request = replace(request, method="GET", headers=headers, body=None, repeatable=True)
    if is_local:
        return replace(request, url=target.with_user(request.url.user).with_password(request.url.password))
    return _without_credentials(request, target)


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def _without_credentials(request: Request, target: URL) -> Request | None:
    """Servers often copy the query into a redirect, so the new URL is searched too."""
    if request.body is not None or request.method not in ("GET", "HEAD"):
        return None
    named = (f"{name}={value}" for name, value in request.url.query.items() if is_secret_name(name))
    secrets = {*request.secrets, *named} - {""}

    def is_clean(raw: str) -> bool:
        texts = (raw, unquote(raw), unquote_plus(raw), unquote(unquote(raw)))
        return all(redact(text) == text and not any(map(text.__contains__, secrets)) for text in texts)

    if not is_clean(target.raw_path):
        return None
    query = "&".join(pair for pair in target.raw_query_string.split("&") if is_clean(pair))
    url = URL(f"{target.origin()}{target.raw_path}{'?' if query else ''}{query}", encoded=True)
    headers = {name: value for name, value in request.headers.items() if name.lower() in _PUBLIC_HEADERS}
    return replace(request, url=url, headers=headers, secrets=secrets)
