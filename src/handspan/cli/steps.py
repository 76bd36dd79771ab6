"""Shows a stop of the debugger: as one line, in full, or with the messages that led to it."""

from collections.abc import Iterable
from typing import Any

import click

from handspan.cli.follow import printable_json
from handspan.cli.terminal import one_line, printable
from handspan.debug.report import ReplayedCall
from handspan.debug.stepper import CallStop, Stop, TurnStop
from handspan.runtime.secrets import redact
from handspan.tools.values import to_text
from handspan.types.calls import Span, ToolCall
from handspan.types.errors import ConfigError
from handspan.types.messages import AssistantMessage, Call, ModelMessage, ToolMessage


def say(text: str, colour: str | None = None) -> None:
    click.secho(printable(redact(text)), err=True, fg=colour)


def show_briefly(stop: Stop, depth: int) -> None:
    lead = f"{'  ' * depth}[{stop.step}] " + (f"{stop.ctx.run.setup.name}: " if depth else "")
    if isinstance(stop, TurnStop):
        reply, usage = stop.reply, stop.reply.usage
        ending = "" if reply.stop == "end" else f", {reply.stop}"
        calls = ", ".join(call.name for call in reply.message.calls)
        said = " ".join(filter(None, [reply.message.content, calls and f"(calls {calls})"]))
        say(
            f"{lead}model ({usage.input_tokens} in, {usage.output_tokens} out{ending}): {_brief(said)}",
            "cyan",
        )
    elif stop.result is None:
        say(f"{lead}→ {call_line(stop.call)}")
    else:
        done = stop.result
        notes = ", ".join([done.status, *_notes(stop, done)])
        say(
            f"{lead}← {_brief(done.name)} ({notes}): {_brief(done.result)}",
            None if done.status == "ok" else "yellow",
        )


def _notes(stop: CallStop, done: ToolCall) -> Iterable[str]:
    if done.arguments != stop.call.arguments:
        yield f"ran with {_brief(done.arguments)}"
    if done.seconds >= 0.0005:
        yield f"{done.seconds:.3f} s"
    if replayed := stop.ctx.run.memo.get((ReplayedCall, done.id)):
        if decision := replayed.decision:
            yield decision.verdict + (f" by {decision.by}" if decision.by else "")
        if replayed.note:
            yield "DIFFERS" if replayed.differs else "same today" if replayed.today else replayed.note


def _brief(value: Any) -> str:
    return one_line(redact(to_text(value)), 300)


def call_line(call: Call) -> str:
    id = f" (id {_brief(call.id)})" if call.id else ""
    return f"{_brief(call.name)} {_brief(call.problem or call.arguments)}{id}"


def show_messages(stop: Stop, count: str) -> None:
    if count and not (count.isdecimal() and len(count) < 10):
        raise ConfigError("Write: messages, or messages 3 for the last three.")
    run = stop.ctx.run
    messages: list[ModelMessage] = [*run.state.transcript.view]
    if isinstance(stop, TurnStop):
        messages.append(stop.reply.message)
    elif run.state.turn:  # these join the conversation once the turn's last call has its result
        results = run.state.results | ({stop.call.id: stop.result} if stop.result else {})
        messages += [results[call.id].message() for call in run.state.turn if call.id in results]
    if not count and (
        instructions := run.instructions or (run.state.started and run.state.started.instructions)
    ):
        say(f"system: {instructions}")
    for message in messages[-int(count or 0) :]:
        _show_message(message)


def _show_message(message: ModelMessage) -> None:
    if isinstance(message, AssistantMessage):
        say(f"assistant: {message.content}".rstrip())
        for call in message.calls:
            say(f"  → {call.name} {to_text(call.arguments)}" + (f" (id {call.id})" if call.id else ""))
    else:
        who = f"tool {message.name} (id {message.call_id})" if isinstance(message, ToolMessage) else "user"
        say(" ".join([f"{who}:", message.content, *map(repr, message.media)]))


def show_in_full(stop: Stop) -> None:
    if isinstance(stop, TurnStop):
        _show_message(stop.reply.message)
        return
    say(f"{stop.call.name} (id {stop.call.id})\narguments: {printable_json(stop.call.arguments)}")
    if done := stop.result:
        say(f"{done.status}: {done.result if type(done.result) is str else printable_json(done.result)}")
        replayed = stop.ctx.run.memo.get((ReplayedCall, done.id))
        _show_spans(replayed.spans if replayed else stop.spans, 1)
        if done.traceback:
            say(done.traceback.rstrip(), "red")
        if replayed and replayed.differs:
            say(replayed.diff(), "yellow")


def _show_spans(spans: Iterable[Span], depth: int) -> None:
    for span in spans:
        say(f"{'  ' * depth}{span.name} {_brief(span.input)} → {_brief(span.error or span.output)}")
        _show_spans(span.children, depth + 1)
