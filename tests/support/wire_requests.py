"""Reads a request in any wire format into one shape, and refuses what the real provider would."""

import json
import re
from dataclasses import dataclass, field

from tests.support.wire_replies import signature


class Refused(Exception):
    pass


def need(condition, rule):
    if not condition:
        raise Refused(rule)


@dataclass
class Seen:
    format: str
    path: str
    headers: dict
    raw: bytes = field(repr=False)
    body: dict
    stream: bool
    tools: dict = field(default_factory=dict)  # schemas, by name
    tools_off: bool = False
    texts: list = field(default_factory=list)  # of both sides
    calls: list = field(default_factory=list)  # (id, name, arguments)
    results: list = field(default_factory=list)  # their texts
    _waiting: list = field(default_factory=list)

    def _text(self, text, *, blank=False):
        need(isinstance(text, str) and (blank or text.strip()), "a text is empty")
        need(not self._waiting, f"the calls {self._waiting} have no results")
        self.texts.append(text)

    def _call(self, id, name, arguments, id_rule=".+"):
        need(re.fullmatch(id_rule, id), f"bad call id {id!r}")
        need(id not in [call[0] for call in self.calls], f"the call id {id!r} is repeated")
        need(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name), f"bad tool name {name!r}")
        need(isinstance(arguments, dict), "arguments are not an object")
        self.calls.append((id, name, arguments))
        self._waiting.append(id)

    def _result(self, id, text):
        need(self._waiting[:1] == [id], f"the result for {id!r} follows no such call")
        self._waiting.pop(0)
        self.results.append(text)

    def _tool(self, name, schema):
        need(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name), f"bad tool name {name!r}")
        need(name not in self.tools, f"two tools are named {name}")
        need(schema.get("type") == "object", "a schema's root is not an object")
        need(not schema.keys() & {"oneOf", "anyOf", "allOf", "$ref"}, "a schema has branches at its root")
        if self.format in ("anthropic", "bedrock"):
            for key in schema.get("properties", ()):
                need(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), f"bad property name {key!r}")
        self.tools[name] = schema


def format_of(path):
    formats = [format for format, (pattern, _) in _READERS.items() if re.search(pattern, path)]
    need(formats, "no format has this path")
    return formats[0]


def read_request(path, headers, raw):
    format = format_of(path)
    body = json.loads(raw)
    need(headers["content-type"] == "application/json", "the content type is not JSON")
    seen = Seen(format, path, headers, raw, body, bool(body.get("stream") or re.search(r"[-:]stream", path)))
    _READERS[format][1](seen, body)
    need(not seen._waiting, f"the calls {seen._waiting} have no results")
    for found in re.findall(r"signed\+by\+\w+/A*", raw.decode()):
        need(found == signature(format), f"the signature {found} is not this provider's")
    return seen


def _text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _alternating(messages):
    roles = [message["role"] for message in messages]
    need(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], f"the roles are {roles}")
    need(all(message["content"] for message in messages), "a message is empty")


def _chat(seen, body):
    for tool in body.get("tools", ()):
        seen._tool(tool["function"]["name"], tool["function"]["parameters"])
    need(seen.tools or not body.keys() & {"tools", "tool_choice"}, "tools or a tool choice, but no tool")
    need(seen.stream or "stream_options" not in body, "stream_options without a stream")
    seen.tools_off = not seen.tools or body.get("tool_choice") == "none"
    for index, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            need(isinstance(message["content"], str), "a result is not text")
            seen._result(message["tool_call_id"], message["content"])
        elif message["role"] == "system":
            need(index == 0, "a system message is not first")
        else:
            need(not seen._waiting, "calls have no results")
            need(message.get("tool_calls") != [], "tool_calls is empty")
            need(
                message["role"] == "user" or message["content"] or "tool_calls" in message, "an empty answer"
            )
            if message["content"]:
                seen._text(_text_of(message["content"]), blank=True)
            for call in message.get("tool_calls", ()):
                seen._call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))


def _responses(seen, body):
    need(body.get("store") is False, "the provider would store this")
    for tool in body.get("tools", ()):
        need("strict" in tool, "a tool leaves strict to the server")
        seen._tool(tool["name"], tool["parameters"])
    seen.tools_off = not seen.tools or body.get("tool_choice") == "none"
    for item, after in zip(body["input"], [*body["input"][1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need(item["encrypted_content"] == signature("openai"), "the encrypted content is not whole")
            need(after.get("id"), "a reasoning item lacks the item that followed it")
        elif kind == "function_call":
            seen._call(item["call_id"], item["name"], json.loads(item["arguments"]), ".{1,64}")
        elif kind == "function_call_output":
            seen._result(item["call_id"], _text_of(item["output"]))
        else:
            seen._text(_text_of(item["content"]), blank=True)


def _anthropic(seen, body):
    need("anthropic-version" in seen.headers and body["max_tokens"] > 0, "no version or no max_tokens")
    need(seen.raw.count(b'"cache_control"') <= 4, "too many cache points")
    for tool in body.get("tools", ()):
        seen._tool(tool["name"], tool["input_schema"])
    choice, thinking = body.get("tool_choice", {}).get("type"), body.get("thinking", {})
    seen.tools_off = not seen.tools or choice == "none"
    if thinking.get("type") == "enabled":
        need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "bad thinking budget")
        need(choice not in ("any", "tool") and "temperature" not in body, "not allowed while thinking")
    need("block_binding" not in thinking or "binding" in seen.headers["anthropic-beta"], "no beta header")
    _alternating(body["messages"])
    for message in body["messages"]:
        for block in message["content"]:
            if block["type"] == "text":
                seen._text(block["text"])
            elif block["type"] == "tool_use":
                seen._call(block["id"], block["name"], block["input"], "[a-zA-Z0-9_-]+")
            elif block["type"] == "tool_result":
                need(block["content"] or not block.get("is_error"), "an error is empty")
                seen._result(block["tool_use_id"], _text_of(block["content"]))
            elif block["type"] == "thinking":
                need(block["signature"] == signature("anthropic"), "thinking is not signed")


def _gemini(seen, body):
    for tool in body["tools"][0]["functionDeclarations"] if "tools" in body else ():
        seen._tool(tool["name"], tool["parametersJsonSchema"])
    mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    seen.tools_off = not seen.tools or mode == "NONE"
    need(body["contents"][0]["role"] == body["contents"][-1]["role"] == "user", "a user must open and close")
    for content in body["contents"]:
        parts = content["parts"]
        need(parts and len(seen._waiting) in (0, len(parts)), "a turn has the wrong number of parts")
        for part in parts:
            if call := part.get("functionCall"):
                signed = seen._waiting or part.get("thoughtSignature") or "gemini-3" not in seen.path
                need(signed, "the first call has no signature")
                seen._call(call["id"], call["name"], call["args"])
            elif result := part.get("functionResponse"):
                need((result["id"], result["name"]) in [call[:2] for call in seen.calls], "a wrong name")
                ((key, text),) = result["response"].items()
                need(key in ("output", "error"), "a result has an odd key")
                seen._result(result["id"], text)
            elif "text" in part and not part.get("thought") and (part["text"] or len(part) == 1):
                seen._text(part["text"])


def _bedrock(seen, body):
    need(re.search(r"/model/[^:/]+/converse", seen.path), "the model id is not encoded")
    need(seen.raw.count(b'"cachePoint"') <= 4, "too many cache points")
    for tool in body.get("toolConfig", {}).get("tools", ()):
        if spec := tool.get("toolSpec"):
            need(spec.get("description") != "", "a description is empty")
            seen._tool(spec["name"], spec["inputSchema"]["json"])
    off = body.get("additionalModelRequestFields", {}).get("tool_choice") == {"type": "none"}
    seen.tools_off = not seen.tools or off
    _alternating(body["messages"])
    for message in body["messages"]:
        for block in message["content"]:
            need(len(block) == 1, "a block has several keys")
            if "text" in block:
                seen._text(block["text"])
            elif use := block.get("toolUse"):
                need(seen.tools, "calls in the history, but no toolConfig")
                seen._call(use["toolUseId"], use["name"], use["input"], "[a-zA-Z0-9_.:-]{1,64}")
            elif result := block.get("toolResult"):
                need(_text_of(result["content"]).strip(), "a result is empty")
                seen._result(result["toolUseId"], _text_of(result["content"]))
    names = re.findall(r'"document":\{"format":"\w+","name":"([^"]*)"', seen.raw.decode())
    need(len(set(names)) == len(names), "two documents have one name")
    need(all(re.fullmatch(r"[\w()\[\]-]+( [\w()\[\]-]+)*", name) for name in names), "a bad document name")


_READERS = {
    "openai-chat": (r"/chat/completions", _chat),
    "openai": (r"/responses$", _responses),
    "anthropic": (r"/v1/messages$", _anthropic),
    "gemini": (r"/v1beta/models/[^/]+:(generateContent|streamGenerateContent\?alt=sse)$", _gemini),
    "bedrock": (r"/converse(-stream)?$", _bedrock),
}
