"""Drives runs apart from the requests that ask for them, so that a dropped connection loses nothing."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Unpack
from weakref import WeakValueDictionary

from handspan.agent import Agent, RunOptions
from handspan.core.closing import close_calls
from handspan.core.decisions import may_approve
from handspan.core.inputs import read_history
from handspan.core.loop import Run
from handspan.core.state import fold
from handspan.run import RunStream
from handspan.runtime import threads
from handspan.runtime.background import drain
from handspan.runtime.gate import Gate
from handspan.server import wire
from handspan.server.disclosure import Disclosure
from handspan.server.feed import Feed, Key, Recent
from handspan.server.http import Refusal, invalid, not_found, overloaded
from handspan.stores import MemoryStore
from handspan.types import store as seam
from handspan.types.calls import PendingCall
from handspan.types.context import MakeDeps
from handspan.types.entries import Ended
from handspan.types.errors import Blocked, ConfigError, ConversationBusy, RunError
from handspan.types.messages import Prompt
from handspan.types.store import RunKey, Store, StoredRun

log = logging.getLogger("handspan.server")

KEEP_ALIVE_SECONDS = 15.0
POLL_SECONDS = 0.5
GRACE_SECONDS = 5.0


# The runs that the request in hand has started.
_STARTED: ContextVar[list[asyncio.Task[wire.Run]]] = ContextVar("handspan_started")


class Runner:
    def __init__(self, agent: Agent[Any], deps: MakeDeps | None, shown: Disclosure, max_runs: int) -> None:
        self.agent = agent
        self.deps = deps
        self.shown = shown
        self.stopping = False
        self._max_runs = max_runs
        self._streams: dict[asyncio.Task[wire.Run], RunStream[Any]] = {}
        self._live: dict[Key, Feed] = {}
        self._recent = Recent()
        self._gates: WeakValueDictionary[Key, Gate] = WeakValueDictionary()

    async def stored(self, user: str | None, run_id: str) -> StoredRun | None:
        """A sub-agent's run is a tool's inner working, and another agent's is not this server's to show."""
        stored = await self.agent.store.run(run_id, user=user) if run_id.isprintable() else None
        is_ours = stored and stored.info.parent is None and stored.info.agent == self.agent.name
        return stored if is_ours else None

    async def find(self, user: str | None, run_id: str) -> Feed | None:
        key = (user, run_id)
        stored = None if key in self._live else await self.stored(user, run_id)
        if key in self._live:
            return self._live[key]
        feed = self._recent.get(key)
        # Another process may have gone on with the run, or deleted it.
        if feed and (_is_current(feed, stored) if stored else feed.only_copy):
            return feed
        self._recent.drop(key)
        return Feed(user, run_id, stored.info.conversation, self.shown.replay(stored)) if stored else None

    async def start(self, prompt: Prompt, opening: Sequence[Any] = (), **options: Unpack[RunOptions]) -> Feed:
        """Start a run, or find the one with this id. A new conversation may have `opening` messages."""
        user, run_id, conversation = options.get("user"), options.get("run_id"), options.get("conversation")
        async with self._gate(user, run_id):
            feed = await self.find(user, run_id) if run_id else None
            if feed and (feed.task or (feed.result and feed.result.status not in ("failed", "cancelled"))):
                return feed
            if run_id and not feed and await self.agent.store.run(run_id, user=user):
                raise Refusal(409, "conflict", "Another agent has a run with this id. Choose a new one.")
            options["deps"] = await self._deps_for(user, feed.conversation if feed else conversation)
            with _as_bad_request():
                driver = self.agent._starter(prompt, **options)
                driver.history = read_history(opening) if opening else ()
            stream: RunStream[Any] = RunStream(driver)
            if feed is None:
                feed = Feed(user, stream.run_id, conversation)
                feed.only_copy = isinstance(self.agent.store, MemoryStore) and not (run_id or conversation)
            return await self._launch(feed, stream)

    async def resume(
        self, user: str | None, run_id: str, approve: Sequence[str], deny: Mapping[str, str], by: str | None
    ) -> Feed:
        async with self._gate(user, run_id):
            if (stored := await self.stored(user, run_id)) is None:
                raise not_found("run")
            is_news = _check_open(stored, approve, deny)
            if (live := self._live.get((user, run_id))) and live.task:
                if not is_news:
                    return live
                _, unfinished = await asyncio.wait([live.task], timeout=seam.BUSY_SECONDS)
                if unfinished:
                    raise self.shown.refusal(ConversationBusy("The run is still at work. Try again later."))
            if (feed := await self.find(user, run_id)) is None:
                raise not_found("run")
            if feed.result and feed.result.status in ("completed", "limited") and not is_news:
                return feed
            deps = await self._deps_for(user, feed.conversation)
            with _as_bad_request():
                stream = self.agent.stream_resume(
                    run_id, user=user, by=by, deps=deps, approve=approve, deny=deny
                )
            return await self._launch(feed, stream)

    async def may_decide(self, stored: StoredRun, call: PendingCall, by: str | None) -> bool:
        """The inbox's test, for one call. Unlike the inbox, it also holds while the run is at other work."""
        info = stored.info
        if not (call.needs_approver or info.user == by):
            return False
        deps = await self._deps_for(info.user, info.conversation)
        run = Run(self.agent._setup, RunKey(info.user, info.run_id, info.conversation), deps)
        return await may_approve(run, call.id, by)

    async def cancel(self, feed: Feed) -> wire.Run:
        """Stop a run, and close its calls that wait, so that nobody can approve them later."""
        if feed.task:
            self._streams[feed.task].cancel()
        elif feed.result is None:
            raise Refusal(409, "elsewhere", "This process does not drive the run. If none does, resume it.")
        run = await self.outcome(feed)
        if (stored := await self.stored(*feed.key)) and fold(stored.entries).pending():
            try:
                await _close_if_paused(self.agent.store, RunKey(feed.user, feed.run_id))
            except RunError as error:
                raise self._logged(feed, error) from None
            return self.shown.stored(await self.stored(*feed.key) or stored)
        return run

    async def follow(self, feed: Feed, position: int = 0) -> AsyncIterator[list[tuple[str, wire.Event]]]:
        """Yield events with their ids, as many at a time as are ready; none, when it has been quiet."""
        while True:
            ready = enumerate(feed.events[position:], position)
            position, has_ended = len(feed.events), feed.result is not None
            yield [(f"{feed.numbering}-{index}", event) for index, event in ready if event]
            if has_ended:
                return
            if position < len(feed.events):
                continue
            if feed.task:
                await feed.wait(KEEP_ALIVE_SECONDS)
                continue
            await asyncio.sleep(POLL_SECONDS)  # another process drives it
            if self.stopping or (later := await self.find(*feed.key)) is None:
                return
            feed, position = later, position if later.numbering == feed.numbering else 0

    async def outcome(self, feed: Feed) -> wire.Run:
        if feed.task:
            return await asyncio.shield(feed.task)
        async for batch in self.follow(feed):
            if batch and isinstance(last := batch[-1][1], wire.RunFinished):
                return last.result
        raise _stopping()

    @contextlib.asynccontextmanager
    async def holding_request(self) -> AsyncIterator[None]:
        """Keep a request's task until its runs end, though it has been answered or its client has gone.

        A web server waits for such tasks when it stops, which is all that a mounted app can rely on.
        """
        started: list[asyncio.Task[wire.Run]] = []
        token = _STARTED.set(started)
        try:
            yield
        finally:
            _STARTED.reset(token)
        for task in started:
            await asyncio.wait([task])
            has_result = not (task.cancelled() or task.exception())
            if has_result and task.result().status in ("cancelled", "failed"):
                with contextlib.suppress(TimeoutError):  # under load there is always some write
                    await asyncio.wait_for(drain(), self.agent.limits.tool_seconds)

    async def close(self) -> None:
        """Take no new runs, give the others a moment, then cancel them and let started writes finish."""
        self.stopping = True
        if self._streams:
            log.warning(
                "Stopping, with runs in progress: %d. Started writes will finish.", len(self._streams)
            )
            await asyncio.wait(list(self._streams), timeout=GRACE_SECONDS)
        for stream in self._streams.values():
            stream.cancel()
        if self._streams:
            await asyncio.wait(list(self._streams))
        await drain()

    def _gate(self, user: str | None, run_id: str | None) -> Gate:
        return self._gates.setdefault((user, run_id), Gate()) if run_id else Gate()

    async def _deps_for(self, owner: str | None, conversation: str | None) -> Any:
        self._check_room()
        return await threads.call(self.deps, owner, conversation) if self.deps else None

    def _check_room(self) -> None:
        if self.stopping:
            raise _stopping()
        if len(self._streams) >= self._max_runs:
            raise overloaded()

    async def _launch(self, feed: Feed, stream: RunStream[Any]) -> Feed:
        self._check_room()
        accepted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._drive(feed, stream, accepted))
        self._streams[task] = stream
        task.add_done_callback(self._streams.pop)
        _STARTED.get([]).append(task)
        await asyncio.wait([accepted, task], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if not accepted.done():
            task.result()
        return feed

    async def _drive(self, feed: Feed, stream: RunStream[Any], accepted: asyncio.Future[None]) -> wire.Run:
        async with stream:
            try:
                await stream.accepted()
            except RunError as error:
                raise self._logged(feed, error, at_prompt=True) from None
            feed.go_live(asyncio.current_task())  # type: ignore[arg-type]
            self._live[feed.key] = feed
            self._recent.drop(feed.key)
            accepted.set_result(None)
            run = wire.Run(feed.run_id, feed.conversation, "cancelled")
            try:
                async for event in stream:
                    if shown := self.shown.event(event):
                        feed.add(shown)
                run = self.shown.result(await stream.result(), feed.conversation)
            except RunError as error:
                self._logged(feed, error)
                run = self.shown.result(error.result, feed.conversation, error)
            finally:
                feed.end(run)
                self._live.pop(feed.key, None)
                self._recent.put(feed)
        return run

    def _logged(self, feed: Feed, error: RunError, at_prompt: bool = False) -> Refusal:
        refusal = self.shown.refusal(error, at_prompt)
        usual = logging.WARNING if isinstance(error, Blocked) else logging.INFO
        level = logging.ERROR if refusal.status >= 500 else usual
        log.log(level, "The run %r failed: %r", feed.run_id, str(error))
        return refusal


async def _close_if_paused(store: Store, key: RunKey) -> None:
    journal = await store.open(key)
    try:
        state = fold(journal.entries)
        if state.pending():
            closed = await close_calls(store, key.user, state, "the run was cancelled")
            journal.entries.extend([*closed, Ended("cancelled")])
    finally:
        await journal.close()


def _stopping() -> Refusal:
    return Refusal(503, "stopping", "The server is stopping. Try again shortly.", {"Retry-After": "1"})


@contextlib.contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise invalid(str(error)) from None


def _is_current(feed: Feed, stored: StoredRun) -> bool:
    run, info = feed.result, stored.info
    if run is None or (run.status, len(run.tool_calls)) != (info.status, info.calls):
        return False
    return info.status != "paused" or tuple(run.pending) == info.pending


def _check_open(stored: StoredRun, approve: Sequence[str], deny: Mapping[str, str]) -> bool:
    """Refuse a decision that comes too late, and return whether any is more than a repeat."""
    if not deny.keys().isdisjoint(approve):
        raise invalid("A call is both approved and denied.")
    state = fold(stored.entries)
    waiting = {call.id for call in state.pending()}
    verdicts = dict.fromkeys(approve, "approved") | dict.fromkeys(deny, "denied")
    for id, verdict in verdicts.items():
        if id not in waiting and (id not in state.decided or state.decided[id].verdict != verdict):
            raise Refusal(409, "not_waiting", f"The call {id!r:.100} does not wait for a decision.")
    return not waiting.isdisjoint(verdicts)
