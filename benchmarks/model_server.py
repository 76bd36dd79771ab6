"""A quick stand-in for a Chat Completions service, in a process of its own. The prompt is its script:

calls N     N calls of `search`, one a turn, then an answer that counts the messages and tools that were sent
rows N      one call of `save` with N nested rows
words N     N words, a delta each when streamed
json N      a JSON answer with N rows
many N      N calls of `search` in one turn
NAME N      one call of the tool NAME, with N as its `size`, or as its `query` for a search of tools

A third word is a fault for some of the requests: `error` (500), `refuse` (400) or `cut` (half a stream).
For a tool that calls a service, GET /pages/N answers with N rows.
"""

import contextlib
import multiprocessing
import random
import resource
import socket

import msgspec
from aiohttp import web

encode = msgspec.json.encode
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}
PIECE = 23  # characters of arguments in a delta
chance = random.Random(0)


def rows(count):
    return {"rows": [{"id": n, "name": f"row {n}", "tags": ["a", "b"]} for n in range(count)]}


def plan(body):
    """Return the reply's words, its calls and its fault."""
    messages = body["messages"]
    turns = [each for each in messages if each["role"] not in ("system", "developer")]
    asked = max(n for n, each in enumerate(turns) if each["role"] == "user")
    prompt = turns[asked]["content"]
    kind, count, *fault = (prompt if isinstance(prompt, str) else prompt[0]["text"]).split()
    count, done = int(count), sum(each["role"] == "tool" for each in turns[asked:])
    words, wanted = [f"{len(turns)} messages, {len(body.get('tools') or ())} tools"], []
    if kind == "words":
        words = [f"word{n} " for n in range(count)]
    elif kind == "json":
        words = [encode(rows(count)).decode()]
    elif kind == "calls":
        wanted = [("search", {"query": f"topic {done}", "limit": 3})] if done < count else []
    elif not done:
        wanted = first_calls(kind, count)
    elif kind == "text":  # so that a failed call does not pass for a result
        words.append(f", {'read' if 'lorem ipsum' in str(turns[-1]['content'])[:99] else 'not read'}")
    calls = [
        {
            "index": index,
            "id": f"call_{len(turns)}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": encode(arguments).decode()},
        }
        for index, (name, arguments) in enumerate(wanted)
    ]
    return [] if calls else words, calls, fault


def first_calls(kind, count):
    if kind == "many":
        return [("search", {"query": f"topic {n}", "limit": 3}) for n in range(count)]
    if kind == "rows":
        return [("save", rows(count))]
    return [(kind, {"query": f"look up {count}"} if kind == "search_tools" else {"size": count})]


def in_pieces(call):
    arguments = call["function"]["arguments"]
    yield call | {"function": call["function"] | {"arguments": ""}}
    for at in range(0, len(arguments), PIECE):
        yield {"index": call["index"], "function": {"arguments": arguments[at : at + PIECE]}}


def event(**fields):
    return b"data: %b\n\n" % encode(ENVELOPE | {"object": "chat.completion.chunk"} | fields)


async def complete(request):
    body = msgspec.json.decode(await request.read())
    words, calls, fault = plan(body)
    fault = fault[0] if fault and chance.random() < 0.5 else None
    if fault in ("error", "refuse"):
        status = 500 if fault == "error" else 400
        return web.json_response(
            {"error": {"message": fault}}, status=status, headers={"retry-after-ms": "1"}
        )
    finish = "tool_calls" if calls else "stop"
    if body.get("stream"):
        deltas = [{"tool_calls": [piece]} for call in calls for piece in in_pieces(call)]
        deltas += [{"content": word} for word in words]
        events = [event(choices=[{"index": 0, "delta": delta}]) for delta in [{"role": "assistant"}, *deltas]]
        if fault != "cut":
            events.append(event(choices=[{"index": 0, "delta": {}, "finish_reason": finish}]))
            events += [event(choices=[], usage=USAGE), b"data: [DONE]\n\n"]
        return web.Response(body=b"".join(events), content_type="text/event-stream")
    message = {"role": "assistant", "content": "".join(words) or None} | (
        {"tool_calls": calls} if calls else {}
    )
    choice = {"index": 0, "message": message, "finish_reason": finish}
    reply = ENVELOPE | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
    return web.Response(body=encode(reply), content_type="application/json")


async def page(request):
    return web.Response(body=encode(rows(int(request.match_info["size"]))), content_type="application/json")


def serve(listener):
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/pages/{size}", page)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=8192)


@contextlib.contextmanager
def model_server():
    """Yield the base URL. This process, and those that it starts, may then open thousands of sockets."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_240) if most > 0 else 10_240, most))
    with socket.create_server(("127.0.0.1", 0), backlog=8192) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
