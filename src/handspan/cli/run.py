"""`handspan run`."""

import os
import select
import stat
import sys

import click

from handspan.cli.follow import EXIT_CODES, Display, follow, note_if_slow
from handspan.cli.options import Target, with_target
from handspan.sync import wait
from handspan.types.errors import ConfigError
from handspan.types.messages import Media


@click.command("run")
@with_target()
@click.option("-c", "--conversation", help="Go on with this stored conversation, or start it.")
@click.option("--run-id", help="The same id twice is one run.")
@click.option(
    "--attach", multiple=True, type=click.Path(exists=True, dir_okay=False), help="An image or a PDF."
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@click.argument("prompt", nargs=-1)
def command(
    target: Target,
    conversation: str | None,
    run_id: str | None,
    attach: tuple[str, ...],
    as_json: bool,
    prompt: tuple[str, ...],
) -> None:
    """Answer PROMPT. Text piped in is the prompt, or is added to it.

    The answer goes to standard output, and the calls and their results to standard error.
    """
    agent = target.load_agent()
    parts: list[str | Media] = [read_prompt(prompt), *map(Media.from_path, attach)]
    note_if_slow(agent)
    deps = wait(target.load_deps(conversation))
    stream = agent.stream_sync(parts, user=target.user, conversation=conversation, deps=deps, run_id=run_id)
    sys.exit(EXIT_CODES.get(follow(target, agent, stream, deps, Display(as_json)).status, 1))


def read_prompt(words: tuple[str, ...]) -> str:
    parts = [" ".join(word for word in words if word != "-")]
    if "-" in words or (not sys.stdin.isatty() and (not words or _input_is_waiting())):
        try:
            parts.append(sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").strip())
        except UnicodeDecodeError:
            raise ConfigError(
                "Standard input is not UTF-8 text. For an image or a PDF, use --attach."
            ) from None
    if not (prompt := "\n\n".join(filter(None, parts))).strip():
        raise ConfigError('There is no prompt. Write: handspan run "your question", or pipe it in.')
    return prompt


def _input_is_waiting() -> bool:
    """A parent process may leave a pipe open and silent for ever, so only `-` waits for a slow writer."""
    try:
        if stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            return True
        if select.select([sys.stdin], [], [], 0.2)[0]:
            return True
    except OSError:  # not a real file, or a pipe on Windows
        return True
    click.echo("Nothing came on standard input. To wait for it, add - to the prompt.", err=True)
    return False
