"""Tools made from functions."""

import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from handspan.runtime import threads
from handspan.tools.base import Options, Tool
from handspan.tools.signature import Signature, underlying
from handspan.types.context import Context
from handspan.types.errors import BadTool

P = ParamSpec("P")
R = TypeVar("R")

_signatures: weakref.WeakKeyDictionary[Any, dict[bool, Signature]] = weakref.WeakKeyDictionary()


class FunctionTool(Tool, Generic[P, R]):
    """A function as a tool. Calling it calls the function, with none of the checks."""

    def __init__(self, function: Callable[P, R], scope: dict[str, Any] | None = None) -> None:
        if inspect.isclass(function):
            raise BadTool(f"{function.__name__} is a class. Pass an instance: {function.__name__}().")
        if isinstance(inspect.unwrap(underlying(function), stop=lambda each: isinstance(each, Tool)), Tool):
            raise BadTool(
                "A decorator or a partial around a tool would skip its checks. Put @tool outermost."
            )
        self._function: Callable[..., Any] = function
        self._unbound = _awaits_instance(function)
        self._signature = _signature_of(MethodType(function, self) if self._unbound else function, scope)
        self._is_async = inspect.iscoroutinefunction(function)
        self.name = self._signature.name
        self.description = self._signature.description
        self.schema = self._signature.schema
        self.takes_context = bool(self._signature.context_names)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not self._unbound:
            return self
        # Kept, so that its cache and rate last; not under its name, which would hide a subclass's override.
        kept, key = getattr(instance, "__dict__", {}), f"_tool_{id(self)}"
        bound = kept.get(key)
        if bound is None or bound._function.__self__ is not instance:
            bound = kept[key] = copy.copy(self)
            bound._function, bound._unbound = MethodType(self._function, instance), False
        return bound

    @property
    def blocks(self) -> bool:
        return not self._is_async

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._signature.validate(arguments)

    async def invoke(self, ctx: Context[Any]) -> Any:
        signature, keywords = self._signature, ctx.arguments
        positional: list[Any] = []
        if signature.context_names or signature.positional:
            keywords = keywords | dict.fromkeys(signature.context_names, ctx)
            positional = [keywords.pop(p.name, p.default) for p in signature.positional]
        if self._is_async:
            return await self._function(*positional, **keywords)
        return await threads.call(self._function, *positional, **keywords)


def _awaits_instance(function: Any) -> bool:
    """Whether this is a method seen in its class body, where `self` is no argument for the model."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not inspect.isfunction(function) or not owner or owner.endswith("<locals>"):
        return False
    first = next(iter(inspect.signature(function).parameters), None)
    if first == "cls":
        raise BadTool(
            f"@tool cannot mark a class method. Write tool({owner}.{function.__name__}) after the class."
        )
    return first == "self"


def _signature_of(function: Callable[..., Any], scope: dict[str, Any] | None) -> Signature:
    """Read each function once, so that an agent stays cheap to build from plain functions."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return Signature(function, scope)
    known, is_method = _signatures.setdefault(plain, {}), plain is not function
    if is_method not in known:
        known[is_method] = Signature(function, scope)
    return known[is_method]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a tool. Its hints give the schema, and its docstring the descriptions."""

    def decorate(function: Any, depth: int = 1) -> Any:
        if not callable(function):
            raise BadTool(f"@tool takes a function, and its options by name, not {function!r}.")
        made = (
            function if isinstance(function, Tool) else FunctionTool(function, sys._getframe(depth).f_locals)
        )
        return made.configure(**options)

    return decorate if function is None else decorate(function, depth=2)
