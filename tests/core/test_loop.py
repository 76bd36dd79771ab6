import asyncio
import gc
import json
import threading
import weakref

import pytest

from handspan import (
    Agent,
    ConfigError,
    Context,
    ConversationBusy,
    IncompleteAnswer,
    LimitExceeded,
    Limits,
    Media,
    Middleware,
    ModelError,
    RunError,
    RunNotFound,
    Usage,
    tool,
)
from handspan.events import RunFinished, TextDelta, TextReset, ToolFinished, ToolStarted
from handspan.middleware import Call, Reply
from handspan.runtime.background import drain
from handspan.testing import MemoryStore, ScriptedModel, call, override
from handspan.types.messages import AssistantMessage
from tests.support.histories import assert_valid, statuses, told


@tool(effect="read")
async def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


async def test_the_trajectory_is_plain_data():
    result = await Agent(ScriptedModel(["Let me check.", call("add", a=1, b=2)], "3"), tools=[add]).run(
        "1+2?"
    )
    assert (result.status, result.output) == ("completed", "3")
    assert json.loads(json.dumps(result.messages)) == result.messages
    assert result.messages == [
        {"role": "user", "content": "1+2?"},
        {
            "role": "assistant",
            "content": "Let me check.",
            "calls": [{"id": "call_1", "name": "add", "arguments": {"a": 1, "b": 2}}],
        },
        {"role": "tool", "call_id": "call_1", "name": "add", "content": "3"},
        {"role": "assistant", "content": "3"},
    ]
    [done] = result.tool_calls
    assert (done.id, done.name, done.status, done.result) == ("call_1", "add", "ok", 3)


async def test_a_conversation_belongs_to_its_user():
    model = ScriptedModel(call("add", a=41, b=1), "ok", repeat=True)
    agent = Agent(model, tools=[add], store=MemoryStore())
    first = await agent.run("one", user="ann", conversation="c")
    await agent.run("two", user="ann", conversation="c")
    assert told(model) == ["42"]
    for other in ("bob", None):
        assert len((await agent.run("two", user=other, conversation="c")).messages) == 2
        with pytest.raises(RunNotFound):
            await agent.resume(first.run_id, user=other)


async def test_the_memory_store_keeps_nothing_of_a_plain_run():
    agent = Agent(ScriptedModel("ok", repeat=True), store=MemoryStore())
    await agent.run("hi")
    assert await agent.store.runs() == []


async def test_a_history_is_repaired_and_nothing_in_it_runs():
    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    history = [
        {"role": "tool", "call_id": "lost", "name": "pay", "content": "orphan"},
        {"role": "user", "content": "pay"},
        {"role": "assistant", "content": "", "calls": [{"id": "x", "name": "pay", "arguments": {}}] * 2},
    ]
    result = await Agent(ScriptedModel("ok"), tools=[pay]).run("and?", history=history)
    assert_valid(result.messages)
    assert not paid and result.tool_calls == []


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ("", {}, "empty"),
        ([{"role": "user"}], {}, "history="),
        ("hi", {"user": 7}, "user must be a string"),
        ("hi", {"conversation": "a\0"}, "conversation must be"),
        ("hi", {"history": [], "conversation": "c"}, "not both"),
        ("hi", {"history": [{"role": "system", "content": "x"}]}, "instructions"),
    ],
)
async def test_a_wrong_call_says_what_to_do(prompt, options, words):
    with pytest.raises(ConfigError, match=words):
        await Agent(ScriptedModel()).run(prompt, **options)


async def test_missing_and_repeated_ids_each_get_their_own_result():
    calls = [Call(id, "add", {"a": n}) for n, id in enumerate(["", "call_1", "same", "same", ""])]
    agent = Agent(ScriptedModel(calls, calls, "ok"), tools=[add])
    async with agent.stream("go") as run:
        started = [event.id async for event in run if isinstance(event, ToolStarted)]
    result = await run.result()
    assert_valid(result.messages)
    assert [done.result for done in result.tool_calls] == [0, 1, 2, 3, 4] * 2
    assert sorted(started) == sorted(done.id for done in result.tool_calls)


async def test_blocking_reads_run_at_once_and_writes_keep_their_order():
    everyone, order = threading.Barrier(20), []

    async def write(n: int):
        order.append(("start", n))
        await asyncio.sleep(0.01 * (3 - n))
        order.append(("end", n))

    meet = tool(lambda: everyone.wait(20), name="meet", effect="idempotent")
    turn = [call("meet")] * 20 + [call("write", n=n) for n in range(3)]
    result = await Agent(ScriptedModel(turn, "ok"), tools=[meet, write]).run("go")
    assert statuses(result) == ["ok"] * 23
    assert order == [(edge, n) for n in range(3) for edge in ("start", "end")]


async def test_a_read_starts_during_the_stream_and_a_write_does_not():
    ran, read = [], asyncio.Event()

    async def look():
        ran.append("look")
        read.set()

    async def streaming(request):
        request.sink.call(call("pay"))
        request.sink.call(call("look"))
        await read.wait()
        assert ran == ["look"]
        return Reply(AssistantMessage("", (call("pay"), call("look"))))

    model = ScriptedModel("ok")
    turns = iter([streaming, model.respond])
    model.respond = lambda request: next(turns)(request)
    tools = [tool(look, effect="read"), tool(lambda: ran.append("pay"), name="pay")]
    async with Agent(model, tools=tools).stream("go") as run:
        assert statuses(await run.result()) == ["ok", "ok"]
    assert ran == ["look", "pay"]


async def test_a_retried_stream_resets_its_text():
    def retried(request):
        request.sink.text("wrong")
        request.sink.reset()
        return "right"

    async with Agent(ScriptedModel(retried)).stream("go") as run:
        events = [event async for event in run]
    assert events[:3] == [TextDelta("wrong"), TextReset(), TextDelta("right")]
    assert [json.loads(event.to_json())["type"] for event in events][-2:] == ["text_delta", "run_finished"]


async def test_the_step_limit_gets_a_closing_answer():
    model = ScriptedModel(
        lambda r: "enough" if r.settings.tool_choice == "none" else call("add", a=1), repeat=True
    )
    result = await Agent(model, tools=[add], limits=Limits(steps=3)).run("go")
    assert (result.status, result.output, statuses(result)) == ("limited", "enough", ["ok"] * 3)


async def test_calls_in_the_closing_turn_do_not_run():
    result = await Agent(ScriptedModel(call("add", a=1), repeat=True), tools=[add]).run("go")
    assert (result.status, len(result.tool_calls)) == ("limited", Limits().steps)
    assert_valid(result.messages)


async def test_a_forced_tool_is_forced_only_once():
    model = ScriptedModel(call("add", a=1), "ok")
    await Agent(model, tools=[add], settings={"tool_choice": "add"}).run("go")
    assert [request.settings.tool_choice for request in model.requests] == ["add", "auto"]


@pytest.mark.parametrize("limits", [Limits(tokens=250), Limits(cost=0.025)])
async def test_a_spent_budget_raises_and_keeps_the_results(limits):
    turn = Reply(AssistantMessage("", (call("add", a=1),)), Usage(90, 10, cost=0.01))
    with pytest.raises(LimitExceeded) as caught:
        await Agent(ScriptedModel(turn, repeat=True), tools=[add], limits=limits).run("go")
    assert statuses(caught.value.result) == ["ok", "ok", "error"]
    assert_valid(caught.value.result.messages)


async def test_a_cost_limit_needs_a_price():
    model = ScriptedModel("ok")
    model.free, model.name = False, "openai:no-such-model"
    with pytest.raises(RunError, match="No price is known for openai:no-such-model"):
        await Agent(model, limits=Limits(cost=1)).run("go")
    assert model.requests == []


async def test_cost_comes_from_the_price_list():
    usage = Usage(1_000_000, 100_000, cached_tokens=500_000)
    turn = Reply(AssistantMessage("ok"), usage, model="anthropic:claude-haiku-4-5")
    assert (await Agent(ScriptedModel(turn)).run("go")).usage.cost == pytest.approx(0.5 + 0.05 + 0.5)


async def test_the_time_limit_ends_a_run():
    agent = Agent(ScriptedModel(lambda _: asyncio.sleep(60)), limits=Limits(seconds=0.05))
    with pytest.raises(LimitExceeded, match="seconds"):
        await agent.run("go")


@pytest.mark.parametrize("stop", ["length", "filtered", "refused", "again"])
async def test_an_incomplete_answer_is_never_completed(stop):
    with pytest.raises(IncompleteAnswer) as caught:
        await Agent(ScriptedModel(Reply(AssistantMessage("Half"), stop=stop), repeat=True)).run("go")
    assert (caught.value.result.status, caught.value.result.output) == ("failed", "Half")


async def test_a_call_from_a_cut_off_turn_does_not_run():
    model = ScriptedModel(Reply(AssistantMessage("", (call("add", a=1),)), stop="length"), "ok")
    assert statuses(await Agent(model, tools=[add]).run("go")) == ["invalid"]
    assert "cut off" in told(model)[0]


async def test_a_failed_run_keeps_its_results_and_goes_on_without_repeating_them():
    paid = []
    model = ScriptedModel(call("pay"), ModelError("down"), "ok")
    agent = Agent(model, tools=[tool(lambda: paid.append(1), name="pay")], store=MemoryStore())
    with pytest.raises(ModelError) as caught:
        await agent.run("go", run_id="r")
    assert statuses(caught.value.result) == ["ok"]
    assert (await agent.run("go", run_id="r")).output == "ok"
    assert paid == [1]


async def test_a_file_that_failed_a_run_does_not_fail_the_next():
    model = ScriptedModel(ModelError("takes no images"), "ok")
    agent = Agent(model, store=MemoryStore())
    with pytest.raises(ModelError):
        await agent.run(["see", Media.from_bytes(b"x", "image/png")], conversation="c")
    await agent.run("never mind", conversation="c")
    assert [len(request.messages[0].media) for request in model.requests] == [1, 0]


async def test_one_run_id_is_one_run():
    model = ScriptedModel(lambda _: asyncio.sleep(0.01, "first"), "second")
    agent = Agent(model, store=MemoryStore())
    results = await asyncio.gather(*(agent.run("go", run_id="r") for _ in range(5)))
    assert [result.output for result in results] == ["first"] * 5
    assert (await agent.run("go", run_id="r", user="bob")).output == "second"


async def test_a_busy_conversation_says_so(monkeypatch):
    monkeypatch.setattr("handspan.types.store.BUSY_SECONDS", 0.05)
    agent = Agent(ScriptedModel(lambda _: asyncio.sleep(60)), store=MemoryStore())
    async with agent.stream("one", conversation="c"):
        await asyncio.sleep(0)
        with pytest.raises(ConversationBusy) as caught:
            await agent.run("two", conversation="c")
    assert caught.value.result.status == "failed"


@pytest.mark.parametrize("beside", [[], [call("hang")]])
async def test_a_cancel_returns_at_once_and_the_write_still_ends(beside):
    began, release, ran = asyncio.Event(), asyncio.Event(), []

    async def pay(n: int):
        began.set()
        await release.wait()
        ran.append(n)
        return "paid"

    @tool(effect="read")
    async def hang():
        await asyncio.sleep(60)

    model = ScriptedModel([call("pay", n=1), call("pay", n=2), *beside], "ok")
    agent = Agent(model, tools=[pay, hang], store=MemoryStore())
    before = asyncio.all_tasks()
    async with agent.stream("go", conversation="c") as run:
        await began.wait()
    assert (await run.result()).status == "cancelled" and not ran
    following = asyncio.create_task(agent.run("well?", conversation="c"))
    await asyncio.sleep(0.02)
    assert not following.done()
    release.set()
    assert_valid((await following).messages)
    assert ran == [1] and told(model)[0] == "paid" and "cancelled" in told(model)[1]
    assert asyncio.all_tasks() == before


async def test_a_failure_reaches_a_reader_of_the_stream():
    events = []
    with pytest.raises(ModelError):
        async with Agent(ScriptedModel(call("nope"), ModelError("down"))).stream("go") as run:
            async for event in run:
                events.append(event)
    assert [type(event) for event in events] == [ToolFinished, RunFinished]


async def test_a_hundred_runs_at_once_do_not_mix():
    async def whoami(ctx: Context):
        await asyncio.sleep(0.001)
        return f"{ctx.user} {ctx.deps}"

    def reply(request):
        return (
            call("whoami")
            if len(request.messages) == 1
            else f"{request.instructions} {request.messages[-1].content}"
        )

    agent = Agent(ScriptedModel(reply, repeat=True), instructions=lambda ctx: ctx.user, tools=[whoami])
    results = await asyncio.gather(*(agent.run("go", user=f"u{n}", deps=n) for n in range(100)))
    assert [result.output for result in results] == [f"u{n} u{n} {n}" for n in range(100)]


async def test_middleware_wraps_the_run_the_model_and_the_call():
    seen = []

    class Log(Middleware):
        def __init__(self, name):
            self.name = name

        async def run(self, ctx, value, proceed):
            seen.append((self.name, type(value).__name__))
            return await proceed(value)

        model = tool = run

    await Agent(ScriptedModel(call("add", a=1), "ok"), tools=[add], middleware=[Log(1), Log(2)]).run("go")
    assert seen == [(n, kind) for kind in ("UserMessage", "Request", "Call", "Request") for n in (1, 2)]


async def test_middleware_cannot_run_a_write_twice():
    class Twice(Middleware):
        async def tool(self, ctx, call, proceed):
            await asyncio.gather(proceed(call), proceed(call))
            return await proceed(call)

    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    result = await Agent(ScriptedModel(call("pay"), "ok"), tools=[pay], middleware=[Twice()]).run("go")
    assert paid == [1] and statuses(result) == ["ok"]


async def test_an_agent_is_immutable_but_can_be_overridden():
    agent = Agent("anthropic:claude-haiku-4-5")
    with pytest.raises(AttributeError):
        agent.model = ScriptedModel()
    with override(agent, model=ScriptedModel("ok"), store=MemoryStore()):
        assert (await agent.run("go")).output == "ok"
    assert agent.model.name == "anthropic:claude-haiku-4-5"


async def test_no_write_starts_beside_one_that_could_not_be_stopped():
    release, shipped = threading.Event(), []
    tools = [
        tool(lambda: release.wait(30), name="debit", timeout=0.05),
        tool(lambda: shipped.append(1), name="ship"),
    ]
    result = await Agent(ScriptedModel([call("debit"), call("ship")], "ok"), tools=tools).run("go")
    release.set()
    assert statuses(result) == ["unknown", "error"] and not shipped


async def test_a_write_that_outlasts_the_run_is_among_its_calls():
    async def pay():
        await asyncio.sleep(0.5)

    with pytest.raises(LimitExceeded) as caught:
        await Agent(ScriptedModel(call("pay")), tools=[pay], limits=Limits(seconds=0.2)).run("go")
    assert statuses(caught.value.result) == ["unknown"]
    await drain()


async def test_another_agent_cannot_drive_a_run():
    shop = Agent(ScriptedModel("ok"), name="shop", store=MemoryStore())
    await shop.run("go", run_id="r")
    with pytest.raises(RunNotFound, match="'shop'"):
        await shop.replace(name="other").resume("r")


@pytest.mark.parametrize("streams", [False, True])
async def test_a_finished_run_lets_go_of_its_deps_at_once(streams):
    async def look():
        return "found"

    agent, deps = Agent(ScriptedModel(call("look"), "ok"), tools=[look]), threading.Event()
    agent.model.requests = type("Forgetful", (list,), {"append": lambda self, _: list.append(self, None)})()
    probe = weakref.ref(deps)
    gc.disable()
    try:
        if streams:
            async with agent.stream("go", deps=deps) as run:
                result = await run.result()
            del run
        else:
            result = await agent.run("go", deps=deps)
        del deps
        await asyncio.sleep(0)
        assert result.output == "ok" and probe() is None
    finally:
        gc.enable()
