"""What the two transports share: the limit on a reply, secrets, and keeping the SDK's log quiet."""

import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from handspan.runtime.secrets import is_secret_name, redact, register_secret
from handspan.sources.http.templates import expand_environment

if TYPE_CHECKING:
    pass

MAX_REPLY_BYTES = 64_000_000

log = logging.getLogger("handspan.mcp")

# The HTTP statuses that the request in progress met. The SDK reports none, and sends in its caller's context.
STATUSES: ContextVar[list[int] | None] = ContextVar("handspan_mcp_statuses", default=None)


def too_long() -> str:
    return f"The reply is over the limit of {MAX_REPLY_BYTES:,} bytes"


def expanded_values(values: Any) -> dict[str, str]:
    expanded = {name: expand_environment(value) for name, value in values.items()}
    for name, value in expanded.items():
        if is_secret_name(name):
            register_secret(value)
            register_secret(value.removeprefix("Bearer ").removeprefix("Basic ").strip())
    return expanded


def _reroute(record: logging.LogRecord) -> bool:
    """The SDK logs URLs, and an error with a traceback for each stray line of a server's output."""
    if STATUSES.get() is None:  # someone else's use of these libraries
        return True
    log.debug("%s", redact(record.getMessage()))
    return False


for _name in ("httpx2", "mcp.client.stdio", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(_reroute)
