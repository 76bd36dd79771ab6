"""The viewer's files and the API that they read. Its chat is the server's own API, under /agent."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import Receive, Scope, Send

from handspan.agent import Agent
from handspan.runtime.secrets import redact
from handspan.server.access import Access
from handspan.server.api import Api, RunFilter
from handspan.server.app import MAX_RUNS, App, routes_of
from handspan.server.disclosure import Disclosure
from handspan.server.guard import USER, Guard
from handspan.server.http import Refusal, not_found, query, reply
from handspan.server.runner import Runner
from handspan.server.wire import Text
from handspan.stores import ALL, Store, get_store
from handspan.types.context import MakeDeps
from handspan.types.errors import StoreError
from handspan.viewer.tree import load_tree

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types on and no policy allowed, the browser itself refuses to turn any text into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _Search(RunFilter):
    search: Text | None = None
    agent: Text | None = None
    user: Text | None = None
    after_user: Text | None = None


class _Named(Struct):
    id: Text
    user: Text | None = None


def create_viewer(
    source: Agent[Any] | Store | str,
    *,
    token: str | None = None,
    hosts: Iterable[str] = (),
    user: str | None = None,
    by: str | None = None,
    deps: MakeDeps | None = None,
) -> App:
    """An ASGI app that shows all that a store holds, of every user. Given an agent, it has a chat too.

    The chat's runs belong to `user`, and `by` decides the calls that name an approver.
    """
    agent = source if isinstance(source, Agent) else None
    store = source.store if isinstance(source, Agent) else get_store(source)
    files = {f"/{file.name}": file for file in _STATIC.iterdir() if file.suffix in _TYPES}
    files["/"] = files.pop("/index.html")
    about = {
        "agent": agent and agent.name,
        "model": agent and redact(agent.model.name),
        "user": user,
        "by": by,
    }

    async def read_file(request: Request) -> Response:
        file = files.get(f"/{request.path_params.get('name', '')}")
        if file is None:
            raise not_found("file")
        return Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES[file.suffix])

    routes: list[BaseRoute] = [
        Route("/", read_file),
        Route("/{name}", read_file),
        Route("/api/about", lambda _: reply(about)),
        _reading("/api/tools", lambda _: store.tool_stats()),
        _reading("/api/run", lambda request: _one_run(store, query(request, _Named))),
        _reading("/api/runs", lambda request: _page_of_runs(store, query(request, _Search))),
    ]
    runner = Runner(agent, deps, Disclosure(agent, results=True, errors=True), MAX_RUNS) if agent else None
    if runner:
        routes.append(Mount("/agent", _Chat(runner, by)))
    access = Access(user, token, hosts)
    return App(routes, lambda app: Guard(app, access, files.__contains__), runner)


class _Chat:
    """The server's API, with the inbox of `by` in place of the user's."""

    def __init__(self, runner: Runner, by: str | None) -> None:
        self._router = Router(routes_of(Api(runner).operations()), redirect_slashes=False)
        self._by = by

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._by is not None and scope["path"] == f"{scope['root_path']}/inbox":
            scope = {**scope, USER: self._by}
        await self._router(scope, receive, send)


def _reading(path: str, read: Callable[[Request], Awaitable[Any]]) -> Route:
    async def answer(request: Request) -> Response:
        try:
            return reply(await read(request))
        except StoreError as error:
            raise Refusal(503, "store_error", redact(str(error))) from None

    return Route(path, answer)


async def _one_run(store: Store, named: _Named) -> dict[str, Any]:
    if (stored := await store.run(named.id, user=named.user)) is None:
        raise not_found("run")
    return {"info": stored.info, "tree": await load_tree(store, stored)}


async def _page_of_runs(store: Store, asked: _Search) -> dict[str, Any]:
    after = await store.run(asked.after, user=asked.after_user) if asked.after else None
    if asked.after and not after:
        raise not_found("run to go on from, as it was deleted")
    found = await store.runs(
        user=asked.user or ALL,
        conversation=asked.conversation,
        status=asked.status,
        agent=asked.agent,
        search=(asked.search or "").strip() or None,
        after=after.info if after else None,
        limit=asked.limit + 1,
    )
    return {"runs": found[: asked.limit], "more": len(found) > asked.limit}
