"""Whether a user may find a tool, which must be decided before there is a call."""

import dataclasses
from typing import Any, NoReturn

from handspan.core.execution import verdict
from handspan.runtime import threads
from handspan.tools.base import Check, Tool
from handspan.types.context import Context


class _NeedsArguments(BaseException):
    """Leaves an `authorize` past any `except Exception` in it."""


class _Unknown(dict[str, Any]):
    def _stop(self, *_: Any, **__: Any) -> NoReturn:
        raise _NeedsArguments

    __getitem__ = __contains__ = __iter__ = __len__ = get = keys = values = items = copy = _stop


async def may_find(tool: Tool, ctx: Context[Any]) -> bool:
    """Ask `authorize`, once a run. If it gets as far as reading the arguments, some call may be allowed."""
    if tool.authorize is None:
        return True
    known: dict[object, tuple[Check, bool]] = ctx.run.memo.setdefault(may_find, {})
    check = tool.authorize
    if id(check) not in known:
        answer = await verdict(dataclasses.replace(ctx, arguments=_Unknown()), _ask, check)
        if answer is None:  # it failed, and may not fail the next time
            return False
        known[id(check)] = check, answer is True  # holding the check keeps its id from being reused
    return known[id(check)][1]


async def _ask(ctx: Context[Any], check: Check) -> bool:
    try:
        return await threads.call(check, ctx) is True
    except _NeedsArguments:
        return True
