"""A run as the one text that an OpenAI client gets, which can be added to but not taken back."""

from collections.abc import Iterable

from handspan.server import wire
from handspan.tools.values import to_text

STARTING_AGAIN = "\n\n[The reply starts again.]\n\n"


class ChatText:
    """Typed output does not stream, since only the whole value is valid."""

    def __init__(self, streams: bool) -> None:
        self._streams = streams
        self._gap: str | None = None  # what goes before the next words; None until some were sent

    def take(self, events: Iterable[wire.Event | None]) -> str:
        """Return the text that these events add."""
        return "".join(map(self._take_one, events))

    def _take_one(self, event: wire.Event | None) -> str:
        match event:
            case wire.TextDelta(text) if self._streams:
                return self._say(text)
            case wire.RunFinished(run) if run.status == "paused":
                return self._say(answer_of(run))
            case wire.RunFinished(run) if run.status in ("completed", "limited") and not self._streams:
                return self._say(answer_of(run))
            case wire.TextReset() | wire.RunStarted() if self._gap is not None:
                self._gap = STARTING_AGAIN
            case wire.ToolFinished() | wire.ApprovalNeeded() if self._gap == "":
                self._gap = "\n\n"
        return ""

    def _say(self, text: str) -> str:
        gap, self._gap = self._gap or "", ""
        return gap + text


def answer_of(run: wire.Run) -> str:
    if run.status != "paused":
        return to_text(run.output)
    calls = ", ".join(f"{call.name} (call {call.id})" for call in run.pending)
    return f"This waits for approval, and has not been done: {calls}. The run is {run.run_id}."
