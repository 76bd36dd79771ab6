"""An agent as another agent's tool. Its run has a journal of its own, so it resumes where it stopped."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from handspan.core.closing import calls_made, marks_for_caller
from handspan.core.decisions import Decision, Delegate
from handspan.core.driver import Driver
from handspan.core.execution import report
from handspan.core.inputs import user_message
from handspan.core.loop import Run
from handspan.core.setup import Setup
from handspan.tools.values import to_text
from handspan.types.calls import ToolOutput
from handspan.types.context import Context
from handspan.types.errors import BadTool, ConversationBusy, RunError, StoreError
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
        run, prompt = self.inner_run(ctx), user_message(ctx.arguments["prompt"])
        try:
            result = await Driver(run, replace(prompt, marks=inherited)).drive()
        except (StoreError, ConversationBusy):
            raise
        except RunError as error:
            text = f"The agent failed with {type(error).__name__}.{calls_made(run.state)}"
            trace = report(f"The agent {self.name!r} failed", error)
            return ToolOutput(text, marks_for_caller(run.state), "error", trace)
        if result.status == "paused":
            raise CallPaused(*(replace(each, id=f"{ctx.call_id}/{each.id}") for each in result.pending))
        answer = result.output
        if result.status == "limited":
            answer = (
                f"The agent reached its step limit, and may not have finished. It said: {to_text(answer)}"
            )
        return ToolOutput(answer, marks_for_caller(run.state))

    def check(self) -> None:
        super().check()
        if self.timeout or self.retries or self.fallback is not None:
            raise BadTool(
                f"The agent {self.name!r} takes no timeout, retries or fallback as a tool. "
                "Set those on its tools, and its time in Limits(seconds=)."
            )

    async def forward(self, ctx: Context[Any], decisions: Sequence[Decision]) -> None:
        await Driver(self.inner_run(ctx), decisions=decisions).decide()

    def inner_run(self, ctx: Context[Any]) -> Run:
        key = RunKey(ctx.user, ctx.inner_run_id, ctx.conversation, parent=ctx.run_id)
        return Run(replace(self._setup(), store=ctx.run.setup.store), key, ctx.deps, parent=ctx.run)


def _depth(run: Run) -> int:
    return 1 + _depth(run.parent) if run.parent else 0
