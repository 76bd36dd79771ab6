"""Finds the stored conversation behind an OpenAI client's messages, and goes on with it.

A client sends its whole history each time, without the tool results and marks that belong in it. So each
run's id starts with a digest of the messages that led to it, by which the next request finds the record.
"""

import hashlib
from collections.abc import AsyncIterator, Sequence

from handspan.core.result import Result
from handspan.core.state import fold
from handspan.server.chat_text import ChatText, answer_of
from handspan.server.feed import Feed, Key
from handspan.server.history import Chat, Said, media_of, prompt_of, untrusted_source
from handspan.server.http import encode
from handspan.server.runner import Runner
from handspan.types.messages import Prompt, UserMessage
from handspan.types.store import RunKey, StoredRun

MAX_CANDIDATES = 10  # runs that the same messages led to
MAX_UNANSWERED = 5  # messages in a row that were refused, and that the client kept


class ChatRecords:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._agent = runner.agent
        self._continuing: set[Key] = set()

    async def start(self, chat: Chat, user: str | None, run_id: str) -> Feed:
        """Every run is in a conversation, so that the next turn waits for it and closes its calls."""
        for unanswered in range(min(len(chat.earlier), MAX_UNANSWERED + 1)):
            cut = len(chat.earlier) - unanswered
            if previous := await self._previous(user, chat.earlier[:cut]):
                return await self._go_on(previous, prompt_of([*chat.earlier[cut:], chat.latest]), run_id)
            if not isinstance(chat.earlier[cut - 1], UserMessage):
                break
        prompt, opening = chat.prompt, chat.earlier
        if self._agent.middleware:  # a guard reads the prompt, so text in a history would get past it
            prompt, opening = chat.whole_as_prompt, []
        source = untrusted_source(self._agent, chat.earlier)
        return await self._runner.start(
            prompt, opening, user=user, run_id=run_id, conversation=run_id, untrusted=source
        )

    async def _go_on(self, previous: StoredRun, prompt: Prompt, run_id: str) -> Feed:
        """Add a turn after `previous`. If it already has one, branch into a new conversation."""
        store, info = self._agent.store, previous.info
        user, key = info.user, (info.user, info.run_id)
        if info.conversation and key not in self._continuing:
            self._continuing.add(key)
            try:
                newest = await store.runs(user=user, conversation=info.conversation, limit=1)
                if newest and newest[0].run_id == info.run_id:
                    return await self._runner.start(
                        prompt, user=user, run_id=run_id, conversation=info.conversation
                    )
            finally:
                self._continuing.discard(key)
        state = fold([*await store.earlier(RunKey(user, info.run_id, info.conversation)), *previous.entries])
        record = Result(info.run_id, "cancelled", state, None).messages
        return await self._runner.start(prompt, record, user=user, run_id=run_id, conversation=run_id)

    async def _previous(self, user: str | None, messages: list[Said]) -> StoredRun | None:
        """The run that gave the last answer, or failing that one whose stream may have broken off there."""
        cut = max((at + 1 for at, each in enumerate(messages) if isinstance(each, UserMessage)), default=0)
        if not cut:
            return None
        answer = "".join(each.content for each in messages[cut:]).strip()
        broken_off = None
        async for stored in self._runs_after(user, messages[:cut]):
            if self._gave(stored, answer):
                return stored
            if broken_off is None and self._began_with(stored, answer):
                broken_off = stored
        return broken_off

    async def _runs_after(self, user: str | None, messages: list[Said]) -> AsyncIterator[StoredRun]:
        for info in await self._agent.store.runs(user=user, id_prefix=digest(messages), limit=MAX_CANDIDATES):
            if stored := await self._runner.stored(user, info.run_id):
                yield stored

    def _gave(self, stored: StoredRun, answer: str) -> bool:
        if stored.info.run_id in answer:  # it said that it waits for approval
            return True
        run = self._runner.shown.stored(stored)
        given = "" if run.output is None else answer_of(run).strip()
        if not (given and answer.endswith(given)):
            return False
        before = answer.removesuffix(given).rstrip(" ")  # a stream has the earlier turns' words too
        return not before or before.endswith("\n")

    def _began_with(self, stored: StoredRun, answer: str) -> bool:
        said = ChatText(self._agent.output is str).take(self._runner.shown.replay(stored)).strip()
        said_more = stored.info.status in ("running", "failed", "cancelled")  # half a turn is not stored
        return said.startswith(answer) or (said_more and answer.startswith(said))


def digest(messages: Sequence[Said], conversation: str | None = None) -> str:
    said = [(type(each).__name__, each.content.strip(), media_of(each)) for each in messages]
    return "chat-" + hashlib.sha256(encode([conversation, said])).hexdigest()[:20]
