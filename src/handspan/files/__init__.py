"""Agents from YAML or JSON files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.agent import Agent

__all__ = ["find_agent", "load"]


def load(path: str | os.PathLike[str]) -> "Agent[Any]":
    """Build the agent that a file describes. This imports the Python that it names, and starts nothing."""
    from handspan.files.agents import Loader

    return Loader().load(path)


def find_agent(reference: str, base: Path = Path()) -> "Agent[Any]":
    """The agent that `agent.yaml`, `file.py`, `file.py:name` or `module:name` means, relative to `base`."""
    from handspan.agent import Agent
    from handspan.runtime.importing import import_object
    from handspan.types.errors import ConfigError

    if reference.lower().endswith(".py"):
        reference += ":agent"
    if reference.lower().endswith((".yaml", ".yml", ".json")) or ":" not in reference:
        return load(base / reference)
    agent = import_object(reference, base)
    if not isinstance(agent, Agent):
        raise ConfigError(f"{reference} is a {type(agent).__name__}, not an Agent.")
    return agent
