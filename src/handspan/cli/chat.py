"""`handspan chat`."""

import contextlib
import os
import sys

import click

from handspan.cli import report
from handspan.cli.follow import EXIT_CODES, Display, follow, note, note_if_slow
from handspan.cli.options import Target, with_target
from handspan.sync import wait
from handspan.types.errors import RunError


@click.command("chat")
@with_target()
@click.option("-c", "--conversation", help="Go on with this stored conversation, or start it.")
def command(target: Target, conversation: str | None) -> None:
    """Talk with an agent, a line a turn. Ctrl-C stops an answer; Ctrl-D or "exit" ends the chat."""
    agent = target.load_agent()
    conversation = conversation or f"chat-{os.urandom(4).hex()}"
    deps = wait(target.load_deps(conversation))
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - importing it gives input() editing and history
        note(f"{agent.model.name}, conversation {conversation}. Ctrl-D ends it.")
    note_if_slow(agent)
    exit_code = 0
    while (prompt := _read_line(at_terminal)) is not None:
        if not prompt:
            continue
        stream = agent.stream_sync(prompt, user=target.user, conversation=conversation, deps=deps)
        try:
            exit_code = EXIT_CODES.get(follow(target, agent, stream, deps, Display()).status, 1) or exit_code
        except RunError as error:
            exit_code = report(error)
        except (KeyboardInterrupt, click.Abort):
            if not at_terminal:
                raise
            note("\nCancelled.")
    sys.exit(0 if at_terminal else exit_code)


def _read_line(at_terminal: bool) -> str | None:
    try:
        line = input("> " if at_terminal else "").lstrip("\ufeff").strip()
    except EOFError:
        return None
    return None if line.lower().lstrip("/") in ("exit", "quit") else line
