"""Checks or rewrites a prompt, a call, a result or an answer."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from handspan.core.execution import report
from handspan.core.result import Result
from handspan.runtime import threads
from handspan.runtime.deadline import Deadline
from handspan.tools.values import split_media, to_text
from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.errors import Blocked
from handspan.types.messages import Call, UserMessage
from handspan.types.middleware import Middleware, ModelNext, RunNext, ToolNext
from handspan.types.model import Reply, Request

TextCheck = Callable[[Context[Any], str], Any]


class Guard(Middleware):
    """Each check takes the context and a text or a `Call`, and may be async or blocking.

    It returns True or None to pass, new text or new arguments to rewrite, and False to block the run. Raising
    `Blocked("why")` blocks with a reason. A check that fails, hangs or returns anything else blocks too.
    """

    def __init__(
        self,
        name: str,
        *,
        prompt: TextCheck | None = None,
        call: Callable[[Context[Any], Call], Any] | None = None,
        result: TextCheck | None = None,
        answer: TextCheck | None = None,
    ) -> None:
        self.name = name
        self._checks = {"prompt": prompt, "call": call, "result": result, "answer": answer}

    async def run(self, ctx: Context[Any], prompt: UserMessage | None, proceed: RunNext) -> Result[Any]:
        if prompt and (text := await self._rewritten("prompt", ctx, prompt.content, str)) is not None:
            prompt = replace(prompt, content=text)
        return await proceed(prompt)

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        if (arguments := await self._rewritten("call", ctx, call, dict)) is not None:
            call = Call.parse(call.id, call.name, to_text(arguments)) if not call.problem else call
        done = await proceed(call)
        if self._checks["result"]:
            value, media = split_media(done.result)
            if (text := await self._rewritten("result", ctx, to_text(value), str)) is not None:
                done = replace(done, result=text, media=media or done.media)
        return done

    async def model(self, ctx: Context[Any], request: Request, proceed: ModelNext) -> Reply:
        if not self._checks["answer"] or request.summarising:
            return await proceed(request)
        # Nothing streams until the whole text has passed, text beside calls included.
        reply = await proceed(replace(request, sink=None))
        if reply.message.content:
            try:
                text = await self._rewritten("answer", ctx, reply.message.content, str)
            except Blocked:
                ctx.run.spend(reply)
                raise
            if text is not None:
                reply = replace(reply, message=replace(reply.message, content=text))
        if request.sink and reply.message.content:
            request.sink.text(reply.message.content)
        return reply

    async def _rewritten(self, what: str, ctx: Context[Any], value: object, kind: type) -> Any:
        """Return the replacement, or None if the value passes as it is."""
        if (check := self._checks[what]) is None:
            return None
        try:
            with Deadline(ctx.run.setup.limits.tool_seconds):
                said = await threads.call(check, ctx, value)
        except Blocked as blocked:
            blocked.guard = blocked.guard or self.name
            raise
        except Exception as error:
            report(f"The guard {self.name!r} failed", error)
            raise Blocked(f"its check of the {what} failed with {type(error).__name__}.", self.name) from None
        if said is None or said is True or said == value:
            return None
        if not isinstance(said, kind):
            raise Blocked(f"the {what} did not pass.", self.name)
        return said
