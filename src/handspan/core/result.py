"""What a run gives back."""

from functools import cached_property
from typing import Any, Generic

from msgspec.structs import replace
from typing_extensions import TypeVar

from handspan.core.state import State
from handspan.tools.values import as_data
from handspan.types.calls import PendingCall, ToolCall
from handspan.types.entries import Status
from handspan.types.errors import RunPaused
from handspan.types.model import Usage

T = TypeVar("T", covariant=True, default=Any)


class Result(Generic[T]):
    def __init__(
        self, run_id: str, status: Status, state: State, output: Any, error: str | None = None
    ) -> None:
        self.run_id = run_id
        self.status = status
        self.error = error
        self._state = state
        self._output: T = output

    @property
    def output(self) -> T:
        """The answer. A failed or cancelled run has None, or the text that was cut off."""
        if self.status == "paused":
            waiting = ", ".join(f"{call.name} (id {call.id})" for call in self.pending)
            paused = RunPaused(
                f"The run waits for approval of {waiting}. "
                f"Go on with agent.resume({self.run_id!r}, approve=[…]) or deny={{…}}."
            )
            paused.result = self
            raise paused
        return self._output

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation as JSON data, ready for `history=`."""
        state = self._state
        turn = [
            state.results.get(call.id) or state.unfinished(call, "the run stopped") for call in state.turn
        ]
        messages = state.transcript.messages + [call.message() for call in turn]
        plain: list[dict[str, Any]] = as_data(messages)
        return plain

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """This run's calls, in call order. A write that outlasts a cancel is `unknown` here."""
        state, results = self._state, self._state.results
        if self.status != "paused":
            results = results | {
                call.id: state.unfinished(call, "the run stopped")
                for call in state.open_calls()
                if call.id in state.running
            }
        calls = [results[id] for id in state.transcript.calls if id in results]
        return [
            replace(call, arguments=as_data(call.arguments), result=as_data(call.result)) for call in calls
        ]

    @cached_property
    def pending(self) -> list[PendingCall]:
        calls = self._state.pending() if self.status == "paused" else []
        return [replace(call, arguments=as_data(call.arguments)) for call in calls]

    @property
    def usage(self) -> Usage:
        return self._state.spending.total()

    def to_dict(self) -> dict[str, Any]:
        """Every field as JSON data. A paused run's output is None."""
        names = ("status", "run_id", "error", "usage", "tool_calls", "pending", "messages")
        fields: dict[str, Any] = as_data(
            {"output": self._output} | {name: getattr(self, name) for name in names}
        )
        return fields

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, output={self._output!r}, run_id={self.run_id!r})"
