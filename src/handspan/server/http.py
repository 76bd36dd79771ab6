"""Reading requests and writing responses, the same way for every protocol."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, UnsetType
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from handspan.server.wire import Failure, Problem

T = TypeVar("T")

MAX_PAGE = 200
BODY_SECONDS = 60.0
KEEP_ALIVE = b": waiting\n\n"

encode = msgspec.json.Encoder().encode


class Operation(NamedTuple):
    """A route, with the types that describe it in the OpenAPI document."""

    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    returns: Any = None
    body: Any = None
    query: Any = None
    events: Any = None


class Refusal(Exception):
    """A request that is turned down, in words that are fit for the client."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        guard: str | UnsetType = UNSET,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(code, message, guard)
        self.headers = dict(headers or {})

    def response(self) -> Response:
        return reply(Failure(self.problem), self.status, self.headers)


def invalid(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


def not_found(what: str) -> Refusal:
    return Refusal(404, "not_found", f"There is no such {what}.")


def overloaded() -> Refusal:
    return Refusal(429, "overloaded", "The server is at its limit. Try again shortly.", {"Retry-After": "1"})


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        encode(value), status, {"Cache-Control": "no-store", **(headers or {})}, "application/json"
    )


def event_stream(chunks: AsyncIterator[bytes]) -> Response:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}  # or nginx holds the events back
    return StreamingResponse(chunks, headers=headers, media_type="text/event-stream")


def frame(value: Any) -> bytes:
    return b"data: %b\n\n" % encode(value)


async def read(request: Request, kind: type[T]) -> T:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            body = await request.body()
        return msgspec.json.decode(body.decode("utf-8-sig"), type=kind)
    except msgspec.ValidationError as error:
        raise invalid(f"The body does not fit: {error!s:.300}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(f"The body must be JSON in UTF-8: {error!s:.300}.") from None
    except TimeoutError:
        raise Refusal(408, "too_slow", f"The body did not arrive within {BODY_SECONDS:g} seconds.") from None
    except RecursionError:
        raise invalid("The body is nested too deeply.") from None


def query(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"The query does not fit: {error!s:.300}.") from None


async def routing_error(_: Request, error: Exception) -> Response:
    """Give Starlette's own 404 and 405 the shape of every other error."""
    assert isinstance(error, HTTPException)
    code = "not_found" if error.status_code == 404 else "invalid_request"
    return Refusal(error.status_code, code, f"{error.detail}.", error.headers).response()
