"""Tools that your own code can await, with no agent."""

from dataclasses import replace
from typing import Any

from handspan.runtime.deadline import Deadline, Expired
from handspan.tools.base import Tool
from handspan.types.context import Context
from handspan.types.errors import OutcomeUnknown, Unavailable

DIRECT_SECONDS = 30.0


class DirectTool(Tool):
    """`await tool(city="Oslo")` gives its result, or raises `ToolError`."""

    async def __call__(self, ctx: Context[Any] | None = None, /, **arguments: Any) -> Any:
        """Validate and run it. The other checks, such as `authorize` and `approval`, are an agent's."""
        try:
            with Deadline(self.timeout or DIRECT_SECONDS):
                return await self.invoke(replace(ctx or Context(), arguments=self.validate(arguments)))
        except Expired as error:
            raise (Unavailable if self.effect == "read" else OutcomeUnknown)(f"{error}.") from None
