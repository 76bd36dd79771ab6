"""The two stream readers, and the decoders on streams that hosts really send or could."""

import base64
import contextlib
import json
from itertools import pairwise
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handspan.models.providers import PROVIDERS
from handspan.models.route import route_to
from handspan.net.eventstream import BrokenFrame, EventStream
from handspan.net.sse import EventSource
from handspan.types.errors import ModelError
from handspan.types.messages import Call, UserMessage
from handspan.types.model import Request, Settings
from tests.support.wire import FORMATS, Say, call
from tests.support.wire_replies import frame, render

HI = UserMessage("Hi")
cuts = st.lists(st.integers(0, 400))


def read(reader, data, places=()):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [
        event for start, end in pairwise(edges) for event in reader.feed(data[start:end])
    ] + reader.close()


lines = st.text(st.characters(exclude_characters="\r\n", exclude_categories=["Cs"]), max_size=8)


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    cuts,
)
def test_events_survive_any_line_end_and_any_cut(events, end, mark, places):
    text = "".join(
        "".join(f"data: {line}{end}: comment{end}event: x{end}" for line in event) + end for event in events
    )
    data = ("\ufeff" * mark + text).encode()
    assert read(EventSource(), data, places) == ["\n".join(event).encode() for event in events]


def test_the_space_and_the_last_blank_line_are_optional():
    assert read(EventSource(), b"\n\ndata:1\n\ndata: 2") == [b"1", b"2"]


@given(st.lists(st.text(max_size=20), max_size=4), cuts)
def test_frames_survive_any_cut(texts, places):
    data = b"".join(frame({"delta": {"text": text}}) for text in texts)
    assert [json.loads(event)["delta"]["text"] for event in read(EventStream(), data, places)] == texts


def test_any_damaged_byte_of_a_frame_is_noticed():
    data = frame({"delta": {"text": "hello"}})
    for at in range(len(data)):
        with pytest.raises(BrokenFrame):
            read(EventStream(), data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_frames_read_as_botocore_reads_them(shared):
    buffer = pytest.importorskip("botocore.eventstream").EventStreamBuffer()
    files = (shared / "data/wire/bedrock-converse").glob("*.json")
    replies = [each["response"] for file in files for each in json.loads(file.read_text())["exchanges"]]
    data = b"".join(base64.b64decode(reply.get("body_base64", "")) for reply in replies)
    buffer.add_data(data)
    expected = [{message.headers[":event-type"]: json.loads(message.payload)} for message in buffer]
    assert expected and list(map(json.loads, read(EventStream(), data))) == expected


class Log:
    def __init__(self):
        self.heard = []
        self.text = self.call = self.heard.append
        self.reset = self.heard.clear


def codec(provider):
    return route_to((PROVIDERS[provider], "m", "http://127.0.0.1:1", "key")).codec


def decode(provider, events, **options):
    log = Log()
    _, decoder = codec(provider).prepare(Request([HI], settings=Settings(**options), sink=log))
    decoder.read_events([msgspec.json.encode(event) for event in events])
    return decoder.reply(), log.heard


def chat(*deltas, provider="openai-chat"):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return decode(provider, [*events, {"choices": [{"finish_reason": "stop"}]}])


def piece(index=0, id=None, name=None, arguments=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


A, B = '{"a":1}', '{"b":2}'


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param([(0, "x", "f", A), (0, "y", "f", B)], id="one index, two ids"),
        pytest.param(
            [(0, "x", "f", '{"a"'), (0, "y", "f", '{"b"'), (0, "x", None, ":1}"), (0, "y", None, ":2}")],
            id="mixed by id",
        ),
        pytest.param([(0, "x", "f", '{"a"'), (1, "x", "f", B), (0, None, None, ":1}")], id="mixed by index"),
        pytest.param([(None, None, "f", A), (None, None, "f", B)], id="no index, no id"),
        pytest.param(
            [(0, "x", "f"), (0, None, None, A), (0, "x", "f", ""), (0, None, None, B)], id="all repeated"
        ),
        pytest.param(
            [(0, "x", "f", '{"a"'), (0, "x", "f", ":1}"), (0, "x", "f", ""), (1, "y", "f", B)],
            id="name on each piece",
        ),
        pytest.param(
            [(0, "x", "f", '{"a"'), (0, "z", "", ":1}"), (1, "y", "f", B)], id="a new id on each piece"
        ),
        pytest.param([(0, "x", None, A), (0, None, "f"), (1, "y", "f", B)], id="the name comes last"),
        pytest.param(
            [(0, "x", "f", '{"a"'), (None, None, None, ":1}"), (1, "y", "f", B)], id="index only once"
        ),
        pytest.param([(1, 7, "f", {"a": 1}), (2, 8, "f", {"b": 2})], id="objects and numbers"),
    ],
)
def test_two_calls_however_a_host_marks_them(pieces):
    reply, heard = chat(*(piece(*each) for each in pieces))
    assert [(call.name, call.arguments) for call in reply.message.calls] == [("f", {"a": 1}), ("f", {"b": 2})]
    assert heard == list(reply.message.calls[: len(heard)])


def test_calls_without_arguments_are_counted_right():
    reply, _ = chat(piece(0, "x", "f"), piece(0, "y", "f"), piece(0, None, "g", ""))
    assert [(call.name, call.problem) for call in reply.message.calls] == [
        ("f", None),
        ("f", None),
        ("g", None),
    ]


def test_a_call_that_only_looked_whole_is_taken_back():
    reply, heard = chat({"content": "Hm."}, piece(0, "x", "f", A), piece(arguments=", 2}"))
    assert reply.message.calls[0].problem and heard == ["Hm."]


def test_megabyte_arguments_are_parsed_a_bounded_number_of_times(monkeypatch):
    parsed = []
    parse = Call.parse
    monkeypatch.setattr(
        Call, "parse", lambda id, name, text: parsed.append(len(text)) or parse(id, name, text)
    )
    pieces = ['{"code":"', *["x" * 49 + "}"] * 20_000, '"}']
    reply, _ = chat(piece(0, "x", "f"), *(piece(arguments=each) for each in pieces))
    assert len(reply.message.calls[0].arguments["code"]) == 1_000_000
    assert sum(parsed) < 12_000_000


def test_a_refusal_is_no_answer():
    assert chat({"refusal": "No."})[0].stop == "refused"
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    assert (
        decode("openai", [{"type": "response.completed", "response": {"output": [item]}}])[0].stop
        == "refused"
    )
    assert decode("gemini", [{"promptFeedback": {"blockReason": "OTHER"}}])[0].stop == "filtered"


def test_a_spoiled_turn_asks_for_another():
    assert (
        decode("gemini", [{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}])[0].stop == "again"
    )
    assert decode("bedrock", [{"messageStop": {"stopReason": "malformed_tool_use"}}])[0].stop == "again"
    ending = {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}}
    assert decode("anthropic", [ending, {"type": "message_stop"}])[0].stop == "again"


def test_openrouters_reasoning_is_joined_again():
    def detail(**fields):
        return {"reasoning": "x", "reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    reply, _ = chat(
        detail(text="One "),
        detail(text="two."),
        detail(signature="s"),
        {"content": "A."},
        provider="openrouter",
    )
    sent = json.loads(codec("openrouter").prepare(Request([HI, reply.message, HI]))[0])["messages"][1]
    details = [{"type": "reasoning.text", "index": 0, "text": "One two.", "signature": "s"}]
    assert sent == {"role": "assistant", "content": "A.", "reasoning_details": details}


@given(
    st.lists(st.text("abc", max_size=4)),
    st.lists(st.text("abc", min_size=2, max_size=2), min_size=1, max_size=2),
)
def test_stop_words_cut_the_text_wherever_the_pieces_break(pieces, words):
    events = [{"type": "response.output_text.delta", "delta": each} for each in pieces]
    reply, heard = decode("openai", [*events, {"type": "response.completed"}], stop=tuple(words))
    assert (
        reply.message.content
        == "".join(heard)
        == min(("".join(pieces).partition(w)[0] for w in words), key=len)
    )


def spoiled(value):
    """Every copy of `value` with one part taken out or swapped for another kind of value."""
    yield from (None, 1, "x", [], [1], {}, {"type": []}, True)
    if isinstance(value, dict):
        for key, each in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in spoiled(each))
    elif isinstance(value, list):
        for at, each in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in spoiled(each))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_reply_of_the_wrong_shape_is_read_or_refused_but_never_crashes(format, stream):
    body, _ = render(
        SimpleNamespace(format=format, stream=stream), Say("Hm.", [call("f", a=1)], thinking="T"), 1
    )
    if stream:
        events = read(EventStream() if format == "bedrock" else EventSource(), b"".join(body))
        events = [json.loads(event) for event in events if event != b"[DONE]"]
    replies = 0
    for changed in spoiled(events if stream else json.loads(body)):
        _, decoder = codec(format).prepare(Request([HI], sink=Log()))
        with contextlib.suppress(ModelError, msgspec.DecodeError):
            if stream and isinstance(changed, list):
                decoder.read_events(list(map(msgspec.json.encode, changed)))
            else:
                decoder.read_whole(msgspec.json.encode(changed))
            message = decoder.reply().message
            # It must survive a store, and go back.
            message = msgspec.json.decode(msgspec.json.encode(message), type=type(message))
            codec(format).prepare(Request([HI, message, HI]))
            replies += 1
    assert replies > 50


def test_half_a_surrogate_pair_does_not_lose_the_reply():
    _, decoder = codec("openai-chat").prepare(Request([HI]))
    decoder.read_whole(json.dumps({"choices": [{"message": {"content": "\ud83d 🎉 \\ud83d"}}]}).encode())
    assert decoder.reply().message.content == "\ufffd 🎉 \\ud83d"


def test_a_call_that_only_the_last_event_holds_is_not_lost():
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hm."}]}
    output = [said, {"type": "function_call", "call_id": "1", "name": "f", "arguments": A}]
    events = [{"type": "response.output_text.delta", "delta": "Hm."}]
    reply, _ = decode("openai", [*events, {"type": "response.completed", "response": {"output": output}}])
    assert (reply.message.content, reply.message.calls) == ("Hm.", (Call("1", "f", {"a": 1}),))


def test_anthropics_prompt_size_outlasts_every_later_count():
    start = {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}}
    counts = [{"type": "message_delta", "usage": {"output_tokens": n}} for n in (3, 7)]
    events = [{"type": "message_start", "message": start}, *counts, {"type": "message_stop"}]
    usage = decode("anthropic", events)[0].usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (100, 90, 7)
