"""The prompt of `handspan debug` and `handspan replay`."""

import contextlib
import fnmatch
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from handspan.cli.follow import show_pending
from handspan.cli.steps import call_line, say, show_briefly, show_in_full, show_messages
from handspan.cli.terminal import one_line
from handspan.core.pipeline import seal
from handspan.debug.stepper import CallStop, Stop, TurnStop
from handspan.tools.values import to_text
from handspan.types.calls import PendingCall, ToolCall
from handspan.types.errors import ConfigError
from handspan.types.messages import Call

HELP = """\
s, step           Go to the next stop. So do n, next and an empty line.
c, continue       Go on to a breakpoint, or to the end.
b, break [TOOL]   Stop before and after each call of a tool; * matches any text. Alone, list the breakpoints.
clear [TOOL]      Remove a breakpoint, or all of them.
m, messages [N]   Show what the model sees, or the last N messages.
p, print          Show this turn or call in full, with its helpers and traceback.
tools             List the tools on offer.
args JSON         Before a call: replace its arguments.
set NAME=VALUE    Before a call: change one argument.
result VALUE      Before a call: skip it, and give the model this. After it: replace its result.
pdb               Before a call: run it under pdb.
q, quit           Cancel the run."""

_SHORT = {"": "step", "s": "step", "n": "step", "next": "step", "c": "continue", "b": "break"}
_SHORT |= {"m": "messages", "p": "print", "q": "quit", "exit": "quit", "h": "help", "?": "help"}


class Quit(Exception):
    """The developer ended the run."""


class Console:
    """Shows every step, and takes commands at those where it should stop."""

    def __init__(self, breaks: Iterable[str], *, replaying: bool = False, stop_at: int | None = None) -> None:
        self.breaks = list(breaks)
        self.stepping = not (self.breaks or replaying)
        self.replaying = replaying
        self.stop_at = stop_at
        self.steps = 0
        self.stopped = False
        self._agents: list[str] = []
        self._called: set[str] = set()
        self._typed = sys.stdin.isatty()
        self._exhausted = False

    def visit(self, stop: Stop) -> None:
        self.steps = max(self.steps, stop.step)
        run_id = stop.ctx.run_id
        self._agents = [*(each for each in self._agents if run_id.startswith(f"{each}/")), run_id]
        show_briefly(stop, len(self._agents) - 1)
        if isinstance(stop, CallStop):
            self._called.add(stop.call.name)
        asked_for = stop.step == self.stop_at and (not isinstance(stop, CallStop) or stop.finished)
        on_break = isinstance(stop, CallStop) and any(
            fnmatch.fnmatchcase(stop.call.name, b) for b in self.breaks
        )
        if not (self.stepping or asked_for or on_break):
            return
        if self._typed and not self.stopped:
            say("Enter takes a step, c continues, and help lists the commands.")
        self.stopped = True
        while (line := self._read("(handspan) ")) is not None:
            try:
                if self._obey(stop, line):
                    return
            except ConfigError as error:
                if not self._typed:  # the next line might run the very call that this one meant to skip
                    raise
                say(str(error), "red")
        if self._typed or self.replaying:
            raise Quit

    def explain_unused_breaks(self) -> None:
        for name in self.breaks:
            if not fnmatch.filter(self._called, name):
                say(f"No call matched the breakpoint {name}.", "yellow")

    def approves(self, call: PendingCall) -> bool | None:
        """None when there is nobody to ask."""
        show_pending(call)
        while (line := self._read("  Approve? [y/n] ")) is not None:
            if line.lower() in ("y", "yes", "n", "no"):
                return line.lower().startswith("y")
            if not self._typed or line.lower() in ("q", "quit"):
                break
        return None

    def _read(self, prompt: str) -> str | None:
        if self._exhausted:
            return None
        try:
            if self._typed and sys.stdout.isatty():
                with contextlib.suppress(ImportError):
                    import readline  # noqa: F401 - gives `input` editing and history
                return input(prompt).strip()
            if self._typed:
                click.echo(prompt, err=True, nl=False)
                return input().strip()
            while (line := input().removeprefix("\ufeff").strip())[:1] in ("", "#"):
                pass
        except EOFError:
            self._exhausted = True
            return None
        except UnicodeDecodeError:
            raise ConfigError("The commands on standard input are not UTF-8 text.") from None
        say(prompt + line)
        return line

    def _obey(self, stop: Stop, line: str) -> bool:
        """Return whether the run should go on."""
        word, rest = [*line.split(maxsplit=1), "", ""][:2]
        match command := _SHORT.get(word.lower(), word.lower()):
            case "step" | "continue":
                self.stepping = command == "step"
                return True
            case "quit":
                raise Quit
            case "help":
                say(HELP)
            case "break":
                self.breaks += rest.split()
                say(f"Breakpoints: {', '.join(self.breaks) or 'none'}.")
            case "clear":
                self.breaks = [name for name in self.breaks if rest and name not in rest.split()]
            case "messages":
                show_messages(stop, rest)
            case "print":
                show_in_full(stop)
            case "tools":
                for tool in stop.ctx.run.toolset.by_name.values():
                    say(one_line(f"{tool.name} ({tool.effect}): {tool.description}"))
            case "pdb":
                call = _before_call(stop, command)
                if call.result or call.call.name not in stop.ctx.run.toolset.by_name:
                    raise ConfigError("No tool will run for this call, so there is nothing to enter.")
                call.use_pdb = self.stepping = True
                return True
            case "args" | "set" | "result":
                if self.replaying:
                    raise ConfigError("A replay cannot be edited, since the model's next turn is fixed.")
                _EDITS[command](stop, rest)
            case _:
                raise ConfigError(f"There is no command {word[:40]!r}. For the list, type help.")
        return False


def _before_call(stop: Stop, command: str) -> CallStop:
    if isinstance(stop, TurnStop) or stop.finished:
        raise ConfigError(f"{command} works before a call, at a line with →.")
    return stop


def _replace_arguments(stop: Stop, text: str) -> None:
    if not text:
        show_in_full(stop)
        return
    at = _before_call(stop, "args")
    edited = Call.parse(at.call.id, at.call.name, text)
    if edited.problem:
        raise ConfigError(edited.problem)
    at.call = edited
    say(f"→ {call_line(edited)}")


def _set_argument(stop: Stop, text: str) -> None:
    at = _before_call(stop, "set")
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ConfigError('Write: set NAME=VALUE, such as set city="Oslo" or set count=3.')
    _replace_arguments(at, to_text(at.call.arguments | {name: _value(value)}))


def _supply_result(stop: Stop, text: str) -> None:
    if isinstance(stop, TurnStop) or not text:
        raise ConfigError("Write: result VALUE, with JSON or text, before or after a call.")
    given = seal(ToolCall.of(stop.call, _value(text)), sys.maxsize)[0]
    # The marks stay: an outcome that is unknown, or text that is untrusted, is still so.
    stop.result = replace(given, marks=stop.result.marks) if stop.result else given
    say("The model will get this result." + ("" if stop.finished else " The tool will not run."))


def _value(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        if text.startswith(("{", "[", '"')):
            raise ConfigError(f'That is not valid JSON ({error}). For text, put it in "quotes".') from None
        return text


_EDITS: dict[str, Callable[[Stop, str], None]] = {
    "args": _replace_arguments,
    "set": _set_argument,
    "result": _supply_result,
}
