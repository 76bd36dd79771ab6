"""What crosses the wire. Only the fields listed here leave the server, so a new one cannot leak."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from handspan.types.calls import PendingCall
from handspan.types.entries import Status
from handspan.types.messages import CallStatus
from handspan.types.model import Usage

MAX_FILES = 20

# No slash, which would break a path and could name a sub-agent's run.
RunId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@=+-]*$", max_length=200)]
Text = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]*$", max_length=1000)]
Reason = Annotated[str, Meta(max_length=2000)]


class File(Struct, forbid_unknown_fields=True):
    """An image or a PDF."""

    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]
    data: bytes
    name: Annotated[str, Meta(max_length=255)] = ""


class _Drive(Struct, kw_only=True, forbid_unknown_fields=True):
    stream: Annotated[bool, Meta(description="Answer with the run's events.")] = False
    wait: Annotated[bool, Meta(description="If false, answer 202 as soon as the run is under way.")] = True


class Start(_Drive):
    """A prompt. The same `run_id` twice is one run, which makes a retry safe."""

    prompt: str
    conversation: str | None = None
    run_id: RunId | None = None
    files: Annotated[list[File], Meta(max_length=MAX_FILES)] = []


class Resume(_Drive):
    """Decisions by call id. With none, a run that failed or was cut short goes on."""

    approve: list[str] = []
    deny: dict[str, Reason] = {}


class Decision(Struct, forbid_unknown_fields=True):
    """A verdict on one item of the inbox. `user` is the run's owner."""

    user: str | None
    run_id: str
    call_id: str
    approve: bool
    reason: Reason = ""


class Problem(Struct, frozen=True):
    code: str
    message: str
    guard: str | UnsetType = UNSET  # the one that blocked the run


class Failure(Struct):
    error: Problem


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: dict[str, Any]


class FinishedCall(Call, frozen=True):
    """`result` and `traceback` are there only if the application shows them."""

    status: CallStatus
    seconds: float
    result: Any = UNSET
    traceback: str | UnsetType = UNSET


class Run(Struct, frozen=True):
    run_id: str
    conversation: str | None
    status: Status | Literal["running"]
    output: Any = None
    error: Problem | None = None
    usage: Usage = field(default_factory=Usage)
    tool_calls: list[FinishedCall] = []
    pending: list[PendingCall] = []


class RunSummary(Struct):
    run_id: str
    conversation: str | None
    status: Status | Literal["running"]
    prompt: str
    started: float
    updated: float


class RunPage(Struct):
    """Pass `next` as `after` for the next page."""

    runs: list[RunSummary]
    next: str | None


class Turn(Struct):
    prompt: str
    started: float
    run: Run


class Conversation(Struct):
    """Its newest turns, oldest first. Pass `next` as `after` for the turns before them."""

    conversation: str
    turns: list[Turn]
    next: str | None


class ConversationSummary(Struct):
    conversation: str
    runs: int
    updated: float


class ConversationPage(Struct):
    conversations: list[ConversationSummary]
    next: str | None


class Waiting(Struct):
    """All that an approver learns of someone else's run."""

    user: str | None
    run_id: str
    since: float
    call: PendingCall


class Inbox(Struct):
    calls: list[Waiting]


class Health(Struct):
    status: Literal["ok", "stopping"]


class _Event(Struct, frozen=True, tag_field="type"):
    pass


class RunStarted(_Event, frozen=True, tag="run_started"):
    """The first event of a run. If it comes again, drop what you have: the run is sent from its start."""

    run_id: str
    conversation: str | None


class TextDelta(_Event, frozen=True, gc=False, tag="text_delta"):
    text: str


class TextReset(_Event, frozen=True, tag="text_reset"):
    """Drop the text of this model turn: the request is being tried again."""


class ToolStarted(_Event, frozen=True, tag="tool_started"):
    call: Call


class ToolFinished(_Event, frozen=True, tag="tool_finished"):
    call: FinishedCall


class ApprovalNeeded(_Event, frozen=True, tag="approval_needed"):
    call: PendingCall
    run_id: str


class RunFinished(_Event, frozen=True, tag="run_finished"):
    """The last event of a stream. If a stream ends without it, connect again."""

    result: Run


Event = RunStarted | TextDelta | TextReset | ToolStarted | ToolFinished | ApprovalNeeded | RunFinished
