import contextlib
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from handspan.cli import main
from handspan.stores import get_store
from handspan.sync import wait
from tests.support.served import client, events

APP = '''
import os, time
from handspan import Agent, Context
from handspan.server import runner
from handspan.testing import ScriptedModel, call

runner.GRACE_SECONDS = 0.05
print("loading")

def pay(ctx: Context) -> str:
    """Pay, once released."""
    while not os.path.exists("release"):
        time.sleep(0.01)
    return f"paid by {ctx.deps}"

def who(request):
    return request.headers.get("x-user")

def deps(user, conversation):
    return f"{user}'s bank"

agent = Agent(ScriptedModel(call("pay"), "Paid."), tools=[pay])
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop_app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HANDSPAN_STORE", f"sqlite:///{tmp_path / 'runs.db'}")
    monkeypatch.delenv("HANDSPAN_TOKEN", raising=False)


@contextlib.contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "handspan", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            found = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert found, line
            yield process, found[0]
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_lets_a_started_write_finish(tmp_path, stop):
    options = ("-a", "shop_app.py", "--auth", "shop_app.py:who", "--deps", "shop_app.py:deps")
    with started("serve", *options) as (process, url), client(url) as asking:
        body = {"prompt": "Pay.", "run_id": "r", "stream": True}
        assert asking.post("/runs", json=body).status_code == 401
        with asking.stream("POST", "/runs", json=body, headers={"x-user": "ann"}) as response:
            for event in events(response):
                if event["type"] == "tool_started":
                    process.send_signal(stop)
        assert event["result"]["status"] == "cancelled"
        assert asking.get("/health").status_code == 503
        (tmp_path / "release").touch()
        process.wait(60)
        assert "Traceback" not in process.stderr.read()
    stored = wait(get_store(os.environ["HANDSPAN_STORE"]).run("r", user="ann"))
    assert stored.entries[-2].call.result == "paid by ann's bank"


@pytest.mark.parametrize("command", [["serve"], ["serve", "--mcp"], ["ui"]])
def test_a_public_address_needs_authentication(command, monkeypatch):
    monkeypatch.setattr("handspan.server.listen.bind", lambda *_: pytest.fail("it went on to listen"))
    for host in ("0.0.0.0", "::", "", "shop.example"):
        result = CliRunner().invoke(main, [*command, "--host", host])
        assert result.exit_code == 2 and "HANDSPAN_TOKEN" in result.output
    result = CliRunner().invoke(main, [*command, "-m", "openai:x", "--host", "0.0.0.0", "--token", ""])
    assert result.exit_code == 2 and "not empty" in result.output


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, ["ui", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 2 and "in use. Change --host or --port" in result.output


def test_ui_has_a_chat_only_with_an_agent(monkeypatch):
    with started("ui") as (_, url), client(url, None) as asking:
        assert asking.get("/api/about").json()["agent"] is None
        assert asking.get("/agent/runs").status_code == 404
    monkeypatch.setenv("HANDSPAN_TOKEN", "ann-token")
    with started("ui", "-a", "shop_app.py") as (_, url), client(url) as asking, client(url, None) as nobody:
        assert asking.get("/agent/runs").status_code == 200
        assert [nobody.get(path).status_code for path in ("/", "/api/runs", "/agent/runs")] == [200, 401, 401]


async def test_mcp_over_standard_input(tmp_path):
    (tmp_path / "release").touch()
    arguments = [
        "-m",
        "handspan",
        "serve",
        "--mcp",
        "-a",
        "shop_app.py",
        "-u",
        "ann",
        "--deps",
        "shop_app.py:deps",
    ]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    ) as mcp:
        assert (await mcp.call_tool("pay", {})).content[0].text == "paid by ann's bank"


def test_mcp_over_http_is_behind_the_same_guard():
    options = ("--mcp", "--http", "-a", "shop_app.py", "--token", "ann-token")
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    with started("serve", *options) as (_, url), client(url) as asking, client(url, "bob") as bob:
        assert bob.post("/mcp", json=listing).status_code == 401
        assert (
            asking.post("/mcp", json=listing, headers={"Origin": "https://other.example"}).status_code == 403
        )
        assert asking.post("/mcp", json=listing).json()["result"]["tools"][0]["name"] == "pay"
