"""A small shop's agent, and what the tests of its server share."""

import asyncio
import json
import threading
import time

import httpx

from handspan import Agent, Context, ModelError, tool
from handspan.stores import MemoryStore
from handspan.testing import ScriptedModel, call
from handspan.types.messages import UserMessage

PRIVATE = "row-of-another-customer"
TOKENS = {f"{name}-token": name for name in ("ann", "bob", "boss")}


class Shop:
    """Its model calls the tools that the prompt names, one a turn, then answers "Done: " and the prompt."""

    def __init__(self, store=None, **parts):
        self.paid = []
        self.entered = threading.Event()
        self.release = threading.Event()
        self.model = ScriptedModel(self.turn, repeat=True)

        @tool(effect="read")
        def lookup():
            """Look up an order."""
            return {"note": PRIVATE}

        @tool(effect="read", untrusted=True)
        def browse():
            """Read a page."""
            return PRIVATE

        @tool(effect="read")
        def crash():
            """Fail."""
            raise KeyError(PRIVATE)

        def pay(ctx: Context):
            """Pay."""
            self.paid.append((ctx.user, ctx.deps))
            return PRIVATE

        async def slow(ctx: Context):
            """Pay, once released."""
            self.entered.set()
            while not self.release.is_set():
                await asyncio.sleep(0.005)
            return pay(ctx)

        def lost():
            """Pay, and get no answer."""
            raise TimeoutError

        refund = tool(name="refund", approval=True)(pay)
        credit = tool(name="credit", approver=lambda ctx, by: by == "boss")(pay)
        clerk = Agent(self.model, name="clerk", tools=[lookup, refund, credit])
        self.tools = [lookup, browse, crash, pay, slow, lost, refund, credit, clerk]
        self.agent = Agent(self.model, name="shop", tools=self.tools, store=store or MemoryStore(), **parts)

    def turn(self, request):
        at = max(i for i, message in enumerate(request.messages) if isinstance(message, UserMessage))
        prompt, names = request.messages[at].content, {spec.name for spec in request.tools}
        if prompt == "outage":
            return ModelError(f"The provider said: {PRIVATE}")
        steps = [word.split("+") for word in prompt.split() if word.split("+")[0].partition(":")[0] in names]
        taken = sum(bool(getattr(message, "calls", ())) for message in request.messages[at:])
        if taken >= len(steps):
            return f"Done: {prompt}"
        return [call("clerk", prompt=name[6:]) if ":" in name else call(name) for name in steps[taken]]

    @property
    def last_seen(self):
        return [message.content for message in self.model.requests[-1].messages]


def stumbling(request):
    """A turn that is tried again after its first words."""
    request.sink.text("Wrong start")
    request.sink.reset()
    return "Right answer"


def client(url, user="ann"):
    headers = {"Authorization": f"Bearer {user}-token"} if user else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)


def events(response):
    """Yield a stream's events, each with its id under "id"."""
    assert response.status_code == 200, response.read()
    id = None
    for line in response.iter_lines():
        if line.startswith("id: "):
            id = line[4:]
        elif line.startswith("data: "):
            yield json.loads(line[6:]) | ({"id": id} if id else {})


def text_of(seen):
    return "".join(event["text"] for event in seen if event["type"] == "text_delta")


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value
