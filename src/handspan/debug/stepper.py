"""Middleware that stops a run after each model turn, and before and after each call."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import queue
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from handspan.debug.entering import pdb_inside
from handspan.runtime.deadline import hold_deadlines
from handspan.runtime.sync import submit
from handspan.types.calls import Span, ToolCall
from handspan.types.context import SPANS, Context
from handspan.types.messages import Call
from handspan.types.middleware import Middleware, ModelNext, ToolNext
from handspan.types.model import Reply, Request

T = TypeVar("T")


@dataclass
class TurnStop:
    """The model has replied, and none of its calls has begun."""

    step: int
    ctx: Context[Any]
    reply: Reply


@dataclass
class CallStop:
    """The run goes on with `call` and `result` as the visitor leaves them. A result set early stands in."""

    step: int
    ctx: Context[Any]
    call: Call
    result: ToolCall | None = None
    finished: bool = False
    use_pdb: bool = False
    spans: Sequence[Span] = ()


Stop = TurnStop | CallStop
_Waiting = tuple[Stop, concurrent.futures.Future[None]]


class Stepper(Middleware):
    """Calls `visit` at each stop, on the thread that called `drive`. An exception from it cancels the run."""

    def __init__(self, visit: Callable[[Stop], None]) -> None:
        self._visit = visit
        self._steps = itertools.count(1)
        self._waiting: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self._paused: dict[tuple[str, str], CallStop] = {}
        self._cancelled = False

    def drive(self, work: Coroutine[Any, Any, T]) -> T:
        """The loop goes on in the background, so a stop keeps the run's hold and its connections alive."""
        future = submit(work)
        future.add_done_callback(lambda _: self._waiting.put(None))
        waiting = None
        try:
            while waiting := self._waiting.get():
                with hold_deadlines():
                    self._visit(waiting[0])
                _release(waiting)
        except BaseException:
            self._cancelled = True
            future.cancel()
            _release(waiting)  # a write that has run is still recorded
            while not self._waiting.empty():
                _release(self._waiting.get())
            raise
        return future.result()

    def waiting_edits(self) -> list[Call]:
        """The calls that wait for approval with other arguments than the model gave."""
        stops = self._paused.values()
        return [stop.call for stop in stops if stop.call != stop.ctx.run.state.transcript.calls[stop.call.id]]

    async def model(self, ctx: Context[Any], request: Request, proceed: ModelNext) -> Reply:
        self._refuse_if_cancelled()
        # A streamed turn would start its reads before the stop.
        reply = await proceed(replace(request, sink=None))
        if not request.summarising:
            await self._stop(TurnStop(next(self._steps), ctx, reply))
            self._refuse_if_cancelled()
        return reply

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        # One call at a time, since they share a terminal. A sub-agent's calls have a lock of their own.
        async with ctx.run.memo.setdefault(Stepper, asyncio.Lock()):
            key = (ctx.run_id, call.id)
            if (stop := self._paused.get(key)) is None:  # an approved call comes again, and keeps its edits
                stop = self._paused[key] = CallStop(next(self._steps), ctx, call)
                await self._stop(stop)
            self._refuse_if_cancelled()
            stop.ctx = ctx
            if stop.result is None:
                with pdb_inside(ctx.run, call.name) if stop.use_pdb else contextlib.nullcontext():
                    stop.result = await proceed(stop.call)
            del self._paused[key]
            stop.finished, stop.spans = True, SPANS.get() or ()
            await self._stop(stop)
            return stop.result

    async def _stop(self, stop: Stop) -> None:
        released: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._waiting.put((stop, released))
        if not self._cancelled:
            await asyncio.wrap_future(released)

    def _refuse_if_cancelled(self) -> None:
        if self._cancelled:
            raise asyncio.CancelledError


def _release(waiting: _Waiting | None) -> None:
    if waiting:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            waiting[1].set_result(None)
