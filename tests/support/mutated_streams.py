"""What must hold for any stream. Bytes choose the format and the damage to it."""

import json
from types import SimpleNamespace

import msgspec

from handspan.models.providers import PROVIDERS
from handspan.models.route import route_to
from handspan.net.eventstream import BrokenFrame, EventStream
from handspan.net.sse import EventSource
from handspan.types.errors import ModelError
from handspan.types.messages import ToolMessage, UserMessage
from handspan.types.model import Reply, Request
from tests.support.wire import FORMATS, MODELS, Say, call
from tests.support.wire_replies import frame, render

SAY = Say("Let me check.", [call("add", a=1), call("add")], thinking="Hm.")
ODD = [None, "", "x", 0, -1, 7, 1.5, True, [], {}, [None], [{}], {"type": "x"}, "{", "tool_use", "thinking"]
CODECS = {
    each: route_to((PROVIDERS[each], MODELS[each], "http://127.0.0.1:1", "key")).codec for each in FORMATS
}
SINK = SimpleNamespace(text=lambda text: text.encode(), call=lambda call: None, reset=lambda: None)


def events_of(reader, chunks):
    try:
        return [event for chunk in chunks for event in reader.feed(chunk)] + reader.close()
    except BrokenFrame:
        return None


def check_cuts(data):
    step = 1 + len(data) % 7
    for reader, stream in ((EventSource, b"data:" + data), (EventStream, frame({"a": {}}) + data)):
        pieces = [stream[at : at + step] for at in range(0, len(stream), step)]
        assert events_of(reader(), pieces) == events_of(reader(), [stream])


def good_events(format, stream):
    body, _ = render(SimpleNamespace(format=format, stream=stream), SAY, 1)
    events = events_of(EventStream() if format == "bedrock" else EventSource(), body) if stream else [body]
    return [event for event in events if event != b"[DONE]"]


GOOD = [(format, stream, good_events(format, stream)) for format in FORMATS for stream in (True, False)]


def places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def check_events(data):
    format, stream, good = GOOD[data[0] % len(GOOD) if data else 0]
    events = [json.loads(event) for event in good]
    for where, what in zip(data[1:17:2], data[2:17:2], strict=False):
        found = places(events)
        if not found:
            break
        holder, key = found[where % len(found)]
        if what < 60:
            del holder[key]
        else:
            other, its_key = found[what % len(found)]
            holder[key] = json.loads(json.dumps(ODD[what % len(ODD)] if what < 200 else other[its_key]))
    codec, question = CODECS[format], UserMessage("Hi")
    _, decoder = codec.prepare(Request([question], sink=SINK if stream else None))
    encoded = [json.dumps(event).encode() for event in events]
    try:
        decoder.read_events(encoded) if stream else decoder.read_whole(b"".join(encoded))
        reply = decoder.reply()
    except (ModelError, msgspec.DecodeError):
        return
    # What was accepted can be stored, read back and sent again.
    message = msgspec.json.decode(msgspec.json.encode(reply), type=Reply).message
    results = [ToolMessage(each.id, each.name, "1") for each in message.calls]
    codec.prepare(Request([question, message, *results, question]))
