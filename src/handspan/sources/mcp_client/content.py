"""Turns an MCP result into what a tool returns."""

import base64
import json
from typing import Any

import mcp_types as types

from handspan.models.providers import IMAGES_AND_PDF
from handspan.types.errors import ToolError
from handspan.types.messages import Media


def to_value(result: types.CallToolResult) -> Any:
    parts = [_part(block) for block in result.content]
    media = [part for part in parts if isinstance(part, Media)]
    value: Any = "\n".join(part for part in parts if isinstance(part, str))
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if not has_text and result.structured_content is not None:  # where there is text, it repeats this
        data = result.structured_content
        value = (
            f"{json.dumps(data, ensure_ascii=False)}\n{value}".strip() if value or result.is_error else data
        )
    if result.is_error:
        raise ToolError(value or "The tool failed, and gave no reason.")
    if not media:
        return value
    return media if value == "" else [value, *media]


def _part(block: types.ContentBlock) -> str | Media:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file(block.mime_type, block.data)
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}" + (f" ({block.description})" if block.description else "")
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _file(block.resource.mime_type or "application/octet-stream", block.resource.blob)


def _file(media_type: str, data: str) -> str | Media:
    media_type = media_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    try:
        content = base64.b64decode(data)
    except ValueError:
        return f"[A file of type {media_type} was left out: its data is damaged.]"
    if media_type in IMAGES_AND_PDF and content:  # any other type would fail every later request
        return Media.from_bytes(content, media_type)
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return content.decode(errors="replace")
    return f"[A file of type {media_type} and {len(content):,} bytes was left out: it cannot be shown.]"
