"""Reads what a provider says went wrong, and decides whether another try could help."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from handspan.net.waits import asked_wait
from handspan.types.errors import ConfigError, ContextOverflow, ModelError

_OVERFLOW = (
    r"context[ _]length|context[ _](window|size|limit)|prompt (is )?too long|input is too long"
    r"|input tokens exceed|exceeds the maximum number of tokens|maximum (prompt|model) length"
    r"|too many (input )?tokens|reduce the length of the (messages|prompt)|request_too_large"
    r"|`inputs` tokens \+ `max_new_tokens`"
)
_BILLING = r"insufficient_quota|spend(ing)?[ _-](cap|limit)|credit balance|usage limits"
# An error inside a stream has no status of its own, so its type stands for one.
_STATUS_OF_TYPE = {
    r"invalid_(request|prompt|argument)|validation|context_length|exceed_context": 400,
    r"authentication|invalid_api_key": 401,
    r"permission|accessdenied": 403,
    r"not_?found": 404,
    r"rate_limit|throttl|insufficient_quota": 429,
}


class SetupError(ModelError, ConfigError):
    """A mistake in a model's set-up, which shows only when a run first uses it."""


class Rejected(ModelError):
    """The provider will not take the request as it is. `detail` is its error object."""

    def __init__(self, message: str, status: int | None = None, detail: Any = None) -> None:
        super().__init__(message, status=status)
        self.detail = detail if isinstance(detail, dict) else {}


def http_failure(status: int, headers: Mapping[str, str], body: bytes, request_bytes: int) -> ModelError:
    if 300 <= status < 400:
        location = headers.get("location", "").partition("?")[0]
        advice = "A key never follows a redirect: set the base URL to the final address."
        return ModelError(f"HTTP {status}, a redirect to {location}. {advice}", status=status)
    text = body[:100_000].decode(errors="replace")
    try:
        detail = msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        detail = re.sub(r"<[^<>]*>", " ", text)
    message = f"HTTP {status}: {_message(detail) or 'no reason given'}"
    # Gemini counts a prompt against the quota for a minute first, which a large enough one can never fit.
    quota = re.search(r"input_token_count, limit: ([1-9]\d{0,11})", text)
    if quota and request_bytes // 4 > int(quota[1]):
        return ContextOverflow(message, status=status)
    error = _classify(status, message, text, detail.get("error") if isinstance(detail, dict) else None)
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = verdict == "true"
    error.wait = _wait(headers, text)
    return error


def reply_failure(detail: Any) -> ModelError:
    """Read an error object that came in a reply whose status was 200."""
    fields = detail if isinstance(detail, dict) else {}
    kind = f"{fields.get('type')} {fields.get('code')}".lower()
    statuses = [
        *(code for code in (fields.get("status_code"), fields.get("code")) if code in range(400, 600)),
        *(status for pattern, status in _STATUS_OF_TYPE.items() if re.search(pattern, kind)),
    ]
    message = f"the reply holds an error: {_message(detail) or detail}"
    return _classify(statuses[0] if statuses else None, message, str(detail)[:100_000], detail)


def _classify(status: int | None, message: str, text: str, detail: Any) -> ModelError:
    spoiled_call = isinstance(detail, dict) and "failed_generation" in detail  # it quotes the model
    if status == 413 or (status != 429 and not spoiled_call and re.search(_OVERFLOW, text, re.IGNORECASE)):
        return ContextOverflow(message, status=status)
    if status in (400, 422):
        return Rejected(message, status, detail)
    # 424 is Bedrock's word for a model that failed while it worked.
    passing = status is None or status in (408, 409, 424, 429) or status >= 500
    return ModelError(message, status=status, retryable=passing and not re.search(_BILLING, text))


def _message(detail: Any, depth: int = 5) -> str:
    if isinstance(detail, list) and detail and depth:
        return _message(detail[0], depth - 1)
    if not isinstance(detail, dict) or not depth:
        return str(detail or "").strip()
    said = next((detail[key] for key in ("error", "message", "Message", "detail") if detail.get(key)), None)
    if said is None:
        return str(detail or "")
    # OpenRouter keeps the words of the provider behind it here.
    upstream = detail["metadata"].get("raw") if isinstance(detail.get("metadata"), dict) else None
    return _message(said, depth - 1) + (f" ({upstream})" if upstream else "")


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    if (seconds := asked_wait(headers)) is not None:
        return seconds
    # Gemini's hint is the time left in its quota's minute. A smaller request may get through sooner.
    hint = re.search(r'"retryDelay":\s*"([0-9]+(?:\.[0-9]+)?)s"', body)
    return float(hint[1]) if hint and float(hint[1]) <= 30 else None
