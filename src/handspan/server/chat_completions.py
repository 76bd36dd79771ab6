"""The agent as a model behind OpenAI's Chat Completions API."""

import hashlib
import os
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any, Literal

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from handspan.server import wire
from handspan.server.chat_records import ChatRecords, digest
from handspan.server.chat_text import ChatText, answer_of
from handspan.server.disclosure import STATUS_OF
from handspan.server.feed import Feed, Key
from handspan.server.guard import user_of
from handspan.server.history import Chat, ClientMessage, read_chat
from handspan.server.http import KEEP_ALIVE, Operation, Refusal, event_stream, frame, read, reply
from handspan.server.runner import Runner

RETRY_SECONDS = 900.0  # longer than the official client waits for an answer
REMEMBERED_RUNS = 2000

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
        self._records = ChatRecords(runner)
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
            raise Refusal(status, problem.code, problem.message, {"X-Should-Retry": "false"}, problem.guard)
        message = {"role": "assistant", "content": answer_of(run)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return reply(
            head | {"object": "chat.completion", "choices": choices, "usage": _usage(run), "handspan": run}
        )

    async def _start(self, request: Request, chat: Chat, conversation: str | None) -> Feed:
        user = user_of(request)
        run_id = await self._run_id(request, digest([*chat.earlier, chat.latest], conversation))
        if conversation:
            return await self._runner.start(chat.prompt, user=user, run_id=run_id, conversation=conversation)
        return await self._records.start(chat, user, run_id)

    async def _run_id(self, request: Request, prefix: str) -> str:
        if key := request.headers.get("idempotency-key"):
            return f"{prefix}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        if request.headers.get("x-stainless-retry-count", "0") != "0":  # the official client, trying again
            for info in await self._agent.store.runs(user=user_of(request), id_prefix=prefix, limit=1):
                is_recent = info.updated > time.time() - RETRY_SECONDS
                if is_recent and (info.user, info.run_id) not in self._delivered:
                    return info.run_id
        return f"{prefix}-{os.urandom(8).hex()}"

    async def _chunks(self, feed: Feed, head: dict[str, Any], with_usage: bool) -> AsyncIterator[bytes]:
        def chunk(delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
            return frame(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]} | more)

        yield chunk({"role": "assistant", "content": ""})
        text = ChatText(streams=self._agent.output is str)
        last = None
        async for batch in self._runner.follow(feed):
            content = text.take(event for _, event in batch)
            yield chunk({"content": content}) if content else KEEP_ALIVE
            last = batch[-1][1] if batch else last
        if not isinstance(last, wire.RunFinished):
            yield frame(wire.Failure(_CANCELLED))
        elif problem := _problem(last.result):
            yield frame(wire.Failure(problem))
        else:
            usage = frame(head | {"choices": [], "usage": _usage(last.result)}) if with_usage else b""
            yield chunk({}, "stop", handspan=last.result) + usage + b"data: [DONE]\n\n"


def _problem(run: wire.Run) -> wire.Problem | None:
    return _CANCELLED if run.status == "cancelled" else run.error


def _usage(run: wire.Run) -> dict[str, Any]:
    return {
        "prompt_tokens": run.usage.input_tokens,
        "completion_tokens": run.usage.output_tokens,
        "total_tokens": run.usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": run.usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": run.usage.reasoning_tokens},
    }
