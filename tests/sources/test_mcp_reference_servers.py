"""The servers that the protocol's authors publish on npm."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import psutil
import pytest

from handspan import Agent
from handspan.sources import mcp
from handspan.testing import ScriptedModel, call
from handspan.types.errors import InvalidArguments


def program(name):
    return shutil.which(f"mcp-server-{name}") or pytest.skip(
        f"npm's @modelcontextprotocol/server-{name} is not on PATH"
    )


async def check_everything(source):
    agent = Agent("anthropic:claude-haiku-4-5", tools=[source])
    for tool in await agent.list_tools():
        with contextlib.suppress(InvalidArguments):
            tool.validate({})  # every schema compiles
    assert "5" in (await agent.call_tool("get-sum", {"a": 2, "b": 3})).result
    assert (await agent.call_tool("get-sum", {"a": "two"})).status == "invalid"
    assert (await agent.call_tool("get-tiny-image")).media[0].media_type == "image/png"
    assert "temperature" in (await agent.call_tool("get-structured-content", {"location": "Chicago"})).result
    assert "demo://" in (await agent.call_tool("get-resource-links", {"count": 2})).result
    return agent


async def test_everything_over_stdio():
    before = set(psutil.Process().children())
    source = mcp(command=program("everything"))
    await check_everything(source)
    started = set(psutil.Process().children()) - before
    await source.aclose()
    assert started
    assert not any(process.is_running() for process in started)


async def test_the_filesystem_in_a_run(tmp_path):
    (tmp_path / "note.txt").write_text("Grüße " * 3)
    source = mcp(command=program("filesystem"), args=[tmp_path], overrides={"read_*": {"effect": "read"}})
    model = ScriptedModel(
        call("read_text_file", path=str(tmp_path / "note.txt")),
        call("write_file", path=str(tmp_path / "new.txt"), content="hello"),
        call("read_text_file", path=str(tmp_path / "none.txt")),
        "Done.",
    )
    agent = Agent(model, tools=[source])
    paused = await agent.run("Copy the note.")
    assert not (tmp_path / "new.txt").exists()  # the note is untrusted text, so a write now needs approval
    result = await agent.resume(paused.run_id, approve=[paused.pending[0].id])
    await source.aclose()
    assert [each.status for each in result.tool_calls] == ["ok", "ok", "error"]
    assert result.tool_calls[0].result == "Grüße " * 3
    assert "ENOENT" in result.tool_calls[2].result
    assert (tmp_path / "new.txt").read_text() == "hello"


@contextlib.contextmanager
def everything_on(port):
    command = [program("everything"), "streamableHttp"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "PORT": str(port)}, **quiet) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            process.kill()


async def test_everything_over_http_and_after_a_restart():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    source = mcp(url=f"http://127.0.0.1:{port}/mcp")
    with everything_on(port):
        agent = await check_everything(source)
    with everything_on(port):
        long = await agent.call_tool("echo", {"message": "x" * 2_000_000})
        await source.aclose()
    assert (long.status, long.result[:8]) == ("ok", "Echo: xx")
