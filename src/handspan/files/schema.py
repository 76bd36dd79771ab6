"""The JSON Schema of agent files. The loader checks files against it, and editors get a printed copy."""

from collections.abc import Sequence
from typing import Any

Schema = dict[str, Any]


def _of(kind: str, description: str = "", **more: Any) -> Schema:
    return {"type": kind, **({"description": description} if description else {}), **more}


def _keys(required: Sequence[str] = (), /, **properties: Schema) -> Schema:
    needed: Schema = {"required": list(required)} if required else {}
    return _of("object", properties=properties, additionalProperties=False, **needed)


def _either(description: str, *choices: Schema) -> Schema:
    return {"description": description, "anyOf": list(choices)}


def _map(description: str, values: Schema | None = None) -> Schema:
    return _of("object", description, additionalProperties=values or {})


def _above_0(kind: str, description: str) -> Schema:
    return _of(kind, description, exclusiveMinimum=0)


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _code(description: str = "") -> Schema:
    return _of("string", description, title="file.py:name or module:name", pattern=r"^.+:\s*[^\s:\\/]+$")


_TEXT, _FLAG = _of("string"), _of("boolean")
_TEXTS = _of("array", items=_TEXT)

_OWN = {
    "name": _of("string", "The name that the model sees."),
    "description": _of("string", "What the tool does, and when to use it."),
    "examples": _map("Prompts, each with the arguments that answer it.", _of("object")),
}
_COMMON = {
    "effect": _of("string", "A write runs at most once.", enum=["read", "idempotent", "write"]),
    "authorize": _code("A function of the context. Only True allows the call."),
    "approval": _either(
        "Whether a person must approve each call, or a function that says so.", _FLAG, _code()
    ),
    "approver": _code("A function of the context and a person: may they decide?"),
    "untrusted": _of("boolean", "Whether results may hold text from strangers."),
    "timeout": _above_0("number", "Seconds that a call may take."),
    "retries": _of("integer", "Further tries after a failure. Not for writes.", minimum=0),
    "fallback": {"description": "The result to give when the call fails."},
    "cache": _either(
        "Keep a read's results: true, seconds, or a key function.", _FLAG, _of("number"), _code()
    ),
    "rate": _either("Calls for each user, such as 10/minute.", _of("integer"), _TEXT),
    "concurrency": _above_0("integer", "Calls that may run at once."),
}
OPTIONS = _OWN | _COMMON
_ONE = {name: _ref(name) for name in OPTIONS}
_SHARED = {name: _ref(name) for name in _COMMON}
_TRUSTED = _of("boolean", "Take this service's word: its results do not count as untrusted.")
_MANY = _SHARED | {
    "include": _either("Keep only these tools. * stands for any text.", _TEXTS, _TEXT),
    "exclude": _either("Leave these tools out.", _TEXTS, _TEXT),
    "prefix": _of("string", "Put before the name of every tool."),
    "trusted": _TRUSTED,
    "overrides": _map("Options for single tools, by name.", _keys(**_ONE)),
}
_BASE_URL = _of("string", "Replaces the address of the service.")
_API_KEY = _of("string", "The service's key, as ${NAME}.")
_HEADERS = _map("Sent with every request. ${NAME} reads the environment.", _TEXT)
_MAX_BYTES = _above_0("integer", "How much of a reply is read.")

TOOLBOX = {
    "calculator": _keys(**_ONE),
    "clock": _keys(**_ONE),
    "wikipedia": _keys(
        language=_TEXT,
        contact=_of("string", "An email address or URL, for the User-Agent."),
        base_url=_BASE_URL,
        trusted=_TRUSTED,
        **_ONE,
    ),
    "weather": _keys(api_key=_API_KEY, base_url=_BASE_URL, **_ONE),
    "web_search": _keys(
        api_key=_API_KEY,
        max_results=_above_0("integer", "Results for each search."),
        base_url=_BASE_URL,
        trusted=_TRUSTED,
        **_ONE,
    ),
    "stock_price": _keys(api_key=_API_KEY, base_url=_BASE_URL, **_ONE),
}
_HTTP = _keys(
    ["name", "description", "url"],
    url=_of("string", "May hold {{ $fromAI('name') }}, ${NAME}, {{ user }} and {{ deps.x }}."),
    method=_of("string", "GET, the default, is a read. Other methods are writes."),
    query=_map("Query parameters."),
    headers=_HEADERS,
    body={"description": "JSON data, or text."},
    select=_of("string", "A JMESPath expression that trims the reply."),
    max_bytes=_MAX_BYTES,
    **_ONE,
)
_OPENAPI = _keys(
    ["spec"],
    spec=_of("string", "The path or URL of an OpenAPI or Swagger document."),
    base_url=_BASE_URL,
    auth=_either("A credential such as ${API_KEY}, or one for each scheme.", _TEXT, _map("", _TEXT)),
    headers=_HEADERS,
    pin=_map("Parameters that the application sets, and the model never sees."),
    select=_map("A JMESPath expression for each tool, to trim its reply.", _TEXT),
    max_bytes=_MAX_BYTES,
    **_MANY,
)
_MCP = _keys(
    command=_of("string", "The program that runs the server."),
    args=_TEXTS,
    env=_map("Variables for the server. ${NAME} reads the environment.", _TEXT),
    cwd=_of("string", "The server's folder. By default, this file's."),
    url=_of("string", "The endpoint of a streamable HTTP server, in place of a command."),
    headers=_HEADERS,
    connect_timeout=_above_0("number", "Seconds that the server may take to start."),
    **_MANY,
)
_SEARCH = _ONE | {
    "limit": _above_0("integer", "How many tools a search finds."),
    "embeddings": _of("boolean", "Whether to search by meaning as well as by words."),
    "vectors": _of("string", "A file that keeps the tools' embeddings."),
}
_TOOLS = _of("array", "What the model may call.", items=_ref("tool"))

# Each kind of tool: what its key holds, and the options that may stand beside that key.
KINDS: dict[str, tuple[Schema, dict[str, Schema]]] = {
    "python": (_code("A function, a Tool, a source, an Agent, or a list of them."), _ONE),
    "http": (_HTTP, _ONE),
    "openapi": (_either("An OpenAPI service, or just its spec.", _OPENAPI, _TEXT), _SHARED),
    "mcp": (_MCP, _SHARED),
    "agent": (_of("string", "Another agent file, which the model may hand a task to."), _ONE),
    "searchable": (_TOOLS | {"description": "Tools that the model finds by searching."}, _SEARCH),
    **{name: (_either(f"Options for {name}.", keys, _of("null")), _ONE) for name, keys in TOOLBOX.items()},
}
_MODEL = _either(
    "provider:name, such as anthropic:claude-haiku-4-5.",
    _TEXT,
    _keys(["name"], name=_TEXT, base_url=_BASE_URL, api_key=_API_KEY),
)

SCHEMA: Schema = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "A handspan agent file",
    **_keys(
        ["tools"],
        model=_either(
            "A model, or a list in fallback order. By default HANDSPAN_MODEL, or else local.",
            *_MODEL["anyOf"],
            _of("array", items=_MODEL, minItems=1),
        ),
        name=_of("string", "By default, the name of this file."),
        instructions=_either(
            "Text, a file of text, or a function of the context.",
            _TEXT,
            _keys(["file"], file=_TEXT),
            _keys(["python"], python=_code()),
        ),
        tools=_TOOLS,
        output=_either("The answer's type, or its JSON Schema.", _code(), _of("object")),
        settings=_keys(
            max_tokens=_above_0("integer", "The length of one reply."),
            temperature=_of("number", minimum=0),
            reasoning=_of("string", enum=["none", "minimal", "low", "medium", "high", "max"]),
            tool_choice=_of("string", "auto, none, required, or a tool's name."),
            stop=_TEXTS,
            cache=_of("boolean", "Whether to ask the provider to cache the prompt."),
            extra=_map("Merged into the provider's request."),
        ),
        limits=_keys(
            steps=_above_0("integer", "Model turns before it must answer."),
            tool_seconds=_above_0("number", "Seconds for one call."),
            result_chars=_above_0("integer", "The length of one result."),
            tokens=_above_0("integer", "Tokens for one run."),
            cost=_above_0("number", "US dollars for one run."),
            seconds=_above_0("number", "Seconds for one run."),
        ),
        middleware=_of("array", items=_code()),
        store=_of("string", "sqlite:///path or postgresql://..."),
        **{"$schema": _of("string", "Where an editor finds this schema.")},
    ),
    "definitions": {
        "tool": _either(
            "A tool from the toolbox, or a kind of tool with its settings.",
            _of("string", enum=list(TOOLBOX)),
            *(_keys([kind], **{kind: holds}, **beside) for kind, (holds, beside) in KINDS.items()),
        ),
        **OPTIONS,
    },
}

if __name__ == "__main__":
    import json

    print(json.dumps(SCHEMA, indent=1))
