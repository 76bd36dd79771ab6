"""A run's events in AG-UI's terms."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from handspan.server import wire
from handspan.server.http import encode
from handspan.tools.values import to_text
from handspan.types.calls import PendingCall

Json = dict[str, Any]


class Verdict(Struct, forbid_unknown_fields=True):
    """An approval is for the call's exact arguments, so one that edits them is refused."""

    approved: bool
    reason: wire.Reason = ""


_VERDICT_SCHEMA = msgspec.json.schema(Verdict)["$defs"]["Verdict"]


class Translation:
    """One stream's events. It keeps the client's list of messages too: only a snapshot can take text back."""

    def __init__(self, thread_id: str, run_id: str, messages: list[Json]) -> None:
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._given = messages
        self._added: list[Json] = []
        self._speaking: Json | None = None  # the assistant message that is open
        self._turn: list[Json] = []  # those with text of this model turn
        self._open_calls: set[str] = set()

    def started(self) -> Json:
        return {"type": "RUN_STARTED", **self._ids}

    def recall(self, events: list[wire.Event | None]) -> None:
        """Calls that an earlier stream announced are not announced again."""
        self._open_calls = {
            e.call.id for e in events if isinstance(e, wire.ToolStarted | wire.ApprovalNeeded)
        }

    def take(self, event: wire.Event) -> Iterator[Json]:
        if isinstance(event, wire.TextDelta):
            yield from self._say(event.text) if event.text else ()
            return
        if self._speaking:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._speaking["id"]}
            self._speaking = None
        match event:
            case wire.TextReset() if self._turn:
                for message in self._turn:
                    message["content"] = []
                yield self._snapshot()
            case wire.RunStarted() if self._added:
                self._added = []
                yield self._snapshot()
            case wire.ToolStarted(call):
                yield from self._announce(call)
            case wire.ApprovalNeeded(pending) if not self._is_inside_a_call(pending):
                yield from self._announce(pending)
            case wire.ToolFinished(finished):
                yield from self._announce(finished)
                yield self._result(finished)
            case wire.RunFinished(run):
                yield error_event(run.error) if run.error else self._finished(run)

    def _say(self, text: str) -> Iterator[Json]:
        if self._speaking is None:
            self._speaking = self._add("assistant", content=[])
            self._turn.append(self._speaking)
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._speaking["id"], "role": "assistant"}
        self._speaking["content"].append(text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._speaking["id"], "delta": text}

    def _announce(self, call: wire.Call | PendingCall) -> Iterator[Json]:
        if call.id in self._open_calls:
            return
        self._open_calls.add(call.id)
        is_open = self._added and self._added[-1]["role"] == "assistant"
        parent = self._added[-1] if is_open else self._add("assistant", content=[])
        function = {"name": call.name, "arguments": encode(call.arguments).decode()}
        parent.setdefault("toolCalls", []).append({"id": call.id, "type": "function", "function": function})
        named = {"toolCallId": call.id}
        yield {"type": "TOOL_CALL_START", **named, "toolCallName": call.name, "parentMessageId": parent["id"]}
        yield {"type": "TOOL_CALL_ARGS", **named, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", **named}

    def _result(self, call: wire.FinishedCall) -> Json:
        self._open_calls.discard(call.id)
        self._turn = []
        content = to_text({"status": call.status} if call.result is UNSET else call.result)
        id = self._add("tool", content=[content], toolCallId=call.id)["id"]
        return {
            "type": "TOOL_CALL_RESULT",
            "messageId": id,
            "toolCallId": call.id,
            "content": content,
            "role": "tool",
        }

    def _finished(self, run: wire.Run) -> Json:
        outcome: Json = {"type": "cancelled" if run.status == "cancelled" else "success"}
        if run.pending:
            outcome = {"type": "interrupt", "interrupts": [self._interrupt(call) for call in run.pending]}
        result = {} if run.output is None else {"result": run.output}
        return {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, **result}

    def _interrupt(self, call: PendingCall) -> Json:
        about = (
            {"reason": "confirmation"}
            if self._is_inside_a_call(call)
            else {"reason": "tool_call", "toolCallId": call.id}
        )
        details = {"name": call.name, "arguments": call.arguments, "needsApprover": call.needs_approver}
        return {
            "id": call.id,
            **about,
            "message": call.reason,
            "responseSchema": _VERDICT_SCHEMA,
            "metadata": details,
        }

    def _is_inside_a_call(self, call: PendingCall) -> bool:
        """A sub-agent's call gets no result of its own in this stream."""
        return any(call.id.startswith(f"{outer}/") for outer in self._open_calls)

    def _add(self, role: str, **fields: Any) -> Json:
        self._added.append({"id": os.urandom(8).hex(), "role": role, **fields})
        return self._added[-1]

    def _snapshot(self) -> Json:
        self._added = [each for each in self._added if each["content"] or "toolCalls" in each]
        added = [each | {"content": "".join(each["content"])} for each in self._added]
        return {"type": "MESSAGES_SNAPSHOT", "messages": [*self._given, *added]}


def error_event(problem: wire.Problem) -> Json:
    return {"type": "RUN_ERROR", "code": problem.code, "message": problem.message}
