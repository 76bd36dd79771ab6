"""Input past a stated limit gets a clear refusal, in a process whose memory and CPU time are capped."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import zlib

import pytest

from tests.support.wire import Bytes, Say, Use, WireServer

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from handspan.cli import main
main()
"""
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))
DOCUMENTS = {
    "aliases": (lambda: LAUGHS + "tools: *a60\n", "alias"),
    "deep YAML": (lambda: "tools: " + "[" * 200_000, "nest"),
    "deep JSON": (lambda: '{"tools": ' + "[" * 200_000 + "]" * 200_000 + "}", "nest"),
    "huge": (lambda: "tools: []\n#" + "x" * 70_000_000, "MB"),
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def capped(folder, *words, **env):
    command = [sys.executable, "-c", CAPPED, *words]
    env = {"HOME": str(folder), "HANDSPAN_STORE": "memory", **env}
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True)
    assert done.returncode >= 0 and "Traceback" not in done.stderr and "MemoryError" not in done.stderr
    return done


@pytest.mark.parametrize("kind", DOCUMENTS)
@pytest.mark.parametrize("agent", ["input.yaml", "agent.yaml"], ids=["agent file", "OpenAPI document"])
def test_a_file(tmp_path, kind, agent):
    make, cause = DOCUMENTS[kind]
    (tmp_path / "input.yaml").write_text(make())
    (tmp_path / "agent.yaml").write_text("tools:\n  - openapi: {spec: input.yaml}\n")
    done = capped(tmp_path, "tools", "-a", agent)
    (tmp_path / "input.yaml").unlink()
    assert done.returncode == 2 and "input.yaml" in done.stderr and cause in done.stderr


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_a_reply_that_unpacks_to_a_gigabyte(tmp_path, kind):
    packer = zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(b" " * 2**20) for _ in range(1024)) + packer.flush()
    with WireServer(Bytes(bomb, content_type=kind, headers={"Content-Encoding": "gzip"})) as server:
        done = capped(tmp_path, "run", "-m", "openai-chat:m", "Hi", **server.environment())
    assert done.returncode == 1 and " MB " in done.stderr


@pytest.mark.parametrize(
    "value",
    ["[" * 500 + "]" * 500, "[" * 200_000, '"' + "1" * 9_000_000 + '"'],
    ids=["deep", "deeper", "long"],
)
def test_arguments(tmp_path, value):
    with WireServer(Say(calls=[Use("calculator", f'{{"expression": {value}}}')]), "Sorry.") as server:
        words = ["run", "-m", "openai-chat:m", "-t", "calculator", "--json", "Hi"]
        [call] = json.loads(capped(tmp_path, *words, **server.environment()).stdout)["tool_calls"]
    assert call["status"] == "invalid" and "did not run" in call["result"]


@pytest.fixture(scope="module")
def capped_port(tmp_path_factory):
    command = [
        sys.executable,
        "-c",
        CAPPED,
        "serve",
        "-m",
        "openai-chat:m",
        "--store",
        "memory",
        "--port",
        "0",
    ]
    env = {"HOME": str(tmp_path_factory.mktemp("home"))}  # with no key, no request can reach a model
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
        finally:
            server.terminate()


def ask(port, method, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        with contextlib.suppress(ConnectionError):  # it may answer before it has read everything
            connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode()


def chat(messages):
    return f'{{"threadId": "t", "runId": "r", "messages": [{messages}]}}'


DEEP = "[" * 1_000_000
REQUESTS = {
    "a long body": ("/runs", lambda: b" " * 9_000_000, 413, "8,388,608 bytes"),
    "a body with no length": ("/runs", lambda: (b" " * 2**20 for _ in range(1024)), 413, "8,388,608 bytes"),
    "deep content": (
        "/v1/chat/completions",
        lambda: chat(f'{{"role": "user", "content": {DEEP}'),
        400,
        "nested",
    ),
    "a deep field that is ignored": ("/ag-ui", lambda: f'{{"state": {DEEP}', 400, "nested"),
    "many messages": ("/ag-ui", lambda: chat(",".join(["{}"] * 2_000_000)), 400, "10,000"),
}


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_request(capped_port, kind):
    path, make, status, cause = REQUESTS[kind]
    answered, text = ask(capped_port, "POST", path, make())
    assert answered == status and cause in text
    assert ask(capped_port, "GET", "/health")[0] == 200


def test_the_headers_of_a_request(capped_port):
    with contextlib.suppress(ConnectionError):  # the unread rest may reset the connection
        assert ask(capped_port, "GET", "/health", headers={"X-Long": "x" * 5_000_000})[0] in (400, 431)
    assert ask(capped_port, "GET", "/health")[0] == 200
