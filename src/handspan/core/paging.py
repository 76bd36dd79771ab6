"""Caps long results, and gives the model a tool to read the rest."""

from typing import Any

from handspan.core.transcript import PAGING_TOOL
from handspan.tools.base import Tool
from handspan.types.context import Context
from handspan.types.errors import ToolError

MAX_KEPT_CHARS = 10_000_000


def page(text: str, call_id: str, offset: int, limit: int) -> str:
    """Up to `limit` characters from `offset`, with a marker that says how much was cut."""
    if len(text) - offset <= limit:
        return text[offset:]

    def marker(end: int) -> str:
        return (
            f"\n[Truncated: {len(text) - end} of {len(text)} characters were cut. "
            f'For more, call {PAGING_TOOL} with call_id "{call_id}" and offset {end}.]'
        )

    end = offset + max(limit - len(marker(len(text) // 2)) - 1, limit // 2, 1)
    return text[offset:end] + marker(end)


class ReadResult(Tool):
    """On offer only once a result has been capped or cleared."""

    name = PAGING_TOOL
    description = (
        "Read more of an earlier tool result that was cut or cleared. Give the call id from its marker, and "
        "get the text from `offset` on. Use it only when the part that you saw is not enough."
    )
    effect = "read"
    schema = {
        "type": "object",
        "properties": {
            "call_id": {"type": "string", "description": "The call id in the marker."},
            "offset": {"type": "integer", "minimum": 0, "description": "The first character to read."},
        },
        "required": ["call_id"],
        "additionalProperties": False,
    }

    async def invoke(self, ctx: Context[Any]) -> str:
        call_id, offset = ctx.arguments["call_id"], int(ctx.arguments.get("offset", 0))
        pageable = ctx.run.state.transcript.pageable
        if call_id not in pageable:
            raise ToolError(f"No such result was cut. These were: {', '.join(list(pageable)[-20:])}.")
        if offset >= len(pageable[call_id]):
            raise ToolError(f"Only {len(pageable[call_id])} characters of that result were kept.")
        return page(pageable[call_id], call_id, offset, ctx.run.setup.limits.result_chars)


READ_RESULT = ReadResult()
