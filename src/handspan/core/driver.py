"""Holds a run's journal around the loop, and leaves it valid however the run ends."""

import asyncio
import contextvars
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from handspan.core.closing import close_calls
from handspan.core.decisions import Decision, record_decisions
from handspan.core.execution import report
from handspan.core.inputs import redacted
from handspan.core.loop import Run
from handspan.core.result import Result
from handspan.core.setup import wrap
from handspan.core.state import State, apply, refold
from handspan.events import ApprovalNeeded, RunFinished
from handspan.runtime.background import start_lasting
from handspan.runtime.deadline import Deadline, Expired
from handspan.runtime.secrets import RUN_SECRETS, redact, secrets_in
from handspan.tools.values import well_formed
from handspan.types.entries import Ended, Entry, Started, Status
from handspan.types.errors import (
    ConfigError,
    ConversationBusy,
    LimitExceeded,
    RunError,
    RunNotFound,
    StoreError,
)
from handspan.types.messages import Message, UserMessage
from handspan.types.middleware import OBSERVERS


class Driver:
    """Starts a run with a `prompt`, or without one goes on with a stored run."""

    def __init__(
        self,
        run: Run,
        prompt: UserMessage | None = None,
        history: tuple[Message, ...] = (),
        decisions: Sequence[Decision] = (),
        fresh: bool = False,
    ) -> None:
        self.run = run
        self.prompt = prompt
        self.history = history
        self.decisions = decisions
        self.fresh = fresh
        self._holding = False
        self._under_way = False  # before this, a failure leaves the stored run as it was
        self.on_accept: Callable[[], None] | None = None
        self._was_paused = False
        self._previous: State | None = None

    async def drive(self) -> Result[Any]:
        run = self.run
        secrets = secrets_in(run.ctx.deps)
        token = RUN_SECRETS.set(secrets) if secrets else None
        if secrets and self.prompt:
            self.prompt, self.history = redacted(self.prompt), tuple(map(redacted, self.history))
        try:
            await self._open()
            layers = (*OBSERVERS, *run.setup.middleware)
            result: Result[Any] = await wrap(layers, "run", run.ctx, self._proceed)(
                None if run.state.started else self.prompt
            )
            self._holding = False
            await run.journal.close()
        except Exception as cause:
            error = _as_run_error(cause)
            error.result = await self._abort("failed", str(error))
            if error is cause:
                raise
            trace = "".join(traceback.format_exception(cause))
            raise error from (cause if redact(trace) == trace else None)
        except GeneratorExit:  # the event loop is gone, as in a crash
            raise
        except BaseException:
            await self._abort("cancelled")
            raise
        finally:
            if token:
                RUN_SECRETS.reset(token)
        if run.emit:
            for pending in result.pending:
                run.emit(ApprovalNeeded(pending, result.run_id))
            run.emit(RunFinished(result))
        # With no cycle left, the run and its deps are freed now, and not at the collector's next search.
        del run.ctx
        run.emit = self.on_accept = None
        return result

    async def decide(self) -> None:
        """Record the decisions without going on."""
        try:
            await self._open()
            await record_decisions(self.run, self.decisions)
        finally:
            if self._holding:
                await self.run.journal.close()

    def cancelled(self) -> Result[Any]:
        return Result(self.run.key.run_id, "cancelled", self.run.state, None)

    async def _open(self) -> None:
        run = self.run
        journal = run.journal = await run.setup.store.open(run.key, fresh=self.fresh)
        self._holding = True
        if journal.key.parent != run.key.parent or not (journal.entries or self.prompt):
            raise RunNotFound(
                f"There is no run {run.key.run_id!r} for this user. Check the id, the user and the store."
            )
        run.ctx.conversation = journal.key.conversation
        if journal.memo is not None:
            run.lasting_memo = journal.memo
        if journal.entries:
            run.state = refold([*journal.earlier, *journal.entries], run.lasting_memo)
            assert run.state.started is not None
            if (agent := run.state.started.agent) != run.setup.name:
                raise RunNotFound(
                    f"That run belongs to the agent {agent!r}, not {run.setup.name!r}. Use that agent."
                )
            run.notes = dict(run.state.started.notes)
            self._was_paused = bool(run.state.pending())
        elif journal.earlier:
            self._previous = refold(journal.earlier, run.lasting_memo)

    async def _proceed(self, prompt: UserMessage | None) -> Result[Any]:
        run, seconds = self.run, self.run.setup.limits.seconds
        if run.emit:
            run.variables = contextvars.copy_context()
        if prompt and not run.state.started:
            await self._start(prompt)
        if self.decisions:
            ended = run.state.ended
            await record_decisions(run, self.decisions)
            if ended and not run.journal.latest:
                run.end(ended.status, error=ended.error)
        if not run.journal.latest:
            return self._as_stored()
        self._under_way = True
        if self.on_accept:
            await run.journal.flush()  # whoever is told must find the run in the store
            self.on_accept()
        if seconds is None:
            return await run.advance()
        deadline = Deadline(seconds)
        try:
            with deadline:
                return await run.advance()
        except Expired:
            raise LimitExceeded(
                f"The run reached its limit of {seconds:g} seconds. Raise Limits(seconds=)."
            ) from None

    async def _start(self, prompt: UserMessage) -> None:
        run = self.run
        instructions = await run.load_instructions()
        if self._previous:
            await self._close_previous(self._previous)
            run.state = State(self._previous.transcript)
        run.record(Started(prompt, run.setup.name, instructions, self.history, run.notes))

    async def _close_previous(self, previous: State) -> None:
        """A new message closes what the conversation's last run left open, by a pause or a crash."""
        if previous.ended and not previous.turn:
            return
        # Only a paused run is in an inbox; nobody would ever decide for one that died.
        if previous.ended and any(pending.needs_approver for pending in previous.pending()):
            raise ConversationBusy(
                "A call in this conversation waits for an approver. Wait for the decision, or deny the call."
            )
        run = self.run
        closed = await close_calls(run.setup.store, run.key.user, previous, "the user sent a new message")
        closing: list[Entry] = [*closed, Ended("cancelled")]
        await run.journal.amend(closing)
        for entry in closing:
            apply(previous, entry)

    def _as_stored(self) -> Result[Any]:
        """A run that later turns have built on cannot go on."""
        ended = self.run.state.ended or Ended("cancelled")
        if ended.status == "failed":
            raise RunError(ended.error)
        output = None if ended.status == "cancelled" else self.run.output()
        return Result(self.run.key.run_id, ended.status, self.run.state, output)

    async def _abort(self, status: Status, error: str | None = None) -> Result[Any]:
        run, state = self.run, self.run.state
        if self._holding:
            self._holding = False
            writing = any(not task.done() for task in run.lingering)
            closing = start_lasting(self._wind_up(status, error))
            if run.parent:
                run.parent.lingering.append(closing)
            if not writing:
                await asyncio.wait([closing], timeout=0.25 if status == "cancelled" else None)
        cut_off = state.last and state.last.reply.stop != "end" and state.last.reply.message.content
        result: Result[Any] = Result(run.key.run_id, status, state, cut_off or None, error)
        if run.emit:
            run.emit(RunFinished(result))
        return result

    async def _wind_up(self, status: Status, error: str | None) -> None:
        run = self.run
        if run.lingering:
            await asyncio.wait(run.lingering)
        if self._under_way and self._was_paused and run.state.pending():
            run.end("paused")  # requests for approval outlive a resume that went wrong
        elif self._under_way:
            why = "the run failed" if status == "failed" else "the run was cancelled"
            for entry in await close_calls(run.setup.store, run.key.user, run.state, why):
                run.record(entry)
            run.record(Ended(status, error))
        try:
            await run.journal.close()
        except StoreError as failure:
            if error is None:
                report("The end of a cancelled run could not be stored", failure)


def _as_run_error(cause: Exception) -> RunError:
    if isinstance(cause, RunError):
        cause.args = tuple(
            redact(well_formed(each)) if isinstance(each, str) else each for each in cause.args
        )
        return cause
    text = (
        str(cause)
        if isinstance(cause, ConfigError)
        else f"The run failed with {type(cause).__name__}: {cause}"
    )
    return RunError(redact(well_formed(text)))
