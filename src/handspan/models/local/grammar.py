"""Grammars, in llguidance's notation, that hold a reply to a JSON Schema."""

import json
import re
from collections.abc import Sequence
from typing import Any

from handspan.types.errors import ModelError
from handspan.types.model import ToolSpec

MAX_CALLS = 8  # in one turn
FIRST_CALL, NEXT_CALL = '[{"name":', ', {"name":'

# "lenient" skips keywords that llguidance lacks, where it would otherwise drop the whole grammar.
_OPTIONS = {"lenient": True, "whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_BEYOND_ITS_REGEX = re.compile(r"\(\?<?[=!]|\\[1-9bBkZ]|.\^(?<!\[\^)|\$.")


def for_calls(tools: Sequence[ToolSpec], reply: str | None) -> str:
    """A list of calls, from just after its first "name":. Or the name `reply`, and nothing more."""
    ending = f" | {json.dumps(name(reply))}" if reply else ""
    rules = [
        f'start: call ({json.dumps(NEXT_CALL)} call){{0,{MAX_CALLS - 1}}} "]"{ending}',
        "call: " + " | ".join(f"call_{index}" for index in range(len(tools))),
    ]
    for index, tool in enumerate(tools):
        start = json.dumps(f'{name(tool.name)} "arguments": ')
        rules += [f'call_{index}: {start} arguments_{index} "}}"', f"arguments_{index}: {_rule(tool)}"]
    return "\n".join(["%llguidance {}", *rules])


def name(tool_name: str) -> str:
    return f" {json.dumps(tool_name, ensure_ascii=False)},"


def read_calls(text: str) -> list[tuple[str, Any]]:
    """The names and arguments in a reply to `for_calls`, which a stop word may have ended between calls."""
    try:
        calls, _ = json.JSONDecoder().raw_decode(f"{FIRST_CALL}{text.rstrip().removesuffix(NEXT_CALL)}]")
        return [(str(call["name"]), call["arguments"]) for call in calls]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        # llama.cpp silently does without a grammar that it cannot build.
        raise ModelError(
            "The local model wrote a broken call, so a tool's schema is beyond its grammar. Look for a $ref "
            "that leads nowhere, an unusual pattern, or a schema that nothing can satisfy."
        ) from error


def for_output(output: ToolSpec) -> str:
    return f"%llguidance {{}}\nstart: {_rule(output)}"


def _rule(spec: ToolSpec) -> str:
    if __name__ not in spec.memo:
        schema = _adapt({"type": "object"} | spec.schema) | {"x-guidance": _OPTIONS}
        spec.memo[__name__] = f"%json {json.dumps(schema)}"
    return str(spec.memo[__name__])


def _adapt(node: Any, combined: bool = False) -> Any:
    """The schema as the grammar takes it. Validation still uses the schema as written."""
    if isinstance(node, list):
        return [_adapt(item, combined) for item in node]
    if not isinstance(node, dict):
        return node
    combines = bool(node.keys() & {"allOf", "anyOf", "oneOf", "$ref"})
    adapted: dict[str, Any] = {}
    for key, value in node.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            # A definition may be one of the parts of an allOf.
            shared = key != "properties" and '"allOf"' in json.dumps(node)
            adapted[key] = {name: _adapt(child, shared) for name, child in value.items()}
        elif key in ("allOf", "anyOf", "oneOf"):
            adapted[key] = _adapt(value, combined or key == "allOf" or "properties" in node)
        elif key in ("items", "prefixItems", "additionalProperties"):
            adapted[key] = _adapt(value)
        elif key != "$schema" and not (key == "pattern" and _BEYOND_ITS_REGEX.search(value)):
            adapted[key] = value
    complete = "properties" in node and set(node.get("required", ())) <= node["properties"].keys()
    if complete and not (combined or combines):  # a small model would invent further keys
        adapted.setdefault("additionalProperties", False)
    return adapted
