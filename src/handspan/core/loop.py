"""The one loop. Running, streaming, resuming, stepping, replaying and workers all drive a `Run`."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from handspan.core import prices
from handspan.core.calls import run_calls
from handspan.core.paging import READ_RESULT
from handspan.core.result import Result
from handspan.core.setup import Setup, wrap
from handspan.core.state import State, apply, decide
from handspan.core.transcript import Transcript
from handspan.core.turn import Turn
from handspan.events import Event, TextReset, ToolFinished
from handspan.runtime import threads
from handspan.runtime.extras import require
from handspan.runtime.secrets import redact
from handspan.tools.toolset import Toolset, expand
from handspan.tools.values import well_formed
from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.entries import CallFinished, Corrected, Ended, Entry, Spent, Status
from handspan.types.errors import ConfigError, IncompleteAnswer, InvalidOutput, LimitExceeded
from handspan.types.messages import Call, UserMessage
from handspan.types.middleware import OBSERVERS, ModelNext
from handspan.types.model import Reply
from handspan.types.store import Journal, RunKey

MAX_MISTAKES = 2

_INCOMPLETE = {
    "length": "The model's reply was cut off at its output limit. Raise max_tokens in the settings.",
    "filtered": "The provider's content filter stopped the reply.",
    "refused": "The model refused to answer.",
    "again": "The model kept sending turns that its provider could not finish. Try again, or another model.",
}
_NO_TOOLS = Toolset(())


class Run:
    journal: Journal  # once it is open
    variables: contextvars.Context  # as they are inside the run's middleware, when it streams
    instructions: str | None = None

    def __init__(
        self,
        setup: Setup,
        key: RunKey,
        deps: Any,
        emit: Callable[[Event], None] | None = None,
        parent: "Run | None" = None,
    ) -> None:
        self.setup = setup
        self.key = key
        self.emit = emit
        self.parent = parent
        self.ctx = Context(deps, key.user, key.run_id, key.conversation, run=self)
        self.state = State(Transcript())
        self.toolset = setup.toolset or _NO_TOOLS
        self.memo: dict[Any, Any] = {}
        self.lasting_memo: dict[Any, Any] = {}  # may come from the conversation's earlier turns
        self.notes: dict[str, str] = {}  # middleware's, stored with the prompt and read back on a resume
        self.lingering: list[asyncio.Task[Any]] = []  # writes that outlast a cancel

    async def advance(self) -> Result[Any]:
        """Go on from wherever the journal stands, until there is an answer or a pause."""
        state = self.state
        while True:
            step = decide(state, self.setup.limits.steps)
            if step == "answer":
                if result := self._answer():
                    return result
                continue
            await self.load_tools()
            if step == "call":  # left open by a pause or a crash
                await run_calls(self, {})
            else:
                await self._take_turn(closing=step == "close")
            if state.turn:
                return self.end("paused")

    async def _take_turn(self, closing: bool) -> None:
        state = self.state
        await self.load_instructions()
        self.check_budget()
        await self.journal.flush()
        turn = Turn(self, closing)
        try:
            await turn.take()
            assert state.last is not None
            stop = state.last.reply.stop
            if stop != "end" and (state.mistakes > MAX_MISTAKES or not (stop == "again" or state.turn)):
                raise IncompleteAnswer(f"{_INCOMPLETE[stop]} {state.last.reply.message.content:.200}".strip())
            self.check_budget(after_reply=True)
            if state.turn:
                await self.journal.flush()
                await run_calls(self, turn.early)
        finally:
            if turn.early or turn.dropped:
                await turn.clean_up()

    def _answer(self) -> Result[Any] | None:
        state = self.state
        assert state.last is not None
        try:
            value = self.output()
        except ValueError as problems:
            if state.mistakes >= MAX_MISTAKES:
                raise InvalidOutput(
                    f"The answer did not fit the output type in 3 tries: {problems}"
                ) from None
            text = f"Your answer was not valid: {problems}. Answer again, with only the corrected JSON."
            self.record(Corrected(UserMessage(redact(text))))
            if self.emit:
                self.emit(TextReset())
            return None
        return self.end("limited" if state.last.closing else "completed", value)

    def output(self) -> Any:
        answer, output = self.state.answer, self.setup.output
        return output.parse(answer) if output and answer is not None else answer

    def end(self, status: Status, output: Any = None, error: str | None = None) -> Result[Any]:
        if self.state.ended is None or self.state.ended.status != status:
            self.record(Ended(status, error))
        return Result(self.key.run_id, status, self.state, output, error)

    def record(self, entry: Entry) -> None:
        apply(self.state, entry)
        self.journal.entries.append(entry)
        if self.emit and isinstance(entry, CallFinished):
            self.emit(ToolFinished(entry.call))

    def finish(self, call: ToolCall) -> None:
        self.record(CallFinished(call))

    def context_for(self, call: Call) -> Context[Any]:
        ctx = self.ctx
        return Context(ctx.deps, ctx.user, ctx.run_id, ctx.conversation, call.id, call.arguments, self)

    @property
    def ask(self) -> ModelNext:
        ask: ModelNext = wrap(
            (*OBSERVERS, *self.setup.middleware), "model", self.ctx, self.setup.model.respond
        )
        return ask

    async def load_instructions(self) -> str:
        if self.instructions is None:
            given = self.setup.instructions
            text = given if isinstance(given, str) else await threads.call(given, self.ctx)
            if not isinstance(text, str):
                raise ConfigError(f"The instructions function must return text, not {type(text).__name__}.")
            self.instructions = text and redact(well_formed(text))
        return self.instructions

    async def load_tools(self) -> None:
        if self.setup.toolset is None:
            tools = await expand(self.setup.tools, self.ctx)
            if tools != [tool for tool in self.toolset.by_name.values() if tool is not READ_RESULT]:
                self.toolset = Toolset(tools)
        self.refresh_builtins()

    def refresh_builtins(self) -> None:
        if self.state.transcript.pageable and READ_RESULT.name not in self.toolset.by_name:
            self.toolset = Toolset([*self.toolset.by_name.values(), READ_RESULT])

    def spend(self, reply: Reply) -> None:
        """Count tokens that went on something other than this run's own turn, here and in its callers."""
        self.record(Spent(reply.model, reply.usage))
        if self.parent:
            self.parent.spend(reply)

    def check_budget(self, after_reply: bool = False) -> None:
        """No request starts once a budget is used up, and nothing goes on once it is exceeded."""
        limits, spending = self.setup.limits, self.state.spending
        budgets = []
        if limits.tokens:
            budgets.append((spending.tokens, limits.tokens, "tokens"))
        if limits.cost:
            budgets.append((self._cost(), limits.cost, "cost"))  # type: ignore[arg-type]
        for used, allowed, name in budgets:
            if used > allowed or (used == allowed and not after_reply):
                raise LimitExceeded(
                    f"The run used {used:g} of its limit of {allowed:g} {name}. Raise Limits({name}=)."
                )
        if self.parent:
            self.parent.check_budget(after_reply)

    def _cost(self) -> float:
        unpriced = [
            each.name for each in self.setup.model.candidates if not (each.free or prices.listing(each.name))
        ]
        cost = self.state.spending.total().cost
        if unpriced or cost is None:
            require("genai_prices", "prices")
            model = unpriced[0] if unpriced else "a model that this run used"
            raise LimitExceeded(
                f"No price is known for {model}, so the cost limit cannot hold. Limit tokens instead."
            )
        return cost
