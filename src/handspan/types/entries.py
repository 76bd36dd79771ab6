"""The entries of a run's journal. Their JSON is the stored format: change it only with a migration."""

import time
from typing import Literal

import msgspec

from handspan.types.calls import PendingCall, Span, ToolCall
from handspan.types.messages import Compaction, Data, Message, UserMessage
from handspan.types.model import Reply, Usage

Status = Literal["completed", "limited", "paused", "failed", "cancelled"]
Verdict = Literal["approved", "denied", "settled"]


class _Entry(Data, frozen=True, kw_only=True, tag_field="kind"):
    at: float = msgspec.field(default_factory=time.time)


class Started(_Entry, frozen=True, tag="started"):
    """The user spoke."""

    prompt: UserMessage
    agent: str = ""
    instructions: str = ""
    history: tuple[Message, ...] = ()
    notes: dict[str, str] = {}  # what middleware wants back after a pause, such as a trace id


class Replied(_Entry, frozen=True, tag="replied"):
    """The model took a turn. `closing` marks the turn with tools off, after the step limit."""

    reply: Reply
    seconds: float = 0.0
    closing: bool = False


class Corrected(_Entry, frozen=True, tag="corrected"):
    """The answer did not fit the output type, and the model was told."""

    message: UserMessage


class Compacted(_Entry, frozen=True, tag="compacted"):
    """The model's view of the conversation was shortened."""

    message: Compaction


class Spent(_Entry, frozen=True, tag="spent"):
    """Tokens went on something other than a turn: a summary or a sub-agent."""

    model: str
    usage: Usage


class Asked(_Entry, frozen=True, tag="asked"):
    """A call waits for approval. A sub-agent's call may wait for several."""

    call_id: str
    pending: tuple[PendingCall, ...]


class Decided(_Entry, frozen=True, tag="decided"):
    call_id: str
    verdict: Verdict
    by: str | None
    reason: str = ""


class CallStarted(_Entry, frozen=True, tag="call_started"):
    """A write is about to run, and is never started again. Or a sub-agent is, as the run `inner_run`."""

    call_id: str
    inner_run: str | None = None


class CallFinished(_Entry, frozen=True, tag="call_finished"):
    """A call got its result. A second one for the same call settles an unknown outcome."""

    call: ToolCall
    whole: str | None = None  # the text of a result that was capped
    spans: tuple[Span, ...] = ()


class Ended(_Entry, frozen=True, tag="ended"):
    """The run stopped. Entries may follow, when it is resumed."""

    status: Status
    error: str | None = None


Entry = (
    Started | Replied | Corrected | Compacted | Spent | Asked | Decided | CallStarted | CallFinished | Ended
)
