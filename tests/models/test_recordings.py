"""Real traffic, decoded whole and with its bytes cut at random places."""

import base64
import json
import random
import re
from itertools import pairwise

import pytest

from handspan.models import get_model
from handspan.models.exchange import _event_reader
from handspan.models.failures import http_failure
from handspan.models.providers import PROVIDERS
from handspan.models.route import route_to
from handspan.types.errors import ContextOverflow, ModelError
from handspan.types.messages import ToolMessage, UserMessage
from handspan.types.model import Request, ToolSpec
from tests.support.wire import Bytes, WireServer

FOLDERS = {
    "openai-chat": "openai-chat",
    "openai-compatible": "openai-chat",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock-converse": "bedrock",
}
TOOL = ToolSpec("any", "", {"type": "object"})


class Collector:
    def __init__(self):
        self.reset()

    def reset(self):
        self.texts, self.calls = [], []
        self.text, self.call = self.texts.append, self.calls.append


def exchanges(shared, folder):
    files = sorted((shared / "data/wire" / folder).glob("*.json"))
    assert files
    for file in files:
        recording = json.loads(file.read_text())
        provider = (
            recording["host"] if recording.get("host") in PROVIDERS.keys() - {"gemini"} else FOLDERS[folder]
        )
        for number, each in enumerate(recording["exchanges"]):
            response = each["response"]
            binary = response.get("body_base64")
            body = base64.b64decode(binary) if binary else response["body"].encode()
            reply = Bytes(body, response["content_type"], response["status"])
            yield f"{file.name}[{number}]", provider, reply, each["expected"]


def codec_of(provider):
    return route_to((PROVIDERS[provider], "some-model", "http://127.0.0.1:1", "key")).codec


def decode(provider, reply, chunks, sink=None):
    _, decoder = codec_of(provider).prepare(Request([UserMessage("Hi")], sink=sink))
    if reply.status != 200:
        return decoder.recover(http_failure(reply.status, {}, reply.body, 100))
    if reader := _event_reader(reply.content_type):
        for chunk in chunks:
            decoder.read_events(reader.feed(chunk))
        decoder.read_events(reader.close())
    else:
        decoder.read_whole(reply.body)
    return decoder.reply()


def is_error(reply, expected):
    return expected.get("error") or not reply.body


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_reply_decodes_however_it_is_cut(shared, folder):
    chance = random.Random(0)
    for name, provider, recorded, expected in exchanges(shared, folder):
        if is_error(recorded, expected):
            continue
        body = recorded.body
        reply = decode(provider, recorded, [body])
        assert reply.message.content == expected["text"], name
        calls = [(call.id, call.name, call.arguments, call.problem) for call in reply.message.calls]
        assert calls == [(c["id"] or "", c["name"], c["arguments"], None) for c in expected["tool_calls"]], (
            name
        )
        assert reply.stop == (
            "length" if expected["stop"] in ("length", "max_tokens", "MAX_TOKENS") else "end"
        ), name
        if totals := re.findall(rb'"total_?[tT]oken(?:s|Count)": ?(\d+)', body):
            assert reply.usage.total_tokens in map(int, totals), name
        for pieces in (3, 40, len(body) // 7):
            cuts = [0, *sorted(chance.sample(range(len(body)), pieces)), len(body)]
            sink = Collector()
            chunks = [body[start:end] for start, end in pairwise(cuts)]
            assert decode(provider, recorded, chunks, sink) == reply, name
            assert "".join(sink.texts) == reply.message.content, name
            assert tuple(sink.calls) == reply.message.calls[: len(sink.calls)], name


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_stream_that_stops_early_is_an_error_or_the_whole_answer(shared, folder):
    chance = random.Random(0)
    for name, provider, recorded, expected in exchanges(shared, folder):
        if "stream" in recorded.content_type and not is_error(recorded, expected):
            for end in chance.sample(range(len(recorded.body)), 10):
                try:
                    message = decode(provider, recorded, [recorded.body[:end]]).message
                except (ModelError, ValueError):
                    continue
                assert (message.content, len(message.calls)) == (
                    expected["text"],
                    len(expected["tool_calls"]),
                ), name


def signed_values(value):
    if isinstance(value, dict):
        for key, each in value.items():
            signed = key.lower().endswith("signature") or key in (
                "encrypted_content",
                "redactedContent",
                "data",
            )
            yield from [each] if signed and isinstance(each, str) else signed_values(each)
    elif isinstance(value, list):
        for each in value:
            yield from signed_values(each)


@pytest.mark.parametrize("folder", sorted(FOLDERS.keys() - {"openai-chat"}))
def test_every_signature_goes_back(shared, folder):
    checked = 0
    for name, provider, recorded, expected in exchanges(shared, folder):
        if is_error(recorded, expected) or not (expected["text"] or expected["tool_calls"]):
            continue
        if reader := _event_reader(recorded.content_type):
            events = [json.loads(data) for data in reader.feed(recorded.body) if data != b"[DONE]"]
            sent = [
                each for each in events if provider != "openai" or each["type"] == "response.output_item.done"
            ]
        else:
            sent = json.loads(recorded.body)
        message = decode(provider, recorded, [recorded.body]).message
        results = [ToolMessage(call.id, call.name, "ok") for call in message.calls]
        request = Request([UserMessage("Hi"), message, *results, UserMessage("More")], tools=(TOOL,))
        body, _ = codec_of(provider).prepare(request)
        for value in signed_values(sent):
            assert value.encode() in body, name
            checked += 1
    assert checked


@pytest.mark.parametrize("folder", FOLDERS)
async def test_every_error_is_reported_through_a_socket(shared, folder):
    for name, provider, recorded, expected in exchanges(shared, folder):
        if not is_error(recorded, expected):
            continue
        with WireServer(recorded, repeat=True) as server:
            responding = get_model(f"{provider}:m", base_url=server.url, api_key="k").respond(
                Request([UserMessage("Hi")])
            )
            if b"tool_use_failed" in recorded.body:
                reply = await responding
                assert reply.stop == "again" or "did not match schema" in reply.message.calls[0].problem, name
                continue
            with pytest.raises(ModelError) as raised:
                await responding
        overflows = "context_length" in name and provider != "gemini"
        assert isinstance(raised.value, ContextOverflow) == overflows, name
        assert len(server.requests) == (4 if recorded.status == 429 or not recorded.body else 1), name
        assert "\n" not in str(raised.value) and "{'" not in str(raised.value), name


def test_geminis_quota_error_is_an_overflow_when_the_request_could_never_fit(shared):
    (recorded,) = [reply for name, _, reply, _ in exchanges(shared, "gemini") if "context_length" in name]
    assert isinstance(http_failure(429, {}, recorded.body, 10_000_000), ContextOverflow)
