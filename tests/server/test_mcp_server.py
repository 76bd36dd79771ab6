import asyncio
import contextlib
import json
import signal
import socket
import sys

import httpx2
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from handspan import Agent
from handspan.server.mcp import http_app
from handspan.sources import mcp, searchable
from tests.support import mcp_desk


@contextlib.asynccontextmanager
async def served(agent=mcp_desk.agent, **options):
    server = uvicorn.Server(uvicorn.Config(http_app(agent, **options), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await task


async def check_tools(client, tmp_path):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(tools) == ["add", "whoami", "refund", "pay", "lookup", "chart"]
    assert tools["add"].input_schema["required"] == ["a", "b"]
    assert [tools[name].annotations.read_only_hint for name in ("add", "refund")] == [True, False]

    async def call(name, **arguments):
        result = await client.call_tool(name, arguments)
        return result.is_error, result.content[0].text

    assert await call("add", a=2, b=3) == (False, "5")
    assert await call("whoami") == (False, '{"user":"ann","deps":"deps of ann"}')
    for (failed, text), expected in [
        (await call("refund", receipt=str(tmp_path / "refund")), "approval"),
        (await call("add", a="two", b=3), "Invalid arguments"),
        (await call("nothing"), "nothing"),
        (await call("lookup"), "KeyError"),
    ]:
        assert failed
        assert expected in text
        assert "customer" not in text
    assert not (tmp_path / "refund").exists()
    assert [block.type for block in (await client.call_tool("chart")).content] == [
        "text",
        "image",
        "resource",
    ]


async def test_stdio_with_the_official_client(tmp_path):
    async with Client(StdioServerParameters(command=sys.executable, args=[mcp_desk.__file__])) as client:
        await check_tools(client, tmp_path)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_http_with_the_official_client(tmp_path, mode):
    async with served(user="ann", deps=mcp_desk.make_deps) as url, Client(url, mode=mode) as client:
        await check_tools(client, tmp_path)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM])
async def test_stdout_holds_only_messages_and_a_write_outlasts_the_client(tmp_path, ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, mcp_desk.__file__, **pipes)

    def send(method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
        process.stdin.write(json.dumps(message).encode() + b"\n")

    send(
        "initialize",
        1,
        protocolVersion="2025-06-18",
        capabilities={},
        clientInfo={"name": "t", "version": "1"},
    )
    assert json.loads(await process.stdout.readline())["result"]["serverInfo"]["name"] == "desk"
    send("notifications/initialized")
    send("tools/call", 2, name="add", arguments={"a": 1, "b": 1})
    assert json.loads(await process.stdout.readline())["result"]["content"][0]["text"] == "2"
    receipt = tmp_path / "receipt"
    send("tools/call", 3, name="pay", arguments={"receipt": str(receipt)})
    while not receipt.exists():
        await asyncio.sleep(0.01)
    if ending:
        process.send_signal(ending)
        await process.wait()
    process.stdin.close()
    rest, errors = await process.communicate()
    assert all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert b"adding" in errors
    assert receipt.read_text() == "paid"
    assert process.returncode == (-signal.SIGINT if ending == signal.SIGINT else 0)


async def test_each_request_has_its_own_user():
    async def whoami(url, user):
        async with (
            httpx2.AsyncClient(headers={"X-User": user}) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            try:
                return (await client.call_tool("whoami")).content[0].text
            except MCPError as error:
                return error.message

    async with served(user=lambda request: request.headers.get("X-User"), deps=mcp_desk.make_deps) as url:
        ann, bob, guest, broken = await asyncio.gather(
            *(whoami(url, x) for x in ("ann", "bob", "guest", "broken"))
        )
        async with httpx2.AsyncClient() as http:
            assert (await http.post(url, json={})).status_code == 401
    assert [json.loads(each)["deps"] for each in (ann, bob)] == ["deps of ann", "deps of bob"]
    assert "deps" not in guest
    assert broken == "The server failed with LookupError. Its log says why."


async def test_tools_behind_a_search_are_listed_for_those_who_may_use_them():
    agent = mcp_desk.agent.replace(tools=[searchable([mcp_desk.add, mcp_desk.whoami])])
    async with served(agent, user="guest") as url, Client(url) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add"]
        assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"


async def test_other_sites_and_huge_bodies_are_refused():
    async with served() as url, httpx2.AsyncClient() as http:
        assert (await http.post(url, json={}, headers={"Host": "other.example"})).status_code == 421
        assert (await http.post(url, json={}, headers={"Origin": "https://other.example"})).status_code == 403
        assert (await http.post(url, json={"a": "x" * 5_000_000})).status_code == 413


async def test_one_agent_uses_the_tools_of_another():
    async with served() as url:
        source = mcp(url=url, trusted=True)
        agent = Agent("anthropic:claude-haiku-4-5", tools=[source])
        assert (await agent.list_tools())[0].effect == "read"
        chart = await agent.call_tool("chart")
        await source.aclose()
    assert (chart.result, [each.media_type for each in chart.media]) == (
        "Sales",
        ["image/png", "application/pdf"],
    )
