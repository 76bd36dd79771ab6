import os
import socket
import subprocess
import sys

import pytest

from handspan import Agent, ConfigError
from handspan.testing import ScriptedModel
from handspan.tracing import export_to, traced
from handspan.tracing.export import resolve
from tests.support.collector import Collector
from tests.support.wire import WireServer


def send(collector, *args, **options):
    provider = export_to(*args, **options)
    Agent(ScriptedModel("ok")).run_sync("Hi")
    provider.shutdown()
    path, headers, _ = collector.requests[0]
    return path, headers, collector.tree().resource["openinference.project.name"]


def test_phoenix_by_its_variables(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", f"{collector.url}/s/team/")
        monkeypatch.setenv("PHOENIX_API_KEY", "phoenix-key")
        monkeypatch.setenv("PHOENIX_PROJECT_NAME", "shop")
        path, headers, project = send(collector, "Phoenix")
    assert (path, headers["authorization"], project) == ("/s/team/v1/traces", "Bearer phoenix-key", "shop")


def test_arize_by_its_variables(monkeypatch):
    with pytest.raises(ConfigError, match="ARIZE_SPACE_ID"):
        export_to("arize")
    with Collector() as collector:
        monkeypatch.setenv("ARIZE_COLLECTOR_ENDPOINT", f"{collector.url}/v1")
        monkeypatch.setenv("ARIZE_API_KEY", "arize-key")
        monkeypatch.setenv("ARIZE_SPACE_ID", "space")
        path, headers, project = send(collector, "arize", project="desk")
    assert (path, project) == ("/v1/traces", "desk")
    assert (headers["authorization"], headers["arize-space-id"]) == ("arize-key", "space")


@pytest.mark.parametrize(("given", "used"), [("", "/v1/traces"), ("/", "/v1/traces"), ("/in?x=1", "/in?x=1")])
def test_any_url(given, used):
    with Collector() as collector:
        path, headers, project = send(collector, collector.url + given, headers={"X-Team": "a"})
    assert (path, headers["x-team"], project) == (used, "a", "handspan")


def test_the_usual_addresses(monkeypatch):
    monkeypatch.setenv("ARIZE_SPACE_ID", "space")
    assert resolve("phoenix", None)[0] == "http://localhost:6006/v1/traces"
    assert resolve("arize", "key")[0] == "https://otlp.arize.com/v1/traces"


@pytest.mark.parametrize(
    "wrong", ["pheonix", "localhost:4318", "", "http://[", "http://a:b", "http://u:p@host"]
)
def test_a_wrong_destination_is_explained(wrong):
    with pytest.raises(ConfigError, match="URL"):
        resolve(wrong, None)


def test_the_command_sends_its_spans_before_it_exits():
    with Collector() as collector, WireServer("Hello.") as server:
        subprocess.run(
            [sys.executable, "-m", "handspan", "run", "-m", "openai-chat:m", "--store", "memory", "Hi"],
            env=os.environ | server.environment() | {"HANDSPAN_TRACE": collector.url},
            stdin=subprocess.DEVNULL,
            check=True,
        )
        assert collector.tree().shape == "AGENT(LLM)"


def test_a_backlog_is_sent_before_the_end(monkeypatch):
    monkeypatch.setattr("handspan.tracing.export.STALL_SECONDS", 1)
    with Collector(delay=0.1) as collector:
        provider = export_to(collector.url)
        for _ in range(1000):
            traced(len)("a")
        provider.shutdown()
        assert len(collector.spans()) == 1000


def test_a_collector_that_never_answers_holds_up_neither_runs_nor_exit():
    code = """
import sys
from handspan import Agent
from handspan.testing import ScriptedModel
from handspan.tracing import export_to
export_to(sys.argv[1])
for _ in range(200):
    Agent(ScriptedModel("ok")).run_sync("Hi")
assert "genai_prices" not in sys.modules
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        subprocess.run(
            [sys.executable, "-c", code, f"http://127.0.0.1:{silent.getsockname()[1]}"],
            env=os.environ | {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"},
            timeout=28,  # the SDK alone waits 30 s at exit
            check=True,
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_sends_its_spans_before_it_exits():
    code = """
import os, sys
from handspan.tracing import export_to, traced
export_to(sys.argv[1])
os.wait() if os.fork() else traced(len)("a")
"""
    with Collector() as collector:
        subprocess.run([sys.executable, "-c", code, collector.url], check=True)
        assert len(collector.spans()) == 1
