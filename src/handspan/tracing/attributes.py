"""A model request as span attributes, in OpenInference's names and OpenTelemetry's GenAI ones."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from handspan.tools.values import to_text
from handspan.tracing.preview import capped, preview
from handspan.types.messages import AssistantMessage, ModelMessage, ToolMessage
from handspan.types.model import Reply, Request, Settings, ToolSpec

Attributes = dict[str, Any]

MAX_ATTRIBUTES = 1024
MAX_TEXT = 32_000
MAX_MESSAGE_CHARS = 100_000  # of a request's messages together
MAX_CALLS = 16  # of one message
KIND = "openinference.span.kind"
JSON = "application/json"

_RESERVED = 40  # for the attributes that are no message or tool, and for the application's own
_MEMO = "tracing"
_DEFAULTS = Settings()
_encode = msgspec.json.Encoder().encode

# Where their name for a provider is not ours: OpenInference's, then OpenTelemetry's.
_PROVIDERS = {
    "openai-chat": ("openai", "openai"),
    "bedrock": ("aws", "aws.bedrock"),
    "gemini": ("google", "gcp.gemini"),
    "azure": ("azure", "azure.ai.openai"),
    "mistral": ("mistralai", "mistral_ai"),
    "xai": ("xai", "x_ai"),
}
_FINISH = {"end": "stop", "filtered": "content_filter", "refused": "content_filter", "again": "error"}


class _Shown(NamedTuple):
    """A message in both forms. `source` is held so that its id stays its own."""

    source: object
    fields: list[tuple[str, str]]
    json: str


class ShownTool(NamedTuple):
    definition: str
    description: str
    schema: str


@functools.lru_cache(maxsize=256)
def of_model(model: str) -> Attributes:
    provider, _, name = model.partition(":")
    host, gen_ai_host = _PROVIDERS.get(provider, (provider, provider))
    return {
        KIND: "LLM",
        "llm.model_name": name or model,
        "llm.provider": host,
        "llm.system": "vertexai" if provider == "gemini" else host,
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": gen_ai_host,
        "gen_ai.request.model": name or model,
    }


def of_settings(settings: Settings, content: bool) -> Attributes:
    if settings == _DEFAULTS:
        return {}
    shown = {
        name: value
        for name, value in msgspec.structs.asdict(settings).items()
        if value != getattr(_DEFAULTS, name) and (content or name not in ("extra", "stop"))
    }
    return {"llm.invocation_parameters": preview(shown)} | {
        f"gen_ai.request.{name}": shown[name] for name in ("max_tokens", "temperature") if name in shown
    }


def of_reply(reply: Reply, asked: str) -> Attributes:
    usage, finish = reply.usage, _finish_reason(reply)
    found: Attributes = {
        "llm.finish_reason": finish,
        "llm.token_count.prompt": usage.input_tokens,
        "llm.token_count.completion": usage.output_tokens,
        "llm.token_count.total": usage.input_tokens + usage.output_tokens,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.response.finish_reasons": (finish,),
    }
    if reply.model and reply.model != asked:  # a fallback answered, or a dated version
        found |= of_model(reply.model)
        found["gen_ai.response.model"] = found.pop("gen_ai.request.model")
    if count := usage.cached_tokens:
        found["llm.token_count.prompt_details.cache_read"] = count
        found["gen_ai.usage.cache_read.input_tokens"] = count
    if count := usage.cache_write_tokens:
        found["llm.token_count.prompt_details.cache_write"] = count
        found["gen_ai.usage.cache_creation.input_tokens"] = count
    if count := usage.reasoning_tokens:
        found["llm.token_count.completion_details.reasoning"] = count
    if usage.cost is not None:  # only as reported: the price list is too slow to load here
        found["llm.cost.total"] = usage.cost
    return found


def _finish_reason(reply: Reply) -> str:
    return (
        "tool_calls" if reply.stop == "end" and reply.message.calls else _FINISH.get(reply.stop, reply.stop)
    )


def add_content(found: Attributes, request: Request, reply: Reply | None, limit: int) -> None:
    """Add the reply, the tools and as many of the latest messages as fit in `limit` attributes."""
    known = request.memo.setdefault(_MEMO, {})
    room = max(limit - _RESERVED, 0)
    if reply:
        room -= _add_reply(found, reply, known, room // 3)
    tools = request.tools[: room // 3]
    for index, spec in enumerate(tools):
        found[f"llm.tools.{index}.tool.json_schema"] = of_tool(spec).definition
    _add_messages(found, request, known, room - len(tools))


def _add_reply(found: Attributes, reply: Reply, known: dict[Any, Any], room: int) -> int:
    """Return how much of the room it took."""
    shown = known[id(reply.message)] = _show(reply.message)
    fields = shown.fields[:room]
    for name, value in fields:
        found["llm.output_messages.0" + name] = value
    turn = f'[{shown.json[:-1]},"finish_reason":"{_finish_reason(reply)}"}}]'
    found["gen_ai.output.messages"] = turn
    if reply.message.calls:
        found["output.value"], found["output.mime_type"] = turn, JSON
    else:
        found["output.value"] = dict(shown.fields).get(".message.content", "")
    return len(fields)


def _add_messages(found: Attributes, request: Request, known: dict[Any, Any], room: int) -> None:
    if instructions := request.instructions:
        if instructions not in known:
            text = capped(instructions, MAX_TEXT)
            known[instructions] = text, _encode([{"type": "text", "content": text}]).decode()
        text, found["gen_ai.system_instructions"] = known[instructions]
        found["llm.input_messages.0.message.role"] = "system"
        found["llm.input_messages.0.message.content"] = text
    latest = _latest(request.messages, known, room)
    for index, shown in enumerate(latest, 1 if instructions else 0):
        prefix = f"llm.input_messages.{index}"
        for name, value in shown.fields:
            found[prefix + name] = value
    found["input.value"] = found["gen_ai.input.messages"] = f"[{','.join([each.json for each in latest])}]"
    found["input.mime_type"] = JSON
    if omitted := len(request.messages) - len(latest):
        found["handspan.messages_omitted"] = omitted


def _latest(messages: Sequence[ModelMessage], known: dict[Any, Any], room: int) -> list[_Shown]:
    latest: list[_Shown] = []
    chars = MAX_MESSAGE_CHARS
    for message in reversed(messages):
        if (shown := known.get(id(message))) is None:
            shown = known[id(message)] = _show(message)
        room -= len(shown.fields)
        chars -= len(shown.json)
        if room < 0 or (chars < 0 and latest):
            break
        latest.append(shown)
    return latest[::-1]


def _show(message: ModelMessage) -> _Shown:
    text = message.content and capped(message.content, MAX_TEXT)
    parts: list[dict[str, Any]]
    if isinstance(message, AssistantMessage):
        role = "assistant"
        fields = [(".message.content", text)] if text else []
        parts = [{"type": "text", "content": text}] if text else []
        for index, call in enumerate(message.calls[:MAX_CALLS]):
            id, name, whole = capped(call.id), capped(call.name), to_text(call.arguments)
            arguments = capped(whole, MAX_TEXT)
            prefix = f".message.tool_calls.{index}.tool_call."
            fields += (
                (prefix + "id", id),
                (prefix + "function.name", name),
                (prefix + "function.arguments", arguments),
            )
            data = call.arguments if arguments == whole else arguments
            parts.append({"type": "tool_call", "id": id, "name": name, "arguments": data})
    else:
        for media in message.media:
            text += f"\n[{capped(media.media_type)}, {len(media.data) * 3 // 4} bytes]"
        fields = [(".message.content", text)]
        if isinstance(message, ToolMessage):
            role, id = "tool", capped(message.call_id)
            fields.append((".message.tool_call_id", id))
            parts = [{"type": "tool_call_response", "id": id, "response": text}]
        else:
            role, parts = "user", [{"type": "text", "content": text}]
    return _Shown(message, [(".message.role", role), *fields], to_text({"role": role, "parts": parts}))


def of_tool(spec: ToolSpec) -> ShownTool:
    shown: ShownTool | None = spec.memo.get(_MEMO)
    if shown is None:
        function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
        parts = ({"type": "function", "function": function}, spec.description, spec.schema)
        shown = spec.memo[_MEMO] = ShownTool(*(capped(to_text(part), MAX_TEXT) for part in parts))
    return shown
