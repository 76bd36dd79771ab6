"""One aiohttp session for each event loop, closed when that loop shuts down."""

import asyncio
import atexit
import contextlib
import os
import urllib.request
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
from yarl import URL

_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]] = {}
_inherited: list[object] = []


def session() -> aiohttp.ClientSession:
    """The running loop's session. It keeps no cookies and sets no timeout, so callers bound their waits."""
    loop = asyncio.get_running_loop()
    if pool := _pools.get(loop):
        return pool[0]
    for closed in [other for other in tuple(_pools) if other.is_closed()]:
        _abandon(closed)
    made = aiohttp.ClientSession(
        connector=_Connector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
    )
    closer = _close_with_loop(loop, made)
    with contextlib.suppress(StopIteration):
        closer.asend(None).send(None)
    _pools[loop] = (made, closer)
    return made


def proxy_for(url: URL) -> URL | None:
    """Read the proxy variables. That is slow, so keep the answer for each host."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """Say nothing: a loop that was closed without a shutdown took its connections with it."""


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, made: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    # A loop closes its open async generators as it shuts down, and offers no other hook.
    try:
        yield
    finally:
        if _pools.pop(loop, None):
            await made.close()


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    if pool := _pools.pop(loop, None):
        pool[0].detach()
        with contextlib.suppress(StopIteration):
            pool[1].aclose().send(None)


@atexit.register
def _close_all() -> None:
    for loop, (_, closer) in tuple(_pools.items()):
        if loop.is_closed() or loop.is_running():
            _abandon(loop)
        else:
            loop.run_until_complete(closer.aclose())


def _leave_to_parent() -> None:
    # Closing these in a forked child would also unhook them from the parent's selector.
    _inherited.extend(_pools.values())
    for made, _ in _pools.values():
        _inherited.append(made.connector)
        made.detach()
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
