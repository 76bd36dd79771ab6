"""CPU a run on each wire format, against `openai-chat`.

    python -m benchmarks.formats [ROUNDS]

The scripted server of the tests answers from another process, so only the client is counted. The formats
take turns within each round, and the median of the rounds is shown.
"""

import asyncio
import multiprocessing
import statistics
import sys
import time

from handspan import Agent, Limits, get_model, tool
from tests.support.wire import FORMATS, KEY, MODELS, Say, WireServer, call

RUNS_A_ROUND = {1: 100, 200: 1}  # by the number of tool calls in a run


@tool(effect="read")
async def search(query: str, limit: int = 5) -> str:
    """Search the help pages."""
    return f"{limit} pages match {query}. " * 10


def answer(request):
    done = len(request.results)
    return (
        Say(calls=[call("search", query=f"q{done}", limit=5)]) if done < int(request.texts[0]) else str(done)
    )


def serve(pipe):
    with WireServer(repeat=True) as server:
        server.steps.append(lambda request: server.requests.clear() or answer(request))
        pipe.send(server.url)
        pipe.recv()


async def cpu_ms(agent, steps, runs):
    began = time.process_time()
    for _ in range(runs):
        assert (await agent.run(str(steps))).output == str(steps)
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
    for steps, runs in RUNS_A_ROUND.items():
        times = {format: [] for format in agents}
        for _ in range(rounds + 1):
            for format, agent in agents.items():
                times[format].append(await cpu_ms(agent, steps, runs))
        for format, (_warm_up, *each) in times.items():
            ratio = statistics.median(a / b for a, b in zip(each, times["openai-chat"][1:], strict=True))
            print(f"{steps:>3} steps  {format:<12} {statistics.median(each):8.2f} ms  {ratio:.2f} times")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(measure(ours.recv(), int(sys.argv[1]) if sys.argv[1:] else 9))
