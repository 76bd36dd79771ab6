"""Shows a run at the terminal as it happens, and asks for approvals."""

import contextlib
import json
import logging
import shlex
import sys
from typing import Any

import click
import msgspec

from handspan import cli
from handspan.agent import Agent
from handspan.cli.options import Target
from handspan.cli.terminal import one_line, printable
from handspan.core.result import Result
from handspan.events import Event, TextDelta, TextReset, ToolFinished, ToolStarted
from handspan.sync import SyncRunStream
from handspan.tools.values import to_text
from handspan.types.calls import PendingCall, ToolCall
from handspan.types.errors import RunError
from handspan.types.messages import Call

EXIT_CODES = {"completed": 0, "limited": cli.LIMITED, "paused": cli.PAUSED}


def note(text: str, colour: str | None = None) -> None:
    click.secho(text, err=True, fg=colour, dim=colour is None)


def note_if_slow(agent: Agent[Any]) -> None:
    if agent.model.name.startswith("local") and sys.stderr.isatty():
        note("The embedded model's first answer can take half a minute on a CPU.")


def call_line(call: Call | ToolCall) -> str:
    return one_line(f"→ {call.name} {to_text(call.arguments)}", 300)


def result_line(call: ToolCall) -> str:
    status = "" if call.status == "ok" else f" ({call.status})"
    return one_line(f"← {call.name}{status}: {to_text(call.result)}", 300)


class _ToolErrors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The whole traceback is kept with the call, for `handspan runs show`.
        lines = record.getMessage().strip().splitlines()
        note(one_line(" ".join(dict.fromkeys([lines[0], lines[-1]])), 400), "red")


class Display:
    """Text streams to a terminal. A pipe gets the answer alone, since it cannot take back a retried turn."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json = as_json
        self._live = sys.stdout.isatty() and not as_json
        self._out = sys.stdout
        self._started: set[str] = set()
        self._turn_text: list[str] = []
        if not logging.getLogger("handspan").hasHandlers():
            logging.getLogger("handspan").addHandler(_ToolErrors())

    def event(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._turn_text.append(event.text)
                if self._live:
                    click.echo(printable(event.text), self._out, nl=False)
            case TextReset():
                if self.end_line():
                    note("(that text is dropped; trying again)")
            case ToolStarted():
                self.end_line()
                self._started.add(event.call.id)
                note(call_line(event.call))
            case ToolFinished():
                self.end_line()
                if event.call.id not in self._started:  # refused, and its arguments may say why
                    note(call_line(event.call))
                note(result_line(event.call), None if event.call.status == "ok" else "yellow")

    def end_line(self) -> bool:
        shown = self._live and bool(self._turn_text)
        self._turn_text.clear()
        if shown:
            click.echo(file=self._out)
        return shown

    def result(self, result: Result[Any]) -> None:
        shown = self.end_line()
        if self._as_json:
            click.echo(printable_json(result.to_dict()))
        elif result.status in ("completed", "limited") and not shown:
            click.echo(printable(to_text(result.output)))
        if result.status == "limited":
            note("The step limit was reached, so the answer may be incomplete.", "yellow")


def printable_json(value: Any) -> str:
    text = msgspec.json.format(to_text([value])[1:-1])
    return text if printable(text) == text else json.dumps(json.loads(text), indent=2)


def follow(
    target: Target, agent: Agent[Any], stream: SyncRunStream[Any], deps: Any, display: Display
) -> Result[Any]:
    """Follow a run to its end, through every approval that the user at the terminal can give."""
    while True:
        try:
            # A tool's own prints are no part of the answer. At a terminal they stay, for pdb's sake.
            with contextlib.redirect_stdout(sys.stdout if sys.stdout.isatty() else sys.stderr), stream:
                for event in stream:
                    display.event(event)
                result = stream.result()
        except RunError as error:
            display.result(error.result)
            raise
        own = [call for call in result.pending if not call.needs_approver]
        if not own or not sys.stdin.isatty():
            display.result(result)
            if result.pending:
                explain_pause(target, result)
            return result
        display.end_line()
        answers = {call.id: confirm(call) for call in own}
        stream = agent.stream_resume_sync(result.run_id, user=target.user, deps=deps, **as_decisions(answers))


def as_decisions(answers: dict[str, bool]) -> dict[str, Any]:
    return {
        "approve": [id for id, yes in answers.items() if yes],
        "deny": {id: "The user said no." for id, yes in answers.items() if not yes},
    }


def show_pending(call: PendingCall) -> None:
    note(printable(f"? {call.name} {printable_json(call.arguments)}\n  {call.reason}"), "yellow")


def confirm(call: PendingCall) -> bool:
    show_pending(call)
    return click.confirm("  Approve?", default=False, err=True)


def explain_pause(target: Target, result: Result[Any]) -> None:
    for call in result.pending:
        show_pending(call)
    if target.store == "memory":
        note("Paused, but the memory store ends with this command. To go on later, leave out --store memory.")
        return
    words = [word for call in result.pending for word in ("--approve", call.id)]
    if any(call.needs_approver for call in result.pending):
        words += ["--by", "APPROVER"]
    command = " ".join(
        filter(None, ["handspan resume", shlex.quote(result.run_id), target.flags(), shlex.join(words)])
    )
    click.echo(printable(f"Paused. To go on (or use --deny):\n  {command}"), err=True)
