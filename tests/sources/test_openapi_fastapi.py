"""A real FastAPI service, driven from the document that it serves."""

import asyncio
import json
import socket
from typing import Annotated, Literal

import pytest
import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from handspan import Agent
from handspan.sources import openapi
from handspan.testing import ScriptedModel, call

TOKEN = "the-shop-s-token"


class Part(BaseModel):
    name: str = Field(alias="@name")
    parts: list["Part"] = []


class Order(BaseModel):
    customer: str
    count: int = Field(gt=0)
    size: Literal["s", "l"] | None = None
    part: Part


def shop():
    def signed_in(given=Depends(HTTPBearer())):  # noqa: B008
        if given.credentials != TOKEN:
            raise HTTPException(401)

    app = FastAPI(dependencies=[Depends(signed_in)], generate_unique_id_function=lambda route: route.name)
    orders = []

    @app.post("/orders", status_code=201)
    def place(order: Order):
        orders.append(order)
        return {"id": len(orders)}

    @app.get("/customers/{customer}/orders/{number}")
    def show(customer: str, number: int):
        if number > len(orders) or orders[number - 1].customer != customer:
            raise HTTPException(404, "No such order")
        return orders[number - 1]

    @app.get("/search/")
    def search(
        tag: Annotated[list[str] | None, Query()] = None,
        x_lang: Annotated[str, Header()] = "en",
        theme: Annotated[str | None, Cookie()] = None,
    ):
        return [tag, x_lang, theme]

    @app.post("/notes")
    def note(text: Annotated[str, Form()], urgent: Annotated[bool, Form()] = False):
        return [text, urgent]

    @app.post("/files")
    async def upload(files: list[UploadFile], label: Annotated[str, Form()], cover: UploadFile | None = None):
        return [label, [(each.filename, list(await each.read())) for each in [*files, cover] if each]]

    @app.delete("/orders", status_code=204)
    def clear():
        orders.clear()

    return app


@pytest.fixture
async def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(shop(), log_config=None, lifespan="off", ws="none"))
        running = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        await running


async def test_an_agent_drives_the_service(url, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    part = {"name": "bike", "parts": [{"name": "wheel"}]}
    files = [{"filename": "../a.bin", "base64": "AP8="}, "hi"]
    model = ScriptedModel(
        call("place", count=0, part=part),
        call("place", count=2, size=None, part=part),
        call("show", number=1),
        call("show", number=2),
        call("search", tag=["a&b", "é"], theme="dark", **{"x-lang": "nb"}),
        call("note", text="1 + 1 = 2", urgent=True),
        call("upload", files=files, label="né", cover={"filename": "c.txt", "text": "c"}),
        call("clear"),
        "Done.",
    )
    tools = openapi(
        f"{url}/openapi.json",
        auth="${SHOP_TOKEN}",
        pin={"customer": "{{ user }}"},
        overrides={"method:delete": {"approval": True}},
    )
    agent = Agent(model, tools=[tools])
    paused = await agent.run("Order two bikes.", user="ann")
    assert [pending.name for pending in paused.pending] == ["clear"]
    result = await agent.resume(paused.run_id, user="ann", approve=[paused.pending[0].id])

    assert [each.status for each in result.tool_calls] == ["invalid", "ok", "ok", "error", *["ok"] * 4]
    shown = [message.content for message in model.requests[-1].messages[2::2]]
    bike = {"@name": "bike", "parts": [{"@name": "wheel", "parts": []}]}
    assert json.loads(shown[2]) == {"customer": "ann", "count": 2, "size": None, "part": bike}
    assert "HTTP 404" in shown[3] and "No such order" in shown[3]
    assert json.loads(shown[4]) == [["a&b", "é"], "nb", "dark"]
    assert json.loads(shown[5]) == ["1 + 1 = 2", True]
    assert json.loads(shown[6]) == ["né", [["_a.bin", [0, 255]], ["files", [104, 105]], ["c.txt", [99]]]]
    assert shown[7] == "HTTP 204 No Content"
