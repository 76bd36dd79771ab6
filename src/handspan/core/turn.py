"""One model turn: the request, what streams back, and the reply as it is recorded."""

import asyncio
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from handspan.core import compaction
from handspan.core.calls import Early, stop
from handspan.core.inputs import unused_id
from handspan.core.pipeline import Passage
from handspan.events import TextDelta, TextReset, ToolFinished
from handspan.types.calls import ToolCall
from handspan.types.entries import Replied
from handspan.types.errors import ContextOverflow
from handspan.types.messages import AssistantMessage, Call
from handspan.types.model import Reply, Request

if TYPE_CHECKING:
    from handspan.core.loop import Run

CUT_OFF = "The reply was cut off at the output limit. Send fewer or shorter calls."


class Turn:
    """Also the `Sink` of a streamed reply, which starts each `read` as soon as its arguments are whole."""

    def __init__(self, run: "Run", closing: bool) -> None:
        self.run = run
        self.closing = closing
        self.early: dict[str, Early] = {}
        self.dropped: list[Early] = []
        self._ids: set[str] = set()
        self._spoke = False

    async def take(self) -> None:
        run = self.run
        if compaction.may_be_full(run):
            await compaction.shrink_if_full(run)
        while True:
            began = time.perf_counter()
            try:
                reply = self._tidied(await run.ask(self._request()))
                break
            except ContextOverflow:
                self.reset()
                if not await compaction.shrink(run):
                    raise
        if reply.stop == "again":
            self.reset()
        asked = {call.id: call for call in reply.message.calls}
        for id in [id for id, (passage, _) in self.early.items() if passage.call != asked.get(id)]:
            self._drop(id)
        run.record(Replied(reply, time.perf_counter() - began, self.closing))
        if run.parent:
            run.parent.spend(reply)

    def _request(self) -> Request:
        run = self.run
        settings, output = run.setup.settings, run.setup.output
        if self.closing:
            settings = replace(settings, tool_choice="none")
        elif run.state.steps and settings.tool_choice not in ("auto", "none"):
            settings = replace(settings, tool_choice="auto")  # or the model could never answer
        return Request(
            tuple(run.state.transcript.view),
            run.instructions or "",
            run.toolset.specs,
            settings,
            output.spec if output else None,
            self if run.emit else None,
            run.memo,
            lasting_memo=run.lasting_memo,
        )

    def _tidied(self, reply: Reply) -> Reply:
        message = reply.message
        if not message.calls:
            return reply
        if self.closing or reply.stop not in ("end", "length"):
            return replace(reply, message=AssistantMessage(message.content))
        self._ids = set()
        calls = tuple([self._named(call) for call in message.calls])
        if reply.stop == "length":
            calls = tuple([replace(call, problem=CUT_OFF) for call in calls])
        return reply if calls == message.calls else replace(reply, message=replace(message, calls=calls))

    def _named(self, call: Call) -> Call:
        taken = self.run.state.transcript.calls
        id = unused_id(call.id, len(taken) + len(self._ids) + 1, taken, self._ids)
        self._ids.add(id)
        return call if id == call.id else replace(call, id=id)

    def text(self, text: str) -> None:
        self._spoke = True
        self.run.emit(TextDelta(text))  # type: ignore[misc]

    def call(self, call: Call) -> None:
        call = self._named(call)
        tool = self.run.toolset.by_name.get(call.name)
        if tool and tool.effect == "read" and not tool.delegates and not self.closing:
            passage = Passage(self.run, call)
            # Not in the model request's context, or the call's span would sit under the request's.
            self.early[call.id] = (passage, self.run.variables.run(asyncio.create_task, passage.perform()))

    def reset(self) -> None:
        if self._spoke and self.run.emit:
            self.run.emit(TextReset())
        self._spoke = False
        self._ids = set()
        for id in list(self.early):
            self._drop(id)

    def _drop(self, id: str) -> None:
        passage, task = early = self.early.pop(id)
        task.cancel()
        self.dropped.append(early)
        if passage.announced and self.run.emit:
            self.run.emit(ToolFinished(ToolCall.of(passage.call, "Its model turn was dropped.", "error")))

    async def clean_up(self) -> None:
        """End the reads that began early and were not taken up, keeping those that finished."""
        for id, (_, task) in list(self.early.items()):
            recorded = id in self.run.state.transcript.calls
            if recorded and task.done() and not task.cancelled() and not task.exception() and task.result():
                self.run.record(self.early.pop(id)[1].result())  # type: ignore[arg-type]
            else:
                self._drop(id)
        if self.dropped:
            await stop([task for _, task in self.dropped])
