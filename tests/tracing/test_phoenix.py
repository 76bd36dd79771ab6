"""Against a real Phoenix server: `pip install arize-phoenix`, in any environment that is on PATH."""

import os
import shutil
import socket
import subprocess
import time

import httpx
import psutil
import pytest

from handspan import Agent, tool
from handspan.tracing import export_to, traced
from tests.support.wire import Say, WireServer, call

pytestmark = pytest.mark.timeout(400)

QUERY = """{ projects(first: 10) { edges { node { name traceCount spans(first: 50) { edges { node {
    spanId parentId spanKind tokenCountPrompt cumulativeTokenCountTotal input { value } output { value }
} } } } } } }"""

# Phoenix opens its gRPC port on every interface, whatever PHOENIX_HOST says.
ON_LOOPBACK = """
from grpc.aio._server import Server
bind = Server.add_insecure_port
Server.add_insecure_port = lambda self, address: bind(self, address.replace("[::]", "127.0.0.1"))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(attempt, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        try:
            if found := attempt():
                return found
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    pytest.fail("Phoenix did not answer in time")


@pytest.fixture
def phoenix(tmp_path):
    if not (program := shutil.which("phoenix")):
        pytest.skip("phoenix is not on PATH")
    port = free_port()
    settings = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "GRPC_PORT": free_port(),
        "WORKING_DIR": tmp_path,
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
    }
    environment = os.environ | {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
    environment["PYTHONPATH"] = str(tmp_path)
    (tmp_path / "sitecustomize.py").write_text(ON_LOOPBACK)
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen([program, "serve"], env=environment, stdout=log, stderr=log)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
            eventually(lambda: server.poll() is not None or client.get("/healthz").is_success, 300)
            assert server.poll() is None, (tmp_path / "log").read_text()
            listening = [each for each in psutil.Process(server.pid).net_connections() if not each.raddr]
            assert all(each.laddr.ip.endswith("127.0.0.1") for each in listening)
            yield client
    finally:
        server.kill()
        server.wait()


def test_phoenix_shows_the_tree_the_messages_and_the_tokens(phoenix, monkeypatch):
    @tool(approval=True)
    def refund(amount: int):
        return traced(lambda cents: "refunded", name="bank")(100 * amount)

    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", str(phoenix.base_url))
    provider = export_to("phoenix", project="shop")
    with WireServer(Say("One moment.", [call("refund", amount=3)]), "Done.") as server:
        agent = Agent(server.model("anthropic"), instructions="Be brief.", tools=[refund])
        paused = agent.run_sync("Refund me", conversation="phoenix-1")
        result = agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    provider.force_flush()
    provider.shutdown()

    def whole_project():
        answer = phoenix.post("/graphql", json={"query": QUERY}).json()
        assert not answer.get("errors")
        edges = answer["data"]["projects"]["edges"]
        found = [edge["node"] for edge in edges if edge["node"]["name"] == "shop"]
        return found[0] if found and len(found[0]["spans"]["edges"]) == 7 else None

    project = eventually(whole_project, 60)
    spans = {edge["node"]["spanId"]: edge["node"] for edge in project["spans"]["edges"]}
    [root] = [span for span in spans.values() if not span["parentId"]]
    edges = [
        f"{spans[span['parentId']]['spanKind']}>{span['spanKind']}"
        for span in spans.values()
        if span is not root
    ]
    assert project["traceCount"] == 1
    assert sorted(edges) == ["agent>agent", *["agent>llm"] * 2, *["agent>tool"] * 2, "tool>chain"]
    assert root["input"]["value"] == "Refund me"
    assert root["cumulativeTokenCountTotal"] == result.usage.total_tokens > 0

    stored = [span["attributes"] for span in phoenix.get("/v1/projects/shop/spans").json()["data"]]
    [last] = [each for each in stored if each.get("llm.output_messages.0.message.content") == "Done."]
    said = [last[f"llm.input_messages.{n}.message.content"] for n in range(4)]
    assert said == ["Be brief.", "Refund me", "One moment.", "refunded"]
