"""Turns events, results, journals and errors into what a client may see of them."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET

from handspan import events
from handspan.agent import Agent
from handspan.core.output import output_for
from handspan.core.result import Result
from handspan.core.state import State, apply, fold
from handspan.server import wire
from handspan.server.http import Refusal
from handspan.tools.values import as_data
from handspan.types import errors
from handspan.types.calls import ToolCall
from handspan.types.entries import CallFinished, CallStarted, Corrected, Ended, Entry, Replied
from handspan.types.messages import Call
from handspan.types.store import StoredRun

# An error's own text can quote a provider, a database or a guard, so the client gets these words instead.
_ERRORS: dict[type[Exception], tuple[int, str, str]] = {
    errors.RunNotFound: (404, "not_found", "There is no such run."),
    errors.ConversationBusy: (
        409,
        "busy",
        "The conversation has a run in progress, or waits for an approver.",
    ),
    errors.DecisionRefused: (403, "decision_refused", "You may not make this decision."),
    errors.Blocked: (422, "blocked", "A guard stopped the run."),
    errors.LimitExceeded: (422, "limit_exceeded", "The run reached its limit of tokens, cost or time."),
    errors.IncompleteAnswer: (502, "incomplete_answer", "The answer was cut off, filtered or refused."),
    errors.InvalidOutput: (502, "invalid_output", "The model's answer did not have the required form."),
    errors.ModelError: (502, "model_error", "The model gave no usable reply. The server's log says why."),
    errors.StoreError: (503, "store_error", "The store is not available. The server's log says why."),
    Exception: (500, "run_failed", "The run failed. The server's log says why."),
}
STATUS_OF = {code: status for status, code, _ in _ERRORS.values()}


class Disclosure:
    def __init__(self, agent: Agent[Any], results: bool, errors: bool) -> None:
        self._output = None if agent.output is str else output_for(agent.output)
        self._results = results
        self._errors = errors

    def refusal(self, error: Exception, at_prompt: bool = False) -> Refusal:
        """A prompt's guard may give its reason. A later one could quote the very text that it withheld."""
        status, code, message = next(row for kind, row in _ERRORS.items() if isinstance(error, kind))
        if isinstance(error, errors.Blocked):
            reason = str(error.args[0]) if at_prompt or self._errors else message
            return Refusal(status, code, reason, guard=error.guard or UNSET)
        return Refusal(status, code, str(error) if self._errors else message)

    def event(self, event: events.Event) -> wire.Event | None:
        match event:
            case events.TextDelta():
                return wire.TextDelta(event.text)
            case events.TextReset():
                return wire.TextReset()
            case events.ToolStarted():
                return _started(event.call)
            case events.ToolFinished():
                return wire.ToolFinished(self._call(event.call))
            case events.ApprovalNeeded():
                return wire.ApprovalNeeded(event.call, event.run_id)
        return None

    def result(
        self, result: Result[Any], conversation: str | None, error: Exception | None = None
    ) -> wire.Run:
        output = None if result.status == "paused" else result.output
        return wire.Run(
            result.run_id,
            conversation,
            result.status,
            as_data(output),
            self.refusal(error).problem if error else None,
            result.usage,
            [self._call(call) for call in result.tool_calls],
            result.pending,
        )

    def stored(self, stored: StoredRun) -> wire.Run:
        info, state = stored.info, fold(stored.entries)
        return wire.Run(
            info.run_id,
            info.conversation,
            info.status,
            self._answer(state.answer) if info.status in ("completed", "limited") else None,
            self.refusal(Exception(info.error)).problem if info.status == "failed" else None,
            info.usage,
            [self._call(state.results[id]) for id in state.transcript.calls if id in state.results],
            list(info.pending) if info.status == "paused" else [],
        )

    def replay(self, stored: StoredRun) -> list[wire.Event | None]:
        """The events that a journal stands for. As the journal grows, each keeps its position."""
        info, state = stored.info, fold(())
        replayed: list[wire.Event | None] = [wire.RunStarted(info.run_id, info.conversation)]
        for entry in stored.entries:
            replayed += self._events_of(entry, state, info.run_id)
            apply(state, entry)
        if state.ended:
            replayed[-1] = wire.RunFinished(self.stored(stored))
        return replayed

    def _events_of(self, entry: Entry, before: State, run_id: str) -> Iterator[wire.Event | None]:
        match entry:
            case Replied(reply=reply) if reply.message.content and (
                reply.stop == "end" or reply.message.calls
            ):
                yield wire.TextDelta(reply.message.content)
            case Corrected():
                yield wire.TextReset()
            case CallStarted():
                yield _started(before.transcript.calls[entry.call_id])
            case CallFinished(call=call):
                if call.id not in before.running and call.status in ("ok", "error"):
                    yield _started(call)  # only a write's start is stored
                yield wire.ToolFinished(self._call(call))
            case Ended():
                yield from (wire.ApprovalNeeded(call, run_id) for call in before.pending())
                yield None

    def _call(self, call: ToolCall) -> wire.FinishedCall:
        result = call.result if self._results else UNSET
        traceback = call.traceback if self._errors and call.traceback else UNSET
        return wire.FinishedCall(
            call.id, call.name, call.arguments, call.status, call.seconds, result, traceback
        )

    def _answer(self, text: str | None) -> Any:
        try:
            return as_data(self._output.parse(text)) if self._output and text is not None else text
        except ValueError:  # the agent's output type has changed since
            return text


def _started(call: Call | ToolCall) -> wire.ToolStarted:
    return wire.ToolStarted(wire.Call(call.id, call.name, call.arguments))
