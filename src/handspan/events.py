"""What a streamed run reports as it goes."""

from typing import TYPE_CHECKING, Any

import msgspec

from handspan.types.calls import PendingCall, ToolCall
from handspan.types.messages import Call

if TYPE_CHECKING:
    from handspan.core.result import Result

__all__ = ["ApprovalNeeded", "Event", "RunFinished", "TextDelta", "TextReset", "ToolFinished", "ToolStarted"]


class Event(msgspec.Struct, frozen=True, tag_field="type"):
    def to_json(self) -> str:
        """Return one line of JSON, whose `type` names the event."""
        return msgspec.json.encode(self, enc_hook=lambda result: result.to_dict()).decode()


class TextDelta(Event, frozen=True, gc=False, tag="text_delta"):
    text: str


class TextReset(Event, frozen=True, tag="text_reset"):
    """Drop the text of this model turn: the request is being tried again."""


class _CallEvent(Event, frozen=True):
    call: Any

    def __getattr__(self, name: str) -> Any:
        # `event.name` reads as well as `event.call.name`.
        return getattr(self.call, name)


class ToolStarted(_CallEvent, frozen=True, tag="tool_started"):
    """A call passed every check and is running."""

    call: Call


class ToolFinished(_CallEvent, frozen=True, tag="tool_finished"):
    """A call has its result. One that was invalid or denied finishes without having started."""

    call: ToolCall


class ApprovalNeeded(_CallEvent, frozen=True, tag="approval_needed"):
    """Sent once the run is stored as paused, so it can be resumed at once."""

    call: PendingCall
    run_id: str


class RunFinished(Event, frozen=True, tag="run_finished"):
    """The last event of every run, whatever its status."""

    result: "Result[Any]"
