"""The AG-UI protocol. A thread is a stored conversation, and a call that needs approval is an interrupt."""

from collections.abc import AsyncIterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from handspan.server import wire
from handspan.server.ag_ui_events import Json, Translation, Verdict, error_event
from handspan.server.feed import Feed
from handspan.server.guard import user_of
from handspan.server.history import ClientMessage, read_chat, untrusted_source
from handspan.server.http import KEEP_ALIVE, Operation, Refusal, event_stream, frame, invalid, not_found, read
from handspan.server.runner import Runner


class Answer(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """`tools`, `context`, `state` and `forwardedProps` are ignored."""

    thread_id: wire.Text
    run_id: wire.RunId
    messages: list[Json] = []
    resume: list[Answer] | None = None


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
            events = frame(Translation(body.thread_id, body.run_id, body.messages).started()) + frame(
                error_event(refusal.problem)
            )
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
        translation = Translation(body.thread_id, body.run_id, body.messages)
        translation.recall(feed.events[:position])
        yield frame(translation.started())
        async for batch in self._runner.follow(feed, position):
            yield (
                b"".join([frame(out) for _, event in batch for out in translation.take(event)]) or KEEP_ALIVE
            )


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
