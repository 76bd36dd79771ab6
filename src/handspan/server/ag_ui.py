"""The AG-UI protocol. A thread is a stored conversation, and a call that needs approval is an interrupt."""

import os
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct
from starlette.requests import Request
from starlette.responses import Response

from handspan.server import wire
from handspan.server.api import Operation, Text
from handspan.server.feed import Feed
from handspan.server.guard import user_of
from handspan.server.history import ClientMessage, read_chat, untrusted_source
from handspan.server.http import KEEP_ALIVE, Refusal, encode, event_stream, frame, invalid, not_found, read
from handspan.server.runner import Runner
from handspan.tools.values import to_text
from handspan.types.calls import PendingCall

Json = dict[str, Any]


class Verdict(Struct, forbid_unknown_fields=True):
    """An approval is for the call's exact arguments, so one that edits them is refused."""

    approved: bool
    reason: wire.Reason = ""


class Answer(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """`tools`, `context`, `state` and `forwardedProps` are ignored."""

    thread_id: Text
    run_id: wire.RunId
    messages: list[Json] = []
    resume: list[Answer] | None = None


_VERDICT_SCHEMA = msgspec.json.schema(Verdict)["$defs"]["Verdict"]


class AgUi:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def operations(self) -> list[Operation]:
        return [Operation("POST", "/ag-ui", self.run_ag_ui, body=RunAgentInput, events=dict)]

    async def run_ag_ui(self, request: Request) -> Response:
        """Run the agent for an AG-UI client."""
        body, user = await read(request, RunAgentInput), user_of(request)
        newest = await self._runner.agent.store.runs(user=user, conversation=body.thread_id, limit=1)
        if not body.resume:
            return event_stream(self._frames(body, await self._start(body, user, is_new=not newest), 0))
        try:
            if not newest:
                raise not_found("thread")
            approve, deny = _decisions(body.resume)
            feed = await self._runner.resume(user, newest[0].run_id, approve, deny, user)
        except Refusal as refusal:
            if refusal.status in (429, 503):
                raise
            # The protocol wants a bad answer to an interrupt reported as an event.
            events = frame(_Translation(body).started()) + frame(_error(refusal.problem))
            return Response(events, media_type="text/event-stream")
        return event_stream(self._frames(body, feed, feed.position_after_asking({*approve, *deny})))

    async def _start(self, body: RunAgentInput, user: str | None, is_new: bool) -> Feed:
        chat = read_chat([ClientMessage(each.get("role", ""), each.get("content")) for each in body.messages])
        prompt = chat.whole_as_prompt if is_new else chat.prompt
        source = untrusted_source(self._runner.agent, chat.earlier) if is_new else None
        feed = await self._runner.start(
            prompt, user=user, conversation=body.thread_id, run_id=body.run_id, untrusted=source
        )
        if feed.conversation != body.thread_id:
            raise Refusal(409, "conflict", "Another thread has a run with this id. Choose a new one.")
        return feed

    async def _frames(self, body: RunAgentInput, feed: Feed, position: int) -> AsyncIterator[bytes]:
        translation = _Translation(body)
        translation.recall(feed.events[:position])
        yield frame(translation.started())
        async for batch in self._runner.follow(feed, position):
            yield (
                b"".join([frame(out) for _, event in batch for out in translation.take(event)]) or KEEP_ALIVE
            )


class _Translation:
    """It keeps the client's list of messages too, since only a snapshot of that can take text back."""

    def __init__(self, body: RunAgentInput) -> None:
        self._ids = {"threadId": body.thread_id, "runId": body.run_id}
        self._given = body.messages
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
                yield _error(run.error) if run.error else self._finished(run)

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


def _error(problem: wire.Problem) -> Json:
    return {"type": "RUN_ERROR", "code": problem.code, "message": problem.message}


def _decisions(answers: list[Answer]) -> tuple[list[str], dict[str, str]]:
    approve, deny = [], {}
    for answer in answers:
        try:
            verdict = (
                msgspec.convert(answer.payload, Verdict) if answer.status == "resolved" else Verdict(False)
            )
        except msgspec.ValidationError as error:
            raise invalid(f'The payload must be {{"approved": true or false}}: {error!s:.200}.') from None
        if verdict.approved:
            approve.append(answer.interrupt_id)
        else:
            deny[answer.interrupt_id] = verdict.reason
    return approve, deny
