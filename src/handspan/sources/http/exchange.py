"""Sends a tool's request, and turns the reply into what the model is shown."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec

from handspan.models.providers import IMAGES_AND_PDF
from handspan.net.fetch import MAX_BYTES, FetchError, Reply, Request, fetch
from handspan.net.waits import asked_wait
from handspan.runtime.collector import parse_in_one_go
from handspan.runtime.secrets import MASK, MIN_LENGTH, redact
from handspan.sources.direct import DirectTool
from handspan.sources.http.encodings import is_json
from handspan.tracing import traced
from handspan.types.context import Context
from handspan.types.errors import ConfigError, OutcomeUnknown, ToolError, Unavailable
from handspan.types.messages import Media

ERROR_CHARS = 2000
READ_METHODS = ("GET", "HEAD", "OPTIONS")

_GATEWAY_LOST_IT = (502, 504)
_MAY_PASS = (408, 429, 500, 502, 503, 504)
_NOT_JSON = object()


class RemoteTool(DirectTool):
    """A tool that calls a service over HTTP."""

    async def send(self, request: Request, label: str, max_bytes: int = MAX_BYTES) -> Reply:
        """`label` stands for the URL in traces."""
        exchange = _Exchange(request.method, label, request, max_bytes)
        try:
            await _http(exchange)
        except FetchError as error:
            raise self.failure(str(error), sent=error.sent) from None
        return exchange.reply

    def failure(self, message: str, *, sent: bool, reply: Reply | None = None) -> ToolError:
        status = reply.status if reply else None
        if sent and self.effect != "read" and status in (None, *_GATEWAY_LOST_IT):
            return OutcomeUnknown(message)
        if status in (None, *_MAY_PASS):
            return Unavailable(message, asked_wait(reply.headers) if reply else None)
        return ToolError(message)


@dataclass(slots=True)
class _Exchange:
    """A trace shows the fields that `repr` does, so none of the headers, the query or the bodies."""

    method: str
    url: str
    whole: Request = field(repr=False)
    max_bytes: int = field(repr=False)
    reply: Reply = field(init=False, repr=False)


@traced(name="http")
async def _http(request: _Exchange) -> str:
    reply = request.reply = await fetch(request.whole, request.max_bytes)
    return f"{reply.status_line}, {len(reply.body)} bytes"


class RequestTool(RemoteTool):
    """One request a call, whose reply is the result."""

    label: str
    max_bytes = MAX_BYTES
    select: Any = None  # a compiled JMESPath expression

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return super().validate(_with_integers(arguments))

    async def request(self, ctx: Context[Any]) -> Request:
        raise NotImplementedError

    async def invoke(self, ctx: Context[Any]) -> Any:
        try:
            request = await self.request(ctx)
        except ConfigError as error:
            raise ToolError(f"This tool is not set up, so nothing was sent. {error}") from error
        except UnicodeEncodeError:
            raise ToolError("A value holds half of a character (a lone surrogate).") from None
        reply = await self.send(request, self.label, self.max_bytes)
        if not reply.ok:
            raise self.failure(_complaint(reply, request), sent=True, reply=reply)
        if not reply.body:
            return reply.status_line
        if self.select is None and reply.media_type in IMAGES_AND_PDF and not reply.cut:
            return Media.from_bytes(reply.body, reply.media_type)
        if _is_binary(reply):
            return f"{reply.status_line}: {_binary_note(reply)}"
        text = _text(reply, request)
        if self.select is not None:
            return self._selected(reply, text)
        if reply.cut:
            return f"[The reply was cut off after {self.max_bytes:,} bytes.]\n{text}"
        data = _decoded(text) if is_json(reply.media_type) else _NOT_JSON
        return text if data is _NOT_JSON else data

    def _selected(self, reply: Reply, text: str) -> Any:
        """What `select` would have removed is never shown, as that may be what it is for."""
        if reply.cut:
            problem = f"it is over the limit of {self.max_bytes:,} bytes"
        elif (data := _decoded(text)) is _NOT_JSON:
            problem = "it is not JSON"
        else:
            try:
                return self.select.search(data)
            except (ValueError, TypeError):
                problem = "it does not have the expected shape"
        message = f"The request succeeded ({reply.status_line}), but the reply cannot be shown: {problem}."
        if self.effect == "read":
            raise ToolError(message)
        return message  # an error would invite the model to act again


def _with_integers(value: Any) -> Any:
    """Models write 7.0 where /orders/7 is meant, and many services refuse that for an integer."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value


def compile_select(expression: str | None) -> Any:
    if expression is None:
        return None
    import jmespath

    try:
        return jmespath.compile(expression)
    except (ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"select is not valid JMESPath. {error}") from None


def checked_max_bytes(max_bytes: int) -> int:
    if type(max_bytes) is not int or max_bytes < 1:
        raise ConfigError(f"max_bytes must be a whole number above 0, not {max_bytes!r}.")
    return max_bytes


def _complaint(reply: Reply, request: Request) -> str:
    text = _binary_note(reply) if _is_binary(reply) else redact(_text(reply, request)).strip()
    if len(text) > ERROR_CHARS:
        text = f"{text[:ERROR_CHARS]} [{len(text) - ERROR_CHARS:,} more characters were cut]"
    head = reply.status_line
    if 300 <= reply.status < 400 and "Location" in reply.headers:
        head += " (the redirect was not followed, as that would not be safe)"
    if wait := reply.headers.get("Retry-After"):
        head += f" (Retry-After: {wait:.40})"
    return f"{head}: {text}" if text else head


def _text(reply: Reply, request: Request) -> str:
    text = reply.text
    for secret in request.secrets:
        if len(secret) >= MIN_LENGTH:
            text = text.replace(secret, MASK)
    if reply.cut:  # half of a key would not be recognised, so the last word goes
        text = redact(text)
        text = text[:-200] + re.sub(r"(?<=[^\w%+/=.~-])[\w%+/=.~-]+$", "", text[-200:])
    return text


def _is_binary(reply: Reply) -> bool:
    if reply.charset or is_json(reply.media_type) or reply.media_type.startswith("text/"):
        return False
    return reply.media_type in IMAGES_AND_PDF or b"\0" in reply.body[:4096]


def _binary_note(reply: Reply) -> str:
    size = f"{'over ' if reply.cut else ''}{len(reply.body):,} bytes"
    return f"{size} of {reply.media_type or 'binary data'}, which cannot be shown"


def _exact(digits: str) -> float | str:
    """An amount with more digits than a float holds stays text."""
    number = float(digits)
    is_short = len(digits) < 16 and "e" not in digits.lower()
    return number if is_short or Decimal(repr(number)) == Decimal(digits) else digits


_decoder = msgspec.json.Decoder(float_hook=_exact)


def _decoded(text: str) -> Any:
    try:
        return parse_in_one_go(_decoder.decode, text)
    except (ValueError, ArithmeticError, RecursionError):
        return _NOT_JSON
