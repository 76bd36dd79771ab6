"""CPU for each feature through each interface, on a small and a large input, against a model on loopback.

    python -m benchmarks.interfaces [--only WORDS]

The library keeps its runs in memory, and the command and the server in SQLite, as each does by default.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request

from benchmarks import agents
from benchmarks.model_server import model_server
from benchmarks.peers import NO_TELEMETRY, children_ms, event_loop, repeat
from benchmarks.server import running
from handspan.tracing import uninstrument

# name: for the small and the large input, an agent and its prompt
FEATURES = {
    "Steps: 1, 100": [("plain", "calls 1"), ("plain", "calls 100")],
    "Calls in a turn: 8, 500": [("plain", "many 8"), ("plain", "many 500")],
    "Words of answer: 20, 20,000": [("plain", "words 20"), ("plain", "words 20000")],
    "Rows of arguments: 3, 5,000": [("saving", "rows 3"), ("saving", "rows 5000")],
    "Rows approved and resumed: 3, 5,000": [("approving", "rows 3"), ("approving", "rows 5000")],
    "Rows of typed output: 3, 5,000": [("typed", "json 3"), ("typed", "json 5000")],
    "Text result: 1 kB, 5 MB": [("results", "text 1000"), ("results", "text 5000000")],
    "Rows of result: 3, 100,000": [("results", "table 3"), ("results", "table 100000")],
    "MCP result: 1 kB, 3 MB": [("mcp", "text 1000"), ("mcp", "text 3000000")],
    "Rows from OpenAPI: 3, 50,000": [("openapi", "page 3"), ("openapi", "page 50000")],
    "Tools searched: 20, 2,000": [("few_tools", "search_tools 7"), ("many_tools", "search_tools 7")],
    "Steps traced: 1, 100": [("traced", "calls 1"), ("traced", "calls 100")],
}
TURNS = (10, 1000)
SERVER_SECONDS = 0.5  # the system counts another process's CPU in hundredths of a second


def checked(status, calls):
    assert status == "completed" and all(each == "ok" for each in calls), (status, calls)


def in_process(start, resume, agent, prompt):
    """`start` and `resume` take the agent's arguments, and give a result."""

    async def job():
        result = await start(agent, prompt)
        if result.status == "paused":
            result = await resume(agent, result.run_id, approve=[call.id for call in result.pending])
        results[:] = [result]

    results = []
    repeat(job)
    checked(results[0].status, [call.status for call in results[0].tool_calls])
    return min(repeat(job) for _ in range(2))


def awaited(method):
    return lambda agent, *words, **options: getattr(agent, method)(*words, **options)


def blocking(method):
    async def call(agent, *words, **options):
        return getattr(agent, method)(*words, **options)

    return call


def streamed(method):
    async def call(agent, *words, **options):
        async with getattr(agent, method)(*words, **options) as run:
            async for _ in run:
                pass
            return await run.result()

    return call


LIBRARY = {
    "async": functools.partial(in_process, awaited("run"), awaited("resume")),
    "sync": functools.partial(in_process, blocking("run_sync"), blocking("resume_sync")),
    "stream": functools.partial(in_process, streamed("stream"), streamed("stream_resume")),
}


def through_command(name, prompt, store, conversation=None):
    def command(*words):
        words = [
            sys.executable,
            "-m",
            "handspan",
            *words,
            "-a",
            f"benchmarks.agents:{name}",
            "--store",
            store,
        ]
        return subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, text=True)

    def once():
        done = command("run", prompt, *(["-c", conversation] if conversation else []))
        if "handspan resume" in done.stderr:
            done = command("resume", "last", "--approve", done.stderr.split()[-1])
        assert done.returncode == 0 and "(error)" not in done.stderr, done.stderr[-2000:]

    return min(children_ms(once) for _ in range(2))


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode())
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def server_ms(process, job):
    job()
    count, began, ends = 0, sum(process.cpu_times()[:2]), time.perf_counter() + SERVER_SECONDS
    while count < 3 or time.perf_counter() < ends:
        job()
        count += 1
    return (sum(process.cpu_times()[:2]) - began) * 1000 / count


def through_server(name, prompt, store):
    def job():
        run = post(f"{url}/runs", {"prompt": prompt})
        if run["pending"]:
            run = post(f"{url}/runs/{run['run_id']}/resume", {"approve": [run["pending"][0]["id"]]})
        checked(run["status"], [call["status"] for call in run["tool_calls"]])

    with running("serve", "-a", f"benchmarks.agents:{name}", "--store", store) as (process, url):
        return server_ms(process, job)


def feature_row(name, prompt, store):
    agent = getattr(agents, name)
    times = [interface(agent, prompt) for interface in LIBRARY.values()]
    uninstrument()
    return [*times, through_server(name, prompt, store), through_command(name, prompt, store)]


def conversation_row(turns, store):
    """The mean of the 10 turns after `turns`, each with one call. A command cannot go on from memory."""
    agent, later = agents.plain.replace(store=store), range(10)

    def turns_ms(start, conversation):
        async def talk(numbers):
            for _ in numbers:
                result = await start(agent, "calls 1", conversation=conversation)
            return result

        event_loop().run_until_complete(talk(range(turns)))
        began = time.process_time()
        result = event_loop().run_until_complete(talk(later))
        spent = time.process_time() - began
        assert result.output.startswith(f"{4 * (turns + len(later)) - 1} messages")
        return spent * 1000 / len(later)

    starts = [awaited("run"), blocking("run_sync"), streamed("stream")]
    times = [turns_ms(start, f"{turns}-{number}") for number, start in enumerate(starts)]
    with running("serve", "-a", "benchmarks.agents:plain", "--store", store) as (process, url):
        body = {"prompt": "calls 1", "conversation": f"{turns}-served"}
        for _ in range(turns):
            post(f"{url}/runs", body)
        times.append(server_ms(process, lambda: post(f"{url}/runs", body)))
    return [*times, None if store == "memory" else through_command("plain", "calls 1", store, f"{turns}-0")]


def chat_row(turns, store):
    """A turn from an OpenAI client, which sends its whole history each time."""

    def job():
        messages.append({"role": "user", "content": "calls 1"})
        messages.append(post(f"{url}/v1/chat/completions", {"messages": messages})["choices"][0]["message"])
        assert messages[-1]["content"].startswith(f"{2 * len(messages) - 1} messages")

    messages = []
    with running("serve", "-a", "benchmarks.agents:plain", "--store", store) as (process, url):
        for _ in range(turns):
            job()
        return [None, None, None, server_ms(process, job), None]


def show(name, rows):
    def cell(small, large):
        return "" if small is None else f"{small:,.{(small < 10) + (small < 1)}f}, {large:,.{large < 10:d}f}"

    print(f"| {name} | {' | '.join(cell(*pair) for pair in zip(*rows, strict=True))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    only = parser.parse_args().only.lower()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(
            NO_TELEMETRY, OPENAI_BASE_URL=stack.enter_context(model_server()), OPENAI_API_KEY="none"
        )
        print(f"| CPU ms: small, large | {' | '.join(LIBRARY)} | server | command |\n|{' --- |' * 6}")
        for number, (name, sizes) in enumerate(FEATURES.items()):
            if only in name.lower():
                show(name, [feature_row(*size, f"sqlite:///{folder}/{number}.db") for size in sizes])
        if only in (name := "An OpenAI client's turn, after 10, 1,000").lower():
            show(name, [chat_row(turns, f"sqlite:///{folder}/chat.db") for turns in TURNS])
        stores = {"memory": "memory", "SQLite": f"sqlite:///{folder}/turns.db", "Postgres": None}
        for kind, store in stores.items():
            name = f"A turn on {kind}, after 10, 1,000"
            if only in name.lower() and (store or shutil.which("postgres")):
                if not store:
                    from tests.support.services import running_postgres

                    store = stack.enter_context(running_postgres())
                show(name, [conversation_row(turns, store) for turns in TURNS])


if __name__ == "__main__":
    main()
