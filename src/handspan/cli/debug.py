"""`handspan debug`."""

import sys
from typing import Any

import click

from handspan.agent import Agent
from handspan.cli import INTERRUPTED
from handspan.cli.follow import EXIT_CODES, Display, as_decisions, explain_pause
from handspan.cli.options import Target, with_target
from handspan.cli.stepping import Console, Quit
from handspan.cli.steps import say
from handspan.core.result import Result
from handspan.debug.stepper import Stepper
from handspan.sync import wait
from handspan.types.errors import RunError
from handspan.types.middleware import OBSERVERS


@click.command("debug")
@with_target()
@click.option("-c", "--conversation", help="Go on with this stored conversation, or start it.")
@click.option(
    "-b", "--break", "breaks", multiple=True, metavar="TOOL", help="Stop only at this tool's calls."
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@click.argument("prompt", nargs=-1, required=True)
def command(
    target: Target, conversation: str | None, breaks: tuple[str, ...], as_json: bool, prompt: tuple[str, ...]
) -> None:
    """Answer PROMPT, stopping after each model turn, and before and after each call. The tools really run.

    At a stop, type help for the commands. They can also be piped in, one a line; when they run out, the run
    goes on to its end.
    """
    agent = target.load_agent()
    deps = wait(target.load_deps(conversation))
    console, display = Console(breaks), Display(as_json)
    stepper = Stepper(console.visit)
    OBSERVERS.append(stepper)  # so that it stops inside sub-agents too
    try:
        result = stepper.drive(
            agent.run(" ".join(prompt), user=target.user, conversation=conversation, deps=deps)
        )
        result = _through_approvals(target, agent, deps, result, console, stepper)
    except Quit:
        say("Cancelled.")
        sys.exit(INTERRUPTED)
    except RunError as error:
        say(f"Run {error.result.run_id}: failed.")
        display.result(error.result)
        raise
    finally:
        OBSERVERS.remove(stepper)
    console.explain_unused_breaks()
    say(f"Run {result.run_id}: {result.status}.")
    display.result(result)
    if result.pending:
        explain_pause(target, result)
        for call in stepper.waiting_edits():
            say(
                f"Your edit of {call.name} ends here. A resume asks again, with the model's arguments.",
                "yellow",
            )
    sys.exit(EXIT_CODES.get(result.status, 1))


def _through_approvals(
    target: Target, agent: Agent[Any], deps: Any, result: Result[Any], console: Console, stepper: Stepper
) -> Result[Any]:
    while True:
        answers = {}
        for call in result.pending:
            if not call.needs_approver:
                if (answer := console.approves(call)) is None:
                    break
                answers[call.id] = answer
        if not answers:
            return result
        result = stepper.drive(
            agent.resume(result.run_id, user=target.user, deps=deps, **as_decisions(answers))
        )
