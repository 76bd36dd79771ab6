"""`handspan replay`."""

import dataclasses
import os
import sys
from pathlib import Path

import click

from handspan.cli import FAILED
from handspan.cli.follow import Display, printable_json, show_pending
from handspan.cli.options import Target, with_target
from handspan.cli.stepping import Console, Quit
from handspan.cli.steps import say
from handspan.cli.stored import existing_store, find_run
from handspan.debug import Recording, Replay, replay
from handspan.debug.export import as_test
from handspan.debug.stepper import Stepper
from handspan.sync import wait
from handspan.tracing import uninstrument
from handspan.types.entries import CallFinished
from handspan.types.errors import ConfigError


@click.command("replay")
@with_target("agent", "tool", "store", "user", "deps")
@click.argument("run_id", metavar="RUN")
@click.option(
    "--stop", type=click.IntRange(min=1), metavar="STEP", help="Stop at this step, in the debugger."
)
@click.option("-b", "--break", "breaks", multiple=True, metavar="TOOL", help="Stop at this tool's calls.")
@click.option("--live", is_flag=True, help="Run today's read tools, and show where results differ.")
@click.option("--ignore", multiple=True, metavar="TOOL", help="Do not run or compare this tool.")
@click.option(
    "--export", type=click.Path(dir_okay=False, path_type=Path), help="Write the run as a test for pytest."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result and the differences as JSON.")
def command(
    target: Target,
    run_id: str,
    stop: int | None,
    breaks: tuple[str, ...],
    live: bool,
    ignore: tuple[str, ...],
    export: Path | None,
    as_json: bool,
) -> None:
    """Play a stored run again, with no model. No write ever runs, and nothing is stored.

    RUN is a run's id, the start of one, or "last". With --live, the exit code is 1 if a result differs.
    """
    if (live or export) and not (target.agent or target.tool):
        raise ConfigError("Say whose tools to run, with -a AGENT or -t TOOL as for the first run.")
    store = existing_store(target)
    info = find_run(store, run_id, target.user).info
    recording = wait(Recording.load(store, info.run_id, user=info.user))
    target = dataclasses.replace(target, user=recording.user)  # tools get the deps of the run's owner
    if export:
        _export(target, recording, export, ignore)
        return
    agent = target.load_agent() if live else None
    deps = wait(target.load_deps(recording.conversation)) if live else None
    uninstrument()  # a collector would count the recorded tokens again
    console, display = Console(breaks, replaying=True, stop_at=stop), Display()
    stepper = Stepper(console.visit)
    say(f"user: {recording.started.prompt.content:.2000}")
    try:
        played = stepper.drive(replay(recording, agent, deps=deps, ignore=ignore, middleware=[stepper]))
    except Quit:
        say(f"Stopped at step {console.steps}.")
        return
    console.explain_unused_breaks()
    _summarise(played, live)
    if as_json:
        differences = [
            {"run_id": call.run_id, "recorded": call.recorded, "today": call.today}
            for call in played.differences
        ]
        click.echo(printable_json(played.result.to_dict() | {"differences": differences}))
    else:
        display.result(played.result)
    if stop and stop > console.steps:
        raise ConfigError(f"The run has {console.steps} steps, so there is no step {stop}.")
    sys.exit(FAILED if played.differences else 0)


def _summarise(played: Replay, live: bool) -> None:
    result = played.result
    for pending in result.pending:
        show_pending(pending)
    say(f"Run {result.run_id}: {result.status}. {result.error or ''}".strip())
    if live:
        for call in played.differences:
            say(f"\n{call.diff()}\n", "yellow")
        compared = sum(call.today is not None for call in played.calls)
        say(f"Calls: {len(played.calls)}. Compared: {compared}. Different: {len(played.differences)}.")


def _export(target: Target, recording: Recording, path: Path, ignore: tuple[str, ...]) -> None:
    if path.exists():
        raise ConfigError(f"{path} exists already. Delete it, or choose another name.")
    if path.suffix != ".py":
        raise ConfigError(f"A test is a Python file. Write --export {path.parent / 'test_run.py'}.")
    if not _has_a_call_to_check(recording, ignore):
        raise ConfigError(
            "This run finished no call of a tool that is compared, so a test would check nothing."
        )
    target.load_agent()  # a wrong name shows now
    options = {"agent": target.agent, "tool": target.tool, "user": target.user, "deps": target.deps}
    folder = Path(os.path.relpath(Path.cwd(), path.resolve().parent)).as_posix()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_test(recording, options, folder, ignore), encoding="utf-8")
    say(f"Wrote {path}. It holds the conversation's text, so read it before you commit it.")


def _has_a_call_to_check(recording: Recording, ignore: tuple[str, ...]) -> bool:
    calls = [entry.call for entry in recording.entries if isinstance(entry, CallFinished)]
    return any(
        _has_a_call_to_check(recording.agents[call.id], ignore) if call.id in recording.agents else True
        for call in calls
        if call.name not in ignore and call.status != "invalid"
    )
