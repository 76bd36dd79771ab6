"""The options that say which agent, store and user a command works with."""

import functools
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import click
import platformdirs

from handspan import toolbox
from handspan.agent import Agent
from handspan.files import find_agent, schema
from handspan.runtime import threads
from handspan.runtime.importing import import_object
from handspan.runtime.secrets import redact
from handspan.stores import Store, get_store
from handspan.types.context import MakeDeps
from handspan.types.errors import ConfigError

TOOLBOX = tuple(schema.TOOLBOX)

_OPTIONS = {
    "agent": click.option("-a", "--agent", help="agent.yaml, file.py:name or module:name."),
    "model": click.option(
        "-m", "--model", help="provider:name. By default the agent's, then HANDSPAN_MODEL, then local."
    ),
    "tool": click.option(
        "-t", "--tool", multiple=True, help=f"Add {', '.join(TOOLBOX)} or file.py:name. Repeat for more."
    ),
    "instructions": click.option("-i", "--instructions", help="Replace the agent's instructions."),
    "store": click.option(
        "--store",
        help="sqlite:///path, postgresql://… or memory. By default the agent's, then your own file.",
    ),
    "user": click.option("-u", "--user", help="The owner of the runs."),
    "deps": click.option("--deps", help="file.py:name of a function (user, conversation) -> deps."),
}


@dataclass(frozen=True)
class Target:
    """What the shared options say, as typed."""

    agent: str | None = None
    model: str | None = None
    tool: tuple[str, ...] = ()
    instructions: str | None = None
    store: str | None = None
    user: str | None = None
    deps: str | None = None

    def load_agent(self) -> Agent[Any]:
        """The agent with every option applied. It opens no store and needs no key."""
        agent = find_agent(self.agent) if self.agent else Agent(self.model or _default_model())
        changes: dict[str, Any] = {"tools": [*agent.tools, *map(_load_tool, dict.fromkeys(self.tool))]}
        if self.agent and self.model:
            changes["model"] = self.model
        if self.instructions is not None:
            changes["instructions"] = self.instructions
        if self.store or agent.store is get_store():
            changes["store"] = self.store or _default_store()
        return agent.replace(**changes)

    def load_store(self) -> Store:
        return self.load_agent().store if self.agent else get_store(self.store or _default_store())

    def deps_function(self) -> MakeDeps | None:
        function = import_object(self.deps) if self.deps else None
        if self.deps and not callable(function):
            raise ConfigError(f"--deps {self.deps} must be a function (user, conversation) -> deps.")
        return function

    async def load_deps(self, conversation: str | None) -> Any:
        if (function := self.deps_function()) is None:
            return None
        try:
            return await threads.call(function, self.user, conversation)
        except Exception as error:
            raise ConfigError(f"--deps {self.deps} failed with {type(error).__name__}: {error}") from error

    def flags(self) -> str:
        """The options again, for a command that the user can paste."""
        words = []
        for field in fields(self):
            value = getattr(self, field.name)
            for each in value if isinstance(value, tuple) else [value] * (value is not None):
                words += [f"--{field.name}", redact(each)]
        return shlex.join(words)


def with_target(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command the named options, or all of them, as its first argument: a `Target`."""
    chosen = names or tuple(_OPTIONS)

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def collect(**options: Any) -> Any:
            return command(Target(**{name: options.pop(name) for name in chosen}), **options)

        decorated: Callable[..., Any] = collect
        for name in reversed(chosen):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate


def _default_model() -> str:
    return os.environ.get("HANDSPAN_MODEL") or "local"


def _default_store() -> str:
    return (
        os.environ.get("HANDSPAN_STORE") or f"sqlite:///{platformdirs.user_data_path('handspan') / 'runs.db'}"
    )


def _load_tool(reference: str) -> Any:
    if ":" in reference:
        return import_object(reference)
    name = reference.strip().lower().replace("-", "_")
    if name not in TOOLBOX:
        raise ConfigError(f"There is no tool {reference!r}. Use {', '.join(TOOLBOX)}, or file.py:name.")
    return getattr(toolbox, name)()
