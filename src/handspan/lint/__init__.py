"""Checks tools' descriptions, schemas and effects, with no model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from handspan.agent import Agent
from handspan.lint.descriptions import check_description
from handspan.lint.effects import check_effect
from handspan.lint.finding import Finding
from handspan.lint.inventory import Inventory, take_inventory
from handspan.lint.lookalikes import check_lookalikes
from handspan.lint.schemas import check_schema, check_validity, explains_input

__all__ = ["Finding", "lint"]

MAX_LISTED = 128


async def lint(agent: Agent[Any], *, user: str | None = None, deps: Any = None) -> list[Finding]:
    """Check every tool that an agent can reach, behind a search and in its sub-agents too."""
    return check(await take_inventory(agent._setup, user, deps))


def check(inventory: Inventory) -> list[Finding]:
    return [
        dataclasses.replace(finding, tool=path + finding.tool)
        for path, each in inventory.walk()
        for finding in _check_one_agent(each)
    ]


def _check_one_agent(inventory: Inventory) -> Iterator[Finding]:
    for tool in inventory.tools:
        invalid = check_validity(tool)
        found = [invalid] if invalid else list(check_schema(tool))
        yield from check_description(tool, bool(invalid) or explains_input(tool))
        yield from found
        yield from check_effect(tool)
    yield from check_lookalikes(inventory.tools)
    if len(inventory.listed) > MAX_LISTED:
        message = f"Each request lists {len(inventory.listed)} tools, and OpenAI refuses over {MAX_LISTED}."
        yield Finding(
            "*", "warning", "count", message, "Wrap them in searchable(), or pick some with include=."
        )
