"""`handspan eval`."""

import dataclasses
import itertools
import sys
from typing import Any

import click
from tqdm import tqdm

from handspan.agent import Agent
from handspan.cli import FAILED
from handspan.cli.follow import Display, note, printable_json
from handspan.cli.options import Target, with_target
from handspan.cli.terminal import printable
from handspan.evals import Suite, compare, evaluate_sync
from handspan.evals.runner import Runner
from handspan.evals.suite import MAX_REPEATS, read_threshold
from handspan.sync import wait
from handspan.types.errors import ConfigError

_COUNT = click.IntRange(1, MAX_REPEATS)


@click.command("eval")
@click.argument("file")
@click.option("-a", "--agent", "agents", multiple=True, help="In place of the file's. Repeat to compare.")
@click.option("-m", "--model", "models", multiple=True, help="In place of the agent's. Repeat to compare.")
@click.option("--descriptions", multiple=True, help="Also run with this file's descriptions, and compare.")
@with_target("tool", "instructions", "user", "deps")
@click.option("-r", "--repeats", type=_COUNT, help="How many times to run each case.")
@click.option("-j", "--concurrency", type=_COUNT, default=4, show_default=True, help="How many run at once.")
@click.option("--threshold", help="Exit with 1 if the accuracy is below this, such as 0.9 or 90%.")
@click.option("--run-writes", is_flag=True, help="Really run the tools that are not read, unless stubbed.")
@click.option("--json", "as_json", is_flag=True, help="Print the reports, with every run, as JSON.")
def command(
    target: Target,
    file: str,
    agents: tuple[str, ...],
    models: tuple[str, ...],
    descriptions: tuple[str, ...],
    repeats: int | None,
    concurrency: int,
    threshold: str | None,
    run_writes: bool,
    as_json: bool,
) -> None:
    """Run the cases in FILE, and report how often the model made the expected calls and answers.

    Only tools with effect "read" really run. Nothing is stored.
    """
    suite = Suite(file)
    wanted = None if threshold is None else read_threshold(threshold)
    contenders = [
        (name, _agent(suite, dataclasses.replace(target, agent=name, model=model, store="memory")))
        for name, model in itertools.product(agents or [None], models or [None])
    ]
    versions = list(itertools.product(contenders, [None, *descriptions]))
    for (_, agent), wording in versions[1:]:  # a mistake shows before the first version's tokens are spent
        wait(Runner(suite, agent, wording, target.user, target.deps_function(), run_writes).check_names())
    Display()  # a tool's failure is then logged as one line
    total = len(versions) * len(suite.cases) * (repeats or suite.repeats or 1)
    with tqdm(total=total, unit="run", leave=False, disable=None) as bar:
        reports = [
            evaluate_sync(
                suite,
                agent,
                descriptions=wording,
                user=target.user,
                deps=target.deps_function(),
                repeats=repeats,
                concurrency=concurrency,
                threshold=wanted,
                run_writes=run_writes,
                label=f"{name} on {agent.model.name}" if len(agents) > 1 else None,
                progress=lambda _: bar.update(),
            )
            for (name, agent), wording in versions
        ]
    comparisons = [compare(reports[0], other) for other in reports[1:]]
    failed = [report for report in reports if not report.passed]
    if as_json:
        data = {
            "passed": not failed,
            "reports": [report.to_dict() for report in reports],
            "comparisons": [dataclasses.asdict(each) for each in comparisons],
        }
        click.echo(printable_json(data))
    else:
        click.echo(printable("\n\n".join(map(str, [*reports, *comparisons]))))
    for report in failed:
        if report.threshold is not None:
            note(printable(f"{report.label} is below the threshold of {report.threshold * 100:g}%."), "red")
    sys.exit(FAILED if failed else 0)


def _agent(suite: Suite, target: Target) -> Agent[Any]:
    if target.agent or not suite.agent:
        if not (target.agent or target.tool or target.model):
            raise ConfigError(
                "There is no agent to evaluate. Pass -a agent.yaml, or add 'agent:' to the file."
            )
        return target.load_agent()
    named, typed = suite.load_agent(), target.load_agent()
    return named.replace(
        model=typed.model if target.model else named.model,
        instructions=named.instructions if target.instructions is None else target.instructions,
        tools=[*named.tools, *typed.tools],
    )
