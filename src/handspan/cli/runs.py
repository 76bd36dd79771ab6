"""`handspan runs`."""

import functools
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click

from handspan.cli.follow import printable_json
from handspan.cli.options import Target, with_target
from handspan.cli.stored import existing_store, find_run
from handspan.cli.terminal import one_line, printable
from handspan.cli.trajectory import block, trajectory, when
from handspan.stores import ALL, Store
from handspan.sync import wait
from handspan.tools.values import to_text
from handspan.types.errors import ConfigError, RunNotFound

STATUSES = ("running", "paused", "completed", "limited", "failed", "cancelled")

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
_conversation = click.option("-c", "--conversation", help="Only this conversation.")


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options may come before the subcommand too, as in `runs --store URL show ID`."""
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 1 if "=" in args[at] or args[at] in ("--json", "--yes", "-y", "--help", "-h") else 2
        if at < len(args):
            args = [args[at], *args[:at], *args[at + 1 :]]
        elif args not in (["--help"], ["-h"]):
            args = ["list", *args]
        return super().parse_args(ctx, args)


@click.group("runs", cls=_ListByDefault)
def command() -> None:
    """List, show, export and delete stored runs. Alone, it lists them."""


def _subcommand(name: str, *targets: str) -> Callable[[Callable[..., None]], click.Command]:
    """Its function gets the store, and the user if it takes one."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def opened(target: Target, **options: Any) -> None:
            function(existing_store(target), **{each: getattr(target, each) for each in targets}, **options)

        return command.command(name)(with_target("agent", "store", *targets)(opened))

    return decorate


@_subcommand("list", "user")
@_conversation
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False))
@click.option("--search", help="Text in the prompt or the id.")
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), default=20, show_default=True)
@click.option("--after", metavar="RUN", help="Start after this run, for the next page.")
@_json
def list_runs(store: Store, user: str | None, after: str | None, as_json: bool, **filters: Any) -> None:
    """List runs, newest first: everyone's, or one user's."""
    last = find_run(store, after, user).info if after else None
    found = wait(store.runs(user=ALL if user is None else user, after=last, **filters))
    if as_json:
        return _print_json(found)
    if not found:
        return click.echo(printable(f"No runs in {store!r}."), err=True)
    rows = [("RUN", "STARTED", "STATUS", "USER", "CALLS", "PROMPT")] + [
        (
            info.run_id,
            when(info.started),
            info.status,
            info.user or "-",
            str(info.calls),
            one_line(info.prompt, 60),
        )
        for info in found
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    for row, pending in zip(rows, [(), *(info.pending for info in found)], strict=True):
        click.echo(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
        for call in pending:
            click.secho("  " + one_line(f"? {call.id}: {call.name} {to_text(call.arguments)}"), fg="yellow")
    return None


@_subcommand("pending", "user")
@_json
def pending(store: Store, user: str | None, as_json: bool) -> None:
    """List the calls that wait for a decision."""
    found = wait(store.pending(user=ALL if user is None else user))
    if as_json:
        _print_json(found)
    elif not found:
        click.echo(printable(f"No calls wait for a decision in {store!r}."), err=True)
    for each in () if as_json else found:
        call, owner = each.call, f" of {each.user}" if each.user else ""
        click.echo(block(f"Run {each.run_id}{owner}, since {when(each.since)}:"))
        click.echo("  " + block(f"? {call.id}: {call.name} {to_text(call.arguments)}\n{call.reason}"))


@_subcommand("show", "user")
@click.argument("run_id")
@_json
def show(store: Store, user: str | None, run_id: str, as_json: bool) -> None:
    """Show all that happened in a run. RUN_ID may be the start of an id, or "last"."""
    stored = find_run(store, run_id, user)
    if as_json:
        return _print_json(stored)
    return click.echo("\n".join(trajectory(store, stored)))


@_subcommand("export", "user")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def export(store: Store, user: str | None) -> None:
    """Print all that is stored of one user as JSON. Without --user, the runs that have none."""
    exported = wait(store.export(user))
    _print_json(exported)
    if not exported["runs"]:
        click.echo(printable(f"No runs were found in {store!r}. Name their owner with --user."), err=True)


@_subcommand("delete", "user")
@click.argument("run_id", required=False)
@_conversation
@_yes
def delete(store: Store, user: str | None, run_id: str | None, conversation: str | None, yes: bool) -> None:
    """Delete a run, a conversation, or all of a user's data."""
    if run_id is None and conversation is None:
        if user is None:
            raise ConfigError("Say what to delete: a run's id, --conversation or --user.")
        _confirm(f"Delete everything of {user!r}?", yes)
    count = wait(store.delete(user=user, conversation=conversation, run_id=run_id))
    if not count and (run_id or conversation):
        raise RunNotFound(
            f"Nothing was deleted from {store!r}. Check the id, and name its owner with --user."
        )
    _report(count)


@_subcommand("prune")
@click.option("--days", type=click.IntRange(0, 100_000), required=True, help="The age from which to delete.")
@_yes
def prune(store: Store, days: int, yes: bool) -> None:
    """Delete everyone's old conversations and lone runs, unless they are paused."""
    _confirm(f"Delete all that is over {days} days old?", yes)
    _report(wait(store.prune(timedelta(days=days))))


def _confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)


def _report(count: int) -> None:
    click.echo(f"Deleted {count} run{'s' * (count != 1)}.")


def _print_json(value: object) -> None:
    click.echo(printable_json(value))
