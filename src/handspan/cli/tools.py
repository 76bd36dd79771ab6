"""`handspan tools`."""

import dataclasses
import sys
import textwrap
from typing import Any

import click

from handspan.cli import FAILED
from handspan.cli.follow import note, printable_json
from handspan.cli.options import TOOLBOX, Target, with_target
from handspan.cli.terminal import printable
from handspan.sync import wait
from handspan.tools.base import Tool
from handspan.tools.values import to_text

_with_tools = with_target("agent", "model", "tool", "user", "deps")


@click.group("tools", invoke_without_command=True)
@_with_tools
@click.option("--json", "as_json", is_flag=True, help="Print name, description, schema and effect as JSON.")
def command(target: Target, as_json: bool) -> None:
    """List the tools that the model will see, or with no agent the toolbox. It needs no key and no model."""
    ctx = click.get_current_context()
    ctx.obj = target
    if ctx.invoked_subcommand:
        return
    target = _or_toolbox(target)
    tools = wait(target.load_agent().list_tools(user=target.user, deps=wait(target.load_deps(None))))
    if as_json:
        rows = [
            {
                "name": tool.name,
                "description": tool.spec.description,
                "schema": tool.schema,
                "effect": tool.effect,
            }
            for tool in tools
        ]
        click.echo(printable_json(rows))
        return
    for tool in tools:
        click.echo(f"{click.style(printable(tool.name), bold=True)} ({', '.join(_traits(tool))})")
        lines = [tool.spec.description, *_parameter_lines(tool.schema)]
        click.echo(textwrap.indent(printable("\n".join(lines)), "  ") + "\n")


@command.command("call")
@_with_tools
@click.argument("name")
@click.argument("arguments", default="{}")
@click.option("-y", "--yes", is_flag=True, help="Approve the call, if it needs approval.")
@click.option("--by", help="Who approves. By default the user.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole call as JSON.")
def call(target: Target, name: str, arguments: str, yes: bool, by: str | None, as_json: bool) -> None:
    """Run the tool NAME with ARGUMENTS, a JSON object, through every check that a model's call gets."""
    given = {key: value for key, value in vars(target).items() if value}
    target = _or_toolbox(dataclasses.replace(click.get_current_context().obj, **given))
    deps = wait(target.load_deps(None))
    done = wait(
        target.load_agent().call_tool(name, arguments, user=target.user, deps=deps, approve=yes, by=by)
    )
    if as_json:
        click.echo(printable_json(done))
    elif done.status == "ok":
        click.echo(printable(to_text(done.result)))
    else:
        hint = " To approve it, add --yes." if done.status == "denied" and "approve" in done.result else ""
        note(printable(f"{done.status}: {to_text(done.result)}{hint}"), "red")
    sys.exit(0 if done.status == "ok" else FAILED)


def _or_toolbox(target: Target) -> Target:
    return dataclasses.replace(target, store="memory", tool=target.tool or (() if target.agent else TOOLBOX))


def _traits(tool: Tool) -> list[str]:
    checks = {
        "checks permission": tool.authorize,
        "may need approval" if callable(tool.approval) else "needs approval": tool.approval,
        "has an approver": tool.approver,
        "untrusted": tool.untrusted,
    }
    return [tool.effect, *(name for name, check in checks.items() if check)]


def _parameter_lines(schema: dict[str, Any]) -> list[str]:
    lines = []
    for name, given in schema.get("properties", {}).items():
        details = given if isinstance(given, dict) else {}
        optional = "" if name in schema.get("required", ()) else ", optional"
        kind = " | ".join(map(to_text, details.get("enum", ()))) or details.get("type", "see --json")
        lines.append(f"- {name} ({kind}{optional}) {details.get('description', '')}")
    return [line.rstrip() for line in lines]
