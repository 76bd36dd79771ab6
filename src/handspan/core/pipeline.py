"""The one way that a call goes, whatever its source.

validate → authorize → approve → record the start → execute → encode → redact → cap

A call that pauses starts again from the top when it is approved, so it is authorised again.
"""

import contextlib
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from handspan.core.execution import cache_key, execute, failure, verdict
from handspan.core.paging import MAX_KEPT_CHARS, page
from handspan.core.setup import wrap
from handspan.core.state import UNKNOWN
from handspan.events import ToolStarted
from handspan.runtime.secrets import redact
from handspan.tools.base import Tool
from handspan.tools.values import split_media, to_text
from handspan.types.calls import PendingCall, ToolCall
from handspan.types.context import SPANS, Context, Spans
from handspan.types.entries import Asked, CallFinished, CallStarted
from handspan.types.errors import StoreError
from handspan.types.messages import Call, Marks, too_deep
from handspan.types.middleware import OBSERVERS, CallPaused

if TYPE_CHECKING:
    from handspan.core.loop import Run

_NO_MARKS = Marks()


class Passage:
    """One call on its way through.

    A write is checked but does not run while an earlier one waits for approval (`held`), or after one that
    could not be stopped (`behind`).
    """

    def __init__(self, run: "Run", call: Call, held: bool = False, behind: str | None = None) -> None:
        self.run = run
        self.call = call
        self.held = held
        self.behind = behind
        self.ctx = run.context_for(call)
        self.announced = False
        self.executed: ToolCall | None = None
        self.whole: str | None = None

    async def perform(self) -> CallFinished | Asked | None:
        """Return the entry to record, or None for a call that is held."""
        spans = Spans()
        spans.deps = self.ctx.deps
        token = SPANS.set(spans)
        try:
            done = await wrap(OBSERVERS, "tool", self.ctx, self._sealed)(self.call)
        except CallPaused as paused:
            return Asked(self.call.id, paused.args) if paused.args else None
        finally:
            SPANS.reset(token)
        return CallFinished(done, self.whole, tuple(spans))

    async def _sealed(self, call: Call) -> ToolCall:
        done = await wrap(self.run.setup.middleware, "tool", self.ctx, self._checked)(call)
        if self.executed and self.executed.marks and not done.marks:  # middleware cannot lose a mark
            done = replace(done, marks=self.executed.marks)
        done, self.whole = seal(marked(self.run, done), self.run.setup.limits.result_chars)
        return done

    async def _checked(self, call: Call) -> ToolCall:
        ctx, tools = self.ctx, self.run.toolset.by_name
        tool = tools.get(call.name)
        if tool is None:
            known = ", ".join(tools) or "none"
            return ToolCall.of(
                call, f"There is no tool {call.name[:100]!r}. The tools are: {known}.", "invalid"
            )
        if call.problem:
            return ToolCall.of(call, f"The call did not run. {call.problem}", "invalid")
        try:
            ctx.arguments = tool.validate(call.arguments)
        except Exception as error:
            return failure(call, error)
        if tool.authorize is not None and await verdict(ctx, tool.authorize) is not True:
            return ToolCall.of(call, "Denied: this user is not allowed to make this call.", "denied")
        approved = await self._approve(tool, call)
        if self.held:
            raise CallPaused
        if self.behind and not approved:
            text = f"The call did not run, as {self.behind} may still be running."
            return ToolCall.of(call, text, "error")
        done = await self._cached(tool, call) if tool.cache else await self._limited(tool, call)
        if approved and approved.after_unknown:
            self.executed = done = replace(done, marks=replace(done.marks or _NO_MARKS, cleared=(tool.name,)))
        return done

    async def _approve(self, tool: Tool, call: Call) -> PendingCall | None:
        """Pause unless the call may go on. Return the request that was approved, if there was one."""
        state = self.run.state
        if call.id in state.running:
            return None  # a sub-agent that is going on
        asked = state.asked.get(call.id)
        if (
            asked
            and call.id in state.decided
            and (asked[0].name, asked[0].arguments) == (call.name, call.arguments)
        ):
            return asked[0]
        transcript = state.transcript
        after_unknown = bool(transcript.unknown) and tool.name in transcript.in_doubt()
        reasons = []
        if await _asks_for_approval(tool, self.ctx):
            reasons.append(f"{tool.name} needs approval.")
        if after_unknown:
            reasons.append(
                f"An earlier call of {tool.name} has an unknown outcome, so this one may repeat it."
            )
        if state.read_untrusted and tool.effect != "read" and not tool.delegates:
            reasons.append(
                f"The conversation holds untrusted text from {', '.join(state.read_untrusted)}. "
                f'If {tool.name} only looks things up, declare it with effect="read".'
            )
        if reasons:
            needs_approver = tool.approver is not None
            raise CallPaused(
                PendingCall(
                    call.id, call.name, call.arguments, " ".join(reasons), needs_approver, after_unknown
                )
            )
        return None

    async def _cached(self, tool: Tool, call: Call) -> ToolCall:
        key = await cache_key(tool, self.ctx, call)
        with contextlib.suppress(KeyError):
            kept: ToolCall = tool.results.get(key)
            self.executed = replace(kept, id=call.id, seconds=0.0)
            self._announce(call)
            return self.executed
        done = await self._limited(tool, call)
        if key is not None and done.status == "ok" and done.traceback is None:
            tool.results.put(key, done)
        return done

    async def _limited(self, tool: Tool, call: Call) -> ToolCall:
        going_on = call.id in self.run.state.running
        if tool.rate_limit and not going_on and (wait := tool.rate_limit.take(self.ctx.user)):
            return ToolCall.of(call, f"The rate limit is reached. Try again in {wait + 0.5:.0f} s.", "error")
        if tool.gate is None:
            return await self._recorded(tool, call)
        async with tool.gate:
            return await self._recorded(tool, call)

    async def _recorded(self, tool: Tool, call: Call) -> ToolCall:
        run = self.run
        if (
            tool.effect == "write" and not tool.delegates and call.id in run.state.running
        ):  # middleware asked twice
            return self.executed or ToolCall.of(call, UNKNOWN, "unknown")
        if (tool.effect == "write" or tool.delegates) and call.id not in run.state.running:
            run.record(CallStarted(call.id, self.ctx.inner_run_id if tool.delegates else None))
            try:
                await run.journal.flush()
            except StoreError:
                run.finish(
                    ToolCall.of(call, "The call did not run, as its start could not be stored.", "error")
                )
                raise
        self._announce(call)
        began = time.perf_counter()
        done = await execute(tool, self.ctx, call)
        self.executed = replace(done, seconds=time.perf_counter() - began)
        return self.executed

    def _announce(self, call: Call) -> None:
        self.announced = True
        if self.run.emit:
            self.run.emit(ToolStarted(call))


async def _asks_for_approval(tool: Tool, ctx: Context[Any]) -> bool:
    if callable(tool.approval):
        return await verdict(ctx, tool.approval) is not False
    return tool.approver is not None if tool.approval is None else tool.approval


def marked(run: "Run", call: ToolCall) -> ToolCall:
    """An untrusted tool's result is untrusted whoever gave it: the tool, a cache, middleware or a person."""
    tool = run.toolset.by_name.get(call.name)
    if not (tool and tool.untrusted) or call.status in ("invalid", "denied"):
        return call
    marks = call.marks or _NO_MARKS
    return replace(call, marks=replace(marks, untrusted=(*marks.untrusted, tool.name)))


def seal(call: ToolCall, limit: int) -> tuple[ToolCall, str | None]:
    """Encode, redact and cap a result. Also return its whole text, if it was capped."""
    value, media = (call.result, ()) if type(call.result) is str else split_media(call.result)
    text = redact(to_text(value))
    whole = None
    result: Any = text
    if len(text) > limit:
        result, whole = page(text, call.id, 0, limit), text[:MAX_KEPT_CHARS]
    elif type(value) is not str:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):  # masking a number breaks the JSON
            data = msgspec.json.decode(text)
            result = text if too_deep(data) else data
    return replace(call, result=result, media=media or call.media), whole
