"""CPU a run on each wire format, against `openai-chat`.

    python -m benchmarks.formats [ROUNDS]

The scripted server of the tests answers from another process, so only the client is counted. The formats
take turns within each round, and the median of the rounds is shown.
"""

import asyncio
import itertools
import multiprocessing
import os
import re
import statistics
import sys
import time
from types import SimpleNamespace

from handspan import Agent, Limits, get_model, tool
from tests.support import wire
from tests.support.wire import FORMATS, KEY, MODELS, Say, WireServer, call
from tests.support.wire_requests import format_of

RUNS_A_ROUND = {1: 100, 200: 1}  # by the number of tool calls in a run


@tool(effect="read")
async def search(query: str, limit: int = 5) -> str:
    """Search the help pages."""
    return "Found: " + f"{limit} pages match {query}. " * 10


def skim(path, headers, raw):
    """Replace the server's strict reading, whose time differs by format and cools the client's caches."""
    steps = int(re.search(rb"Search (\d+) times", raw)[1])
    stream = b'"stream":true' in raw or "stream" in path
    return SimpleNamespace(format=format_of(path), stream=stream, steps=steps, done=raw.count(b"Found:"))


def answer(request):
    if request.done < request.steps:
        return Say(calls=[call("search", query=f"q{request.done}", limit=5)])
    return str(request.done)


def serve(pipe):
    wire.read_request = skim
    with WireServer(answer, repeat=True) as server:
        pipe.send(server.url)
        pipe.recv()


async def streamed(agent, prompt):
    async with agent.stream(prompt) as run:
        return await run.result()


async def cpu_ms(run, agent, steps, runs):
    began = time.process_time()
    for _ in range(runs):
        assert (await run(agent, f"Search {steps} times.")).output == str(steps)
    return (time.process_time() - began) / runs * 1000


async def measure(url, rounds):
    agents = {
        format: Agent(
            get_model(f"{format}:{MODELS[format]}", base_url=url, api_key=KEY),
            instructions="Answer from the help pages.",
            tools=[search],
            limits=Limits(steps=250),
        )
        for format in FORMATS
    }
    os.environ.update(AWS_ACCESS_KEY_ID="AKIDEXAMPLE", AWS_SECRET_ACCESS_KEY=KEY, AWS_REGION="us-east-1")
    signed = get_model(f"bedrock:{MODELS['bedrock']}", base_url=url, api_key="")
    agents["bedrock, signed"] = agents["bedrock"].replace(model=signed)
    for run, (steps, runs) in itertools.product((Agent.run, streamed), RUNS_A_ROUND.items()):
        times = {format: [] for format in agents}
        for _ in range(rounds + 1):
            for format, agent in agents.items():
                times[format].append(await cpu_ms(run, agent, steps, runs))
        for format, (_warm_up, *each) in times.items():
            ratio = statistics.median(a / b for a, b in zip(each, times["openai-chat"][1:], strict=True))
            case = f"{run.__name__:<8} {steps:>3} steps  {format:<16}"
            print(f"{case} {statistics.median(each):8.2f} ms  {ratio:.2f} times")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(measure(ours.recv(), int(sys.argv[1]) if sys.argv[1:] else 9))
