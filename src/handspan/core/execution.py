"""Runs a call that passed its checks: its timeout, retries, fallback, cache and errors."""

import asyncio
import inspect
import logging
import re
import traceback
from collections.abc import AsyncIterator, Hashable
from typing import Any

from msgspec.structs import replace

from handspan.core.state import UNKNOWN
from handspan.runtime import threads
from handspan.runtime.deadline import Deadline, Expired
from handspan.runtime.secrets import redact
from handspan.tools.base import Tool
from handspan.tools.values import holds_lazy, read_lazy, to_text, well_formed
from handspan.types.calls import ToolCall, ToolOutput
from handspan.types.context import Context
from handspan.types.errors import InvalidArguments, OutcomeUnknown, ToolError, Unavailable
from handspan.types.messages import Call

log = logging.getLogger("handspan")

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 5.0
# By name, since the errors of requests, httpx and aiohttp share no base class with the built-in ones.
_NO_ANSWER = re.compile("Timeout|Disconnected|ConnectionReset|IncompleteRead|RemoteProtocol|ClientPayload")


async def execute(tool: Tool, ctx: Context[Any], call: Call) -> ToolCall:
    seconds = tool.timeout or ctx.run.setup.limits.tool_seconds
    if tool.delegates:  # its own calls have timeouts, and what it raises is the run's failure
        return _finished(call, await tool.invoke(ctx))
    attempt = 0
    while True:
        try:
            return _finished(call, await _attempt(tool, ctx, seconds))
        except (Exception, SystemExit) as error:
            failed = failure(call, error, is_write=tool.effect == "write")
            deliberate = isinstance(error, ToolError) and not isinstance(error, OutcomeUnknown | Unavailable)
            asked = error.wait if isinstance(error, Unavailable) else None
            if attempt == tool.retries or deliberate or (asked or 0) > seconds:
                if tool.fallback is None or failed.status != "error":
                    return failed
                return await _fall_back(tool, ctx, failed, error, seconds)
        await asyncio.sleep(asked or min(FIRST_RETRY_SECONDS * 2**attempt, LONGEST_RETRY_SECONDS))
        attempt += 1
        ctx.arguments = tool.validate(call.arguments)  # the failed attempt may have changed them


def _finished(call: Call, value: Any) -> ToolCall:
    if type(value) is ToolOutput:
        return replace(
            ToolCall.of(call, value.value, value.status), marks=value.marks, traceback=value.traceback
        )
    return ToolCall(call.id, call.name, call.arguments, "ok", value)


async def _attempt(tool: Tool, ctx: Context[Any], seconds: float) -> Any:
    deadline = Deadline(seconds)
    try:
        with deadline:
            value = await tool.invoke(ctx)
            if type(value) is not str:
                if isinstance(value, AsyncIterator):
                    value = [item async for item in value]
                elif holds_lazy(value):
                    value = await threads.in_thread(read_lazy, value)
    except asyncio.CancelledError as error:
        if deadline.task_was_cancelled():
            raise
        raise RuntimeError("Something that the tool awaited was cancelled.") from error
    if deadline.task_was_cancelled() and tool.effect != "write":  # and the tool swallowed that
        raise asyncio.CancelledError
    return value


async def _fall_back(
    tool: Tool, ctx: Context[Any], failed: ToolCall, error: BaseException, seconds: float
) -> ToolCall:
    value = tool.fallback
    if callable(value):
        try:
            with Deadline(seconds):
                value = await threads.call(value, **_wanted(value, ctx, error))
        except Exception as second:
            report(f"The fallback of {tool.name!r} failed", second)
            return failed
    # The traceback also keeps this result out of the cache.
    return replace(failed, status="ok", result=value, traceback=failed.traceback or redact(repr(error)))


def _wanted(function: Any, ctx: Context[Any], error: BaseException) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    offered = {"ctx": ctx, "error": error} | ctx.arguments
    return {
        name: offered[name] for name in offered if name in parameters or (takes_all and name in ctx.arguments)
    }


def failure(call: Call, error: BaseException, is_write: bool = False) -> ToolCall:
    """What the model is told: a `ToolError`'s words, and of anything else only the type."""
    if isinstance(error, InvalidArguments):
        return ToolCall.of(call, str(error), "invalid")
    trace = None if isinstance(error, ToolError) else report(f"The tool {call.name!r} failed", error)
    if isinstance(error, ToolError):
        text = str(error)
    elif isinstance(error, Expired):
        text = f"The tool timed out. {error}."
    else:
        text = f"The tool failed with {type(error).__name__}."
    if is_write and _hides_outcome(error):
        return replace(ToolCall.of(call, f"{text} {UNKNOWN}", "unknown"), traceback=trace)
    return replace(ToolCall.of(call, text, "error"), traceback=trace)


def _hides_outcome(error: BaseException | None, depth: int = 10) -> bool:
    """Whether a request may have got through, by this error or the ones behind it."""
    if error is None or not depth or isinstance(error, ToolError):
        return isinstance(error, OutcomeUnknown)
    if any(_NO_ANSWER.search(kind.__name__) for kind in type(error).__mro__):
        return True
    behind = (
        error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
    )
    return any(_hides_outcome(each, depth - 1) for each in behind)


def report(what: str, error: BaseException) -> str:
    """Log the redacted traceback, and return it."""
    trace = redact(well_formed("".join(traceback.format_exception(error))))
    log.error("%s:\n%s", what, trace)
    return trace


async def verdict(ctx: Context[Any], check: Any, *arguments: Any) -> object:
    """What `authorize`, `approval`, `approver` or a cache key says; None if it fails or hangs."""
    try:
        with Deadline(ctx.run.setup.limits.tool_seconds):
            return await threads.call(check, ctx, *arguments)
    except Exception as error:
        report(f"The check {getattr(check, '__qualname__', check)} failed", error)
        return None


async def cache_key(tool: Tool, ctx: Context[Any], call: Call) -> Hashable | None:
    scope: object = ctx.run_id if tool.takes_context else ""
    if callable(tool.cache):
        scope = await verdict(ctx, tool.cache)
    return None if scope is None else (ctx.user, to_text(scope), to_text(sorted(call.arguments.items())))
