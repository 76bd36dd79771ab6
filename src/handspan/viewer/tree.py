"""A stored run as a tree of what happened, with sub-agents and traced helpers below their calls."""

from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from handspan.core import prices
from handspan.core.state import State, fold
from handspan.types import entries as journal
from handspan.types.calls import Span
from handspan.types.messages import AssistantMessage, Call, Compaction, Media, Message
from handspan.types.model import Usage
from handspan.types.store import RunInfo, Store, StoredRun

MAX_SHOWN_CHARS = 200_000


class Node(Struct, eq=False):
    """`offset` and `seconds` place it on the timeline, which leaves out the time spent paused."""

    kind: Literal["agent", "model", "tool", "span", "note"]
    name: str
    started: float
    seconds: float = 0.0
    status: str = "ok"
    summary: str = ""
    error: str | None = None
    usage: Usage | None = None
    facts: dict[str, str] = {}
    sections: dict[str, Any] = {}
    children: list["Node"] = []
    offset: float = 0.0


async def load_tree(store: Store, stored: StoredRun) -> Node:
    root = await _run(store, stored)
    pauses = [(a.at, b.at) for a, b in pairwise(stored.entries) if isinstance(a, journal.Ended)]
    _place(root, root.started, pauses)
    return root


def _place(node: Node, zero: float, pauses: Sequence[tuple[float, float]]) -> None:
    def worked(until: float) -> float:
        return max(until - zero - sum(max(min(end, until) - start, 0) for start, end in pauses), 0)

    node.offset = worked(node.started)
    node.seconds = worked(node.started + node.seconds) - node.offset
    for child in node.children:
        _place(child, zero, pauses)


async def _run(store: Store, stored: StoredRun) -> Node:
    state = fold(stored.entries)
    root = _agent(stored.info, state)
    calls = _add_steps(root, stored.entries, state)
    for id, inner_run in state.running.items():
        if inner_run and (inner := await store.run(inner_run, user=stored.info.user)):
            call, child = calls[id], await _run(store, inner)
            call.children.append(child)
            call.seconds = max(call.seconds, child.started + child.seconds - call.started)
    return root


def _agent(info: RunInfo, state: State) -> Node:
    assert state.started is not None
    sections = {
        "Prompt": _said(state.started.prompt),
        "Answer": state.answer,
        "Instructions": state.started.instructions,
        "History": "\n\n".join(f"{_role(each)}: {_said(each)}" for each in state.started.history),
    }
    return Node(
        "agent",
        info.agent,
        info.started,
        info.updated - info.started,
        info.status,
        error=info.error,
        usage=info.usage,
        facts=_given({"Run": info.run_id, "Untrusted text from": ", ".join(state.transcript.untrusted)}),
        sections=_given(sections),
    )


def _add_steps(root: Node, entries: Sequence[journal.Entry], state: State) -> dict[str, Node]:
    """Return the nodes of the calls, by id."""
    steps = root.children
    calls: dict[str, Node] = {}
    unread: list[str] = []  # by the model
    for entry in entries:
        match entry:
            case journal.Started(prompt=prompt):
                unread.append(_said(prompt))
            case journal.Replied(reply=reply):
                steps.append(_turn(entry, "\n\n".join(unread)))
                unread = []
                steps += [calls.setdefault(call.id, _call(call, entry.at)) for call in reply.message.calls]
            case journal.CallStarted() | journal.Asked() if entry.call_id in calls:
                _progress(calls[entry.call_id], entry)
            case journal.CallFinished(call=done):
                if done.id not in calls:  # it settles a call of an earlier run
                    steps.append(calls.setdefault(done.id, Node("tool", done.name, entry.at)))
                _finish(calls[done.id], entry, state.running)
                unread.append(f"{done.name}: {done.message().content}")
            case journal.Decided() if entry.call_id in calls:
                steps.insert(steps.index(calls[entry.call_id]), _decision(entry))
            case journal.Decided(verdict="settled"):  # any other is a sub-agent's, and shows in its run
                steps.append(_decision(entry))
            case journal.Corrected(message=message):
                steps.append(
                    Node("note", "Answer sent back", entry.at, sections={"Correction": message.content})
                )
                unread.append(message.content)
            case journal.Compacted(message=summary):
                steps.append(
                    Node("note", "History shortened", entry.at, sections=_given({"Summary": summary.content}))
                )
            case journal.Ended(status="failed" | "cancelled" as status):
                steps.append(Node("note", f"The run {status}", entry.at, status=status, error=entry.error))
    return calls


def _turn(entry: journal.Replied, new_input: str) -> Node:
    reply = entry.reply
    asked = [{call.name: call.arguments} for call in reply.message.calls]
    return Node(
        "model",
        reply.model or "model",
        entry.at - entry.seconds,
        entry.seconds,
        "ok" if reply.stop == "end" else reply.stop,
        reply.message.content[:200] or ", ".join(call.name for call in reply.message.calls)[:200],
        usage=replace(reply.usage, cost=prices.cost(reply.model, reply.usage)),
        facts={"Tools": "off, as the step limit was reached"} if entry.closing else {},
        sections=_given({"New input": new_input, "Reply": reply.message.content, "Calls": asked}),
    )


def _call(call: Call, asked_at: float) -> Node:
    summary = ", ".join(f"{name}={value!r:.80}" for name, value in list(call.arguments.items())[:8])
    node = Node("tool", call.name, asked_at, status="unfinished", summary=summary[:200], error=call.problem)
    node.facts, node.sections = {"Call": call.id}, {"Arguments": call.arguments}
    return node


def _progress(node: Node, entry: journal.CallStarted | journal.Asked) -> None:
    if isinstance(entry, journal.CallStarted):
        node.started, node.status = entry.at, "running"
    else:
        node.status = "paused"
        node.facts["Asked because"] = " ".join(dict.fromkeys(call.reason for call in entry.pending))


def _finish(node: Node, entry: journal.CallFinished, writes: Container[str]) -> None:
    call = entry.call
    node.started = node.started if call.id in writes else entry.at - call.seconds
    node.seconds, node.status, node.error = call.seconds, call.status, call.traceback
    node.children = [_span(span) for span in entry.spans]
    node.sections["Result"] = call.result
    node.sections |= _given({"Files": _files(call.media), "Result before it was capped": entry.whole})
    if call.marks and call.marks.untrusted:
        node.facts["Marked"] = "untrusted"


def _span(span: Span) -> Node:
    node = Node(
        "span", span.name, span.started, span.seconds, "error" if span.error else "ok", error=span.error
    )
    node.summary, node.sections = span.input[:200], _given({"Input": span.input, "Output": span.output})
    node.children = [_span(child) for child in span.children]
    return node


def _decision(entry: journal.Decided) -> Node:
    name = f"{entry.verdict.capitalize()} by {entry.by or 'the owner'}"
    return Node("note", name, entry.at, facts=_given({"Call": entry.call_id, "Reason": entry.reason}))


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    def capped(value: Any) -> Any:
        over = len(value) - MAX_SHOWN_CHARS if isinstance(value, str) else 0
        return f"{value[:MAX_SHOWN_CHARS]}\n[{over:,} more characters are not shown]" if over > 0 else value

    return {name: capped(value) for name, value in fields.items() if value}


def _role(message: Message) -> str:
    return str(message.__struct_config__.tag)


def _said(message: Message) -> str:
    if isinstance(message, Compaction):
        return message.content
    if isinstance(message, AssistantMessage):
        calls = [f"[{call.name} {call.arguments}]" for call in message.calls]
        return " ".join([message.content, *calls]).strip()
    return f"{message.content}\n{_files(message.media)}".strip()


def _files(media: Sequence[Media]) -> str:
    return "\n".join(
        f"[{each.name or 'file'}: {each.media_type}, {len(each.data) * 3 // 4:,} bytes]" for each in media
    )
