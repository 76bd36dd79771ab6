import asyncio

import pytest

from handspan import (
    Agent,
    Context,
    DecisionRefused,
    LimitExceeded,
    Limits,
    ModelError,
    RunError,
    RunNotFound,
    Source,
    Usage,
    tool,
)
from handspan.middleware import Reply
from handspan.testing import MemoryStore, ScriptedModel, call, override
from handspan.types.messages import AssistantMessage
from tests.support.histories import statuses, told

search = tool(lambda: "planted", name="search", effect="read", untrusted=True)
ask = call("billing", prompt="refund it")


def team(outer, inner, **options):
    ledger = []

    async def refund(ctx: Context, amount: int = 1):
        ledger.append((ctx.user, ctx.deps))
        await asyncio.sleep(amount / 1000)

    tools = [tool(refund, **options), search]
    billing = Agent(ScriptedModel(*inner), name="billing", instructions="Handle refunds.", tools=tools)
    return Agent(ScriptedModel(*outer), tools=[billing, *tools], store=MemoryStore()), ledger


async def test_it_runs_as_the_same_user_and_its_usage_counts():
    paid = Reply(AssistantMessage("refunded"), Usage(1000, 0, cost=0.5))
    agent, ledger = team([ask, "ok"], [call("refund"), paid])
    result = await agent.run("go", user="ann", deps="desk")
    assert ledger == [("ann", "desk")] and told(agent.model) == ["refunded"]
    assert result.usage.input_tokens > 1000 and result.usage.cost == 0.5
    assert "Handle refunds." in agent.model.requests[0].tools[0].description
    assert await agent.store.runs(parent=result.run_id) == []


async def test_it_stops_when_the_callers_budget_is_spent():
    turn = Reply(AssistantMessage("", (call("refund"),)), Usage(400, 0))
    agent, ledger = team([ask, "ok"], [turn] * 9)
    with pytest.raises(LimitExceeded):
        await agent.replace(limits=Limits(tokens=1000)).run("go")
    assert len(ledger) == 2


async def test_an_approval_inside_pauses_the_whole_run_and_resumes_in_place():
    inner = [[call("refund"), call("refund")], "refunded"]
    agent, ledger = team([ask, "ok"], inner, approver=lambda ctx, by: by == "mia")
    paused = await agent.run("go", user="ann")
    ids = [each.id for each in paused.pending]
    assert ids == ["call_1/call_1", "call_1/call_2"]
    assert [waiting.call.id for waiting in await agent.inbox(by="mia")] == ids
    assert await agent.inbox(by="ann") == []
    with pytest.raises(DecisionRefused):
        await agent.resume(paused.run_id, user="ann", approve=ids)
    with pytest.raises(RunNotFound):
        await agent.resume(f"{paused.run_id}/call_1", user="ann")
    paused = await agent.resume(paused.run_id, user="ann", by="mia", approve=ids[:1])
    assert [each.id for each in paused.pending] == ids[1:] and len(ledger) == 1
    result = await agent.resume(paused.run_id, user="ann", by="mia", approve=ids)
    assert (result.output, len(ledger), told(agent.model)) == ("ok", 2, ["refunded"])


@pytest.mark.parametrize(
    ("outer", "inner"),
    [([call("search"), ask], [call("refund")]), ([ask, call("refund")], [call("search"), "found"])],
)
async def test_the_untrusted_mark_goes_down_and_up(outer, inner):
    agent, ledger = team(outer, inner)
    assert "search" in (await agent.run("go")).pending[0].reason and ledger == []


async def test_an_unknown_outcome_inside_holds_for_the_next_call():
    agent, ledger = team([ask, ask], [call("refund", amount=9000), "unsure", call("refund")], timeout=0.05)
    assert "unknown outcome" in (await agent.run("go")).pending[0].reason and len(ledger) == 1


async def test_a_failure_tells_the_caller_what_was_done():
    agent, _ = team([ask, "ok"], [call("refund"), ModelError("down")])
    assert statuses(await agent.run("go")) == ["error"]
    assert "refund (ok)" in told(agent.model)[0]


async def test_the_next_turn_waits_for_a_write_inside_a_cancelled_call():
    agent, ledger = team([ask, "ok"], [call("refund", amount=100)])
    async with agent.stream("go", conversation="c") as run:
        while not ledger:
            await asyncio.sleep(0.001)
    await agent.run("well?", conversation="c")
    inner = await agent.store.run(f"{run.run_id}/call_1")
    assert (inner.info.status, inner.info.calls) == ("cancelled", 1)
    assert "refund (ok)" in told(agent.model)[0]


async def test_depth_is_bounded():
    class Itself(Source):
        async def tools(self, ctx):
            return [agent.as_tool()]

    model = ScriptedModel(
        lambda r: call("agent", prompt="deeper") if len(r.messages) == 1 else r.messages[-1].content,
        repeat=True,
    )
    agent = Agent(model, tools=[Itself()])
    assert "5 levels" in (await agent.run("go")).output


async def test_a_new_message_keeps_what_a_paused_sub_agent_did():
    inner = [call("refund", amount=9000), call("refund"), call("refund")]
    agent, ledger = team([ask, ask], inner, timeout=0.05)
    await agent.run("go", conversation="c")
    again = await agent.run("hurry", conversation="c")
    assert "refund (unknown)" in told(agent.model)[0]
    assert again.status == "paused" and len(ledger) == 1


async def test_its_rate_is_not_charged_again_on_a_resume():
    agent, ledger = team([ask, "ok"], [call("refund"), "refunded"], approval=True)
    agent = agent.replace(tools=[agent.tools[0].configure(rate=1)])
    paused = await agent.run("go")
    assert statuses(await agent.resume(paused.run_id, approve=[paused.pending[0].id])) == ["ok"] and ledger


async def test_override_replaces_results_and_keeps_the_checks():
    agent, ledger = team([[ask, call("refund")], "ok"], [], approval=True)
    with override(agent, results={"billing": "stubbed", "refund": {"id": 7}}):
        paused = await agent.run("go")
        await agent.resume(paused.run_id, approve=["call_2"])
    assert told(agent.model) == ["stubbed", '{"id":7}'] and ledger == []
    with override(agent, results={"refnud": 1}), pytest.raises(RunError, match="refnud"):
        await agent.run("go")
