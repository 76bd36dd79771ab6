"""Runs an app on a socket with uvicorn, until a signal stops it."""

import contextlib
import os
import socket
import sys

from starlette.types import ASGIApp

from handspan.runtime.extras import require
from handspan.server.app import App
from handspan.types.errors import ConfigError

BACKLOG = 2048
STALLED_SECONDS = 10  # at shutdown, for a client that has stopped reading
MAX_OPEN_FILES = 10_240


def bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "it is no known address"
        raise ConfigError(
            f"Cannot listen on {host} port {port}: {reason}. Change --host or --port."
        ) from None
    # Connections inherit it. Without it, a response's second packet waits 40 ms for the first one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: ASGIApp, listener: socket.socket) -> None:
    uvicorn = require("uvicorn", "server")

    class Server(uvicorn.Server):  # type: ignore[name-defined,misc]
        async def shutdown(self, sockets: object = None) -> None:
            # uvicorn waits for open streams before it tells the app, and those wait for their runs.
            if isinstance(app, App):
                await app.close()
            await super().shutdown(sockets)

    _allow_more_files()
    config = uvicorn.Config(
        app,
        http="h11",  # httptools, which uvicorn prefers if it is installed, reads headers of any size
        log_level="warning",
        ws="none",
        backlog=BACKLOG,
        timeout_graceful_shutdown=STALLED_SECONDS,
    )
    with contextlib.suppress(KeyboardInterrupt):
        Server(config).run([listener])


def _allow_more_files() -> None:
    """A stream takes two sockets, and the usual limit is 1,024 files, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
