"""Random crashes, cancels, decisions and new messages, against what must always hold."""

import asyncio
import contextlib
from collections import Counter

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from handspan import Agent, Context, DecisionRefused, Limits, RunError, StoreError, tool
from handspan.runtime.background import drain
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.types.entries import CallFinished, CallStarted, Decided, Entry
from tests.support.histories import assert_valid

TURNS = st.lists(
    st.lists(st.sampled_from(["look", "note", "pay", "wire", "helper", "missing"]), min_size=1, max_size=3),
    max_size=3,
)
FAULTS = st.tuples(st.sampled_from(["none", "none", "crash", "cancel"]), st.integers(0, 12))


class DyingStore(MemoryStore):
    """After `writes_left` flushes nothing more is saved, as when the process dies. It saves through JSON."""

    writes_left = None

    async def open(self, key, *, fresh=False):
        journal = await super().open(key, fresh=fresh)
        journal.entries[:] = msgspec.json.decode(msgspec.json.encode(journal.entries), type=list[Entry])
        save, close, saved = journal.flush, journal.close, len(journal.entries)

        async def flush():
            nonlocal saved
            await asyncio.sleep(0)
            if self.writes_left == 0:
                raise StoreError("dead")
            if self.writes_left:
                self.writes_left -= 1
            await save()
            saved = len(journal.entries)

        async def close_what_was_saved():
            journal.flush = save
            if self.writes_left == 0:
                del journal.entries[saved:]
            await close()

        journal.flush, journal.close = flush, close_what_was_saved
        return journal


class Journals(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.store = DyingStore()
        self.ledger, self.run_ids, self.turns, self.finished = Counter(), [], [], {}

        async def act(ctx: Context):
            self.ledger[ctx.run_id, ctx.call_id] += 1
            await asyncio.sleep(0)

        # All async, since threads would make the moment of a fault differ between replays.
        async def look():
            await asyncio.sleep(0)

        async def is_manager(ctx, by):
            return by == "mia"

        def reply(request):
            assert_valid(msgspec.to_builtins(request.messages))
            names = self.turns.pop() if self.turns else []
            return [call(name, prompt="go") if name == "helper" else call(name) for name in names] or "ok"

        tools = [
            tool(look, effect="read"),
            tool(act, name="note"),
            tool(act, name="pay", approval=True),
            tool(act, name="wire", approver=is_manager),
        ]
        model = ScriptedModel(reply, repeat=True)
        helper = Agent(model, name="helper", tools=tools)
        self.agent = Agent(model, tools=[*tools, helper], store=self.store, limits=Limits(steps=4))

    def drive(self, work, turns, fault):
        kind, when = fault
        self.turns = list(turns)
        self.store.writes_left = when if kind == "crash" else None

        async def go():
            task = asyncio.ensure_future(work)
            if kind == "cancel":
                for _ in range(1 + 2 * when):
                    await asyncio.sleep(0)
                task.cancel()
            try:
                with contextlib.suppress(asyncio.CancelledError):
                    assert_valid((await task).messages)
            except RunError as error:
                assert type(error) is not RunError or error.__cause__ is None, error.__cause__
                assert_valid(error.result.messages)
            await drain()

        self.runner.run(go())

    @rule(turns=TURNS, fault=FAULTS)
    def new_message(self, turns, fault):
        self.run_ids.append(f"r{len(self.run_ids)}")
        self.drive(self.agent.run("go", conversation="c", run_id=self.run_ids[-1]), turns, fault)

    @precondition(lambda self: self.run_ids)
    @rule(back=st.integers(1, 3), turns=TURNS, fault=FAULTS)
    def resume(self, back, turns, fault):
        self.drive(self.agent.resume(self.run_ids[-back:][0]), turns, fault)

    @precondition(lambda self: self.runner.run(self.store.pending()))
    @rule(
        pick=st.integers(0, 3), how=st.sampled_from(["approve", "approve", "deny", "results"]), fault=FAULTS
    )
    def decide(self, pick, how, fault):
        inbox = self.runner.run(self.store.pending())
        waiting = inbox[pick % len(inbox)]
        decision = {how: [waiting.call.id] if how == "approve" else {waiting.call.id: "by hand"}}

        async def decide():
            for by in (None, "mia"):
                with contextlib.suppress(DecisionRefused):
                    return await self.agent.resume(waiting.run_id, by=by, **decision)
            return await self.agent.resume(waiting.run_id)

        self.drive(decide(), [], fault)

    @invariant()
    def writes_run_once_recorded_and_approved_and_results_stay(self):
        journals = {
            run["info"]["run_id"]: msgspec.convert(run["entries"], list[Entry])
            for run in self.runner.run(self.store.export(None))["runs"]
        }
        for (run_id, call_id), times in self.ledger.items():
            entries = journals[run_id]
            assert times == 1
            assert [each.call_id for each in entries if isinstance(each, CallStarted)].count(call_id) == 1
            asked = [
                each for entry in entries if hasattr(entry, "reply") for each in entry.reply.message.calls
            ]
            name = next(each.name for each in asked if each.id == call_id)
            decided = [(e.verdict, e.by) for e in entries if isinstance(e, Decided) and e.call_id == call_id]
            assert name == "note" or decided == [("approved", "mia" if name == "wire" else None)]
        for run_id, entries in journals.items():
            for entry in entries:
                if isinstance(entry, CallFinished):
                    key, call = (run_id, entry.call.id), entry.call
                    assert self.finished.setdefault(key, call) == call
                    assert call.status in ("ok", "unknown") or not self.ledger[key]

    def teardown(self):
        self.runner.close()


TestJournals = Journals.TestCase
TestJournals.settings = settings(max_examples=120, stateful_step_count=12)
