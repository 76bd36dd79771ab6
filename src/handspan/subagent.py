"""An agent as another agent's tool. Its run has a journal of its own, so it resumes where it stopped."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from handspan.core.decisions import Decision, Delegate
from handspan.core.driver import Driver
from handspan.core.inputs import user_message
from handspan.core.loop import Run
from handspan.core.setup import Setup
from handspan.types.calls import ToolOutput
from handspan.types.context import Context
from handspan.types.errors import ConversationBusy, RunError, StoreError
from handspan.types.messages import Marks
from handspan.types.middleware import CallPaused
from handspan.types.store import RunKey

MAX_DEPTH = 5


class SubAgent(Delegate):
    effect = "idempotent"  # entering it again goes on from its journal
    schema = {
        "type": "object",
        "properties": {
            "prompt": {
                "type": "string",
                "pattern": r"\S",
                "description": "The whole task. The agent sees nothing else of this conversation.",
            }
        },
        "required": ["prompt"],
        "additionalProperties": False,
    }

    def __init__(self, setup: Callable[[], Setup]) -> None:
        self._setup = setup  # looked up for each call, so that `override` reaches it
        self.name = setup().name
        instructions = setup().instructions
        role = inspect.cleandoc(instructions).partition("\n\n")[0] if isinstance(instructions, str) else ""
        self.description = f"Hand a task to the agent {self.name!r} and get its answer. {role:.500}".strip()

    async def invoke(self, ctx: Context[Any]) -> ToolOutput:
        caller = ctx.run
        if _depth(caller) >= MAX_DEPTH:
            return ToolOutput(f"Agents may call agents only {MAX_DEPTH} levels deep.", Marks(), "error")
        inherited = Marks(caller.state.read_untrusted, caller.state.transcript.in_doubt())
        run = self.inner_run(ctx)
        try:
            result = await Driver(
                run, replace(user_message(ctx.arguments["prompt"]), marks=inherited)
            ).drive()
        except (StoreError, ConversationBusy):
            raise
        except RunError as error:
            done = "".join(
                f" It had called {call.name} ({call.status})." for call in error.result.tool_calls[-20:]
            )
            return ToolOutput(
                f"The agent failed with {type(error).__name__}.{done}", _marks(run, inherited), "error"
            )
        if result.status == "paused":
            raise CallPaused(*(replace(each, id=f"{ctx.call_id}/{each.id}") for each in result.pending))
        return ToolOutput(result.output, _marks(run, inherited))

    async def forward(self, ctx: Context[Any], decisions: Sequence[Decision]) -> None:
        await Driver(self.inner_run(ctx), decisions=decisions).decide()

    def inner_run(self, ctx: Context[Any]) -> Run:
        key = RunKey(ctx.user, f"{ctx.run_id}/{ctx.call_id}", ctx.conversation, parent=ctx.run_id)
        return Run(replace(self._setup(), store=ctx.run.setup.store), key, ctx.deps, parent=ctx.run)


def _depth(run: Run) -> int:
    return 1 + _depth(run.parent) if run.parent else 0


def _marks(run: Run, inherited: Marks) -> Marks:
    transcript = run.state.transcript
    doubted = transcript.in_doubt()
    return Marks(
        untrusted=transcript.untrusted,
        unknown=tuple(name for id, names in transcript.unknown.items() if id for name in names),
        cleared=tuple(name for name in inherited.unknown if name not in doubted),
    )
