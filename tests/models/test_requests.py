"""What is sent: checked against the vendors' own types, and against each provider's rules."""

import base64
import collections.abc
import functools
import json
import types
import typing

import jsonschema
import pytest
import typing_extensions
from msgspec.structs import replace
from pydantic import BaseModel, Field

from handspan.core.output import output_for
from handspan.models.providers import PROVIDERS
from handspan.models.route import route_to
from handspan.models.schemas import strict_schema, tool_schema
from handspan.types.errors import ConfigError, ModelError
from handspan.types.messages import AssistantMessage, Call, Media, ToolMessage, UserMessage
from handspan.types.model import Request, Settings, ToolSpec
from tests.support.wire import FORMATS, MODELS, Fail, Say, WireServer, call
from tests.support.wire_replies import render
from tests.support.wire_requests import read_request

IMAGE = Media.from_bytes(b"image", "image/png")
PDF = Media.from_bytes(b"%PDF", "application/pdf", "Q3  report.v2.pdf")
HI = UserMessage("Hi")
FIND = ToolSpec("files.find", "Find.", {"properties": {"ids[]": {"type": "array"}}})
TOOLS = (FIND, ToolSpec("ping", "", {"type": "object"}))


class Line(BaseModel):
    count: int = Field(ge=1)
    note: str | None = None


class Order(BaseModel):
    lines: list[Line]


class Tree(BaseModel):
    children: list["Tree"]


class Defaults(BaseModel):
    size: int = 3


def codec(spec):
    provider, _, name = spec.partition(":")
    url = None if PROVIDERS[provider].url and provider != "bedrock" else "https://example.invalid"
    return route_to((PROVIDERS[provider], name, url, "key")).codec


def body(spec, messages=(HI,), tools=(), output=None, instructions="", **settings):
    output = output and output_for(output).spec
    return json.loads(
        codec(spec).prepare(Request(messages, instructions, tools, Settings(**settings), output))[0]
    )


def own_turn(spec):
    """A turn with reasoning, text and two calls, as this provider's decoder gives it."""
    _, decoder = codec(spec).prepare(Request([HI]))
    format = spec.partition(":")[0]
    say = Say("Hm.", [call("ping"), call("ping", a=1)], thinking="" if format == "openai-chat" else "Think.")
    decoder.read_whole(render(types.SimpleNamespace(format=format, stream=False), say, 1)[0])
    return decoder.reply().message


def every_request(spec):
    own = own_turn(spec)
    history = [
        UserMessage("Look.", (IMAGE, PDF)),
        AssistantMessage("Foreign.", (Call("a.b:c", "files.find", {"ids[]": [1]}),)),
        ToolMessage("a.b:c", "files.find", "", "error"),
        HI,
        own,
        ToolMessage(own.calls[0].id, "ping", "pong", media=(IMAGE, PDF)),
        ToolMessage(own.calls[1].id, "ping", "pong"),
    ]
    full = Request(history, "Be brief.", TOOLS)
    yield from (
        Request([HI]),
        Request([HI], tools=TOOLS),
        full,
        replace(full, tools=()),
        replace(full, sink=print),
    )
    for kind in (Order, Tree, Defaults, dict[str, int], list[int]):
        yield replace(full, output=output_for(kind).spec)
        yield Request([HI], output=output_for(kind).spec)
    for settings in (
        *(Settings(tool_choice=choice) for choice in ("none", "required", "files.find")),
        *(Settings(reasoning=effort, temperature=0.2) for effort in ("none", "minimal", "medium", "max")),
        Settings(max_tokens=100, temperature=0, stop=("END",), cache=False),
        Settings(max_tokens=2000, reasoning="high", tool_choice="required"),
    ):
        yield replace(full, settings=settings)


hints_of = functools.cache(lambda kind: typing_extensions.get_type_hints(kind, include_extras=True))


def fits(value, kind):
    """Check JSON against an SDK's TypedDicts. pydantic would skip their iterables and unknown keys."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        hints = hints_of(kind)
        needed = {key for key, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        known = isinstance(value, dict) and needed <= value.keys() <= hints.keys()
        return known and all(fits(each, hints[key]) for key, each in value.items())
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return kind in (object, typing.Any) or isinstance(value, (int, float) if kind is float else kind)


def check_typed(sent, module, stem):
    module = pytest.importorskip(module)
    assert fits(sent, getattr(module, stem + ("Streaming" if sent.get("stream") else "NonStreaming"))), sent


def check_gemini(sent):
    genai = pytest.importorskip("google.genai.types")
    kinds = {
        "contents": genai.Content,
        "systemInstruction": genai.Content,
        "tools": genai.Tool,
        "toolConfig": genai.ToolConfig,
        "generationConfig": genai.GenerationConfig,
    }
    for key, value in sent.items():
        for each in value if isinstance(value, list) else [value]:
            kinds[key].model_validate_json(json.dumps(each))


@functools.cache
def converse_shape():
    service = pytest.importorskip("botocore.session").Session().get_service_model("bedrock-runtime")
    return service.operation_model("Converse").input_shape


def check_bedrock(sent):
    pytest.importorskip("botocore.validate").validate_parameters(sent | {"modelId": "m"}, converse_shape())
    if "thinking" in (own := sent.get("additionalModelRequestFields", {})):
        assert fits(own["thinking"], pytest.importorskip("anthropic.types.beta").BetaThinkingConfigParam)


def check_anthropic(sent):
    beta = ".beta" if "block_binding" in sent.get("thinking", {}) else ""
    sent = {key: value for key, value in sent.items() if key != "temperature"}  # gone from the newest SDK
    check_typed(sent, f"anthropic.types{beta}.message_create_params", "MessageCreateParams")


CHECKS = {
    "openai-chat": lambda sent: check_typed(
        sent, "openai.types.chat.completion_create_params", "CompletionCreateParams"
    ),
    "openai": lambda sent: check_typed(
        sent, "openai.types.responses.response_create_params", "ResponseCreateParams"
    ),
    "anthropic": check_anthropic,
    "gemini": check_gemini,
    "bedrock": check_bedrock,
}


@pytest.mark.filterwarnings("error::UserWarning")  # how Google's types report an unknown enum value
@pytest.mark.parametrize(
    "spec",
    [
        *(f"{format}:{name}" for format, name in MODELS.items()),
        *("openai-chat:o3", "openai:gpt-4o", "anthropic:claude-opus-4-6", "anthropic:claude-sonnet-5-5"),
        *("gemini:gemini-2.5-pro", "bedrock:us.amazon.nova-2-lite-v1:0", "bedrock:meta.llama4-scout-v1:0"),
        "bedrock:global.anthropic.claude-fable-5-1",
    ],
)
def test_every_kind_of_request_fits_the_vendors_types(spec):
    wire = codec(spec)
    for request in every_request(spec):
        raw, _ = wire.prepare(request)
        CHECKS[wire.provider.name](json.loads(raw))
        path = wire.provider.version_path + wire.path(bool(request.sink))
        read_request(path, {"content-type": "application/json", **wire.headers}, raw)


@pytest.mark.parametrize("format", FORMATS)
def test_the_vendors_types_refuse_a_wrong_request(format):
    raw, _ = codec(f"{format}:{MODELS[format]}").prepare(Request([HI]))
    with pytest.raises(Exception, match="speaker"):
        CHECKS[format](json.loads(raw.replace(b'"role"', b'"speaker"')))


@pytest.mark.parametrize("format", FORMATS)
def test_kept_encodings_never_differ_from_fresh_ones(format):
    spec = f"{format}:{MODELS[format]}"
    history = list(list(every_request(spec))[2].messages)
    cleared = [replace(m, content="[cleared]") if isinstance(m, ToolMessage) else m for m in history]
    growing = [history[:end] for end in range(1, len(history) + 1)]
    long = [history * times for times in (12, 13, 25, 26, 24)]
    memo = {}
    for messages in [
        *growing,
        [*history, HI],
        history,
        cleared,
        [HI, *history[4:]],
        *reversed(growing),
        *long,
        history,
    ]:
        kept, _ = codec(spec).prepare(Request(messages, tools=TOOLS, lasting_memo=memo))
        assert kept == codec(spec).prepare(Request(messages, tools=TOOLS))[0]


@pytest.mark.parametrize("format", FORMATS)
def test_text_that_a_guard_changed_is_what_goes_back(format):
    spec = f"{format}:{MODELS[format]}"
    own = own_turn(spec)
    for turn in (replace(own, content="[masked]"), replace(own, content="[masked]", calls=())):
        sent = json.dumps(body(spec, [HI, turn, HI], TOOLS))
        assert "[masked]" in sent and "Hm." not in sent and ("Think." in sent) == bool(own.native)


@pytest.mark.parametrize("format", FORMATS)
def test_half_a_surrogate_pair_is_sent_as_a_question_mark(format):
    assert "bad ? name" in json.dumps(body(f"{format}:{MODELS[format]}", [UserMessage("bad \udc80 name")]))


def test_reasoning_stays_with_the_vendor_and_host_that_made_it():
    claude = "bedrock:us.anthropic.claude-sonnet-4-5-v1:0"
    history = [HI, replace(own_turn(claude), calls=()), HI]
    assert "Think." in str(body("bedrock:anthropic.claude-haiku-4-5-v1:0", history))
    assert "Think." not in str(body("bedrock:us.amazon.nova-2-lite-v1:0", history))
    azure = route_to((PROVIDERS["openai"], "gpt-5", "https://a.openai.azure.com/openai/v1", "key")).codec
    assert b"Think." not in azure.prepare(Request([HI, own_turn("openai:gpt-5"), HI]))[0]


@pytest.mark.parametrize(
    ("spec", "settings", "present", "absent"),
    [
        ("openai-chat:gpt-4.1", {"max_tokens": 9}, {"max_completion_tokens": 9}, "max_tokens"),
        ("ollama:qwen3", {"max_tokens": 9}, {"max_tokens": 9}, "max_completion_tokens"),
        ("mistral:mistral-small", {"max_tokens": 9}, {"max_tokens": 9}, "max_completion_tokens"),
        ("openai-chat:gpt-5.6", {}, {"reasoning_effort": "none"}, "temperature"),
        ("openai-chat:o3", {"temperature": 0, "stop": ("x",)}, {}, "temperature stop"),
        (
            "openai:gpt-5",
            {"temperature": 0, "reasoning": "max"},
            {"reasoning": {"effort": "high"}},
            "temperature",
        ),
        ("openai:gpt-4o", {"temperature": 0, "reasoning": "low"}, {"temperature": 0}, "reasoning include"),
        ("anthropic:claude-haiku-4-5", {"temperature": 0}, {"temperature": 0}, "thinking"),
        ("anthropic:claude-sonnet-4-20250514", {"temperature": 0}, {"temperature": 0}, "thinking"),
        ("anthropic:claude-opus-4-7", {"temperature": 0}, {}, "temperature"),
        ("anthropic:claude-opus-4-7", {"reasoning": "low"}, {"output_config": {"effort": "low"}}, ""),
        ("anthropic:claude-opus-5-5", {"tool_choice": "required"}, {}, "tool_choice"),
        ("anthropic:claude-opus-5", {"cache": False}, {}, "cache_control"),
        ("deepseek:deepseek-reasoner", {"tool_choice": "required"}, {}, "tool_choice"),
        ("lmstudio:m", {"tool_choice": "ping"}, {"tool_choice": "required"}, ""),
        ("openrouter:anthropic/claude-haiku-4.5", {}, {"cache_control": {"type": "ephemeral"}}, ""),
        ("openrouter:a/b", {"reasoning": "low"}, {"reasoning": {"effort": "low"}}, "cache_control"),
        (
            "gemini:gemini-3-pro",
            {"max_tokens": 9, "extra": {"generationConfig": {"topK": 2}, "extra_headers": {"a": "b"}}},
            {"generationConfig": {"maxOutputTokens": 9, "topK": 2}},
            "extra_headers",
        ),
    ],
)
def test_settings_follow_the_models_rules(spec, settings, present, absent):
    sent = body(spec, tools=TOOLS, **settings)
    assert {key: sent.get(key) for key in present} == present
    assert not sent.keys() & absent.split()


def test_reasoning_with_tools_on_chat_points_to_responses():
    with pytest.raises(ConfigError, match=r"openai:gpt-5\.4"):
        body("openai-chat:gpt-5.4", tools=TOOLS, reasoning="high")


FOREIGN = [
    HI,
    AssistantMessage("", (Call("toolu_01-long", "ping", {}),)),
    ToolMessage("toolu_01-long", "ping", ""),
]


def test_mistral_gets_its_own_ids_and_an_answer_after_results():
    _, asked, result, between, _ = body("mistral:m", [*FOREIGN, HI], TOOLS)["messages"]
    id = asked["tool_calls"][0]["id"]
    assert (len(id), id.isalnum(), result["tool_call_id"], between["role"]) == (9, True, id, "assistant")


def test_deepseek_gets_reasoning_content_on_a_foreign_turn():
    assert body("deepseek:deepseek-reasoner", FOREIGN, TOOLS)["messages"][1]["reasoning_content"] == ""


def test_budgeted_thinking_waits_for_the_end_of_a_foreign_tool_run():
    spec = "anthropic:claude-haiku-4-5"
    assert "thinking" not in body(spec, FOREIGN, TOOLS, reasoning="low")
    assert "thinking" in body(spec, [*FOREIGN, AssistantMessage("Done."), HI], TOOLS, reasoning="low")


@pytest.mark.parametrize("name", ["claude-haiku-5-5", "claude-fable-5-1", "claude-opus-5-6"])
def test_thinking_that_is_bound_to_its_prefix_may_be_dropped(name):
    assert body(f"anthropic:{name}")["thinking"]["block_binding"] == {
        "prefix_mismatch_behavior": "drop_block"
    }
    own = body(f"bedrock:us.anthropic.{name}")["additionalModelRequestFields"]
    assert own["anthropic_beta"] == [codec(f"anthropic:{name}").headers["anthropic-beta"]]


@pytest.mark.parametrize(("format", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
def test_cache_points_are_on_by_default(format, mark):
    spec = f"{format}:{MODELS[format]}"
    for instructions in ("", "Be brief."):
        assert str(body(spec, FOREIGN, TOOLS, instructions=instructions)).count(mark) == 2
        assert mark not in str(body(spec, FOREIGN, TOOLS, instructions=instructions, cache=False))


@pytest.mark.parametrize(
    ("spec", "tools", "kind", "native"),
    [
        *((f"{format}:{name}", TOOLS, Order, True) for format, name in MODELS.items() if format != "bedrock"),
        ("gemini:gemini-2.5-flash", TOOLS, Order, False),
        ("gemini:gemini-2.5-flash", (), Order, True),
        ("groq:m", TOOLS, Order, False),
        ("deepseek:deepseek-chat", (), Order, False),
        ("anthropic:claude-3-5-haiku", (), Order, False),
        ("anthropic:claude-haiku-4-5", (), Tree, False),
        ("anthropic:claude-haiku-4-5", (), dict[str, int], False),
    ],
)
def test_output_is_native_where_it_can_be_and_else_in_words(spec, tools, kind, native):
    sent = str(body(spec, tools=tools, output=kind))
    assert ("json_schema" in sent or "responseJsonSchema" in sent) == native
    assert ("fits this JSON Schema" in sent) != native


def test_a_strict_schema_accepts_what_the_type_does():
    strict = strict_schema(output_for(Order).spec.schema, all_required=True)
    line = strict["$defs"]["Line"]
    assert (line["required"], line["additionalProperties"]) == (["count", "note"], False)
    assert "minimum" not in line["properties"]["count"] and "minimum: 1" in str(line)
    jsonschema.validate({"lines": [{"count": 1, "note": None}]}, strict)
    # The model would have to invent a value where the default was meant.
    assert strict_schema(output_for(Defaults).spec.schema, all_required=True) is None


def test_a_root_with_branches_becomes_one_object():
    def kind(name, **more):
        return {"properties": {"kind": {"const": name}, **more}, "required": ["kind", *more]}

    schema = {
        "allOf": [{"$ref": "#/$defs/Pet"}, {"properties": {"allOf": {"type": "string"}}}],
        "$defs": {
            "Pet": {"oneOf": [kind("cat", lives={}), kind("dog"), {"$ref": "#/$defs/Dog"}]},
            "Dog": kind("dog"),
        },
    }
    flat = tool_schema(schema)
    assert (flat["type"], flat["required"], set(flat["properties"])) == (
        "object",
        ["kind"],
        {"kind", "lives", "allOf"},
    )
    for valid in ({"kind": "cat", "lives": 9}, {"kind": "dog"}):
        jsonschema.validate(valid, flat)
    assert tool_schema({"$ref": "#"}) == {"type": "object", "properties": {}}


def test_a_file_that_the_model_cannot_take_is_an_error_only_while_new():
    with pytest.raises(ModelError, match="cannot take a PDF"):
        body("groq:m", [UserMessage("Read.", (PDF,))])
    with pytest.raises(ModelError, match=r"cannot take an image .* only text"):
        body("deepseek:m", [*FOREIGN[:2], replace(FOREIGN[2], media=(IMAGE,))])
    sent = str(body("deepseek:m", [UserMessage("See.", (IMAGE,)), AssistantMessage("A cat."), HI]))
    assert "left out" in sent and base64.b64encode(b"image").decode() not in sent


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        (
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation",
            b"Think.",
        ),
        ("output_config.format: Extra inputs are not permitted", b"output_config"),
        ("`temperature` is deprecated for this model.", b"temperature"),
        ("tool_choice type any is not supported for this model", b"tool_choice"),
    ],
)
async def test_a_rejected_feature_is_dropped_once(complaint, gone):
    with WireServer(Say("A.", thinking="Think."), Fail(400, complaint), Fail(400, complaint)) as server:
        model = server.model("anthropic")
        turn = (await model.respond(Request([HI]))).message
        settings = Settings(temperature=0, tool_choice="required")
        with pytest.raises(ModelError, match="HTTP 400"):
            await model.respond(Request([HI, turn, HI], "", TOOLS, settings, output_for(Order).spec))
    assert [gone in seen.raw for seen in server.requests[1:]] == [True, False]


async def test_a_bedrock_model_that_cannot_turn_tools_off_gets_the_results_as_text():
    with WireServer(
        lambda seen: Say("Closing.", [call("ping")] if seen.tools else []), repeat=True
    ) as server:
        history = [*FOREIGN[:2], replace(FOREIGN[2], content="pong")]
        request = Request(history, tools=TOOLS, settings=Settings(tool_choice="none"))
        reply = await server.model("bedrock", "us.amazon.nova-pro-v1:0").respond(request)
    assert reply.message == AssistantMessage("Closing.")
    assert "pong" in server.requests[1].texts[-1]


def test_a_tool_choice_that_names_no_tool_is_a_mistake():
    with pytest.raises(ConfigError, match="names no tool"):
        body("groq:m", tools=TOOLS, tool_choice="any")
