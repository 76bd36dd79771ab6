import asyncio
import base64
import gc
import json
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from handspan import Agent, Context, RunError
from handspan.sources import mcp
from handspan.types.errors import ConfigError
from tests.support import mcp_stub
from tests.support.mcp_stub import calls, messages

SECRET = "correct-horse-battery-staple"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "log")


@pytest.fixture
def stub(log):
    made = []

    def make(*quirks, **options):
        made.append(mcp(command=sys.executable, args=["-S", mcp_stub.__file__, log, *quirks], **options))
        return made[-1]

    yield make
    for source in made:
        source.close()


@pytest.fixture
def web(log):
    with mcp_stub.over_http(log) as server:
        yield server


def agent(*sources):
    return Agent("anthropic:claude-haiku-4-5", tools=sources)


async def call(source, name, **arguments):
    return await agent(source).call_tool(name, arguments)


def processes(log):
    return [each for each in psutil.process_iter(["cmdline"]) if log in (each.info["cmdline"] or ())]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


async def test_it_connects_on_first_use_and_follows_pages(stub, log):
    source = stub()
    agent(source)
    assert not processes(log)
    tools = await source.tools(Context())
    assert [tool.name for tool in tools] == [*list(mcp_stub.TOOLS)[:-1], "files_read_all"]
    assert await source.tools(Context()) is tools
    assert sum(each["method"] == "tools/list" for each in messages(log)) == 3


async def test_pages_that_go_in_a_circle_end(stub):
    assert len(await stub("circle").tools(Context())) == len(mcp_stub.TOOLS)


async def test_the_server_gets_its_own_name_and_the_arguments_alone(stub, log):
    helper = agent(stub(prefix="fs"))
    arguments = {"ctx": 1, "self": None, "text": "${HOME} 你好"}
    done = await helper.call_tool("fs_files_read_all", arguments, user="ann", deps={"tenant": 7})
    assert (done.status, json.loads(done.result)) == ("ok", arguments)
    [sent] = calls(log, "files.read/all")
    assert {key: value for key, value in sent["params"].items() if value} == {
        "name": "files.read/all",
        "arguments": arguments,
    }


async def test_hints_count_only_when_trusted(stub):
    assert {(tool.effect, tool.untrusted) for tool in await stub().tools(Context())} == {("write", True)}
    tools = {tool.name: tool for tool in await stub(trusted=True).tools(Context())}
    assert [tools[name].effect for name in ("echo", "files_read_all", "crash")] == [
        "read",
        "idempotent",
        "write",
    ]
    assert not tools["echo"].untrusted


async def test_options_apply_to_all_tools_or_to_one(stub, log):
    source = stub(include=["echo", "pid"], approval=True, overrides={"pid": {"approval": False}})
    assert [tool.name for tool in await source.tools(Context())] == ["echo", "pid"]
    assert (await call(source, "echo")).status == "denied"
    assert (await call(source, "pid")).status == "ok"
    assert not calls(log, "echo")


def text(words):
    return {"type": "text", "text": words}


async def test_results_of_every_kind(stub):
    source = stub()
    failed = await call(source, "reply", content=[text("No such order")], isError=True)
    assert failed.status == "error"
    assert "No such order" in failed.result
    assert (
        await call(source, "reply", content=[text("a"), text("b")], structuredContent={"x": 1})
    ).result == "a\nb"
    assert (await call(source, "reply", content=[], structuredContent={"x": 1})).result == {"x": 1}
    blocks = [
        text("Here"),
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "audio", "mimeType": "audio/wav", "data": PNG},
        {"type": "image", "mimeType": "image/png", "data": "a"},
        {"type": "resource_link", "name": "Notes", "uri": "file:///notes"},
        {"type": "resource", "resource": {"uri": "x:1", "text": "inside"}},
    ]
    mixed = await call(source, "reply", content=blocks)
    assert [(each.media_type, each.data) for each in mixed.media] == [("image/png", PNG)]
    for part in ("Here", "audio/wav and 8 bytes was left out", "damaged", "Notes: file:///notes", "inside"):
        assert part in mixed.result
    assert (await call(source, "reply", content="not a list")).status == "unknown"


def test_one_server_serves_every_loop_and_thread(stub, log):
    source = stub()
    with ThreadPoolExecutor(6) as pool:
        pids = set(pool.map(lambda _: asyncio.run(call(source, "pid")).result, range(12)))
    assert pids == {asyncio.run(call(source, "pid")).result}
    assert len(processes(log)) == 1


async def test_a_write_that_kills_the_server_is_not_sent_again(stub, log):
    source = stub()
    before = (await call(source, "pid")).result
    assert (await call(source, "crash")).status == "unknown"
    after = await call(source, "pid")
    assert after.status == "ok"
    assert after.result != before
    assert len(calls(log, "crash")) == 1


@pytest.mark.parametrize(("trusted", "status", "sent"), [(True, "ok", 2), (False, "unknown", 1)])
async def test_only_a_known_read_is_sent_again(stub, log, trusted, status, sent):
    assert (await call(stub(trusted=trusted), "crash_once")).status == status
    assert len(calls(log, "crash_once")) == sent


async def test_a_server_that_died_while_idle_is_restarted_for_a_write(stub):
    source = stub()
    tools = await source.tools(Context())
    pid = int((await call(source, "pid")).result)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not psutil.pid_exists(pid))
    assert (await call(source, "echo")).status == "ok"
    assert list(await source.tools(Context())) == list(tools)


async def test_a_call_that_times_out_is_cancelled_and_the_server_stays(stub, log):
    source = stub(trusted=True, overrides={"hang": {"timeout": 0.2}})
    pid = (await call(source, "pid")).result
    assert (await call(source, "hang")).status == "error"
    assert (await call(source, "pid")).result == pid
    eventually(lambda: any(each["method"] == "notifications/cancelled" for each in messages(log)))


async def test_new_tools_appear_when_the_server_says_so(stub):
    source = stub()
    await call(source, "grow")
    await call(source, "pid")
    assert "grown" in [tool.name for tool in await source.tools(Context())]


async def test_the_server_gets_only_the_variables_given_and_they_are_secret(stub, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_LOGIN", SECRET)
    monkeypatch.setenv("UNRELATED", "1")
    caplog.set_level(logging.DEBUG)
    seen = json.loads((await call(stub("banner", env={"LOGIN": "${SHOP_LOGIN}"}), "env")).result)
    assert seen["LOGIN"] == "[redacted]"
    assert "UNRELATED" not in seen
    assert SECRET[:12] not in caplog.text


async def test_a_server_that_cannot_start_gives_one_clear_error(stub, log, monkeypatch):
    monkeypatch.setenv("SHOP_LOGIN", SECRET)
    for source, expected in [
        (mcp(command="no-such-program"), "'no-such-program' was not found"),
        (mcp(command="npx -y server"), "Put its arguments in args"),
        (stub(cwd=log + "-missing"), "does not exist"),
        (stub(env={"A": "${NOT_SET_ANYWHERE}"}), "NOT_SET_ANYWHERE is not set"),
        (stub("broken", env={"LOGIN": "${SHOP_LOGIN}"}), r"(?s)status 1.*cannot log in with \[redacted\]"),
        (stub("mute", connect_timeout=0.3), "did not answer within connect_timeout, 0.3 s"),
    ]:
        with pytest.raises(ConfigError, match=expected):
            await source.tools(Context())
    assert not processes(log)
    with pytest.raises(RunError, match="was not found"):
        await agent(mcp(command="no-such-program")).run("Hello")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "either a command"),
        ({"command": "x", "url": "http://x"}, "not both"),
        ({"command": ["npx", "x"]}, "program alone"),
        ({"command": "x", "args": "-y x"}, "args is a list"),
        ({"url": "localhost:8000"}, "starts with http"),
        ({"command": "x", "env": {"KEY": None}}, "no value for KEY"),
        ({"command": "x", "aproval": True}, "Did you mean 'approval'"),
    ],
)
def test_mistakes_are_refused_at_once(given, expected):
    with pytest.raises(ConfigError, match=expected):
        mcp(**given)


async def test_servers_close_from_other_tasks_with_their_children(stub, log):
    sources = [stub(), stub("parent"), stub()]
    await asyncio.gather(*(source.tools(Context()) for source in sources))
    eventually(lambda: len(processes(log)) == 4)
    await asyncio.gather(*(source.aclose() for source in sources))
    assert not processes(log)
    assert (await call(sources[0], "echo")).status == "ok"


async def test_closing_does_not_restart_the_server_for_a_read_in_flight(stub, log):
    source = stub(trusted=True)
    waiting = asyncio.create_task(call(source, "hang"))
    await asyncio.to_thread(eventually, lambda: calls(log, "hang"))
    await source.aclose()
    assert (await waiting).status == "error"
    assert not processes(log)


def test_a_dropped_source_stops_its_server_once_its_tools_go_too(log):
    source = mcp(command=sys.executable, args=["-S", mcp_stub.__file__, log])
    tools = asyncio.run(source.tools(Context()))
    del source
    gc.collect()
    assert asyncio.run(agent(*tools).call_tool("pid", {})).result == str(messages(log)[0]["pid"])
    del tools
    eventually(lambda: gc.collect() >= 0 and not processes(log))


SCRIPT = """
import asyncio, os, signal, sys
from handspan import Agent
from handspan.sources import mcp

agent = Agent("anthropic:claude-haiku-4-5", tools=[mcp(command=sys.executable, args=sys.argv[1:])])
pid = lambda: asyncio.run(agent.call_tool("pid", {})).result
first = pid()
"""
FORK = """
if not (child := os.fork()):
    sys.exit(pid() == first)
assert os.waitpid(child, 0)[1] == 0 and pid() == first
"""


def run_script(ending, log, *quirks):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", SCRIPT + ending]
    return subprocess.run([*command, mcp_stub.__file__, log, *quirks], capture_output=True, text=True)


def test_exit_leaves_no_process_and_no_noise(log):
    done = run_script("", log, "stubborn", "parent")
    assert (done.returncode, done.stderr) == (0, "")
    assert calls(log, "pid")
    assert not processes(log)


def test_a_killed_python_leaves_no_process(log):
    assert run_script("os.kill(os.getpid(), signal.SIGKILL)", log, "stubborn").returncode == -signal.SIGKILL
    eventually(lambda: not processes(log))


def test_a_forked_child_starts_its_own_server(log):
    done = run_script(FORK, log)
    assert done.returncode == 0, done.stderr
    assert not processes(log)


async def test_http_sends_headers_and_ends_its_session(web, monkeypatch):
    web.token = SECRET + "-http"
    monkeypatch.setenv("SHOP_LOGIN", web.token)
    source = mcp(url=web.url, headers={"Authorization": "Bearer ${SHOP_LOGIN}"})
    assert (await call(source, "echo", said=web.token)).result == '{"said": "[redacted]"}'
    await source.aclose()
    assert web.deleted.is_set()
    with pytest.raises(ConfigError, match=r"HTTP 401. Check the credentials"):
        await mcp(url=web.url).tools(Context())


@pytest.mark.parametrize("status", [404, 400])
async def test_http_opens_a_new_session_when_the_server_forgot_the_old(web, log, status):
    source = mcp(url=web.url)
    await source.tools(Context())
    web.session, web.lost_status = "another", status
    assert (await call(source, "echo")).status == "ok"
    assert len(calls(log, "echo")) == 1
    await source.aclose()


@pytest.mark.parametrize("status", [None, 502, 200])
async def test_an_http_write_with_no_answer_is_unknown(web, log, status):
    web.crash_status = status
    source = mcp(url=web.url)
    assert (await call(source, "crash")).status == "unknown"
    assert (await call(source, "echo")).status == "ok"
    assert len(calls(log, "crash")) == 1
    await source.aclose()


async def test_an_http_reply_past_the_limit_is_not_read(web, monkeypatch):
    monkeypatch.setattr("handspan.sources.mcp_client.http.MAX_REPLY_BYTES", 5000)
    source = mcp(url=web.url, trusted=True)
    done = await call(source, "echo", text="x" * 6000)
    assert done.status == "error"
    assert "over the limit" in done.result
    assert (await call(source, "echo", text="x" * 3000)).status == "ok"
    await source.aclose()


async def test_an_http_outage_fails_the_call_and_keeps_the_tools(log):
    with mcp_stub.over_http(log) as web:
        source = mcp(url=web.url)
        await source.tools(Context())
    done = await call(source, "echo")
    assert done.status == "error"
    assert "did not run" in done.result
    await source.aclose()
    assert len(await source.tools(Context())) == len(mcp_stub.TOOLS)
    with pytest.raises(ConfigError, match="could not be reached") as raised:
        await mcp(url=f"{web.url}/in-the-path?key=short").tools(Context())
    assert "in-the-path" not in str(raised.value)


async def test_a_stdio_reply_past_the_limit_is_not_read(stub, log, monkeypatch):
    monkeypatch.setattr("handspan.sources.mcp_client.stdio.MAX_REPLY_BYTES", 200_000)
    source = stub(trusted=True)
    read = await call(source, "echo", text="x" * 300_000)
    assert (read.status, len(calls(log, "echo"))) == ("error", 1) and "over the limit" in read.result
    write = await call(source, "reply", content=[{"type": "text", "text": "x" * 300_000}])
    assert (write.status, len(calls(log, "reply"))) == ("unknown", 1)
    for _ in range(3):  # the limit is for each reply, and not for their sum
        assert (await call(source, "echo", text="x" * 150_000)).status == "ok"


@pytest.mark.parametrize(
    "flaw",
    [
        {"required": True},
        {"minimum": 0, "exclusiveMinimum": True},
        {"pattern": "(unclosed"},
        {"$ref": "#/definitions/Missing"},
        {"$ref": "other.json"},
        {"type": "str"},
    ],
)
async def test_a_flaw_in_a_servers_schema_costs_only_that_rule(web, flaw):
    fields = {"text": flaw, "count": {"$ref": "#/$defs/count"}}
    schema = {"type": "object", "properties": fields, "$defs": {"count": {"type": "integer"}}}
    web.stub.tools = {"echo": {"inputSchema": schema}}
    source = mcp(url=web.url)
    assert (await call(source, "echo", text="x", count=1)).status == "ok"
    assert (await call(source, "echo", text="x", count="one")).status == "invalid"
    await source.aclose()
