"""What a store costs: CPU for a run, and the time of each query as runs pile up.

python -m benchmarks.stores [sqlite] [postgres] [--sizes 10000 100000]
    python -m benchmarks.stores agno    (in the environment that benchmarks/run makes)
"""

import argparse
import asyncio
import contextlib
import functools
import os
import statistics
import tempfile
import time

from msgspec.structs import replace

from handspan import Agent, tool
from handspan.stores import MemoryStore, get_store
from handspan.testing import ScriptedModel, call
from handspan.types.messages import ToolMessage
from handspan.types.store import RunKey


@tool(approval=lambda ctx: ctx.arguments["amount"] > 100)
async def refund(amount: int) -> str:
    """Pay money back."""
    return "refunded"


def turn(request):
    last = request.messages[-1]
    return (
        "Done." if isinstance(last, ToolMessage) else call("refund", amount=500 if "!" in last.content else 5)
    )


def make_agent(store):
    return Agent(ScriptedModel(turn, repeat=True), tools=[refund], store=store)


async def cpu_per_run(job, count):
    began = time.process_time()
    for _ in range(count):
        await job()
    return (time.process_time() - began) * 1000 / count


async def scripted_cpu(store):
    job = functools.partial(make_agent(store).run, "Refund my order.", user="timed")
    samples = [await cpu_per_run(job, 100) for _ in range(5)]
    await store.delete(user="timed")
    return statistics.median(samples)


async def fill(store, start, stop):
    """Copy real runs into conversations of 5 turns, 20 to a user. One in 200 ends waiting for approval."""
    agent = make_agent(MemoryStore())
    for mark in ".!":
        await agent.run(f"Please refund my order, which came late and was damaged{mark}", run_id=mark)
    done, paused = [(await agent.store.run(mark)).entries for mark in ".!"]

    async def talk(number):
        for place in range(5):
            key = RunKey(f"user-{number // 20}", os.urandom(12).hex(), f"talk-{number}")
            journal = await store.open(key, fresh=True)
            entries = paused if place == 4 and number % 200 == 0 else done
            journal.entries += [replace(entry, at=time.time()) for entry in entries]
            await journal.close()

    for first in range(start // 5, stop // 5, 200):
        await asyncio.gather(*map(talk, range(first, min(first + 200, stop // 5))))


async def query_times(store):
    async def load():
        await (await store.open(RunKey("user-5", "new", "talk-101"), fresh=True)).close()

    (old,) = await store.runs(conversation="talk-150", limit=1)
    doomed = await store.conversations(user="user-1")
    queries = {
        "load a conversation": load,
        "list runs": store.runs,
        "a late page": lambda: store.runs(after=old),
        "one user's runs": lambda: store.runs(user="user-5", status="completed"),
        "a status that is rare": lambda: store.runs(status="failed"),
        "an agent with no runs": lambda: store.runs(agent="other"),
        "sub-agents' runs": lambda: store.runs(user=old.user, parent=old.run_id),
        "list conversations": store.conversations,
        "one user's conversations": lambda: store.conversations(user="user-5"),
        "pending calls": store.pending,
        "a search with no match": lambda: store.runs(search="unheard of"),
        "tool statistics": store.tool_stats,
        "one user's tool statistics": lambda: store.tool_stats(user="user-5"),
        "delete a conversation": lambda: store.delete(user="user-1", conversation=doomed.pop().conversation),
    }
    return {name: min([await milliseconds(query) for _ in range(3)]) for name, query in queries.items()}


async def milliseconds(query):
    began = time.perf_counter()
    await query()
    return (time.perf_counter() - began) * 1000


async def measure(kind, store, sizes):
    stored, in_memory = await scripted_cpu(store), await scripted_cpu(MemoryStore())
    print(f"{kind}: {stored:.2f} ms CPU a run, against {in_memory:.2f} in memory")
    columns = []
    for start, stop in zip([0, *sizes], sizes, strict=False):
        await fill(store, start, stop)
        columns.append(await query_times(store))
    print(f"{'ms, best of 3, with runs stored:':34}", *(f"{size:9,}" for size in sizes))
    for name in columns[0]:
        print(f"{name:34}", *(f"{column[name]:9.1f}" for column in columns), flush=True)


async def against_agno(url, path):
    """One call against a model on loopback: handspan storing it as a write, and Agno storing nothing."""
    from benchmarks.frameworks import Agno, Handspan
    from benchmarks.workloads import calls, search_tool

    def writing(functions):
        built = Handspan(url, [], database=path)
        built.agent = built.agent.replace(tools=functions)
        return built

    os.environ["AGNO_TELEMETRY"] = "false"
    agno = Agno(url, [search_tool()])
    jobs = [calls(1)(writing), calls(1)(lambda _: agno)]
    rounds = [[await cpu_per_run(job, 50) for job in jobs] for _ in range(8)]
    await agno.agent.model.async_client.close()
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"ms CPU a run: {ours:.2f} on SQLite, {theirs:.2f} for Agno with no storage")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    for kind in options.kinds:
        with contextlib.ExitStack() as stack:
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/runs.db"
            if kind == "agno":
                from benchmarks.model_server import model_server

                asyncio.run(against_agno(stack.enter_context(model_server()), path))
            elif kind == "sqlite":
                asyncio.run(measure(kind, get_store(f"sqlite:///{path}"), options.sizes))
            else:
                from tests.support.services import running_postgres

                asyncio.run(measure(kind, get_store(stack.enter_context(running_postgres())), options.sizes))


if __name__ == "__main__":
    main()
