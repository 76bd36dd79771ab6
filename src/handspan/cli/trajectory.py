"""A stored run as lines of text."""

import time
from collections.abc import Iterator
from textwrap import indent

from handspan.cli.terminal import printable
from handspan.stores import RunInfo, Store, StoredRun
from handspan.sync import wait
from handspan.tools.values import to_text
from handspan.types import entries


def trajectory(store: Store, stored: StoredRun) -> Iterator[str]:
    info, usage = stored.info, stored.info.usage
    facts = {"Run": info.run_id, "agent": info.agent, "user": info.user, "conversation": info.conversation}
    yield block(", ".join(f"{name} {value}" for name, value in facts.items() if value))
    for entry in stored.entries:
        for text in _told(entry):
            yield f"{when(entry.at)}  {block(text, 21)}"
    for call in info.pending:
        yield block(f"Waiting: {call.id}: {call.name} {to_text(call.arguments)}")
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    yield f"Status {info.status}; {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}"
    for child in _children(store, info):
        yield from ("", *(indent(text, "    ") for text in trajectory(store, child)))


def _children(store: Store, info: RunInfo) -> list[StoredRun]:
    found = reversed(wait(store.runs(user=info.user, parent=info.run_id, limit=10_000)))
    return [stored for child in found if (stored := wait(store.run(child.run_id, user=child.user)))]


def _told(entry: entries.Entry) -> Iterator[str]:
    match entry:
        case entries.Started(prompt=prompt):
            yield " ".join([f"User: {prompt.content}", *(f"[{each.media_type}]" for each in prompt.media)])
        case entries.Replied(reply=reply):
            tokens = f"{reply.usage.input_tokens:,} in, {reply.usage.output_tokens:,} out"
            stop = "" if reply.stop == "end" else f", stopped: {reply.stop}"
            yield f"Model ({reply.model}, {entry.seconds:.2f} s, {tokens}{stop}): {reply.message.content}"
            yield from (f"→ {call.id}: {call.name} {to_text(call.arguments)}" for call in reply.message.calls)
        case entries.Asked():
            yield from (f"? {call.id}: {call.reason}" for call in entry.pending)
        case entries.Decided():
            yield f"! {entry.call_id}: {entry.verdict} by {entry.by or 'the owner'}. {entry.reason}"
        case entries.CallStarted():
            yield f"· {entry.call_id}: started"
        case entries.CallFinished(call=call):
            told = f"← {call.id}: {call.name} ({call.status}, {call.seconds:.2f} s): {to_text(call.result)}"
            yield f"{told}\n{call.traceback or ''}"
        case entries.Corrected():
            yield f"Correction: {entry.message.content}"
        case entries.Compacted():
            yield f"The conversation was shortened. {entry.message.content}"
        case entries.Ended():
            yield f"{entry.status.capitalize()}. {entry.error or ''}"


def block(text: str, margin: int = 2) -> str:
    """Later lines are indented, so that stored text cannot pass for a line of the record."""
    return f"\n{' ' * (margin + 2)}".join(printable(text).rstrip().splitlines())


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
