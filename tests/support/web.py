"""A web server on a real socket that records what it is sent."""

import contextlib
import inspect
import json
import socket
from dataclasses import dataclass

import pytest
from aiohttp import web

from handspan import Agent
from handspan.testing import ScriptedModel, call


@dataclass
class Seen:
    method: str
    target: str  # the path and the query, as they were on the wire
    path: str
    query: list
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Site:
    """`answer` is a value to send as JSON, or a function of the request that returns one or a response."""

    def __init__(self, answer):
        self.answer = answer
        self.seen = []

    @property
    def last(self):
        return self.seen[-1]

    async def handle(self, request):
        body = await request.read()
        query = list(request.query.items())
        self.seen.append(Seen(request.method, request.raw_path, request.path, query, request.headers, body))
        answer = self.answer(request) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)


@contextlib.asynccontextmanager
async def serving(answer=None):
    site = Site({"ok": True} if answer is None else answer)
    runner = web.ServerRunner(web.Server(site.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    site.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield site
    finally:
        await runner.cleanup()


@pytest.fixture
async def site():
    async with serving() as made:
        yield made


@pytest.fixture
async def other_site():
    async with serving() as made:
        yield made


@pytest.fixture
def dead_url():
    """A port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def reply(status=200, text="", **headers):
    return lambda request: web.Response(status=status, text=text, headers=headers)


def hang_up(request):
    request.transport.abort()
    return web.Response()


async def through_agent(tools, name, /, user="ann", deps=None, **arguments):
    """Have a model make one call. Return that call, and the text that the model was shown."""
    model = ScriptedModel(call(name, **arguments), "Done.")
    result = await Agent(model, tools=[tools]).run("Go.", user=user, deps=deps)
    assert result.status == "completed"
    return result.tool_calls[0], model.requests[-1].messages[-1].content
