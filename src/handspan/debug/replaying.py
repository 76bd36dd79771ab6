"""Plays a recording through the loop: a model that says what was said, and middleware that gives the results.

A replayed run is handed only today's `read` tools, so that nothing in it can reach a write.
"""

import contextlib
import sys
from collections import deque
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from handspan.agent import Agent
from handspan.core.driver import Driver
from handspan.core.execution import failure
from handspan.core.loop import Run
from handspan.core.paging import MAX_KEPT_CHARS
from handspan.core.pipeline import seal
from handspan.core.result import Result
from handspan.core.setup import Setup, wrap
from handspan.core.transcript import PAGING_TOOL
from handspan.debug.recording import Recording
from handspan.debug.report import Replay, ReplayedCall
from handspan.stores import MemoryStore
from handspan.subagent import SubAgent
from handspan.sync import wait
from handspan.tools.base import Source, Tool
from handspan.tools.toolset import expand
from handspan.tools.values import to_text
from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.entries import Asked, CallFinished, Compacted, Corrected, Decided, Ended, Replied, Spent
from handspan.types.errors import IncompleteAnswer, RunError
from handspan.types.limits import Limits
from handspan.types.messages import Call, UserMessage
from handspan.types.middleware import OBSERVERS, CallPaused, Middleware, RunNext, ToolNext
from handspan.types.model import Model, Reply, Request, Settings
from handspan.types.store import RunKey

NO_LIMIT = sys.maxsize
# The results of calls that the end of their run closed, which say nothing about the tool.
_CUT_SHORT = ("The call did not finish:", "The call ran, but its result was withheld.")


async def replay(
    recording: Recording,
    agent: Agent[Any] | None = None,
    *,
    deps: Any = None,
    ignore: Collection[str] = (),
    middleware: Sequence[Middleware] = (),
) -> Replay:
    """Play a run with no model. With an `agent`, run its `read` tools again, except those in `ignore`."""
    session = _Session(Replay(), deps, ignore, tuple(middleware))
    fence = _Fence()
    OBSERVERS.append(fence)
    try:
        session.report.result = await session.play(recording, agent._setup if agent else None)
    finally:
        OBSERVERS.remove(fence)
    return session.report


def replay_sync(
    recording: Recording, agent: Agent[Any] | None = None, *, deps: Any = None, ignore: Collection[str] = ()
) -> Replay:
    return wait(replay(recording, agent, deps=deps, ignore=ignore))


@dataclass
class _Session:
    report: Replay
    deps: Any
    ignore: Collection[str]
    middleware: tuple[Middleware, ...]

    async def play(self, recording: Recording, today: Setup | None) -> Result[Any]:
        started, player = recording.started, _Player(self, recording, today)
        seconds = (today.limits if today else Limits()).tool_seconds
        setup = Setup(
            model=player.tape,
            name=started.agent,
            instructions=started.instructions,
            tools=(player.reads,),
            toolset=None,
            output=None,
            settings=Settings(),
            limits=Limits(steps=NO_LIMIT, tool_seconds=seconds, result_chars=NO_LIMIT),
            middleware=(*self.middleware, player),
            store=MemoryStore(),
        )
        key = RunKey(recording.user, recording.run_id, recording.conversation)
        run = player.tape.run = Run(setup, key, self.deps)
        history = (*recording.earlier, *started.history)
        return await Driver(run, started.prompt, history).drive()


class _StartsAgent(BaseException):
    """Passes any `except Exception` in the tool."""


class _Fence(Middleware):
    """A read may run an agent of its own, which would reach a model and that agent's writes."""

    inside_read = ContextVar("handspan_replayed_read", default=False)

    async def run(self, ctx: Context[Any], prompt: UserMessage | None, proceed: RunNext) -> Result[Any]:
        if self.inside_read.get():
            raise _StartsAgent
        return await proceed(prompt)

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        if self.inside_read.get():
            raise _StartsAgent
        return await proceed(call)


class _TapeEnded(RunError):
    """The recorded run stopped before this turn."""


class _Tape(Model):
    name = "replay"
    free = True
    window = NO_LIMIT  # the recording says when the conversation was shortened
    run: Run

    def __init__(self, recording: Recording) -> None:
        kinds = Replied | Corrected | Compacted | Spent
        self.entries = deque(entry for entry in recording.entries if isinstance(entry, kinds))

    def wind(self) -> bool:
        """Apply what happened between two turns, and say whether there is another."""
        while self.entries and not isinstance(self.entries[0], Replied):
            self.run.record(self.entries.popleft())
        return bool(self.entries)

    async def respond(self, request: Request) -> Reply:
        if not self.wind():
            raise _TapeEnded
        entry = self.entries.popleft()
        assert isinstance(entry, Replied)
        return entry.reply


class _Reads(Source):
    def __init__(self, today: Setup | None) -> None:
        self._given = today.tools if today else ()
        self._fresh: dict[Tool, Tool] = {}
        self.all: dict[str, Tool] = {}

    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        self.all = {tool.name: tool for tool in await expand(self._given, ctx)}
        reads = [tool for tool in self.all.values() if tool.effect == "read" and not tool.delegates]
        for tool in reads:
            if tool not in self._fresh:  # a cached result would hide a change
                self._fresh[tool] = tool.configure(cache=False)
        return [self._fresh[tool] for tool in reads]


class _Player(Middleware):
    def __init__(self, session: _Session, recording: Recording, today: Setup | None) -> None:
        self.session, self.recording, self.today = session, recording, today
        self.tape, self.reads = _Tape(recording), _Reads(today)
        self.results: dict[str, CallFinished] = {}
        self.asked: dict[str, Asked] = {}
        self.decided: dict[str, Decided] = {}
        for entry in recording.entries:
            if isinstance(entry, CallFinished):
                self.results.setdefault(entry.call.id, entry)  # the model saw the first
            elif isinstance(entry, Asked):
                self.asked[entry.call_id] = entry
            elif isinstance(entry, Decided):
                self.decided[entry.call_id] = entry

    async def run(self, ctx: Context[Any], prompt: UserMessage | None, proceed: RunNext) -> Result[Any]:
        run, step = ctx.run, proceed(prompt)
        while True:
            with contextlib.suppress(_TapeEnded, IncompleteAnswer):
                if (await step).status == "paused":
                    break
            if not self.tape.wind():
                break
            step = run.advance()  # the answer was sent back for correction, or the run failed and was resumed
        last = self.recording.entries[-1]
        end = (
            last if isinstance(last, Ended) else Ended("failed", "The recording stops before the run's end.")
        )
        return run.end(end.status, run.state.answer, end.error)

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        entry, tool = self.results.get(call.id), self.reads.all.get(call.name)
        ignored = call.name in self.session.ignore
        if inner := self.recording.agents.get(call.id):
            await self.session.play(
                inner, tool._setup() if isinstance(tool, SubAgent) and not ignored else None
            )
        if entry is None:
            raise CallPaused(*self.asked[call.id].pending) if call.id in self.asked else CallPaused
        recorded = entry.call if entry.whole is None else replace(entry.call, result=entry.whole)
        note, today = "", None
        if self.today:
            note, today = ("ignored", None) if ignored else await self._try(ctx, call, entry.call, proceed)
        if today:
            today = seal(today, NO_LIMIT)[0]
            if entry.whole is not None:  # a capped result is kept as text
                today = replace(today, result=to_text(today.result)[:MAX_KEPT_CHARS])
        replayed = ReplayedCall(ctx.run_id, recorded, note, today, self.decided.get(call.id), entry.spans)
        self.session.report.calls.append(replayed)
        ctx.run.memo[ReplayedCall, call.id] = replayed  # for middleware that shows the call
        return entry.call

    async def _try(
        self, ctx: Context[Any], call: Call, recorded: ToolCall, proceed: ToolNext
    ) -> tuple[str, ToolCall | None]:
        assert self.today is not None
        tool = self.reads.all.get(call.name)
        cut_short = type(recorded.result) is str and recorded.result.startswith(_CUT_SHORT)
        if call.problem or cut_short or call.name == PAGING_TOOL:
            return "not run again", None
        if tool is None:
            gone = ToolCall.of(call, f"There is no tool {call.name!r} any more.", "invalid")
            return "no such tool", None if recorded.status == "invalid" else gone
        if call.name in ctx.run.toolset.by_name and call.id not in self.asked:
            token = _Fence.inside_read.set(True)
            try:
                return "run again", await wrap(self.today.middleware, "tool", ctx, proceed)(call)
            except _StartsAgent:
                return "not run: it starts an agent", None
            except CallPaused:
                return "needs approval", ToolCall.of(call, "The call now needs approval.", "denied")
            except RunError as error:  # from a guard
                return "stopped", ToolCall.of(call, str(error), "error")
            finally:
                _Fence.inside_read.reset(token)
        why = "needs approval" if tool.effect == "read" else "may have effects"
        note = "a sub-agent, replayed by itself" if tool.delegates else f"not run: {why}"
        try:
            tool.validate(call.arguments)
        except Exception as error:
            return note, None if recorded.status == "invalid" else failure(call, error)
        return note, None
