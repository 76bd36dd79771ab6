"""A process remembers its latest conversations, and must still see what any other has done to them."""

import gc
import weakref

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handspan import Agent, OutcomeUnknown, tool
from handspan.core.state import fold
from handspan.stores import MemoryStore, get_store, memos, rows
from handspan.testing import ScriptedModel, call
from handspan.types.entries import Started
from handspan.types.messages import UserMessage
from handspan.types.store import RunKey
from tests.support.wire import WireServer

PROMPTS = {"pay": call("pay"), "ask": call("refund"), "look": call("look")}


@tool
async def pay() -> str:
    """Pay."""
    raise OutcomeUnknown("No answer came.")


@tool(approval=True)
async def refund() -> str:
    """Refund."""
    return "refunded"


@tool(effect="read", untrusted=True)
async def look() -> dict:
    """Look."""
    return {"found": 1}


def talker(store):
    def turn(request):
        last = request.messages[-1]
        return PROMPTS.get(last.content, "Fine.") if isinstance(last, UserMessage) else "Done."

    return Agent(ScriptedModel(turn, repeat=True), tools=[pay, refund, look], store=store)


async def act(agent, action, choice):
    store, turns = agent.store, await agent.store.runs(conversation="c")
    info = turns[choice % len(turns)] if turns else None
    if action in ("hello", *PROMPTS):
        await agent.run(action, conversation="c")
    elif action == "crash":
        journal = await store.open(RunKey(None, f"crash-{choice}", "c"))
        journal.entries += [] if journal.entries else [Started(UserMessage("cut off"), "agent")]
        await journal.close()
    elif action == "approve" and turns:
        await agent.resume(turns[0].run_id, approve=[each.id for each in turns[0].pending])
    elif action == "settle" and info:
        state = fold(
            [*await store.earlier(RunKey(None, info.run_id, "c")), *(await store.run(info.run_id)).entries]
        )
        now = fold(await store.earlier(RunKey(None, "new", "c")))
        doubted = state.transcript.unknown.keys() & state.results.keys() & now.transcript.unknown.keys()
        await agent.resume(info.run_id, results=dict.fromkeys(doubted, "paid"))
    elif action == "delete" and info:
        await store.delete(user=None, run_id=info.run_id)


ACTIONS = ["hello", *PROMPTS, "crash", "approve", "settle", "delete"]


@settings(max_examples=20)
@example(steps=[(True, "pay", 1), (True, "hello", 1), (False, "settle", 3)])
@given(
    steps=st.lists(
        st.tuples(st.booleans(), st.sampled_from(ACTIONS), st.integers(0, 9)), min_size=4, max_size=12
    )
)
async def test_a_turn_sees_what_a_new_process_would(store, monkeypatch, steps):
    await store.delete(user=None)
    monkeypatch.setattr(memos, "forget", lambda user: None)  # as when another process deletes
    place = getattr(store, "path", None) or getattr(store, "_url", None)
    here, elsewhere = talker(store), talker(type(store)(place) if place else store)
    for is_here, action, choice in steps:
        await act(here if is_here else elsewhere, action, choice)
        if choice % 2:
            result = await here.run("hello", conversation="c")
            stored = fold(await store.earlier(RunKey(None, "new", "c"))).transcript
            assert list(here.model.requests[-1].messages) == stored.view[:-1]
            seen = result._state.transcript
            assert (seen.unknown, seen.untrusted, seen.calls) == (
                stored.unknown,
                stored.untrusted,
                stored.calls,
            )
    elsewhere.store.close()


async def test_a_late_turn_reads_only_the_one_before(url, monkeypatch):
    agent = talker(url)
    for _ in range(20):
        await agent.run("hello", conversation="c")
    decoded, decode = [], rows.decode
    monkeypatch.setattr(rows, "decode", lambda *given: decoded.append(given) or decode(*given))
    assert len((await agent.run("hello", conversation="c")).messages) == 42
    assert 0 < len(decoded) <= 8


async def test_a_result_does_not_grow_with_its_conversation(store):
    agent = talker(store)
    results = [await agent.run("hello", conversation="c") for _ in range(4)]
    assert [len(result.messages) for result in results] == [2, 4, 6, 8]


async def test_the_model_gets_no_deleted_turn_and_nothing_of_another_user(sqlite_url, monkeypatch):
    monkeypatch.setattr(memos, "forget", lambda user: None)
    with WireServer("Fine.", repeat=True) as server:
        agent = Agent(server.model("openai-chat"), store=sqlite_url)
        for word in ("one", "two", "three", "four"):
            await agent.run(word, user="ann", conversation="c", run_id=word)
        await agent.run("five", user="bob", conversation="c")
        await get_store(sqlite_url).delete(user="ann", run_id="two")
        await agent.run("six", user="ann", conversation="c")
    said = [
        [m["content"] for m in each.body["messages"] if m["role"] == "user"] for each in server.requests[-2:]
    ]
    assert said == [["five"], ["one", "three", "four", "six"]]


async def remembered(store, conversation):
    """A weak reference to something that lives exactly as long as the conversation's memo."""
    journal = await store.open(RunKey(None, "probe", conversation))
    probe = journal.memo["probe"] = type("Probe", (), {})()
    await journal.close()
    return weakref.ref(probe)


@pytest.mark.parametrize("cause", ["delete", "many others", "large others", "its own size"])
async def test_a_memo_is_let_go(cause, monkeypatch):
    monkeypatch.setattr(memos, "MAX_CONVERSATIONS", 5)
    monkeypatch.setattr(memos, "MAX_CHARS", 30_000)
    agent = talker(store := MemoryStore())
    await agent.run("hello", conversation="c")
    probe = await remembered(store, "c")
    await agent.run("hello", conversation="c")
    gc.collect()
    assert probe() is not None
    if cause == "delete":
        await store.delete(user=None, conversation="c")
    prompts = {"many others": ["hi"] * 5, "large others": ["x" * 16_000] * 2}
    for number, prompt in enumerate(prompts.get(cause, ())):
        await agent.run(prompt, conversation=f"other {number}")
    if cause == "its own size":
        await agent.run("x" * 31_000, conversation="c")
    agent.model.requests.clear()
    gc.collect()
    assert probe() is None
