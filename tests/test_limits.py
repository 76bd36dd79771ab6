"""Input past a stated limit gets a clear refusal, in a process whose memory and CPU time are capped."""

import json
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


def test_a_reply_that_unpacks_to_a_gigabyte(tmp_path):
    packer = zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(b" " * 2**20) for _ in range(1024)) + packer.flush()
    with WireServer(Bytes(bomb, headers={"Content-Encoding": "gzip"})) as server:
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
