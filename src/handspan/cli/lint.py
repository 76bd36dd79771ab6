"""`handspan lint`."""

import dataclasses
import sys
import textwrap

import click

from handspan.cli import FAILED
from handspan.cli.follow import note, printable_json
from handspan.cli.options import TOOLBOX, Target, with_target
from handspan.cli.terminal import one_line
from handspan.lint import Finding, check
from handspan.lint.descriptions import ADVICE
from handspan.lint.inventory import take_inventory
from handspan.runtime.secrets import redact
from handspan.sync import wait
from handspan.types.errors import BadTool, ConfigError


@click.command("lint")
@click.argument("path", required=False, metavar="[AGENT]")
@with_target("agent", "model", "tool", "user", "deps")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("--json", "as_json", is_flag=True, help="Print tool, level, rule, message and fix as JSON.")
def command(target: Target, path: str | None, strict: bool, as_json: bool) -> None:
    """Check the descriptions, schemas and effects of an agent's tools, or with no agent the toolbox's.

    It needs no key and no model, and exits with 1 if it finds an error.
    """
    if path and target.agent:
        raise ConfigError("Two agents are named. Check one at a time.")
    agent = path or target.agent
    tools = target.tool or (() if agent else TOOLBOX)
    count, findings = _lint(dataclasses.replace(target, agent=agent, tool=tools, store="memory"))
    findings = [dataclasses.replace(each, message=redact(each.message)) for each in findings]
    errors = sum(each.level == "error" for each in findings)
    if as_json:
        click.echo(printable_json([dataclasses.asdict(each) for each in findings]))
    else:
        findings = _one_line_a_tool(findings)
        _show(findings)
        checked = _counted(count, "tool") + ("" if agent or target.tool else " of the toolbox")
        click.echo(
            f"Checked {checked}: {_counted(errors, 'error')}, {_counted(len(findings) - errors, 'warning')}."
        )
    if not (agent or target.tool):
        note("Only the toolbox was checked. For your own tools, name the agent: handspan lint agent.yaml")
    sys.exit(FAILED if errors or (strict and findings) else 0)


def _lint(target: Target) -> tuple[int, list[Finding]]:
    try:
        inventory = wait(
            take_inventory(target.load_agent()._setup, target.user, wait(target.load_deps(None)))
        )
        return sum(len(each.tools) for _, each in inventory.walk()), check(inventory)
    except ConfigError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, BadTool):
            cause = cause.__cause__
        if cause is None:
            raise
        return 0, [Finding("*", "error", "definition", str(error), "Correct this tool, then check again.")]


def _one_line_a_tool(findings: list[Finding]) -> list[Finding]:
    """Join the description rules that each tool misses."""
    unmet: dict[str, list[str]] = {}
    for finding in findings:
        if finding.rule in ADVICE:
            unmet.setdefault(finding.tool, []).append(finding.rule)
    fix = " ".join(fix for rule, (_, fix) in ADVICE.items() if any(rule in each for each in unmet.values()))
    joined = [
        Finding(tool, "warning", "five rules", f"The description shows no sign of: {', '.join(rules)}.", fix)
        for tool, rules in unmet.items()
    ]
    return joined + [each for each in findings if each.rule not in ADVICE]


def _show(findings: list[Finding]) -> None:
    """Findings with one fix go together, and errors go last, where a long list leaves them in sight."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: each.level == "error"):
        groups.setdefault((finding.level, finding.rule, finding.fix), []).append(finding)
    for (level, rule, fix), group in groups.items():
        click.secho(f"{level} [{rule}]", fg="red" if level == "error" else "yellow", bold=True)
        for finding in group:
            click.echo("  " + one_line(f"{finding.tool}: {finding.message}", 1000))
        click.echo(textwrap.fill(fix, 100, initial_indent="  Fix: ", subsequent_indent="       ") + "\n")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
