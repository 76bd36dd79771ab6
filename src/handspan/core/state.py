"""A run as the sum of its journal: `apply` folds an entry in, and `decide` says what is next. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from handspan.core.prices import Spending
from handspan.core.transcript import Transcript
from handspan.types.calls import PendingCall, ToolCall
from handspan.types.entries import (
    Asked,
    CallFinished,
    CallStarted,
    Compacted,
    Corrected,
    Decided,
    Ended,
    Entry,
    Replied,
    Spent,
    Started,
)
from handspan.types.messages import Call
from handspan.types.store import RunInfo, RunKey

UNKNOWN = (
    "The outcome is unknown: the call started, but no result came. It may or may not have taken effect. "
    "Do not repeat it; tell the user."
)


class State:
    """One run, on top of its conversation."""

    started: Started | None = None
    ended: Ended | None = None  # only while that is the last entry
    steps = 0
    mistakes = 0  # spoiled turns and invalid answers since the last good turn of calls
    answer: str | None = None
    last: Replied | None = None
    turn: tuple[Call, ...] = ()  # the calls of the last reply, until all have results
    read_untrusted: tuple[str, ...] = ()  # what the model had read when it made those calls

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.spending = Spending()
        self.results: dict[str, ToolCall] = {}
        self.running: dict[str, str | None] = {}  # call id: the id of its inner run
        self.asked: dict[str, tuple[PendingCall, ...]] = {}
        self.decided: dict[str, Decided] = {}

    def open_calls(self) -> list[Call]:
        return [call for call in self.turn if call.id not in self.results]

    def pending(self) -> list[PendingCall]:
        asked = (self.asked.get(call.id, ()) for call in self.open_calls())
        return [pending for group in asked for pending in group if pending.id not in self.decided]

    def is_waiting(self, call: Call) -> bool:
        return call.id in self.asked and not any(each.id in self.decided for each in self.asked[call.id])

    def unfinished(self, call: Call, why: str) -> ToolCall:
        """The result of a call that the run leaves open."""
        if call.id in self.running:
            return ToolCall.of(call, UNKNOWN, "unknown")
        if self.is_waiting(call):
            return ToolCall.of(call, f"The call was not approved, and did not run: {why}.", "denied")
        return ToolCall.of(call, f"The call did not finish: {why}.", "error")


def decide(state: State, steps: int) -> Literal["call", "answer", "ask", "close"]:
    if state.turn:
        return "call"
    if state.answer is not None:
        return "answer"
    return "ask" if state.steps < steps else "close"


def apply(state: State, entry: Entry) -> None:
    transcript = state.transcript
    state.ended = None
    match entry:
        case Replied():
            _apply_reply(state, entry)
        case CallFinished():
            _apply_result(state, entry)
        case Started():
            state.started = entry
            transcript.drop_unanswered_media()
            for message in (*entry.history, entry.prompt):
                transcript.add(message)
        case Ended():
            state.ended, state.mistakes = entry, 0
        case CallStarted():
            state.running[entry.call_id] = entry.inner_run
        case Asked():
            state.asked[entry.call_id] = entry.pending
            for pending in entry.pending:
                state.decided.pop(pending.id, None)  # an approval is used once
        case Decided():
            state.decided[entry.call_id] = entry
        case Corrected():
            transcript.add(entry.message)
            state.answer = None
            state.mistakes += 1
        case Compacted():
            transcript.add(entry.message)
        case Spent():
            state.spending.add(entry.model, entry.usage)


def _apply_reply(state: State, entry: Replied) -> None:
    reply, transcript = entry.reply, state.transcript
    state.last = entry
    state.steps += 1
    state.spending.add(reply.model, reply.usage)
    if reply.stop != "end":
        state.mistakes += 1
        if not reply.message.calls:
            return  # half an answer is no part of the conversation
    elif reply.message.calls:
        state.mistakes = 0
    else:
        state.answer = reply.message.content
    transcript.add(reply.message)
    transcript.tokens = reply.usage.total_tokens or transcript.tokens
    state.turn = reply.message.calls
    state.read_untrusted = transcript.untrusted


def _apply_result(state: State, entry: CallFinished) -> None:
    call, transcript, results = entry.call, state.transcript, state.results
    if entry.whole is not None:
        transcript.pageable[call.id] = entry.whole
    if transcript.unknown.pop(call.id, None) is not None:
        transcript.settle(call.message())
        if call.id in results:
            results[call.id] = call
        return
    if call.id not in transcript.calls:  # it settled a call of a run that has since been deleted
        return
    results[call.id] = call
    if call.marks:
        transcript.mark(call.id, call.marks)  # at once, for the writes that follow in this turn
    if all(each.id in results for each in reversed(state.turn)):
        for each in state.turn:
            transcript.add(results[each.id].message())
        state.turn = ()


def fold(entries: Iterable[Entry], before: Transcript | None = None) -> State:
    """The state of the last run among `entries`, which may hold a conversation's earlier runs too."""
    state = State(before or Transcript())
    for entry in entries:
        if state.started and isinstance(entry, Started):
            state = State(state.transcript)
        apply(state, entry)
    return state


def refold(entries: Sequence[Entry], memo: dict[Any, Any]) -> State:
    """`fold`, for a conversation that grows. `memo` keeps what its runs before the last add up to."""
    last = next(at for at in reversed(range(len(entries))) if isinstance(entries[at], Started))
    folded, transcript = memo.pop(refold, ([], None))
    if len(folded) > last or entries[: len(folded)] != folded:  # lists are compared by identity first
        folded, transcript = [], None
    transcript = fold(entries[len(folded) : last], transcript).transcript
    memo[refold] = entries[:last], transcript
    return fold(entries[last:], transcript.copy())


def describe(key: RunKey, entries: Sequence[Entry]) -> RunInfo:
    """Sum up one run for a list. It prices the run, which loads the price list the first time."""
    state = fold(entries)
    assert state.started is not None
    return RunInfo(
        run_id=key.run_id,
        user=key.user,
        conversation=key.conversation,
        parent=key.parent,
        agent=state.started.agent,
        status=state.ended.status if state.ended else "running",
        prompt=state.started.prompt.content[:500],
        started=state.started.at,
        updated=entries[-1].at,
        usage=state.spending.total(),
        calls=len(state.results),
        pending=tuple(state.pending()),
        error=state.ended.error if state.ended else None,
    )
