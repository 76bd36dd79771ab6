import asyncio
import json
import threading
from dataclasses import dataclass

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from pydantic import SecretStr

from handspan import Agent, Context, Limits, Media, ModelError, RunError, ToolError, tool
from handspan.events import TextDelta
from handspan.middleware import Guard
from handspan.runtime.background import drain
from handspan.sources import http_tool
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.tracing import instrument, traced, uninstrument
from handspan.types.messages import AssistantMessage
from handspan.types.model import Reply, Usage
from tests.support.wire import FORMATS, Fail, Say, WireServer
from tests.support.wire import call as wire_call


@traced
def double(n):
    return 2 * n


@tool(effect="read")
def look(n: int = 1):
    """Look something up."""
    return {"doubled": double(n)}


@tool(approval=True)
async def refund(amount: int):
    return f"refunded {double(amount)}"


def own_provider(collector, **options):
    collector.provider.shutdown()
    provider = collector.provider = TracerProvider(**options)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector.url}/v1/traces")))
    return provider


async def test_a_run_is_one_tree_with_both_conventions(collector):
    model = ScriptedModel(call("look", n=4), "It is 8.")
    agent = Agent(model, name="desk", instructions="Be brief.", tools=[look], settings={"max_tokens": 50})
    result = await agent.run("Double 4", user="ann", conversation="spans-1")

    root = collector.tree()
    assert root.shape == "AGENT(LLM TOOL(CHAIN) LLM)"
    first, used, last = root.children
    assert (root["input.value"], root["output.value"], root["agent.name"]) == ("Double 4", "It is 8.", "desk")
    assert (root["session.id"], root["user.id"], root["handspan.run_id"]) == ("spans-1", "ann", result.run_id)
    assert [span["gen_ai.operation.name"] for span in (root, first, used)] == [
        "invoke_agent",
        "chat",
        "execute_tool",
    ]
    assert json.loads(first["llm.tools.0.tool.json_schema"])["function"]["name"] == "look"
    assert json.loads(first["llm.invocation_parameters"]) == {"max_tokens": 50}
    assert first["llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments"] == '{"n":4}'
    roles = [last[f"llm.input_messages.{n}.message.role"] for n in range(4)]
    assert roles == ["system", "user", "assistant", "tool"]
    assert last["llm.input_messages.3.message.tool_call_id"] == used["tool.id"] == "call_1"
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "It is 8."}], "finish_reason": "stop"}
    ]
    assert first["llm.token_count.prompt"] + last["gen_ai.usage.input_tokens"] == result.usage.input_tokens
    assert (used["input.value"], used["output.value"]) == ('{"n":4}', '{"doubled":8}')
    assert (used.children[0]["input.value"], used.children[0]["output.value"]) == ('{"n":4}', "8")


@pytest.mark.parametrize("format", FORMATS)
async def test_every_format_streams_into_one_tree(collector, format):
    with WireServer(Say("Looking.", [wire_call("look", n=1), wire_call("look", n=2)]), "Done.") as server:
        async with Agent(server.model(format), tools=[look]).stream("Go") as run:
            result = await run.result()
    assert collector.tree().shape == "AGENT(LLM TOOL(CHAIN) TOOL(CHAIN) LLM)"
    turns = collector.spans("LLM")
    assert turns[0]["llm.provider"] in ("openai", "anthropic", "aws", "google")
    assert sum(turn["llm.token_count.completion"] for turn in turns) == result.usage.output_tokens > 0


async def test_the_model_that_answered_is_named(collector):
    with WireServer(Fail(401, "no")) as down, WireServer("Hello.") as up:
        await Agent([down.model("openai-chat"), up.model("anthropic")]).run("Hi")
    assert collector.spans("LLM")[0]["llm.provider"] == "anthropic"


async def test_token_details(collector):
    reply = Reply(AssistantMessage("Hi"), Usage(100, 20, 60, 10, 5, 0.25), model="anthropic:claude")
    await Agent(ScriptedModel(reply)).run("Hi")
    [turn] = collector.spans("LLM")
    names = "prompt total prompt_details.cache_read prompt_details.cache_write completion_details.reasoning"
    assert [turn[f"llm.token_count.{name}"] for name in names.split()] == [100, 120, 60, 10, 5]
    assert turn["llm.cost.total"] == 0.25


def test_a_blocking_run_joins_the_application_trace(collector):
    tracer = collector.provider.get_tracer("app")

    @tool
    def query():
        with tracer.start_as_current_span("sql"):
            return double(1)

    with tracer.start_as_current_span("request"):
        Agent(ScriptedModel(call("query"), "ok"), tools=[query]).run_sync("Go")
    assert collector.tree().shape == "request(AGENT(LLM TOOL(sql(CHAIN)) LLM))"


async def test_runs_at_once_do_not_mix(collector):
    agents = [Agent(ScriptedModel(call("look", n=n), "ok"), tools=[look]) for n in range(20)]
    await asyncio.gather(*(agent.run(str(n)) for n, agent in enumerate(agents)))
    roots = collector.spans("AGENT")
    assert len({root.trace for root in roots}) == 20
    for root in roots:
        assert root.children[1].children[0]["output.value"] == str(2 * int(root["input.value"]))


async def test_a_pause_in_a_sub_agent_keeps_one_tree(collector, tmp_path):
    def build(outer, inner):
        billing = Agent(ScriptedModel(inner), name="billing", tools=[refund])
        return Agent(ScriptedModel(outer), tools=[billing], store=f"sqlite:///{tmp_path}/runs.db")

    paused = await build(call("billing", prompt="Refund"), call("refund", amount=2)).run("Go")
    assert collector.tree()["handspan.status"] == "paused"
    await build("Done.", "Refunded.").resume(paused.run_id, approve=[paused.pending[0].id])
    assert (
        collector.tree().shape == "AGENT(LLM TOOL(AGENT(LLM TOOL)) AGENT(TOOL(AGENT(TOOL(CHAIN) LLM)) LLM))"
    )
    assert not any(span.error for span in collector.spans())


async def test_a_denial_shows_and_links_to_the_request_that_made_it(collector):
    agent = Agent(ScriptedModel(call("refund", amount=2), "Sorry."), tools=[refund], store=MemoryStore())
    paused = await agent.run("Go", user="ann")
    with collector.provider.get_tracer("app").start_as_current_span("request"):
        await agent.resume(paused.run_id, user="ann", deny={"call_1": "Too much."})
    first, resumed = collector.spans("AGENT")
    assert first.shape == "AGENT(LLM TOOL AGENT(TOOL LLM))"
    assert resumed.links == [collector.spans("request")[0].id]
    assert resumed.events == [("decision", {"call_id": "call_1", "verdict": "denied", "by": "ann"})]
    assert "Too much." in resumed.children[0]["output.value"]


async def test_errors_are_marked(collector):
    @tool
    def broken():
        return double(None)

    with pytest.raises(RunError):
        await Agent(ScriptedModel([call("broken"), call("nope")], ModelError("down")), tools=[broken]).run(
            "Go"
        )
    root = collector.tree()
    assert "down" in root.error and "down" in root.children[-1].error
    calls = {span["tool.name"]: span for span in collector.spans("TOOL")}
    assert calls["nope"]["handspan.status"] == "invalid"
    assert "2 * n" in calls["broken"].events[0][1]["exception.stacktrace"]
    assert calls["broken"].children[0].error.startswith("TypeError")


async def test_a_stream_closed_early_is_whole(collector):
    hold = threading.Event()
    with WireServer(Say("One two three", hold=hold, cut="stall")) as server:
        async with Agent(server.model("openai-chat")).stream("Go") as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    break
        hold.set()
    assert collector.tree().shape == "AGENT(LLM)"
    assert [span["handspan.status"] for span in collector.spans()] == ["cancelled", "cancelled"]


async def test_a_write_that_outlasts_a_cancel_stays_in_the_tree(collector):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def save():
        began.set()
        await may_end.wait()
        return double(1)

    task = asyncio.create_task(Agent(ScriptedModel(call("save")), tools=[save]).run("Go"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    may_end.set()
    await drain()
    assert collector.tree().shape == "AGENT(LLM TOOL(CHAIN))"
    assert collector.spans("TOOL")[0]["output.value"] == "2"


async def test_http_tools_trace_their_requests(collector):
    post = http_tool("ping", "Ping.", f"{collector.url}/ping", method="POST", body={"a": 1})
    await Agent(ScriptedModel(call("ping"), "ok"), tools=[post]).run("Go")
    collector.requests[:] = [each for each in collector.requests if each[0] != "/ping"]
    [request] = collector.spans("CHAIN")
    assert "POST" in request["input.value"] and "/ping" in request["input.value"]
    assert "200" in request["output.value"]


async def leaky_run(text, deps=None):
    """Put `text` in every place that a span reads from."""

    @traced
    def helper(value):
        raise ValueError(value)

    @tool
    def fails(value: str):
        helper(value)

    @tool
    def echoes(value: str):
        return traced(lambda value: value)(value)

    @tool
    def refuses():
        raise ToolError(text)

    calls = [call("fails", value=text), call("echoes", value=text), call("refuses"), call(text)]
    agent = Agent(
        ScriptedModel([f"So {text}", *calls], RuntimeError(text)),
        instructions=text,
        tools=[fails, echoes, refuses],
        settings={"stop": [text], "extra": {"note": text}},
    )
    with pytest.raises(RunError):
        await agent.run(f"Use {text}", deps=deps, history=[{"role": "user", "content": text}])


async def test_no_secret_appears(collector, monkeypatch):
    @dataclass
    class Deps:
        key: SecretStr

    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    await leaky_run("from-the-environment from-the-run's-deps", Deps(SecretStr("from-the-run's-deps")))
    assert b"[redacted]" in collector.raw()
    assert b"from-the-" not in collector.raw()


@pytest.mark.parametrize(
    "switch",
    [None, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=false", "OPENINFERENCE_HIDE_INPUTS=True"],
)
async def test_content_can_be_off(collector, monkeypatch, switch):
    if switch:
        monkeypatch.setenv(*switch.split("="))
    instrument(collector.provider, content=None if switch else False)
    await leaky_run("private")
    assert b"private" not in collector.raw()
    assert len(collector.spans()) == 9
    assert collector.spans("LLM")[0]["llm.token_count.total"] > 0
    assert collector.tree().error == "RuntimeError"


async def test_what_a_guard_took_out_and_files_stay_out(collector):
    guard = Guard("cards", prompt=lambda ctx, text: text.replace("4111-1111", "[card]"))
    image = Media.from_bytes(b"x" * 3000, "image/png")
    await Agent(ScriptedModel("ok"), middleware=[guard]).run(["Pay with 4111-1111 \ud800", image])
    assert b"4111" not in collector.raw() and image.data[:40].encode() not in collector.raw()
    assert "[image/png, 3000 bytes]" in collector.spans("LLM")[0]["llm.input_messages.0.message.content"]


async def test_a_long_conversation_fits_the_usual_attribute_limit(collector):
    instrument(own_provider(collector))
    tools = [look.configure(name=f"look_{n}") for n in range(150)]
    script = [[call("look_0", n=n)] * (60 if n == 38 else 1) for n in range(40)]
    agent = Agent(ScriptedModel(*script, "Done."), instructions="Hi", tools=tools, limits=Limits(steps=50))
    await agent.run("Go", user="ann", conversation="spans-long")
    assert not any(span.dropped for span in collector.spans())
    last = collector.spans("LLM")[-1]
    assert last["llm.output_messages.0.message.content"] == "Done."
    assert last["llm.token_count.total"] > 0 and last["handspan.messages_omitted"] > 0
    assert json.loads(last["gen_ai.input.messages"])[-1]["parts"][0]["response"] == '{"doubled":78}'


async def test_export_to_has_room_for_more_messages_but_bounds_their_size(collector):
    short, long = ([{"role": "user", "content": text}] * 200 for text in ("hi", "x" * 50_000))
    for history in (short, long):
        await Agent(ScriptedModel("ok")).run("Go", history=history)
    whole, cut = collector.spans("LLM")
    assert whole["llm.input_messages.200.message.content"] == "Go"
    assert len(cut["input.value"]) < 101_000


async def test_instrumenting_is_idempotent_and_reversible(collector):
    agent = Agent(ScriptedModel("ok", repeat=True))
    instrument(collector.provider)
    await agent.run("Once")
    uninstrument()
    await agent.run("Twice")
    double(1)
    assert collector.tree().shape == "AGENT(LLM)"


async def test_a_run_that_is_not_sampled_still_keeps_its_helpers(collector):
    instrument(own_provider(collector, sampler=ALWAYS_OFF))

    def peek(ctx: Context):
        return double(2)

    agent = Agent(ScriptedModel(call("peek"), "ok"), tools=[peek], store=MemoryStore())
    await agent.run("Go", run_id="r")
    assert not collector.spans()
    assert any(getattr(entry, "spans", None) for entry in (await agent.store.run("r")).entries)
