"""Sends a request and reads its reply, with the timeouts and retries that every provider gets."""

import asyncio
import contextlib
import io
import logging
import random
import re

import aiohttp
import msgspec

from handspan.models.decoder import Decoder
from handspan.models.failures import Rejected, SetupError, http_failure
from handspan.models.fallback import HAS_SPARE
from handspan.models.route import Route, Target, route_to
from handspan.models.simpler import simplify
from handspan.net.eventstream import BrokenFrame, EventStream
from handspan.net.pool import session
from handspan.net.sse import EventSource
from handspan.runtime.deadline import Deadline, Expired
from handspan.runtime.secrets import MASK, is_secret_name, redact, register_secret
from handspan.types.errors import ContextOverflow, ModelError
from handspan.types.model import Reply, Request

RETRIES = 3
FIRST_WAIT = 0.4  # seconds; it doubles with each retry
LONGEST_WAIT = 60.0  # a provider that asks for more gets no retry
LONGEST_WAIT_WITH_SPARE = 5.0
REPLY_SECONDS = 600.0
STREAM_SECONDS = 3600.0
MAX_REPLY_BYTES = 64 * 2**20
MAX_STREAM_BYTES = 256 * 2**20  # a stream wraps each token in some 300 bytes
REPLY_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=300)

_log = logging.getLogger("handspan")


async def exchange(target: Target, request: Request) -> Reply:
    route = route_to(target)
    retries = 0
    while True:
        try:
            return await _attempt(route, request)
        except ModelError as raised:
            error = _for_user(raised, route)
            simpler = simplify(request, raised) if isinstance(raised, Rejected) else None
        longest_wait = LONGEST_WAIT_WITH_SPARE if request.memo.get(HAS_SPARE) else LONGEST_WAIT
        if simpler is not None:
            _log.info("Asking again in a simpler form: %s", error)
            request = simpler
        elif error.retryable and retries < RETRIES and (error.wait or 0) <= longest_wait:
            _log.info("Trying again: %s", error)
            backoff = FIRST_WAIT * 2**retries * random.uniform(0.75, 1)
            await asyncio.sleep(backoff if error.wait is None else error.wait)
            retries += 1
        else:
            raise error
        if request.sink:
            request.sink.reset()


async def _attempt(route: Route, request: Request) -> Reply:
    body, decoder = route.codec.prepare(request)
    whole = request.sink is None
    url, headers = route.url if whole else route.stream_url, route.headers
    if more := request.settings.extra.get("extra_headers"):
        headers = headers.copy()
        for name, value in more.items():
            headers[name] = value
            if is_secret_name(name):
                register_secret(value.removeprefix("Bearer "))
    seconds = REPLY_SECONDS if whole else STREAM_SECONDS
    try:
        with Deadline(seconds):
            if route.sign:
                headers = await route.sign(url, headers, body)
            response = await session().post(
                url,
                # aiohttp warns about many bytes at once, and writes a file in pieces.
                data=aiohttp.BytesPayload(body) if len(body) < 2**20 else io.BytesIO(body),
                headers=headers,
                proxy=route.proxy,
                allow_redirects=False,  # the key would go along
                timeout=REPLY_TIMEOUT if whole else STREAM_TIMEOUT,
            )
            try:
                kind = response.headers.get("Content-Type", "")
                if response.status != 200:
                    text = await _read(response.content)
                    return decoder.recover(http_failure(response.status, response.headers, text, len(body)))
                if kind != "application/json" and (events := _event_reader(kind)):
                    await _read_events(response.content, events, decoder)
                else:
                    decoder.read_whole(await _read(response.content))
                return decoder.reply()
            finally:
                response.release()
    except Expired:
        raise ModelError(f"no whole reply came within {seconds:g} s") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise _connection_failure(error, route) from None
    except (msgspec.DecodeError, BrokenFrame, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(f"the reply could not be read ({error})", retryable=True) from None


def _event_reader(content_type: str) -> EventSource | EventStream | None:
    content_type = content_type.lower()
    if "text/event-stream" in content_type:
        return EventSource()
    return EventStream() if "amazon.eventstream" in content_type else None


async def _read(content: aiohttp.StreamReader) -> bytes:
    if content.is_eof():
        return content.read_nowait()
    body = bytearray()
    while chunk := await content.readany():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise ModelError(f"the reply is over {MAX_REPLY_BYTES >> 20} MB long")
    return bytes(body)


async def _read_events(
    content: aiohttp.StreamReader, events: EventSource | EventStream, decoder: Decoder
) -> None:
    size = 0
    while not decoder.closed:
        chunk = await content.readany()
        size += len(chunk)
        if size > MAX_STREAM_BYTES:
            raise ModelError(f"the stream is over {MAX_STREAM_BYTES >> 20} MB long")
        decoder.read_events(events.feed(chunk) if chunk else events.close())
        if not chunk:
            return
    if not content.is_eof():
        # The connection can be used again only after the body's end, which is normally right behind.
        with contextlib.suppress(Expired, aiohttp.ClientError), Deadline(0.25):
            await content.wait_eof()


def _connection_failure(error: Exception, route: Route) -> ModelError:
    place = f"{route.url.host}:{route.url.port}"
    if route.proxy:
        place += f" through the proxy {route.proxy.host}:{route.proxy.port}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return ModelError(f"the certificate of {place} is not trusted ({error.certificate_error})")
    if isinstance(error, aiohttp.ClientConnectorError):
        advice = "Check the address, and that the server is running."
        return ModelError(f"could not connect to {place} ({error.os_error}). {advice}", retryable=True)
    # The text of a ClientResponseError holds the whole URL.
    detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return ModelError(f"the connection to {place} failed ({type(error).__name__}: {detail})", retryable=True)


def _for_user(error: ModelError, route: Route) -> ModelError:
    """Make one line that names the model and the next step, and holds no secret."""
    if isinstance(error, SetupError):
        return error
    text = redact(str(error))
    if route.key:  # redact() lets short keys be, and a provider may quote them
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(route.key)}(?![A-Za-z0-9])", MASK, text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text[:800]).split())
    if error.status in (401, 403) or "API key not valid" in text:
        text += " (Check the AWS credentials.)" if route.sign else f" (Check {route.key_source}.)"
    elif error.status == 404:
        text += f" ({_not_found_advice(route)})"
    kind = ContextOverflow if isinstance(error, ContextOverflow) else ModelError
    return kind(
        f"{route.codec.name}: {text}", status=error.status, retryable=error.retryable, wait=error.wait
    )


def _not_found_advice(route: Route) -> str:
    codec, url = route.codec, route.url
    advice = f"Check the model's name and the base URL. It asked {redact(f'{url.origin()}{url.raw_path}')}."
    if codec.provider.name == "openai" and url.host != "api.openai.com":
        advice += f" If this server has only Chat Completions, use 'openai-chat:{codec.model}'."
    return advice
