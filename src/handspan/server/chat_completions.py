"""The agent as a model behind OpenAI's Chat Completions API.

A client sends its whole history each time, without the tool results and marks that belong in it. So each
run's id starts with a digest of the messages that led to it, by which the next request finds the record.
"""

import hashlib
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from handspan.agent import RunOptions
from handspan.core.state import fold
from handspan.server import wire
from handspan.server.api import Operation
from handspan.server.disclosure import STATUS_OF
from handspan.server.feed import Feed, Key
from handspan.server.guard import user_of
from handspan.server.history import Chat, ClientMessage, Said, media_of, read_chat, untrusted_source
from handspan.server.http import KEEP_ALIVE, Refusal, encode, event_stream, frame, read, reply
from handspan.server.runner import Runner
from handspan.tools.values import to_text
from handspan.types.messages import Message, UserMessage
from handspan.types.store import StoredRun

RETRY_SECONDS = 900.0  # longer than the official client waits for an answer
CANDIDATES = 10
REMEMBERED_RUNS = 2000
STARTING_AGAIN = "\n\n[The reply starts again.]\n\n"

_CANCELLED = wire.Problem("cancelled", "The run was cancelled.")


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    """Other fields, such as `tools` and `temperature`, are ignored: the agent has its own."""

    messages: list[ClientMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    metadata: dict[str, str] | None = None


class ChatCompletions:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._agent = runner.agent
        self._continuing: set[Key] = set()
        self._delivered: deque[Key] = deque(maxlen=REMEMBERED_RUNS)

    def operations(self) -> list[Operation]:
        return [
            Operation("POST", "/v1/chat/completions", self.complete_chat, dict, ChatRequest, events=dict),
            Operation("GET", "/v1/models", self.list_models, dict),
        ]

    async def list_models(self, _: Request) -> Response:
        """List the agent as the one model."""
        model = {"id": self._agent.name, "object": "model", "created": 0, "owned_by": "handspan"}
        return reply({"object": "list", "data": [model]})

    async def complete_chat(self, request: Request) -> Response:
        """Answer as OpenAI's Chat Completions API does."""
        body = await read(request, ChatRequest)
        feed = await self._start(request, read_chat(body.messages), (body.metadata or {}).get("conversation"))
        head = {"id": feed.run_id, "created": int(time.time()), "model": self._agent.name}
        run = None if body.stream else await self._runner.outcome(feed)
        if not await request.is_disconnected():
            self._delivered.append(feed.key)
        if run is None:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            return event_stream(self._chunks(feed, head | {"object": "chat.completion.chunk"}, with_usage))
        if problem := _problem(run):  # the client's own retry would be a second run, with its own writes
            status = STATUS_OF.get(problem.code, 503)
            raise Refusal(status, problem.code, problem.message, {"X-Should-Retry": "false"})
        message = {"role": "assistant", "content": _text(run)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return reply(
            head | {"object": "chat.completion", "choices": choices, "usage": _usage(run), "handspan": run}
        )

    async def _start(self, request: Request, chat: Chat, conversation: str | None) -> Feed:
        user = user_of(request)
        digest = _digest([*chat.earlier, chat.latest], conversation)
        run_id = await self._run_id(request, digest)
        options: RunOptions = {"user": user, "run_id": run_id, "conversation": conversation or run_id}
        if conversation or not chat.earlier:
            return await self._runner.start(chat.prompt, **options)
        if (previous := await self._previous(user, chat.earlier)) is None:
            options["untrusted"] = untrusted_source(self._agent, chat.earlier)
            if self._agent.middleware:  # a guard reads the prompt, so text in a history would get past it
                return await self._runner.start(chat.whole_as_prompt, **options)
            return await self._runner.start(
                chat.prompt, **options | {"conversation": None, "history": chat.earlier}
            )
        info = previous.info
        if info.conversation and (key := (user, info.run_id)) not in self._continuing:
            self._continuing.add(key)
            try:
                newest = await self._agent.store.runs(user=user, conversation=info.conversation, limit=1)
                if newest and newest[0].run_id == info.run_id:
                    options["conversation"] = info.conversation
                    return await self._runner.start(chat.prompt, **options)
            finally:
                self._continuing.discard(key)
        options |= {"conversation": None, "history": await self._record_up_to(previous)}
        return await self._runner.start(chat.prompt, **options)

    async def _run_id(self, request: Request, digest: str) -> str:
        if key := request.headers.get("idempotency-key"):
            return f"{digest}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        if request.headers.get("x-stainless-retry-count", "0") != "0":  # the official client, trying again
            for info in await self._agent.store.runs(user=user_of(request), search=digest, limit=1):
                is_recent = info.run_id.startswith(digest) and info.updated > time.time() - RETRY_SECONDS
                if is_recent and (info.user, info.run_id) not in self._delivered:
                    return info.run_id
        return f"{digest}-{os.urandom(8).hex()}"

    async def _previous(self, user: str | None, earlier: list[Said]) -> StoredRun | None:
        """The run that gave the last answer in this history."""
        cut = max((at + 1 for at, each in enumerate(earlier) if isinstance(each, UserMessage)), default=0)
        digest, answer = _digest(earlier[:cut]), "".join(each.content for each in earlier[cut:]).strip()
        info = None
        for _ in range(CANDIDATES):  # one at a time, since a search stops only once its page is full
            if not (found := await self._agent.store.runs(user=user, search=digest, after=info, limit=1)):
                break
            info = found[0]
            if info.run_id.startswith(digest) and (stored := await self._runner.stored(user, info.run_id)):
                run = self._runner.shown.stored(stored)
                given = "" if run.output is None else to_text(run.output).strip()
                if answer.endswith(given) or info.run_id in answer:
                    return stored
        return None

    async def _record_up_to(self, previous: StoredRun) -> list[Message]:
        """For a client that edits a message or asks for another answer."""
        store, info = self._agent.store, previous.info
        runs = [previous]
        while info.conversation and (
            page := await store.runs(user=info.user, conversation=info.conversation, after=info)
        ):
            runs += [stored for each in page if (stored := await store.run(each.run_id, user=info.user))]
            info = page[-1]
        state = fold(entry for stored in reversed(runs) for entry in stored.entries)
        turn = [
            state.results.get(call.id) or state.unfinished(call, "the user went on") for call in state.turn
        ]
        return [*state.transcript.messages, *(call.message() for call in turn)]

    async def _chunks(self, feed: Feed, head: dict[str, Any], with_usage: bool) -> AsyncIterator[bytes]:
        def chunk(delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
            return frame(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]} | more)

        yield chunk({"role": "assistant", "content": ""})
        text = _Text(streams=self._agent.output is str)
        async for batch in self._runner.follow(feed):
            content = "".join([text.take(event) for _, event in batch])
            yield chunk({"content": content}) if content else KEEP_ALIVE
            if batch and isinstance(last := batch[-1][1], wire.RunFinished):
                if problem := _problem(last.result):
                    yield frame(wire.Failure(problem))
                    return
                usage = frame(head | {"choices": [], "usage": _usage(last.result)}) if with_usage else b""
                yield chunk({}, "stop", handspan=last.result) + usage + b"data: [DONE]\n\n"
                return
        yield frame(wire.Failure(_CANCELLED))


class _Text:
    """A run's events as one text, which can be added to but not taken back."""

    def __init__(self, streams: bool) -> None:
        self._streams = streams
        self._gap: str | None = None  # what goes before the next words; None until some were sent

    def take(self, event: wire.Event) -> str:
        match event:
            case wire.TextDelta(text) if self._streams:
                return self._say(text)
            case wire.RunFinished(run) if run.status == "paused" or not (self._streams or _problem(run)):
                return self._say(_text(run))
            case wire.TextReset() | wire.RunStarted() if self._gap is not None:
                self._gap = STARTING_AGAIN
            case wire.ToolFinished() | wire.ApprovalNeeded() if self._gap == "":
                self._gap = "\n\n"
        return ""

    def _say(self, text: str) -> str:
        gap, self._gap = self._gap or "", ""
        return gap + text


def _digest(messages: Sequence[Said], conversation: str | None = None) -> str:
    said = [(type(each).__name__, each.content.strip(), media_of(each)) for each in messages]
    return "chat-" + hashlib.sha256(encode([conversation, said])).hexdigest()[:20]


def _problem(run: wire.Run) -> wire.Problem | None:
    return _CANCELLED if run.status == "cancelled" else run.error


def _text(run: wire.Run) -> str:
    if run.status != "paused":
        return to_text(run.output)
    calls = ", ".join(f"{call.name} (call {call.id})" for call in run.pending)
    return f"This waits for approval, and has not been done: {calls}. The run is {run.run_id}."


def _usage(run: wire.Run) -> dict[str, Any]:
    return {
        "prompt_tokens": run.usage.input_tokens,
        "completion_tokens": run.usage.output_tokens,
        "total_tokens": run.usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": run.usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": run.usage.reasoning_tokens},
    }
