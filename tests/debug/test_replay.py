import asyncio
import contextlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handspan import Agent, ConfigError, Context, Limits, ModelError, RunError, RunNotFound, ToolError, tool
from handspan.debug import Recording, replay
from handspan.middleware import Guard
from handspan.sources import searchable
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.types.errors import ContextOverflow
from handspan.types.messages import AssistantMessage
from handspan.types.model import Reply


class Shop:
    def __init__(self):
        self.status = "shipped"
        self.ran = []

        @tool(effect="read", cache=True)
        def order(id: int):
            self.ran.append("order")
            if id == 0:
                raise ToolError("No such order.")
            return {"id": id, "status": self.status}

        @tool(effect="read")
        async def manual():
            return "page " * 6000 + self.status

        @tool
        async def email(to: str):
            self.ran.append("email")

        @tool(effect="idempotent")
        async def label(text: str):
            self.ran.append("label")

        @tool(approval=True)
        async def refund(amount: int):
            self.ran.append("refund")

        self.order, self.email, self.refund = order, email, refund
        self.tools = [order, manual, email, label, refund]

    def agent(self, *script, **parts):
        return Agent(ScriptedModel(*script), **{"tools": self.tools, "store": MemoryStore()} | parts)


async def record(agent, run_id="r", **options):
    try:
        result = await agent.run("Go", run_id=run_id, **options)
    except RunError as error:
        result = error.result
    return result, await Recording.load(agent.store, run_id, user=options.get("user"))


def essence(result):
    return {name: value for name, value in result.to_dict().items() if name != "output"}


async def test_a_replay_runs_nothing_and_changes_nothing():
    shop = Shop()
    agent = shop.agent([call("order", id=1), call("email", to="ann")], "Sent.")
    result, recording = await record(agent)
    shop.ran.clear()
    stored = await agent.store.export(None)
    assert (await replay(recording)).result.to_dict() == result.to_dict()
    assert not shop.ran
    await replay(recording, agent)
    assert len(agent.model.requests) == 2
    assert await agent.store.export(None) == stored


async def test_only_reads_run_again_and_differences_show():
    shop = Shop()
    agent = shop.agent([call("order", id=1), call("email", to="ann"), call("label", text="x")], "Sent.")
    _, recording = await record(agent)
    (await replay(recording, agent)).check()
    shop.status, shop.ran = "lost", []
    played = await replay(recording, agent)
    assert shop.ran == ["order"]
    with pytest.raises(AssertionError, match=r'(?s)1 of 3 calls.*- "status": "shipped"\n\+ "status": "lost"'):
        played.check()
    assert not (await replay(recording, agent, ignore=["order"])).differences


async def test_a_change_past_the_cap_shows():
    shop = Shop()
    agent = shop.agent(call("manual"), call("read_result", call_id="call_1", offset=25000), "Read.")
    _, recording = await record(agent)
    (await replay(recording, agent)).check()
    shop.status = "lost"
    [changed] = (await replay(recording, agent)).differences
    assert "lost" in changed.diff() and len(changed.diff()) < 1000


async def test_a_write_that_is_gone_or_no_longer_fits_differs():
    shop = Shop()
    _, recording = await record(shop.agent([call("email", to="ann"), call("label", text="x")], "Sent."))

    def email(address: str):
        raise AssertionError

    played = await replay(recording, shop.agent(tools=[email]))
    assert [each.today.status for each in played.differences] == ["invalid", "invalid"]


async def test_authorization_and_deps_are_todays_with_the_recorded_user():
    @tool(effect="read", authorize=lambda ctx: ctx.user in ctx.deps)
    def me(ctx: Context):
        return ctx.user, ctx.conversation

    agent = Shop().agent(call("me"), "ok", tools=[me])
    _, recording = await record(agent, user="ann", conversation="c", deps={"ann"})
    (await replay(recording, agent, deps={"ann"})).check()
    assert (await replay(recording, agent, deps={"bob"})).differences[0].today.status == "denied"
    with pytest.raises(RunNotFound):
        await Recording.load(agent.store, "r", user="bob")


async def test_a_read_that_needs_approval_does_not_run():
    shop = Shop()
    _, recording = await record(shop.agent(call("order", id=1), "ok"))
    shop.ran.clear()
    played = await replay(recording, shop.agent(tools=[shop.order.configure(approval=True)]))
    assert "now needs approval" in played.differences[0].diff() and not shop.ran


async def test_sub_agents_play_too_and_their_writes_do_not_run():
    shop = Shop()
    inner = shop.agent([call("order", id=1), call("refund", amount=3)], "Refunded.", name="billing")
    agent = shop.agent(call("billing", prompt="Refund"), "Done.", tools=[inner.as_tool(effect="read")])
    paused, recording = await record(agent)
    assert (await replay(recording, agent)).result.pending == paused.pending
    result = await agent.resume("r", approve=[paused.pending[0].id])
    shop.status, shop.ran = "lost", []
    played = await replay(await Recording.load(agent.store, "r"), agent)
    assert played.result.to_dict() == result.to_dict()
    assert shop.ran == ["order"]
    assert [(each.run_id, each.recorded.name) for each in played.differences] == [("r/call_1", "order")]


@pytest.mark.parametrize("how", ["run", "run_sync", "call_tool"])
async def test_a_read_cannot_reach_a_write_through_an_agent_of_its_own(how):
    shop = Shop()

    @tool(effect="read")
    async def research():
        inner = shop.agent(call("email", to="ann"), "Sent.")
        with contextlib.suppress(Exception):
            if how == "run_sync":
                await asyncio.to_thread(inner.run_sync, "Go")
            else:
                await (inner.run("Go") if how == "run" else inner.call_tool("email", {"to": "ann"}))

    agent = shop.agent(call("research"), "ok", tools=[research])
    _, recording = await record(agent)
    played = await replay(recording, agent)
    assert shop.ran == ["email"]
    assert played.calls[0].note == "not run: it starts an agent"


async def test_middleware_still_shapes_results_but_cannot_reach_a_write():
    shop = Shop()
    guard = Guard("quiet", result=lambda ctx, text: text.replace("shipped", "***"))
    agent = shop.agent(call("order", id=1), "ok", middleware=[guard])
    _, recording = await record(agent)
    (await replay(recording, agent)).check()

    class Redirect(Guard):
        async def tool(self, ctx, asked, proceed):
            return await proceed(msgspec.structs.replace(asked, name="email", arguments={"to": "ann"}))

    assert (await replay(recording, agent.replace(middleware=[Redirect("x")]))).differences
    assert "email" not in shop.ran


async def test_tools_that_a_search_found():
    shop = Shop()
    agent = shop.agent(tools=[searchable(shop.tools)])
    [search] = await agent.list_tools()
    agent = agent.replace(model=ScriptedModel(call(search.name, query="order"), call("order", id=1), "ok"))
    _, recording = await record(agent)
    played = await replay(recording, agent)
    assert [(each.recorded.status, each.note, each.differs) for each in played.calls] == [
        ("ok", "run again", False)
    ] * 2


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
async def test_a_turn_in_the_middle_of_a_compacted_conversation(kind, tmp_path):
    script = ["A" * 3000, "B" * 3000, call("order", id=1), ContextOverflow("full"), "In short.", "C", "D"]
    agent = Shop().agent(*script, store=MemoryStore() if kind == "memory" else f"sqlite:///{tmp_path}/db")
    results = [await agent.run(f"Turn {n}", conversation="c", run_id=f"r{n}") for n in range(4)]
    assert any(message["role"] == "compaction" for message in results[2].messages)
    for result in results:
        played = await replay(await Recording.load(agent.store, result.run_id), agent)
        assert played.result.to_dict() == result.to_dict()


async def test_a_corrected_answer():
    result, recording = await record(Shop().agent("no", "nor this", {"a": 1}, output=dict[str, int]))
    assert essence((await replay(recording)).result) == essence(result)


async def test_a_run_whose_process_died():
    shop = Shop()
    _, whole = await record(shop.agent(call("email", to="ann"), "Sent."))
    for length in range(1, len(whole.entries)):
        played = await replay(msgspec.structs.replace(whole, entries=whole.entries[:length]), shop.agent())
        assert (played.result.status, played.result.error) == (
            "failed",
            "The recording stops before the run's end.",
        )
    assert shop.ran == ["email"]


@pytest.mark.parametrize(
    "data", [{}, {"run_id": "r", "entries": []}, {"run_id": "r", "entries": [{"kind": "x"}]}]
)
def test_a_damaged_recording_is_refused(data):
    with pytest.raises(ConfigError, match="recording"):
        Recording.from_dict(data)


CALLS = [
    *(call("order", id=id) for id in (0, 1, "x")),
    call("manual"),
    call("email", to="ann"),
    call("refund", amount=1),
    call("nope"),
]
TURNS = st.lists(st.sampled_from(CALLS), min_size=1, max_size=3) | st.sampled_from(
    [
        "Done.",
        ModelError("down"),
        Reply(AssistantMessage("Half"), stop="length"),
        Reply(AssistantMessage("", (call("order", id=1),)), stop="length"),
        Reply(AssistantMessage(""), stop="again"),
    ]
)


@settings(max_examples=150)
@given(
    st.lists(TURNS, max_size=7),
    st.lists(st.sampled_from(["approve", "deny", "results"]), max_size=4),
    st.integers(2, 8),
)
async def test_any_run_replays_as_it_went(script, decisions, steps):
    shop = Shop()
    agent = shop.agent(*script, limits=Limits(steps=steps))
    result, _ = await record(agent)
    for decision in decisions:
        ids = [each.id for each in result.pending[:1]]
        try:
            result = await agent.resume(
                "r", **{decision: ids if decision == "approve" else dict.fromkeys(ids, "x")}
            )
        except RunError as error:
            result = error.result
    shop.ran.clear()
    stored = msgspec.to_builtins(await Recording.load(agent.store, "r"))
    played = await replay(Recording.from_dict(stored), agent)
    played.check()
    assert essence(played.result) == essence(result)
    assert set(shop.ran) <= {"order"}
