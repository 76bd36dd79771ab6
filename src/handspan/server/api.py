"""handspan's own HTTP API. The first line of a handler's docstring goes in the OpenAPI document."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from handspan.core.state import fold
from handspan.server import wire
from handspan.server.feed import Feed
from handspan.server.guard import user_of
from handspan.server.http import (
    KEEP_ALIVE,
    MAX_PAGE,
    Operation,
    Refusal,
    encode,
    event_stream,
    invalid,
    not_found,
    query,
    read,
    reply,
)
from handspan.server.runner import Runner
from handspan.types.entries import Status
from handspan.types.messages import Media
from handspan.types.store import ConversationInfo, RunInfo


class Paging(Struct):
    after: wire.Text | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50


class RunFilter(Paging):
    conversation: wire.Text | None = None
    status: Status | Literal["running"] | None = None


class Api:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._agent = runner.agent

    def operations(self) -> list[Operation]:
        return [
            Operation("POST", "/runs", self.start_run, wire.Run, wire.Start, events=wire.Event),
            Operation("GET", "/runs", self.list_runs, wire.RunPage, query=RunFilter),
            Operation("GET", "/runs/{run_id}", self.get_run, wire.Run),
            Operation("GET", "/runs/{run_id}/events", self.follow_run, events=wire.Event),
            Operation(
                "POST", "/runs/{run_id}/resume", self.resume_run, wire.Run, wire.Resume, events=wire.Event
            ),
            Operation("POST", "/runs/{run_id}/cancel", self.cancel_run, wire.Run),
            Operation("GET", "/inbox", self.list_inbox, wire.Inbox),
            Operation("POST", "/inbox", self.decide_call, body=wire.Decision),
            Operation("GET", "/conversations", self.list_conversations, wire.ConversationPage, query=Paging),
            Operation(
                "GET", "/conversations/{name:path}", self.get_conversation, wire.Conversation, query=Paging
            ),
            Operation("GET", "/health", self.check_health, wire.Health),
        ]

    async def start_run(self, request: Request) -> Response:
        """Start a run."""
        body = await read(request, wire.Start)
        files = [Media.from_bytes(file.data, file.media_type, file.name) for file in body.files]
        feed = await self._runner.start(
            [body.prompt, *files], user=user_of(request), conversation=body.conversation, run_id=body.run_id
        )
        return await self._answer(
            request, body, feed, feed.position_after(request.headers.get("last-event-id", ""))
        )

    async def resume_run(self, request: Request) -> Response:
        """Approve or deny calls of your own run, and go on with it."""
        body, user = await read(request, wire.Resume), user_of(request)
        feed = await self._runner.resume(user, request.path_params["run_id"], body.approve, body.deny, user)
        return await self._answer(
            request, body, feed, feed.position_after_asking({*body.approve, *body.deny})
        )

    async def get_run(self, request: Request) -> Response:
        """Read a run as it stands."""
        return reply(_so_far(await self._feed(request)))

    async def follow_run(self, request: Request) -> Response:
        """Stream a run's events, from its start or from after Last-Event-ID."""
        feed = await self._feed(request)
        position = feed.position_after(request.headers.get("last-event-id", ""))
        if feed.result and position == len(feed.events):
            return Response(status_code=204)  # which tells EventSource to stop coming back
        return event_stream(self._frames(feed, position))

    async def cancel_run(self, request: Request) -> Response:
        """Stop a run. A write that has started ends and is recorded, and calls that wait are closed."""
        return reply(await self._runner.cancel(await self._feed(request)))

    async def list_runs(self, request: Request) -> Response:
        """List your runs, newest first."""
        asked = query(request, RunFilter)
        infos, more = await self._page(request, asked, asked.conversation, asked.status)
        runs = [
            wire.RunSummary(i.run_id, i.conversation, i.status, i.prompt, i.started, i.updated) for i in infos
        ]
        return reply(wire.RunPage(runs, more))

    async def list_conversations(self, request: Request) -> Response:
        """List your conversations, newest first."""
        asked, user, after = query(request, Paging), user_of(request), None
        if asked.after:
            updated, _, name = asked.after.partition(":")
            try:
                after = ConversationInfo(name, user, 0, float(updated))
            except ValueError:
                raise invalid("`after` must be the `next` of the page before.") from None
        store = self._agent.store
        found = await store.conversations(user=user, after=after, limit=asked.limit + 1)
        page = found[: asked.limit]
        more = f"{page[-1].updated!r}:{page[-1].conversation}" if len(found) > len(page) else None
        ours = [  # other agents may share the store
            wire.ConversationSummary(each.conversation, each.runs, each.updated)
            for each in page
            if await store.runs(user=user, conversation=each.conversation, agent=self._agent.name, limit=1)
        ]
        return reply(wire.ConversationPage(ours, more))

    async def get_conversation(self, request: Request) -> Response:
        """Read the turns of a conversation."""
        name, asked = request.path_params["name"], query(request, Paging)
        infos, more = await self._page(request, asked, name) if "\0" not in name else ([], None)
        turns = []
        for info in reversed(infos):
            if stored := await self._runner.stored(info.user, info.run_id):
                started = fold(stored.entries[:1]).started
                prompt = started.prompt.content if started else ""
                turns.append(wire.Turn(prompt, info.started, self._runner.shown.stored(stored)))
        if not turns and not asked.after:
            raise not_found("conversation")
        return reply(wire.Conversation(name, turns, more))

    async def list_inbox(self, request: Request) -> Response:
        """List the calls that you may decide."""
        found = await self._agent.inbox(by=user_of(request), deps=self._runner.deps)
        return reply(wire.Inbox([wire.Waiting(w.user, w.run_id, w.since, w.call) for w in found]))

    async def decide_call(self, request: Request) -> Response:
        """Approve or deny a call of the inbox. Its run goes on, for its owner to follow."""
        body, by = await read(request, wire.Decision), user_of(request)
        stored = None if "\0" in (body.user or "") else await self._runner.stored(body.user, body.run_id)
        state = fold(stored.entries if stored else ())
        waiting = next((call for call in state.pending() if call.id == body.call_id), None)
        if stored and waiting and await self._runner.may_decide(stored, waiting, by):
            approve, deny = ([body.call_id], {}) if body.approve else ([], {body.call_id: body.reason})
            await self._runner.resume(body.user, body.run_id, approve, deny, by)
            return Response(status_code=204)
        earlier = state.decided.get(body.call_id)
        if not earlier or earlier.by != by:
            raise not_found("call in your inbox")
        if (earlier.verdict == "approved") != body.approve:
            raise Refusal(409, "not_waiting", f"You have already {earlier.verdict} this call.")
        return Response(status_code=204)

    async def check_health(self, _: Request) -> Response:
        """Say whether the server takes runs. It needs no credentials."""
        return reply(wire.Health("stopping"), 503) if self._runner.stopping else reply(wire.Health("ok"))

    async def _feed(self, request: Request) -> Feed:
        if (feed := await self._runner.find(user_of(request), request.path_params["run_id"])) is None:
            raise not_found("run")
        return feed

    async def _page(
        self, request: Request, paging: Paging, conversation: str | None, status: str | None = None
    ) -> tuple[list[RunInfo], str | None]:
        store, user, limit = self._agent.store, user_of(request), paging.limit
        after = await store.run(paging.after, user=user) if paging.after else None
        if paging.after and not after:
            raise invalid("`after` must be the `next` of the page before.")
        found = await store.runs(
            user=user,
            agent=self._agent.name,
            conversation=conversation,
            status=status,
            after=after.info if after else None,
            limit=limit + 1,
        )
        return found[:limit], found[limit - 1].run_id if len(found) > limit else None

    async def _answer(
        self, request: Request, body: wire.Start | wire.Resume, feed: Feed, at: int
    ) -> Response:
        if body.stream or request.headers.get("accept", "").startswith("text/event-stream"):
            return event_stream(self._frames(feed, at))
        return reply(await self._runner.outcome(feed)) if body.wait else reply(_so_far(feed), 202)

    async def _frames(self, feed: Feed, position: int) -> AsyncIterator[bytes]:
        async for batch in self._runner.follow(feed, position):
            frames = (b"id: %b\ndata: %b\n\n" % (id.encode(), encode(event)) for id, event in batch)
            yield b"".join(frames) or KEEP_ALIVE


def _so_far(feed: Feed) -> wire.Run:
    calls = [event.call for event in feed.events if isinstance(event, wire.ToolFinished)]
    return feed.result or wire.Run(feed.run_id, feed.conversation, "running", tool_calls=calls)
