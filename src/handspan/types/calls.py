"""What becomes of a call: a result, or a request for approval."""

from typing import Any

import msgspec

from handspan.types.messages import Call, CallStatus, Data, Marks, Media, ToolMessage


class Span(Data, frozen=True):
    """A `@traced` helper that ran inside a tool. `input` and `output` are redacted, capped text."""

    name: str
    started: float
    seconds: float
    input: str = ""
    output: str = ""
    error: str | None = None
    children: tuple["Span", ...] = ()


class ToolCall(Data, frozen=True, omit_defaults=False):
    """A finished call. `result` is what the model was told, as text or JSON data."""

    id: str
    name: str
    arguments: dict[str, Any]
    status: CallStatus
    result: Any
    seconds: float = 0.0
    traceback: str | None = None  # for the developer; the model never sees it
    media: tuple[Media, ...] = ()
    marks: Marks | None = None

    @classmethod
    def of(cls, call: Call, result: Any, status: CallStatus = "ok") -> "ToolCall":
        marks = Marks(unknown=(call.name,)) if status == "unknown" else None
        return cls(call.id, call.name, call.arguments, status, result, marks=marks)

    def message(self) -> ToolMessage:
        text = self.result if type(self.result) is str else msgspec.json.encode(self.result).decode()
        if self.status == "error":  # some providers have no flag for it
            text = f"Error: {text}"
        return ToolMessage(self.id, self.name, text, self.status, self.media, self.marks)


class PendingCall(Data, frozen=True):
    """A call that waits for a decision. Inside a sub-agent, its id is `outer id/inner id`."""

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str
    needs_approver: bool = False
    after_unknown: bool = False


class ToolOutput(Data, frozen=True):
    """A tool's return value together with marks for the conversation."""

    value: Any
    marks: Marks
    status: CallStatus = "ok"
    traceback: str | None = None
