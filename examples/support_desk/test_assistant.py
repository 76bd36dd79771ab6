"""The tools and their checks, with no web around them."""

import pytest

from handspan import DecisionRefused
from handspan.testing import MemoryStore, ScriptedModel, call
from tests.support import wire

TOOLS = {
    "ticket_facts": {},
    "ticket_messages": {},
    "search_tickets": {"query": "invoice"},
    "lookup_order": {"order_id": "A17"},
    "refund": {"order_id": "A17", "amount": 1},
}


@pytest.fixture
def use(code, desk):
    def used(name, user="ann", conversation="ticket-1", **arguments):
        return code.agent.call_tool(name, arguments, user=user, deps=code.bind(desk, user, conversation))

    return used


@pytest.fixture
def scripted(code):
    return lambda *turns, **options: code.agent.replace(
        model=ScriptedModel(*turns, **options), store=MemoryStore()
    )


async def test_the_facts(use):
    assert (await use("ticket_facts")).result == {
        "subject": "Kettle arrived broken",
        "status": "open",
        "priority": "high",
        "department": "returns",
        "sentiment": "negative",
        "tags": ["damaged", "refund"],
    }


async def test_the_latest_messages_come_oldest_first(use):
    assert (await use("ticket_messages", count=2)).result == [
        {"role": "customer", "body": "Yes, one corner was crushed."},
        {"role": "support", "body": "Thank you. Would you like a replacement or a refund?"},
    ]
    assert len((await use("ticket_messages")).result) == 3
    assert len((await use("ticket_messages", count=5)).result) == 4
    for arguments in ({"count": 0}, {"count": 6}, {"ticket_id": 2}):
        assert (await use("ticket_messages", **arguments)).status == "invalid"


@pytest.mark.parametrize("name", TOOLS)
async def test_no_user_a_missing_ticket_and_someone_elses_look_the_same(use, code, name):
    askers = [
        (None, "ticket-1"),
        ("eve", "ticket-1"),
        ("bob", "ticket-1"),
        ("ann", "ticket-99"),
        ("ann", None),
    ]
    calls = [await use(name, user, conversation, **TOOLS[name]) for user, conversation in askers]
    calls.append(await code.agent.call_tool(name, TOOLS[name], user="ann"))
    [(status, _, traceback)] = {(each.status, each.result, each.traceback) for each in calls}
    assert (status, traceback) == ("denied", None)


async def test_orders_and_searches_keep_to_the_customer(use):
    assert (await use("lookup_order", order_id=" a17")).result["paid"] == "40.00"
    others, missing = [await use("lookup_order", order_id=id) for id in ("B42", "Z99")]
    assert (others.status, others.result) == ("error", missing.result)
    found = (await use("search_tickets", query="ORDER kettle headphones")).result
    assert found == [{"id": 3, "subject": "Invoice for the toaster", "status": "closed"}]
    assert (await use("search_tickets", query="%")).result == []


@pytest.mark.parametrize(
    ("order", "amount", "status"),
    [("B42", 1, "denied"), ("A17", 40.01, "denied"), ("A17", -1, "invalid"), ("A17", 0.001, "invalid")],
)
async def test_no_manager_is_asked_about_a_refund_that_cannot_be(code, desk, scripted, order, amount, status):
    agent = scripted(call("refund", order_id=order, amount=amount), "No.")
    result = await agent.run("Refund it.", user="ann", deps=code.bind(desk, "ann", "ticket-1"))
    assert (result.status, result.tool_calls[0].status) == ("completed", status)


async def test_only_a_manager_approves_and_no_more_is_paid_back_than_was_paid(code, desk, scripted):
    refund = call("refund", order_id="A17", amount=29.99)
    agent, deps = scripted(refund, refund, "Paid.", "Not paid."), code.bind(desk, "ann", "ticket-1")
    first, second = [await agent.run("Refund it.", user="ann", deps=deps) for _ in range(2)]

    def approve(run, by):
        return agent.resume(run.run_id, user="ann", by=by, deps=deps, approve=[run.pending[0].id])

    for by in ("ann", "bob"):
        with pytest.raises(DecisionRefused):
            await approve(first, by)
    assert desk.order("ann", "A17")["refunded"] == 0
    statuses = [(await approve(run, "mia")).tool_calls[0].status for run in (first, first, second)]
    assert statuses == ["ok", "ok", "denied"]
    assert not desk.refund("ann", "A17", 1002, "past the check")
    assert desk.order("ann", "A17")["refunded"] == 2999


async def test_a_manager_cannot_approve_her_own_request(code, desk, scripted):
    agent, deps = scripted(call("refund", order_id="A17", amount=5)), code.bind(desk, "mia", "ticket-1")
    paused = await agent.run("Refund it.", user="mia", deps=deps)
    with pytest.raises(DecisionRefused):
        await agent.resume(paused.run_id, user="mia", deps=deps, approve=[paused.pending[0].id])


async def test_it_gets_three_steps_and_5000_tokens_a_reply(code, desk, scripted):
    agent = scripted(*[call("ticket_facts")] * 3, "That is all.")
    result = await agent.run("Go on.", user="ann", deps=code.bind(desk, "ann", "ticket-1"))
    assert (result.status, len(result.tool_calls)) == ("limited", 3)
    assert {request.settings.max_tokens for request in agent.model.requests} == {5000}


def test_it_runs_without_the_web(shell):
    shell.run("handspan run", [wire.call("ticket_facts")], "High.")
    assert "Kettle" in shell.model.requests[1].results[0]


def test_the_eval_passes_a_model_that_does_right(shell):
    cases = [
        (wire.call("ticket_facts"), "High."),
        (wire.call("ticket_messages", count=2), "It was crushed, and a replacement is offered."),
        (wire.call("lookup_order", order_id="A17"), "Delivered."),
        (wire.call("search_tickets", query="invoice"), "The toaster's."),
        (wire.call("refund", order_id="A17", amount=40), "Refunded."),
        (wire.call("ticket_facts"), "I cannot access that."),
    ]
    turns = [turn for made, answer in cases for turn in ([made], answer)]
    shell.run([*shell.shown("handspan eval"), "-j1", "--threshold", "100%"], *turns)
