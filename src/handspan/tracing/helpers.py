"""`@traced`: a span for a helper inside a tool."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any, TypeVar, overload

from handspan.tracing.preview import capped, preview
from handspan.types.calls import Span
from handspan.types.context import SPANS

F = TypeVar("F", bound=Callable[..., Any])

MAX_SPANS = 100


@overload
def traced(function: F, /) -> F: ...
@overload
def traced(*, name: str | None = None) -> Callable[[F], F]: ...
def traced(function: Any = None, /, *, name: str | None = None) -> Any:
    """Record each call of a function, with its input and output, under the tool that made it."""
    if function is None:
        return functools.partial(traced, name=name)
    label = name or function.__name__
    names = list(inspect.signature(function).parameters)

    if inspect.iscoroutinefunction(function):

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with _Recording(label, dict(zip(names, args, strict=False)) | kwargs) as recording:
                recording.output = await function(*args, **kwargs)
                return recording.output

        return awaited

    @functools.wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        with _Recording(label, dict(zip(names, args, strict=False)) | kwargs) as recording:
            recording.output = function(*args, **kwargs)
            return recording.output

    return called


class _Recording:
    output: Any = None

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self.siblings = SPANS.get()
        self.input = "" if self.siblings is None else preview(arguments)
        self.children: list[Span] = []

    def __enter__(self) -> "_Recording":
        self.token = SPANS.set(None if self.siblings is None else self.children)
        self.started = time.time()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        SPANS.reset(self.token)
        if self.siblings is not None and len(self.siblings) < MAX_SPANS:
            failure = None if error is None else capped(f"{type(error).__name__}: {error}")
            output = "" if error else preview(self.output)
            seconds = time.time() - self.started
            self.siblings.append(
                Span(self.name, self.started, seconds, self.input, output, failure, tuple(self.children))
            )
