"""Agents from YAML or JSON files."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.agent import Agent

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> "Agent[Any]":
    """Build the agent that a file describes. This imports the Python that it names, and starts nothing."""
    from handspan.files.agents import Loader

    return Loader().load(path)
