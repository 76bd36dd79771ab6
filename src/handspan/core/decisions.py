"""Approving, denying and settling calls: who may, and what is recorded."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from handspan.core.execution import verdict
from handspan.core.pipeline import marked, seal
from handspan.core.state import fold
from handspan.runtime.secrets import redact
from handspan.tools.base import Tool
from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.entries import CallFinished, Decided, Verdict
from handspan.types.errors import ConfigError, DecisionRefused, InvalidArguments
from handspan.types.messages import Call, Marks

if TYPE_CHECKING:
    from handspan.core.loop import Run


class Decision(NamedTuple):
    call_id: str
    verdict: Verdict
    by: str | None
    value: Any = None  # the reason for a denial, or the result that settles the call


class Delegate(Tool, ABC):
    """A tool whose call is a run of its own, in which other calls may wait."""

    delegates = True

    @abstractmethod
    def inner_run(self, ctx: Context[Any]) -> "Run": ...

    @abstractmethod
    async def forward(self, ctx: Context[Any], decisions: Sequence[Decision]) -> None:
        """Record decisions in the inner run."""


def read_decisions(
    by: str | None, approve: Iterable[str], deny: Mapping[str, str] | None, results: Mapping[str, Any] | None
) -> list[Decision]:
    if (
        isinstance(approve, str)
        or not isinstance(deny or {}, Mapping)
        or not isinstance(results or {}, Mapping)
    ):
        raise ConfigError("Write approve=[call id], deny={call id: reason} and results={call id: value}.")
    decisions = [
        *(Decision(id, "approved", by) for id in approve),
        *(Decision(id, "denied", by, reason) for id, reason in (deny or {}).items()),
        *(Decision(id, "settled", by, value) for id, value in (results or {}).items()),
    ]
    if not all(isinstance(decision.call_id, str) for decision in decisions):
        raise ConfigError("Name calls by their ids: approve=[call.id for call in result.pending].")
    decisions = list({(each.call_id, each.verdict): each for each in decisions}.values())
    if len({decision.call_id for decision in decisions}) < len(decisions):
        raise ConfigError("A call has two decisions. Name each in only one of approve, deny and results.")
    return decisions


async def record_decisions(run: "Run", decisions: Sequence[Decision]) -> None:
    """Check them all before recording any, so that one refusal changes nothing."""
    state = run.state
    waiting = {pending.id: pending for pending in state.pending()}
    outer = {pending.id: id for id, group in state.asked.items() for pending in group if pending.id != id}
    fresh = [each for each in decisions if _is_open(run, each, each.call_id in waiting)]
    if not fresh:
        return
    await run.load_tools()
    calls: dict[str, Call] = {}
    inner: dict[str, list[Decision]] = {}
    for decision in fresh:
        id = decision.call_id
        if id in outer:
            inner.setdefault(outer[id], []).append(decision._replace(call_id=id[len(outer[id]) + 1 :]))
            continue
        asked = waiting.get(id)
        calls[id] = Call(id, asked.name, asked.arguments) if asked else state.transcript.calls[id]
        await _check_decider(run, calls[id], decision)
    for id, group in inner.items():
        call = state.transcript.calls[id]
        if not isinstance(tool := run.toolset.by_name.get(call.name), Delegate):
            raise DecisionRefused(f"This agent has no tool {call.name!r}. Resume with the agent that paused.")
        await tool.forward(run.context_for(call), group)
    for decision in fresh:
        _record(run, decision, calls.get(decision.call_id))
    await run.journal.flush()


async def may_approve(run: "Run", call_id: str, by: str | None) -> bool:
    """Whether `by` could approve a waiting call of a stored run. It holds nothing and changes nothing."""
    stored = await run.setup.store.run(run.key.run_id, user=run.key.user)
    state = run.state = fold(stored.entries if stored else ())
    for outer in state.open_calls():
        for pending in state.asked.get(outer.id, ()):
            if pending.id != call_id:
                continue
            state.transcript.mark("", Marks(unlocked=(outer.name,)))  # an earlier turn may have found it
            await run.load_tools()
            if call_id != outer.id and isinstance(tool := run.toolset.by_name.get(outer.name), Delegate):
                return await may_approve(
                    tool.inner_run(run.context_for(outer)), call_id[len(outer.id) + 1 :], by
                )
            with contextlib.suppress(DecisionRefused):
                call = Call(call_id, pending.name, pending.arguments)
                await _check_decider(run, call, Decision(call_id, "approved", by))
                return True
    return False


def _is_open(run: "Run", decision: Decision, is_waiting: bool) -> bool:
    """Making the same decision twice is no error, so that a retried request is safe."""
    state, id = run.state, decision.call_id
    if is_waiting or (decision.verdict == "settled" and id and id in state.transcript.unknown):
        return True
    if (earlier := state.decided.get(id)) is None:
        waiting = ", ".join(pending.id for pending in state.pending()) or "none"
        raise DecisionRefused(f"The call {id!r} does not wait for a decision. The calls that do: {waiting}.")
    if earlier.verdict != decision.verdict:
        raise DecisionRefused(f"The call {id!r} was already {earlier.verdict}.")
    if decision.by not in (earlier.by, run.ctx.user) and not _had_approver(run, id):
        raise DecisionRefused(f"Only the run's owner may decide the call {id!r}.")
    return False


def _had_approver(run: "Run", id: str) -> bool:
    asked = run.state.asked
    groups = [asked[id]] if id in asked else asked.values()  # a sub-agent's call is under its caller's id
    return any(each.id == id and each.needs_approver for group in groups for each in group)


async def _check_decider(run: "Run", call: Call, decision: Decision) -> None:
    is_owner = decision.by == run.ctx.user
    if is_owner and decision.verdict == "denied":
        return
    tool = run.toolset.by_name.get(call.name)
    if tool is None or (tool.approver is None and _had_approver(run, call.id)):
        raise DecisionRefused(
            f"This agent lacks the tool {call.name!r} as it paused. Resume with that agent."
        )
    if tool.approver is None:
        if is_owner:
            return
        raise DecisionRefused(f"Only the run's owner may decide calls of {call.name}, which has no approver.")
    ctx = run.context_for(call)
    try:
        ctx.arguments = tool.validate(call.arguments)
    except InvalidArguments as error:
        raise DecisionRefused(
            f"The call no longer fits {call.name}, so its owner must deny it. {error}"
        ) from None
    if await verdict(ctx, tool.approver, decision.by) is not True:
        raise DecisionRefused(
            f"{decision.by!r} may not decide this call of {call.name}. Name an approver with by= or --by."
        )


def _record(run: "Run", decision: Decision, call: Call | None) -> None:
    reason = redact(str(decision.value or "")) if decision.verdict == "denied" else ""
    run.record(Decided(decision.call_id, decision.verdict, decision.by, reason))
    if call is None or decision.verdict == "approved":
        return
    if decision.verdict == "denied":
        done = ToolCall.of(
            call, f"Denied: the call was not approved, and did not run. {reason}".strip(), "denied"
        )
    else:
        done = ToolCall.of(call, decision.value)
    run.record(CallFinished(*seal(marked(run, done), run.setup.limits.result_chars)))
