"""Opens `pdb` on the first line of a tool, on whichever thread the tool runs."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from handspan.core.loop import Run
from handspan.tools.base import Tool
from handspan.tools.function import FunctionTool
from handspan.tools.toolset import Toolset

_PLUMBING = ["handspan.debug.*", "handspan.tracing.*", "handspan.core.*", "contextlib"]


@contextlib.contextmanager
def pdb_inside(run: Run, name: str) -> Iterator[None]:
    """Swap the run's tool for a copy that stops. The tool itself may be serving other runs."""
    toolset = run.toolset
    tool = toolset.by_name[name].configure(cache=False)
    if isinstance(tool, FunctionTool):
        attribute = "_function"
    else:
        attribute = "invoke" if type(tool).execute is Tool.execute else "execute"
    setattr(tool, attribute, _stopping(getattr(toolset.by_name[name], attribute)))
    run.toolset = Toolset((toolset.by_name | {name: tool}).values())
    try:
        yield
    finally:
        run.toolset = toolset


def _stopping(function: Any) -> Any:
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with _armed(function):
            return await function(*args, **kwargs)

    def called(*args: Any, **kwargs: Any) -> Any:
        with _armed(function):
            return function(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else called


@contextlib.contextmanager
def _armed(function: Any) -> Iterator[None]:
    import pdb

    inner = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)

    def watch(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code is not code:
            return None
        debugger = pdb.Pdb(skip=_PLUMBING, nosigint=True)
        debugger.set_trace(frame)
        return debugger.trace_dispatch

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
