"""`handspan resume`."""

import sys

import click
import msgspec

from handspan.cli.follow import EXIT_CODES, Display, follow
from handspan.cli.options import Target, with_target
from handspan.cli.stored import existing_store, find_run
from handspan.sync import wait
from handspan.types.errors import ConfigError


@click.command("resume")
@with_target()
@click.argument("run_id")
@click.option("--approve", multiple=True, metavar="CALL", help="Approve a call, by its id.")
@click.option("--deny", multiple=True, metavar="CALL[=REASON]", help="Deny a call.")
@click.option(
    "--result", multiple=True, metavar="CALL=VALUE", help="Settle a call by hand, with JSON or text."
)
@click.option("--by", help="Who decides. By default the owner.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
def command(
    target: Target,
    run_id: str,
    approve: tuple[str, ...],
    deny: tuple[str, ...],
    result: tuple[str, ...],
    by: str | None,
    as_json: bool,
) -> None:
    """Go on with a run that paused, failed or was interrupted. Give the agent options that it began with."""
    if not all("=" in each for each in result):
        raise ConfigError("Write --result CALL=VALUE.")
    agent = target.load_agent()
    info = find_run(existing_store(target), run_id, target.user).info
    if info.user != target.user:
        raise ConfigError("That run has an owner. Name them with --user; `handspan runs` shows who it is.")
    deps = wait(target.load_deps(info.conversation))
    stream = agent.stream_resume_sync(
        info.run_id,
        user=target.user,
        by=by,
        deps=deps,
        approve=approve,
        deny={id: reason for id, _, reason in (each.partition("=") for each in deny)},
        results={id: _value(text) for id, _, text in (each.partition("=") for each in result)},
    )
    sys.exit(EXIT_CODES.get(follow(target, agent, stream, deps, Display(as_json)).status, 1))


def _value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
