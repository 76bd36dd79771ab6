"""What every store does alike."""

import asyncio
import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handspan import Agent
from handspan.stores import ALL, ConversationInfo, ToolStats
from handspan.testing import ScriptedModel, call
from handspan.types.calls import ToolCall
from handspan.types.entries import CallFinished, CallStarted, Ended, Replied, Started
from handspan.types.errors import ConfigError, ConversationBusy, RunNotFound, StoreError
from handspan.types.messages import AssistantMessage, UserMessage
from handspan.types.model import Reply, Usage
from handspan.types.store import RunKey
from tests.support.journals import ids, put, refunder

HELLO = Started(UserMessage("hello"))


async def test_a_paused_run_is_listed_approved_and_paid_once(store):
    agent = refunder(store, paid := [], approval=True)
    paused = await agent.run("Refund me.", user="ann", conversation="c")
    (waiting,) = await store.pending()
    assert (waiting.run_id, waiting.user, waiting.call) == (paused.run_id, "ann", paused.pending[0])
    assert await store.pending(user="bob") == []
    approvals = [agent.resume(paused.run_id, user="ann", approve=[waiting.call.id]) for _ in range(8)]
    assert {result.output for result in await asyncio.gather(*approvals)} == {"done"}
    assert paid == [5] and await store.pending() == []
    assert await store.runs() == [(await store.run(paused.run_id, user="ann")).info]


async def test_a_new_message_closes_the_paused_turn(store):
    agent = refunder(store, paid := [], approval=True)
    first = await agent.run("One.", conversation="c")
    second = await agent.run("Two.", conversation="c")
    assert [info.status for info in await store.runs()] == ["paused", "cancelled"]
    assert [each.run_id for each in await store.pending()] == [second.run_id]
    assert (await agent.resume(first.run_id)).status == "cancelled" and paid == []


async def test_owners_are_apart(store):
    owners = [None, "None", "ann", "Ann", "ann ", "#", "%", "😀" * 500, "😀" * 499]
    for number, user in enumerate(owners):
        await put(store, "🦊" * 500, user, "🐙" * 500, text=str(number))
    for number, user in enumerate(owners):
        assert [(info.user, info.prompt) for info in await store.runs(user=user)] == [(user, str(number))]
    with pytest.raises(RunNotFound):
        await refunder(store, []).resume("🦊" * 500, user="bob")
    assert await store.delete(user="") == await store.delete(user=None, conversation="") == 0
    for user in (ALL, 7):
        with pytest.raises(ConfigError, match="one owner"):
            await store.delete(user=user)
    assert await store.delete(user=None) == 1
    assert len(await store.runs()) == len(owners) - 1


@settings(max_examples=25)
@given(text=st.text(min_size=1).map(lambda text: f"{text}\0'\\%s?"), number=st.integers())
async def test_any_text_comes_back(store, text, number):
    done = CallFinished(ToolCall(text, text, {text: [number * 10**20]}, "ok", {"text": text}))
    await put(store, "run", text=text, agent=text, entries=[done])
    await put(store, f"run/{text}", parent="run")
    assert (await store.run("run")).entries[1] == done
    assert [(info.prompt, info.agent) for info in await store.runs(search=text, agent=text)] == [(text, text)]
    assert await ids(store, parent="run") == [f"run/{text}"]
    assert await store.delete(user=None) == 2


async def test_half_a_surrogate_pair_does_not_lose_the_run(store):
    await put(store, "run", text="cut \ud83d")
    assert (await store.run("run")).info.prompt.startswith("cut ")
    assert await ids(store, search="\ud83d\0") == await ids(store, run_id="\ud83d") == []


async def test_a_journal_has_the_turns_before_it(store):
    for name, at in (("a", 3.0), ("b", 2.0), ("c", 1.0)):  # the order is not the clock's
        await put(store, name, conversation="talk", text=name, at=at)
    await put(store, "a/1", conversation="talk", parent="a")
    for name, conversation, before, latest in (
        ("b", None, "a", False),
        ("c", "other", "ab", True),
        ("d", "talk", "abc", True),
    ):
        journal = await store.open(RunKey(None, name, conversation))
        prompts = "".join(each.prompt.content for each in journal.earlier if isinstance(each, Started))
        assert (prompts, journal.latest, journal.key.conversation) == (before, latest, "talk")
        await journal.close()
    assert await store.run("d") is None
    assert await store.conversations() == [ConversationInfo("talk", None, 3, 1.0)]


async def test_flushes_that_overlap_or_are_cancelled_save_each_entry_once(store):
    journal = await store.open(RunKey(None, "run"))
    journal.entries.append(HELLO)
    tasks = []
    for number in range(300):
        journal.entries.append(CallStarted(str(number)))
        tasks.append(asyncio.create_task(journal.flush()))
        await asyncio.sleep(0)
        if number % 3:
            tasks[-1].cancel()
    await asyncio.gather(*tasks[::3], journal.flush())
    assert list((await store.run("run")).entries) == journal.entries
    await journal.close()


async def test_a_cancelled_open_or_close_lets_go(store):
    key = RunKey(None, "run", "talk")
    journal = await store.open(key)
    journal.entries += [HELLO, Ended("completed")]
    for step in (store.open(RunKey(None, "other", "talk")), journal.close()):
        task = asyncio.create_task(step)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    await put(store, "other", conversation="talk")
    assert [info.status for info in await store.runs()] == ["completed"] * 2


async def test_nothing_is_stored_after_the_close(store, impatient):
    journal = await store.open(RunKey(None, "run"))
    journal.entries.append(HELLO)
    await journal.close()
    journal.entries.append(CallStarted("late"))
    with pytest.raises(StoreError):
        await journal.flush()
    again = await store.open(RunKey(None, "run"))
    await again.close()
    assert again.entries == [HELLO]


def test_a_run_whose_event_loop_is_gone_lets_go(store):
    async def stop_the_loop():
        asyncio.get_running_loop().stop()
        await asyncio.Future()

    loop = asyncio.new_event_loop()
    loop.call_soon(loop.create_task, refunder(store, [], before=stop_the_loop).run("Go.", run_id="run"))
    loop.run_forever()
    loop.close()
    gc.collect()
    assert asyncio.run(refunder(store, []).resume("run")).output == "done"


async def test_a_held_run_or_conversation_is_busy_for_its_owner_only(store, impatient):
    journal = await store.open(RunKey("ann", "run", "talk"))
    for key in (RunKey("ann", "run"), RunKey("ann", "next", "talk")):
        with pytest.raises(ConversationBusy, match="still in use"):
            await store.open(key)
    await put(store, "run", "bob", "talk")
    await journal.close()


async def test_filters(store):
    await put(store, "a", "ann", "talk", text="Größe 100% ÉTÉ", at=1.0)
    await put(store, "b", "ann", status="failed", agent="other", at=2.0)
    await put(store, "c_1", "bob", "talk", status="running", at=3.0)
    await put(store, "a/1", "ann", "talk", "a", at=4.0)
    for filters, expected in [
        ({}, ["c_1", "b", "a"]),
        ({"limit": 1}, ["c_1"]),
        ({"limit": -1}, []),
        ({"user": None}, []),
        ({"conversation": "talk"}, ["c_1", "a"]),
        ({"conversation": "talk", "user": "ann", "status": "completed"}, ["a"]),
        ({"status": "running"}, ["c_1"]),
        ({"agent": "other", "user": "ann"}, ["b"]),
        ({"run_id": "b"}, ["b"]),
        ({"parent": "a", "user": "ann"}, ["a/1"]),
        ({"parent": "a", "user": "bob"}, []),
        ({"search": "été"}, ["a"]),
        ({"search": "%"}, ["a"]),
        ({"search": "_"}, ["c_1"]),
    ]:
        assert await ids(store, **filters) == expected, filters


@pytest.mark.parametrize("listing", ["runs", "conversations"])
async def test_paging_neither_skips_nor_repeats_ties(store, listing):
    for user in (None, "ann", "Bob"):
        for name in ("a", "B", "é" * 300, "#"):
            await put(store, name, user, name, at=1700000000.1234567 + (name == "a"))
    found = []
    while page := await getattr(store, listing)(after=found[-1] if found else None, limit=2):
        found += page
    assert found == await getattr(store, listing)() and len(found) == 12
    assert [info.conversation for info in found[:3]] == ["a"] * 3


async def test_lists_have_the_price(store):
    pytest.importorskip("genai_prices")
    reply = Reply(AssistantMessage("Hi."), Usage(1000, 100), model="anthropic:claude-haiku-4-5")
    await put(store, "run", entries=[Replied(reply)])
    assert (await store.runs())[0].usage == Usage(1000, 100, cost=0.0015)


async def test_tool_stats_count_a_settled_call_once(store):
    def finished(id, status, seconds):
        return CallFinished(ToolCall(id, "pay", {}, status, "", seconds))

    await put(store, "a", "ann", entries=[finished("1", "unknown", 0.0), finished("2", "error", 3.0)])
    journal = await store.open(RunKey("ann", "a"))
    journal.entries.append(finished("1", "ok", 1.0))
    await journal.close()
    assert (
        await store.tool_stats() == await store.tool_stats(user="ann") == [ToolStats("pay", 2, 1, 2.0, 3.0)]
    )
    assert await store.tool_stats(user=None) == []


async def test_export_and_delete_take_sub_agents_too(store):
    inner = refunder(None, paid := [], approval=True)
    agent = Agent(ScriptedModel(call("refunds", prompt="Refund."), "ok"), tools=[inner], store=store)
    paused = await agent.run("Help.", user="ann", conversation="talk", run_id="run")
    await agent.resume("run", user="ann", approve=[paused.pending[0].id])
    await put(store, "other", "ann")
    await put(store, "run", "bob", "talk")
    exported = json.loads(json.dumps(await store.export("ann")))
    assert [run["info"]["run_id"] for run in exported["runs"]] == ["other", "run", "run/call_1"] and paid == [
        5
    ]
    assert await store.delete(user="ann", conversation="talk") == 2
    assert await store.run("run/call_1", user="ann") is None and await store.tool_stats() == []
    assert await store.delete(user="ann", run_id="other") == 1
    assert [info.user for info in await store.conversations()] == ["bob"]


@pytest.mark.parametrize("conversation", [None, "talk"])
async def test_a_run_deleted_in_progress_pays_nothing_and_stays_gone(store, conversation):
    async def delete_and_reuse_the_place():
        await store.delete(user="ann")
        await put(store, "other", "bob", status="running")

    agent = refunder(store, paid := [], before=delete_and_reuse_the_place)
    with pytest.raises(StoreError, match="deleted"):
        await agent.run("Refund me.", user="ann", conversation=conversation, run_id="run")
    assert paid == [] and await ids(store) == ["other"]
    assert len((await store.run("other", user="bob")).entries) == 1


@pytest.mark.parametrize("key", [RunKey(None, "next", "talk"), RunKey(None, "run/1", "talk", "run")])
async def test_nothing_is_built_on_a_deleted_run(store, key):
    await put(store, "run", conversation="talk")
    journal = await store.open(key)
    await store.delete(user=None, conversation="talk")
    journal.entries.append(HELLO)
    with pytest.raises(StoreError, match="deleted"):
        await journal.close()
    assert await store.run(key.run_id) is None


async def test_prune_spares_what_is_recent_paused_or_being_driven(store):
    await put(store, "old")
    await put(store, "old/1", parent="old")
    await put(store, "dead", status="running")
    await put(store, "paused", status="paused")
    await put(store, "driven", status="running")
    for user, at in (("ann", time.time()), ("bob", 2.0)):
        await put(store, f"{user}-1", user, "talk")
        await put(store, f"{user}-2", user, "talk", at=at)
    journal = await store.open(RunKey(None, "driven"))
    assert await store.prune(timedelta(days=1)) == 5
    await journal.close()
    assert sorted(await ids(store)) == ["ann-1", "ann-2", "driven", "paused"]


async def test_500_runs_at_once_and_one_failure_among_them(store):
    everyone = asyncio.Barrier(500)

    async def meet():
        if await everyone.wait() == 0:
            await store.delete(user="0")
        await everyone.wait()

    agent = refunder(store, paid := [], before=meet)
    runs = [agent.run("Go.", user=str(number), conversation="talk") for number in range(500)]
    failed, *rest = await asyncio.gather(*runs, return_exceptions=True)
    assert isinstance(failed, StoreError) and {result.output for result in rest} == {"done"}
    assert len(paid) == len(await store.runs(status="completed", limit=1000)) == 499


def test_threads_with_their_own_loops_take_turns_in_one_conversation(store):
    agent = refunder(store, [])
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: asyncio.run(agent.run("Go.", conversation="talk")), range(24))
    assert sorted(len(result.messages) for result in results) == list(range(4, 100, 4))


async def test_runs_by_the_start_of_their_id(store):
    for at, name in enumerate(["chat-a-1", "chat-ab", "chat-a-😀", "chat-b-1", "Chat-a-3", "x-chat-a-4"], 1):
        await put(store, name, at=at)
    await put(store, "chat-a-5", "bob")
    assert await ids(store, user=None, id_prefix="chat-a-") == ["chat-a-😀", "chat-a-1"]
    assert await ids(store, id_prefix="chat-%") == await ids(store, id_prefix="\ud83d") == []
    with pytest.raises(TypeError, match="no 'owner'"):
        await store.runs(owner="bob")
