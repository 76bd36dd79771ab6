"""The `handspan` command. Each subcommand is the `command` of the module with its name."""

import importlib
import os
import signal
import sys
import threading

import click

from handspan import __version__
from handspan.cli.terminal import printable
from handspan.types.errors import ConfigError, LimitExceeded, RunError

FAILED, MISUSED, LIMITED, PAUSED, INTERRUPTED = 1, 2, 3, 4, 130

# Listed here so that --help imports none of them.
COMMANDS = {
    "run": "Answer one prompt.",
    "chat": "Talk with an agent.",
    "tools": "List an agent's tools, or call one by hand.",
    "runs": "List, show, export and delete stored runs.",
    "resume": "Go on with a paused or interrupted run.",
    "debug": "Step through a run.",
    "replay": "Play a stored run again.",
    "ui": "Open the viewer.",
    "serve": "Put an agent behind an HTTP API, or offer its tools over MCP.",
    "worker": "Run agents for a Temporal task queue.",
    "lint": "Check the tools' descriptions and schemas.",
    "eval": "Measure how well a model picks tools.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"handspan.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 - None when it was closed
        try:
            _read_dotenv()
            if collector := os.environ.get("HANDSPAN_TRACE"):
                from handspan.tracing import export_to

                export_to(collector)
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nCancelled.", err=True)
            sys.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ConfigError, RunError, OSError) as error:
            sys.exit(report(error))


def report(error: Exception) -> int:
    """Print an error as one message, and return its exit code."""
    from handspan.runtime.secrets import redact

    click.echo(f"Error: {printable(redact(str(error)))}", err=True)
    return LIMITED if isinstance(error, LimitExceeded) else FAILED if isinstance(error, RunError) else MISUSED


def _interrupt(*_: object) -> None:
    from handspan.runtime.deadline import in_debugger

    if not in_debugger():
        raise KeyboardInterrupt
    # Leaving now would wait for a loop that pdb holds, or leave the terminal as pdb set it.
    os.write(2, b"\nThe tool is stopped in pdb. Type c to go on, or q to fail the call.\n")


def _read_dotenv() -> None:
    if os.path.isfile(".env"):
        import dotenv

        try:
            dotenv.load_dotenv(".env", encoding="utf-8-sig")
        except ValueError:
            raise ConfigError(".env is not UTF-8 text. Save it as UTF-8.") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="handspan")
def main() -> None:
    """Let a language model use tools.

    Exit codes: 0 done, 1 failed, 2 wrong use, 3 a limit was reached, 4 paused, 130 interrupted.
    """
    ctx = click.get_current_context()
    at_terminal = ctx.invoked_subcommand in ("run", "chat", "resume", "debug", "replay")
    if at_terminal and threading.current_thread() is threading.main_thread():
        previous = signal.signal(signal.SIGINT, _interrupt)
        ctx.call_on_close(lambda: signal.signal(signal.SIGINT, previous))
