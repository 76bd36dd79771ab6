"""What a replay found."""

import difflib
import json
from dataclasses import dataclass, field
from typing import Any

from handspan.core.result import Result
from handspan.tools.values import to_text
from handspan.types.calls import Span, ToolCall
from handspan.types.entries import Decided

MAX_DIFF_LINES = 40
_MAX_COMPARED_LINES = 2000  # difflib can be quadratic


@dataclass(frozen=True)
class ReplayedCall:
    """A recorded call. `today` is what it gives now, if it was tried; `note` says how it was treated."""

    run_id: str
    recorded: ToolCall
    note: str
    today: ToolCall | None = None
    decision: Decided | None = None
    spans: tuple[Span, ...] = ()

    @property
    def differs(self) -> bool:
        before, now = self.recorded, self.today
        return bool(
            now and (before.status, before.result, before.media) != (now.status, now.result, now.media)
        )

    def diff(self) -> str:
        assert self.today is not None
        before, now = _lines(self.recorded), _lines(self.today)
        same = next((n for n, pair in enumerate(zip(before, now, strict=False)) if pair[0] != pair[1]), None)
        start = max((min(len(before), len(now)) if same is None else same) - 2, 0)
        part = slice(start, start + _MAX_COMPARED_LINES)
        found = difflib.unified_diff(before[part], now[part], "recorded", "today", lineterm="", n=2)
        lines = ["…" if line.startswith("@@") else line for line in found]
        shown = lines[:2] + lines[3:MAX_DIFF_LINES] + ["… and more"] * (len(lines) > MAX_DIFF_LINES)
        call = self.recorded
        if self.today.arguments != call.arguments:  # middleware or the debugger changed them
            shown.append(f"Today it ran with other arguments: {to_text(self.today.arguments):.200}")
        return "\n".join([f"{call.name} {to_text(call.arguments):.200} (id {call.id})", *shown])


def _lines(call: ToolCall) -> list[str]:
    text = call.result
    if type(text) is not str:
        text = json.dumps(text, indent=1, ensure_ascii=False, sort_keys=True)
    elif "\n" not in text:
        text = json.dumps(text, ensure_ascii=False)  # so that "1" does not look like 1
    files = [f"{media!r}, ending in {media.data[-16:]}" for media in call.media]
    pieces = [line[at : at + 200] for line in text.split("\n") for at in range(0, len(line) or 1, 200)]
    return [f"status: {call.status}", *pieces, *files]


@dataclass
class Replay:
    """`result` is the run as it was recorded. `calls` has the calls of its sub-agents too."""

    result: Result[Any] = field(init=False)
    calls: list[ReplayedCall] = field(default_factory=list)

    @property
    def differences(self) -> list[ReplayedCall]:
        return [call for call in self.calls if call.differs]

    def check(self) -> None:
        """Raise an `AssertionError` that shows the differences, if there are any."""
        __tracebackhide__ = True
        if found := self.differences:
            heading = f"{len(found)} of {len(self.calls)} calls differ from the recording."
            raise AssertionError("\n\n".join([heading, *(call.diff() for call in found)]))
