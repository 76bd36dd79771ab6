"""Writes a scripted turn in each wire format, whole or as a stream."""

import json
import struct
import threading
from dataclasses import dataclass, field, replace
from zlib import crc32


@dataclass
class Use:
    """A call. Text arguments are sent as they are, broken or not. An id of None gets a fresh one."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def value(self):
        """For the formats that carry an object. What is no JSON stays text."""
        try:
            return json.loads(self.text or "{}")
        except ValueError:
            return self.text


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    stop: str = "end"  # or "length", "filtered" or "again" (a spoiled turn; Responses has none)
    thinking: str = ""  # sent with the signature `signature(format)`
    # Instead of its end, the reply gets: "end" (a clean close), "drop", "stall" or "error".
    cut: str | None = None
    hold: threading.Event | None = None  # a stream waits for this before its last events


def signature(format):
    return f"signed+by+{format.replace('-', '')}/".ljust(24, "A")


# Every reply reports 100 tokens in, 30 of them cached, and 20 out, 5 of them reasoning.
def render(request, say, number):
    """Give the body, as bytes or as a list of chunks, and its content type."""
    calls = [replace(c, id=f"call_{number}_{i}") if c.id is None else c for i, c in enumerate(say.calls)]
    whole, events, ending = _WRITERS[request.format](replace(say, calls=calls))
    error = error_body(request.format, 503, "Overloaded")
    if not request.stream:
        body = json.dumps(error if say.cut == "error" else whole).encode()
        if say.cut in (None, "error"):
            return body, "application/json"
        return [body[:-20], *([] if say.cut == "end" else [say.cut])], "application/json"
    if request.format == "bedrock":
        encode, kind = frame, "application/vnd.amazon.eventstream"
        failure = frame({"modelStreamErrorException": error}, "exception")
    else:
        encode, kind = (lambda event: sse(event, request.format)), "text/event-stream; charset=utf-8"
        failure = encode(error)
    cuts = {None: list(map(encode, ending)), "end": [], "error": [failure]}
    return [*map(encode, events), *([say.hold] if say.hold else []), *cuts.get(say.cut, [say.cut])], kind


def error_body(format, status, message):
    if format == "bedrock":
        return {"message": message}
    if format == "gemini":
        return {"error": {"code": status, "message": message, "status": "UNKNOWN"}}
    kind = "invalid_request_error" if status < 500 else "overloaded_error"
    return {"type": "error", "error": {"type": kind, "message": message}}


def sse(event, format):
    name = f"event: {event['type']}\n" if "type" in event else ""
    text = f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"
    return (text.replace("\n", "\r\n") if format == "gemini" else text).encode()


def frame(event, kind="event"):
    ((name, payload),) = event.items()
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload | {"p": "abcdefgh"}).encode()
    start = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message = start + struct.pack(">I", crc32(start)) + headers + body
    return message + struct.pack(">I", crc32(message))


def _pieces(text):
    size = max(5, len(text) // 200)
    return [text[at : at + size] for at in range(0, len(text), size)]


def _chat(say):
    reason = {"length": "length", "filtered": "content_filter", "again": "error"}.get(say.stop)
    reason = reason or ("tool_calls" if say.calls else "stop")
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "total_tokens": 120,
        "prompt_tokens_details": {"cached_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    message = {"role": "assistant", "content": say.text or None}
    deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in _pieces(say.thinking))]
    deltas += [{"content": piece} for piece in _pieces(say.text)]
    if say.thinking:
        message["reasoning_content"] = say.thinking
    for index, use in enumerate(say.calls):
        head = {"type": "function"} | ({"id": use.id} if use.id else {})
        if say.thinking and not index:
            head["extra_content"] = {"google": {"thought_signature": signature("openai-chat")}}
        function = {"name": use.name, "arguments": use.text}
        message.setdefault("tool_calls", []).append(head | {"function": function})
        parts = [head | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(use.text)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    events = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    ending = [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": usage},
    ]
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
    return whole, events, [*ending, "[DONE]"]


def _responses(say):
    items = []  # each as it ends, as it begins, and the event and text that grow it
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        item = {
            "type": "reasoning",
            "id": "rs_1",
            "summary": summary,
            "encrypted_content": signature("openai"),
        }
        items.append(
            (item, {"summary": [], "encrypted_content": "sig"}, "reasoning_summary_text", say.thinking)
        )
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        phase = "commentary" if say.calls else "final_answer"
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content, "phase": phase}
        items.append((item, {"content": []}, "output_text", say.text))
    for index, use in enumerate(say.calls):
        item = {"type": "function_call", "id": f"fc_{index}", "call_id": use.id, "name": use.name}
        items.append((item | {"arguments": use.text}, {"arguments": ""}, "function_call_arguments", use.text))
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    for index, (item, start, kind, text) in enumerate(items):
        at = {"output_index": index}
        events.append({"type": "response.output_item.added", **at, "item": item | start})
        events += [{"type": f"response.{kind}.delta", **at, "delta": piece} for piece in _pieces(text)]
        events.append({"type": "response.output_item.done", **at, "item": item})
    reason = {"length": "max_output_tokens", "filtered": "content_filter"}.get(say.stop)
    whole = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": [item for item, *_ in items],
        "usage": {
            "input_tokens": 100,
            "output_tokens": 20,
            "input_tokens_details": {"cached_tokens": 30},
            "output_tokens_details": {"reasoning_tokens": 5},
        },
    }
    return whole, events, [{"type": f"response.{whole['status']}", "response": whole}]


def _anthropic(say):
    blocks = []  # each as it ends, as it begins, and its deltas
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature("anthropic")})
        block = {"type": "thinking", "thinking": say.thinking, "signature": signature("anthropic")}
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"text": ""}, deltas))
    for use in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_pieces(use.text)]]
        blocks.append(
            ({"type": "tool_use", "id": use.id, "name": use.name, "input": use.value}, {"input": {}}, deltas)
        )
    reason = {"length": "max_tokens", "filtered": "refusal", "again": "schema_enforcement_failed"}.get(
        say.stop
    )
    reason = reason or ("tool_use" if say.calls else "end_turn")
    read = {"input_tokens": 70, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 0}
    written = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
    events = [{"type": "message_start", "message": {"content": [], "usage": read | {"output_tokens": 1}}}]
    for index, (block, start, deltas) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | start},
            {"type": "ping"},
        ]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": written},
        {"type": "message_stop"},
    ]
    whole = {"content": [block for block, *_ in blocks], "stop_reason": reason, "usage": read | written}
    return whole, events, ending


def _gemini(say):
    thoughts = [{"text": say.thinking, "thought": True}] if say.thinking else []
    signed = {"thoughtSignature": signature("gemini")} if say.thinking or say.calls else {}
    last = [
        {"functionCall": {"name": use.name, "args": use.value} | ({"id": use.id} if use.id else {})}
        for use in say.calls
    ] or [{"text": ""}]
    last[0] |= signed
    reason = {"length": "MAX_TOKENS", "filtered": "SAFETY", "again": "MALFORMED_FUNCTION_CALL"}.get(
        say.stop, "STOP"
    )
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 30,
        "candidatesTokenCount": 15,
        "thoughtsTokenCount": 5,
    }

    def response(parts, **ending):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}]}

    events = [response([part]) for part in [*thoughts, *({"text": p} for p in _pieces(say.text)), *last]]
    whole = response([*thoughts, *([{"text": say.text}] if say.text else []), *last], finishReason=reason)
    ending = response([{"text": ""}], finishReason=reason)
    return whole | {"usageMetadata": usage}, events, [ending | {"usageMetadata": usage}]


def _bedrock(say):
    blocks = []  # each as it ends, its start if it has one, and its deltas
    if say.thinking:
        pieces = [*({"text": piece} for piece in _pieces(say.thinking)), {"signature": signature("bedrock")}]
        block = {
            "reasoningContent": {"reasoningText": {"text": say.thinking, "signature": signature("bedrock")}}
        }
        blocks.append((block, None, [{"reasoningContent": piece} for piece in pieces]))
    if say.text:
        blocks.append(({"text": say.text}, None, [{"text": piece} for piece in _pieces(say.text)]))
    for use in say.calls:
        start = {"toolUseId": use.id, "name": use.name}
        deltas = [{"toolUse": {"input": piece}} for piece in _pieces(use.text)]
        blocks.append(({"toolUse": start | {"input": use.value}}, {"toolUse": start}, deltas))
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (_, start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        events += [{"contentBlockStart": at | {"start": start}}] if start else []
        events += [
            *({"contentBlockDelta": at | {"delta": delta}} for delta in deltas),
            {"contentBlockStop": at},
        ]
    reason = {"length": "max_tokens", "filtered": "content_filtered", "again": "malformed_tool_use"}.get(
        say.stop
    )
    reason = reason or ("tool_use" if say.calls else "end_turn")
    usage = {"inputTokens": 70, "cacheReadInputTokens": 30, "outputTokens": 20, "totalTokens": 120}
    message = {"role": "assistant", "content": [block for block, *_ in blocks]}
    whole = {"output": {"message": message}, "stopReason": reason, "usage": usage}
    return whole, events, [{"messageStop": {"stopReason": reason}}, {"metadata": {"usage": usage}}]


_WRITERS = {
    "openai-chat": _chat,
    "openai": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}
