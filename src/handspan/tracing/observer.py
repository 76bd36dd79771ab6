"""The middleware that makes spans: AGENT, with LLM and TOOL below it, and CHAIN for helpers."""

import asyncio
import traceback
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, Status, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from handspan import __version__
from handspan.tools.values import to_text
from handspan.tracing import attributes
from handspan.tracing.attributes import JSON, KIND, MAX_TEXT, Attributes
from handspan.tracing.preview import capped, describe
from handspan.types.calls import ToolCall
from handspan.types.context import Context
from handspan.types.entries import CallFinished, Decided
from handspan.types.messages import Call, UserMessage
from handspan.types.middleware import CallPaused, Middleware, ModelNext, RunNext, ToolNext
from handspan.types.model import Reply, Request

if TYPE_CHECKING:
    from handspan.core.result import Result

STATUS = "handspan.status"
_OK = Status(StatusCode.OK)


class Observer(Middleware):
    def __init__(self, provider: trace.TracerProvider | None, content: bool) -> None:
        provider = provider or trace.get_tracer_provider()
        self._tracer = provider.get_tracer("handspan", __version__)
        self.content = content
        # The SDK drops attributes past its limit, and has no public way to read that.
        limit = getattr(getattr(provider, "_span_limits", None), "max_span_attributes", 128)
        self._limit = min(limit or attributes.MAX_ATTRIBUTES, attributes.MAX_ATTRIBUTES)

    async def run(self, ctx: Context[Any], prompt: UserMessage | None, proceed: RunNext) -> "Result[Any]":
        run = ctx.run
        span = self._start_run(ctx)
        stored = len(run.journal.entries)
        with _Ending(span, self.content) as found:
            try:
                result = await proceed(prompt)
            finally:
                # As stored, since middleware may have taken something out of it.
                prompt = run.state.started.prompt if run.state.started else prompt
                if self.content and prompt:
                    _add_value(found, "input", prompt.content)
                if stored:
                    self._add_decisions(ctx, span, stored)
            found[STATUS] = result.status
            span.set_status(_OK)
            if self.content and span.is_recording():
                _add_value(found, "output", result.pending if result.status == "paused" else result.output)
            return result

    def _start_run(self, ctx: Context[Any]) -> Span:
        run, name = ctx.run, ctx.run.setup.name
        found = {
            KIND: "AGENT",
            "agent.name": name,
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "handspan.run_id": capped(ctx.run_id),
        }
        _add_owner(found, ctx)
        parent, links = None, []
        if "traceparent" in run.notes and not run.parent:  # a sub-agent goes on under its call
            parent = TraceContextTextMapPropagator().extract(run.notes, context.get_current())
            if (caller := trace.get_current_span().get_span_context()).is_valid:
                links.append(Link(caller))
        span = self._tracer.start_span(f"invoke_agent {name}", parent, attributes=found, links=links)
        if not run.state.started and (ids := span.get_span_context()).is_valid:
            run.notes["traceparent"] = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
        return span

    def _add_decisions(self, ctx: Context[Any], parent: Span, stored: int) -> None:
        """A call that a person denied or settled never comes through the tool hook."""
        closed = set()
        for entry in ctx.run.journal.entries[stored:]:
            at = int(entry.at * 1e9)
            if isinstance(entry, Decided):
                decision = {"call_id": entry.call_id, "verdict": entry.verdict, "by": entry.by or ""}
                parent.add_event("decision", {key: capped(text) for key, text in decision.items()}, at)
                if entry.verdict != "approved":
                    closed.add(entry.call_id)
            elif isinstance(entry, CallFinished) and entry.call.id in closed:
                span = self._start_call(ctx, entry.call, at)
                span.set_attributes(self._outcome(span, entry.call))
                span.end(at)

    async def model(self, ctx: Context[Any], request: Request, proceed: ModelNext) -> Reply:
        asked = ctx.run.setup.model.candidates[0].name
        known = attributes.of_model(asked)
        span = self._tracer.start_span(f"chat {known['llm.model_name']}", None, SpanKind.CLIENT, known)
        with _Ending(span, self.content) as found:
            found |= attributes.of_settings(request.settings, self.content)
            _add_owner(found, ctx)
            reply = None
            try:
                reply = await proceed(request)
                found |= attributes.of_reply(reply, asked)
                span.set_status(_OK)
                return reply
            finally:
                if self.content and span.is_recording():
                    attributes.add_content(found, request, reply, self._limit)

    async def tool(self, ctx: Context[Any], call: Call, proceed: ToolNext) -> ToolCall:
        span = self._start_call(ctx, call)
        with _Ending(span, self.content) as found:
            done = await proceed(call)
            found |= self._outcome(span, done)
            if self.content and done.arguments is not call.arguments:  # middleware changed them
                _add_arguments(found, done)
            return done

    def _start_call(self, ctx: Context[Any], call: Call | ToolCall, at: int | None = None) -> Span:
        tool = ctx.run.toolset.by_name.get(call.name)
        # The name of a tool that does not exist is the model's text.
        name = tool.name if tool else capped(call.name, 100) if self.content else "unknown"
        id = capped(call.id)
        found = {
            KIND: "TOOL",
            "tool.name": name,
            "tool.id": id,
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": id,
        }
        _add_owner(found, ctx)
        if tool:
            _, found["tool.description"], found["tool.parameters"] = attributes.of_tool(tool.spec)
        if self.content:
            _add_arguments(found, call)
        return self._tracer.start_span(f"execute_tool {name}", attributes=found, start_time=at)

    def _outcome(self, span: Span, done: ToolCall) -> Attributes:
        found: Attributes = {STATUS: done.status}
        if self.content:
            found["gen_ai.tool.call.result"] = _add_value(found, "output", done.result)
            if done.traceback:
                _add_exception(span, done.status, found["output.value"], done.traceback)
        if done.status == "ok":
            span.set_status(_OK)
        else:
            found["error.type"] = done.status
            span.set_status(StatusCode.ERROR, found.get("output.value", done.status)[:1000])
        return found

    def start_helper(self, name: str, input: str) -> "_Current":
        found = {KIND: "CHAIN"}
        if self.content:
            found |= {"input.value": input, "input.mime_type": JSON}
        return _Current(self._tracer.start_span(name, attributes=found))

    def end_helper(self, span: Span, output: str, is_text: bool, error: BaseException | None) -> None:
        found: Attributes = {}
        if error is not None:
            _add_interruption(span, found, error, self.content)
        else:
            span.set_status(_OK)
            if self.content:
                found = {"output.value": output, "output.mime_type": "text/plain" if is_text else JSON}
        span.set_attributes(found)
        span.end()


class _Current:
    """`trace.use_span`, at a third of the cost and with no recording of exceptions."""

    __slots__ = ("_token", "span")

    def __init__(self, span: Span) -> None:
        self.span = span

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self.span))

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:  # the garbage collector closes a coroutine from another context
            context.detach(self._token)


class _Ending:
    """Makes a span current for a block, then ends it with the attributes that the block found."""

    __slots__ = ("_content", "_current", "_found")

    def __init__(self, span: Span, content: bool) -> None:
        self._current = _Current(span)
        self._content = content
        self._found: Attributes = {}

    def __enter__(self) -> Attributes:
        self._current.__enter__()
        return self._found

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._current.__exit__(kind)
        span = self._current.span
        if error is not None:
            _add_interruption(span, self._found, error, self._content)
        span.set_attributes(self._found)
        span.end()


def _add_interruption(span: Span, found: Attributes, error: BaseException, content: bool) -> None:
    if isinstance(error, CallPaused):
        found[STATUS] = "paused"
        if content:
            reasons = " ".join(pending.reason for pending in error.args)
            _add_value(found, "output", reasons or "It waits for an earlier write.")
    elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        found[STATUS] = "cancelled"
    else:
        kind = type(error).__name__
        found |= {STATUS: "failed", "error.type": kind}
        message = describe(error) if content else kind
        span.set_status(StatusCode.ERROR, message)
        if content:  # not `record_exception`, which would show secrets
            _add_exception(span, kind, message, "".join(traceback.format_exception(error)))


def _add_owner(found: Attributes, ctx: Context[Any]) -> None:
    if ctx.conversation:
        found["session.id"] = found["gen_ai.conversation.id"] = capped(ctx.conversation)
    if ctx.user:
        found["user.id"] = capped(ctx.user)


def _add_value(found: Attributes, side: str, value: Any) -> str:
    """Plain text is what a missing MIME type means."""
    text = found[f"{side}.value"] = capped(to_text(value), MAX_TEXT)
    if type(value) is not str:
        found[f"{side}.mime_type"] = JSON
    return text


def _add_arguments(found: Attributes, call: Call | ToolCall) -> None:
    found["gen_ai.tool.call.arguments"] = _add_value(found, "input", call.arguments)


def _add_exception(span: Span, kind: str, message: str, stack: str) -> None:
    details = {"type": kind, "message": message, "stacktrace": capped(stack, MAX_TEXT)}
    span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})
