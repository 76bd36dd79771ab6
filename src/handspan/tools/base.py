"""`Tool`, which every tool is, and `Source`, which supplies tools at run time."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec

from handspan.runtime import threads
from handspan.runtime.gate import Gate
from handspan.tools.policies import Cache, RateLimit
from handspan.tools.schema import SchemaValidator
from handspan.types.context import Context
from handspan.types.errors import BadTool
from handspan.types.model import Example, ToolSpec

Effect = Literal["read", "idempotent", "write"]
Check = Callable[[Context[Any]], object]
Examples = Mapping[str, dict[str, Any]] | Sequence[Any]


_CHECKS = {"authorize": ("ctx",), "approval": ("ctx",), "approver": ("ctx", "by")}


class Options(TypedDict, total=False):
    """What `@tool`, `Tool.configure` and the sources take. Each is an attribute of `Tool`."""

    name: str
    description: str
    examples: Examples
    effect: Effect
    authorize: Check | None
    approval: bool | Check | None
    approver: Callable[[Context[Any], Any], object] | None
    untrusted: bool
    timeout: float | None
    retries: int
    fallback: Any
    cache: bool | float | Check
    rate: str | int | tuple[int, float] | None
    concurrency: int | None


class Tool:
    """Subclass it with a `name`, a `description`, a JSON `schema` and `execute`, async or blocking."""

    name: str
    description: str = ""
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    examples: Examples = ()  # {prompt: arguments}, shown to small models and used by tool search
    effect: Effect = "write"
    authorize: Check | None = None
    approval: bool | Check | None = None  # None: only if there is an approver
    approver: Callable[[Context[Any], Any], object] | None = None
    untrusted: bool = False
    timeout: float | None = None  # None: the agent's `tool_seconds`
    retries: int = 0
    fallback: Any = None  # a value, or a function of any of the arguments, `ctx` and `error`
    cache: bool | float | Check = False  # True, seconds to keep, or a key function
    rate: str | int | tuple[int, float] | None = None  # for each user: "10/minute", or (calls, seconds)
    concurrency: int | None = None

    takes_context = True  # so its results may depend on more than its arguments
    delegates = False  # it is a sub-agent, whose own calls have the timeouts and approvals

    def execute(self, ctx: Context[Any], /, *args: Any, **arguments: Any) -> Any:
        raise NotImplementedError

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments as the tool will get them, or raise `InvalidArguments`."""
        return self._validator.validate(arguments)

    async def invoke(self, ctx: Context[Any]) -> Any:
        return await threads.call(self.execute, ctx, **ctx.arguments)

    def configure(self, **options: Unpack[Options]) -> Self:
        """Return a copy with other options, such as `weather().configure(approval=True)`."""
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise BadTool(f"A tool has no option {min(unknown)!r}. The options are: {known}.")
        changed = copy.copy(self)
        for derived in ("spec", "gate", "rate_limit", "results"):
            vars(changed).pop(derived, None)
        vars(changed).update(options)
        changed.check()
        return changed

    def check(self) -> None:
        """Raise `BadTool` unless the tool can work."""
        name = getattr(self, "name", None)
        if not name or not isinstance(name, str):
            raise BadTool(f"{type(self).__name__} has no name. Set its `name` to a string.")
        if problem := self._problem():
            raise BadTool(f"Tool {name!r}: {problem}")

    def _problem(self) -> str | None:
        if type(self).execute is Tool.execute and type(self).invoke is Tool.invoke:
            return "it needs a method execute(self, ctx, **arguments)."
        if self.effect not in ("read", "idempotent", "write"):
            return f"effect must be 'read', 'idempotent' or 'write', not {self.effect!r}."
        if self.retries and self.effect == "write":
            return "a write runs at most once. To retry it, declare effect='idempotent' or 'read'."
        if not (isinstance(self.cache, int | float) or callable(self.cache)):
            return "`cache` is an option (True, seconds or a key function). Rename your own attribute."
        if self.cache and self.effect != "read":
            return "only a tool with effect='read' can be cached."
        for option, parameters in _CHECKS.items():
            check = getattr(self, option)
            is_flag = option == "approval" and isinstance(check, bool)
            if check is not None and not is_flag and not _takes(check, parameters):
                return f"{option} must be a function of ({', '.join(parameters)}), not {check!r}."
        for option in ("timeout", "concurrency"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                return f"{option} must be a number above 0, not {value!r}."
        if not isinstance(self.retries, int) or self.retries < 0:
            return f"retries must be a whole number, not {self.retries!r}."
        if self.rate is not None and self.rate_limit is None:
            return f"rate must look like '10/minute' or (10, 60.0), not {self.rate!r}."
        return None

    @property
    def blocks(self) -> bool:
        """Whether it runs on a thread, which a timeout cannot stop."""
        return type(self).invoke is Tool.invoke and not inspect.iscoroutinefunction(self.execute)

    @cached_property
    def spec(self) -> ToolSpec:
        self.check()
        if type(self).validate is Tool.validate and type(self).execute is not Tool.execute:
            self._validator  # noqa: B018 - a hand-written schema fails now, not at its first call
        return ToolSpec(self.name, inspect.cleandoc(self.description), self.schema, _examples(self.examples))

    @cached_property
    def gate(self) -> Gate | None:
        return Gate(self.concurrency) if self.concurrency else None

    @cached_property
    def rate_limit(self) -> RateLimit | None:
        return None if self.rate is None else RateLimit.parse(self.rate)

    @cached_property
    def results(self) -> Cache:
        return Cache(None if isinstance(self.cache, bool) or callable(self.cache) else self.cache)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.name, self.schema)

    def __repr__(self) -> str:
        return f"<Tool {getattr(self, 'name', '?')} ({self.effect})>"


class Source(ABC):
    """Supplies tools that are known only at run time."""

    @abstractmethod
    async def tools(self, ctx: Context[Any]) -> Sequence[Tool]:
        """Called before each model turn, so return the same objects for as long as they hold."""


def _takes(function: Any, parameters: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        return False
    return True


def _examples(given: Examples) -> tuple[Example, ...]:
    def one(item: Any) -> Example:
        if isinstance(item, Mapping):
            item = (item["prompt"], item["arguments"]) if {"prompt", "arguments"} <= set(item) else ("", item)
        return item if isinstance(item, Example) else msgspec.convert(Example(*item), Example)

    try:
        return tuple(map(one, given.items() if isinstance(given, Mapping) else given))
    except TypeError as error:
        raise BadTool(
            'examples must map prompts to arguments: {"Weather in Oslo?": {"city": "Oslo"}}'
        ) from error
