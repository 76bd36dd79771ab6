"""Many runs on loopback with faults mixed in. It fails if anything grows, or a run ends in no stated status.

python -m benchmarks.soak [RUNS]
"""

import asyncio
import gc
import logging
import random
import sys
import threading
import time
from collections import Counter

import psutil

from benchmarks.model_server import model_server
from handspan import Agent, Limits, RunError, get_model, tool
from handspan.runtime.background import drain

AT_ONCE = 100
FAULTS = ["", "", "", "", "error", "refuse", "cut", "slow", "raise", "cancel", "endless"]
STATUSES = {"completed", "limited", "failed", "cancelled"}


async def search(ctx, query: str, limit: int) -> str:
    await asyncio.sleep(60 if ctx.deps == "slow" else 0.001)
    return search_blocking(ctx, query, limit) if ctx.deps == "raise" else query


def search_blocking(ctx, query: str, limit: int) -> str:
    if ctx.deps == "raise":
        raise ConnectionError("The database is down.")
    time.sleep(0.3 if ctx.deps == "slow" else 0)
    return query


async def one_run(agent, chance, calls):
    fault = chance.choice(FAULTS)
    prompt = "calls 9" if fault == "endless" else f"calls 1 {fault}"
    try:
        if fault in ("cut", "cancel") or chance.random() < 0.5:
            async with agent.stream(prompt, deps=fault) as run:
                if fault == "cancel":
                    await (anext(run) if chance.random() < 0.5 else asyncio.sleep(chance.random() / 20))
                    run.cancel()
                result = await run.result()
        else:
            result = await agent.run(prompt, deps=fault)
    except RunError as error:
        assert type(error) is not RunError, error
        result = error.result
    calls.update(call.status for call in result.tool_calls)
    return result.status


async def soak(url, runs):
    model = get_model("openai-chat:scripted", base_url=url, api_key="none")
    agents = [
        Agent(model, tools=[tool(function, name="search", effect=effect)], limits=Limits(3, tool_seconds=0.2))
        for function in (search, search_blocking)
        for effect in ("read", "write")
    ]
    chance, statuses, calls, process = random.Random(0), Counter(), Counter(), psutil.Process()

    async def keep_running(queue):
        for _ in queue:
            statuses[await one_run(chance.choice(agents), chance, calls)] += 1

    readings = []
    for _ in range(10):
        queue = iter(range(runs // 10))
        await asyncio.gather(*(keep_running(queue) for _ in range(AT_ONCE)))
        await drain()
        gc.collect()
        megabytes = process.memory_info().rss // 2**20
        blocks = sys.getallocatedblocks()
        readings.append(
            (megabytes, blocks, threading.active_count(), len(asyncio.all_tasks()), process.num_fds())
        )
        print(
            f"{statuses.total():>7} runs:",
            "{} MB, {} objects, {} threads, {} tasks, {} files".format(*readings[-1]),
            flush=True,
        )
    print(f"Runs: {dict(statuses)}\nCalls: {dict(calls)}")
    assert statuses.keys() <= STATUSES
    # Threads and connections follow the load, which is bounded; nothing may follow the count of runs.
    megabytes, blocks, threads, tasks, files = readings[-1]
    assert blocks <= 1.05 * max(reading[1] for reading in readings[:3])
    assert megabytes <= 1.1 * readings[1][0] + 5 and tasks == 1 and max(threads, files) < 2 * AT_ONCE


if __name__ == "__main__":
    logging.getLogger("handspan").addHandler(logging.NullHandler())
    with model_server() as address:
        asyncio.run(soak(address, int(sys.argv[1]) if sys.argv[1:] else 200_000))
