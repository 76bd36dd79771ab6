"""One call made by hand or by an MCP client: the same pipeline, with no model."""

import asyncio

from handspan.core.calls import run_calls
from handspan.core.decisions import Decision, record_decisions
from handspan.core.loop import Run
from handspan.runtime.secrets import RUN_SECRETS, secrets_in
from handspan.types.calls import ToolCall
from handspan.types.entries import Replied
from handspan.types.messages import AssistantMessage, Call, Marks
from handspan.types.model import Reply, Usage


async def call_once(run: Run, call: Call, approve: bool, by: str | None) -> ToolCall:
    """`run` has a store of its own, which is thrown away."""
    return await asyncio.create_task(_call(run, call, approve, by))  # a task, for its own context variables


async def _call(run: Run, call: Call, approve: bool, by: str | None) -> ToolCall:
    RUN_SECRETS.set(secrets_in(run.ctx.deps))
    run.journal = await run.setup.store.open(run.key, fresh=True)
    run.state.transcript.mark("", Marks(unlocked=(call.name,)))  # no search is needed to reach a tool
    await run.load_tools()
    run.record(Replied(Reply(AssistantMessage("", (call,)), Usage(cost=0.0))))
    await run_calls(run, {})
    while pending := run.state.pending():
        if not approve:
            return ToolCall.of(
                call, f"Denied: nobody can approve the call here. {pending[0].reason}", "denied"
            )
        await record_decisions(run, [Decision(each.id, "approved", by or run.ctx.user) for each in pending])
        await run_calls(run, {})
    return run.state.results[call.id]
