"""`@traced`: a span for a helper inside a tool."""

import functools
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, overload

from handspan.tools.base import Tool
from handspan.tracing.preview import describe, preview
from handspan.types.calls import Span
from handspan.types.context import SPANS
from handspan.types.errors import ConfigError

if TYPE_CHECKING:
    from handspan.tracing.observer import Observer

F = TypeVar("F", bound=Callable[..., Any])
Begin = Callable[[tuple[Any, ...], dict[str, Any]], "_HelperCall"]

MAX_SPANS = 100  # kept with one call
MAX_YIELDS = 50  # shown as a generator's output

_INSIDE: ContextVar["_HelperCall | None"] = ContextVar("handspan_helper", default=None)


class Active:
    observer: "Observer | None" = None


@overload
def traced(function: F, /, *, name: str | None = None) -> F: ...
@overload
def traced(*, name: str | None = None) -> Callable[[F], F]: ...
def traced(function: Any = None, /, *, name: str | None = None) -> Any:
    """Record each call of a function, with its input and output, under the tool that made it."""
    if function is None:
        return functools.partial(traced, name=name)
    if isinstance(function, Tool | type | staticmethod) or not callable(function):
        # Wrapping a tool would quietly drop its approval and its other options.
        raise ConfigError(
            f"@traced takes a function, not {function!r}. Put it below @tool and other decorators, "
            'and write a name as @traced(name="…").'
        )
    label = name or getattr(function, "__name__", type(function).__name__)
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _HelperCall:
        arguments = {
            key: value for key, value in zip(names, args, strict=False) if key not in ("self", "cls")
        }
        if len(args) > len(names):
            arguments[rest] = args[len(names) :]
        return _HelperCall(label, arguments | kwargs)

    if inspect.iscoroutinefunction(function):
        wrap = _coroutine
    elif inspect.isasyncgenfunction(function):
        wrap = _async_generator
    else:
        wrap = _generator if inspect.isgeneratorfunction(function) else _blocking
    return functools.wraps(function)(wrap(function, begin))


class _HelperCall:
    """One call of a helper. Helpers called inside `with helper:` nest below it, and an error ends it."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self.call = call = SPANS.get()
        self.deps = None if call is None else call.deps
        self.observer = Active.observer
        self.children: list[Span] = []
        self.siblings: list[Span] | None = None
        self.started = time.time()
        if call is not None:
            call.begun += 1
            outer = _INSIDE.get()
            if call.begun <= MAX_SPANS:
                self.siblings = outer.children if outer and outer.call is call else call
            elif call.begun == MAX_SPANS + 1:
                call.append(Span(f"(helpers after the first {MAX_SPANS} are not kept)", self.started, 0.0))
        self.shown = self.siblings is not None or bool(self.observer and self.observer.content)
        self.input = preview(arguments, self.deps) if self.shown else ""
        self.current = self.observer and self.observer.start_helper(name, self.input)

    def __enter__(self) -> None:
        self.token = _INSIDE.set(self)
        if self.current:
            self.current.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self.current:
            self.current.__exit__(kind)
        if kind is not GeneratorExit:
            _INSIDE.reset(self.token)
        if error is not None:
            self.end(None, error)

    def end(self, value: Any, error: BaseException | None = None) -> Any:
        output = preview(value, self.deps) if self.shown and error is None else ""
        if self.observer and self.current:
            self.observer.end_helper(self.current.span, output, type(value) is str, error)
        if self.siblings is not None:
            seconds, failure = time.time() - self.started, None if error is None else describe(error)
            self.siblings.append(
                Span(self.name, self.started, seconds, self.input, output, failure, tuple(self.children))
            )
        return value


def _blocking(function: Any, begin: Begin) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        helper = begin(args, kwargs)
        with helper:
            value = function(*args, **kwargs)
        return helper.end(value)

    return call


def _coroutine(function: Any, begin: Begin) -> Any:
    async def call(*args: Any, **kwargs: Any) -> Any:
        helper = begin(args, kwargs)
        with helper:
            value = await function(*args, **kwargs)
        return helper.end(value)

    return call


# A generator's span is current only while its own code runs, never while its reader's does.


def _generator(function: Any, begin: Begin) -> Any:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner, helper = function(*args, **kwargs), begin(args, kwargs)
        items: list[Any] = []
        resume, given = inner.send, None
        while True:
            with helper:
                try:
                    item = resume(given)
                except (StopIteration, GeneratorExit) as stop:
                    helper.end(items)
                    return getattr(stop, "value", None)
            items += [item][: MAX_YIELDS - len(items)]
            try:
                resume, given = inner.send, (yield item)
            except BaseException as thrown:
                resume, given = inner.throw, thrown

    return call


def _async_generator(function: Any, begin: Begin) -> Any:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, helper = function(*args, **kwargs), begin(args, kwargs)
        items: list[Any] = []
        resume, given = inner.asend, None
        while True:
            with helper:
                try:
                    item = await resume(given)
                except (StopAsyncIteration, GeneratorExit):
                    helper.end(items)
                    return
            items += [item][: MAX_YIELDS - len(items)]
            try:
                resume, given = inner.asend, (yield item)
            except BaseException as thrown:
                resume, given = inner.athrow, thrown

    return call
