"""The ASGI app: three protocols over one runner, behind one guard."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from handspan.agent import Agent
from handspan.server.access import Access, Token, User
from handspan.server.ag_ui import AgUi
from handspan.server.api import Api
from handspan.server.chat_completions import ChatCompletions
from handspan.server.disclosure import Disclosure
from handspan.server.guard import MAX_BODY_BYTES, MAX_REQUESTS, Guard
from handspan.server.http import Operation, reply, routing_error
from handspan.server.openapi import describe
from handspan.server.runner import Runner
from handspan.types.context import MakeDeps
from handspan.types.errors import ConfigError

MAX_RUNS = 1000


class App:
    """Serve it, or mount it under any prefix."""

    def __init__(
        self, routes: Sequence[BaseRoute], guard: Callable[[ASGIApp], ASGIApp], runner: Runner | None
    ) -> None:
        router = Router(routes, redirect_slashes=False, lifespan=self._lifespan)
        self._app = guard(ExceptionMiddleware(router, {HTTPException: routing_error}))
        self._runner = runner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("app", self)  # with one, the router raises its 404 instead of sending plain text
        async with self._runner.holding_request() if self._runner else contextlib.nullcontext():
            await self._app(scope, receive, send)

    async def close(self) -> None:
        """Refuse new runs, cancel those that do not end within 5 seconds, and wait for started writes."""
        if self._runner:
            await self._runner.close()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        if self._runner:
            self._runner.stopping = False
        yield
        await self.close()


def create_app(
    agent: Agent[Any],
    *,
    user: User = None,
    token: Token = None,
    deps: MakeDeps | None = None,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    show_results: bool = False,
    show_errors: bool = False,
    max_runs: int = MAX_RUNS,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> App:
    """Put an agent behind HTTP. With neither a `user` function nor a `token`, only this machine is served.

    Args:
        user: A function from the request to the user, or to None for 401. Or the one user's name.
        token: A bearer token, or a mapping of tokens to users.
        deps: A function `(user, conversation) -> deps`. It always gets the run's owner.
        hosts: The names that the Host header may hold, beside loopback's.
        origins: The other sites whose pages may call the API.
        show_results: Send tool results to the run's owner.
        show_errors: Send the text of errors, and tracebacks, to the run's owner.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"create_app takes an Agent, not {type(agent).__name__}.")
    if deps is not None and not callable(deps):
        raise ConfigError("deps must be a function (user, conversation) -> deps.")
    if max_runs < 1 or max_body_bytes < 1:
        raise ConfigError("max_runs and max_body_bytes must be at least 1.")
    access = Access(user, token, hosts, origins)
    runner = Runner(agent, deps, Disclosure(agent, show_results, show_errors), max_runs)
    operations = [
        *Api(runner).operations(),
        *ChatCompletions(runner).operations(),
        *AgUi(runner).operations(),
    ]
    document = functools.cache(lambda: describe(agent.name, operations, bearer=access.authenticates))

    async def openapi(request: Request) -> Response:
        return reply(document() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    async def index(request: Request) -> Response:
        return reply({"agent": agent.name, "openapi": f"{request.scope.get('root_path', '')}/openapi.json"})

    def guard(app: ASGIApp) -> ASGIApp:
        is_public = {"/", "/health", "/openapi.json"}.__contains__
        return Guard(app, access, is_public, max_body_bytes, max(MAX_REQUESTS, 4 * max_runs))

    return App([*routes_of(operations), Route("/openapi.json", openapi), Route("/", index)], guard, runner)


def routes_of(operations: Iterable[Operation]) -> list[Route]:
    return [Route(each.path, each.handler, methods=[each.method]) for each in operations]
