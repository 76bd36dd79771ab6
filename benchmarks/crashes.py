"""Kills processes that move money, then checks a ledger that the store knows nothing of.

    python -m benchmarks.crashes [sqlite] [postgres] [temporal] [--runs N] [--seed N]

Postgres and Temporal are started from PATH. Workers are forks of this process, which opens no store.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from handspan import Agent, Context, tool
from handspan.testing import ScriptedModel, call
from handspan.types.messages import ToolMessage
from handspan.types.middleware import Middleware
from tests.support.services import new_schema, running_postgres, running_temporal

FORK = multiprocessing.get_context("fork")
AT_ONCE = 20
PACE = 2.0  # the longest step on Temporal, in seconds, so that its own steps do not take all of a run's time
TURNS = [[("charge", 1)], [("charge", 2), ("refund", 3)], [("charge", 4)]]


class Ledger(Middleware):
    def __init__(self, folder):
        self.path = Path(folder, "ledger")
        self.path.touch()
        self._lines, self._offset = [], 0

    def note(self, event, run, *rest):
        with self.path.open("a") as file:
            file.write(json.dumps([os.getpid(), event, run, *rest]) + "\n")

    def lines(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            new = file.read().split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in new)
        self._lines += map(json.loads, new)
        return self._lines

    def in_flight(self, pid):
        last = {
            run: event for by, event, run, *_ in self.lines() if by == pid and event in ("enter", "leave")
        }
        return [run for run, event in last.items() if event == "enter"]

    async def run(self, ctx, prompt, proceed):
        self.note("enter", ctx.run_id)
        try:
            return await proceed(prompt)
        finally:
            self.note("leave", ctx.run_id)


def make_agent(store, ledger, pace=0.005):
    async def pay(ctx: Context, step: int) -> str:
        """Move money."""
        await asyncio.sleep(random.random() * pace)
        receipt = os.urandom(4).hex()
        ledger.note("paid", ctx.run_id, step, receipt)
        await asyncio.sleep(random.random() * pace)
        return receipt

    async def turn(request):
        run = request.messages[0].content
        results = [each for each in request.messages if isinstance(each, ToolMessage)]
        ledger.note("asked", run, [each.content for each in results])
        await asyncio.sleep(random.random() * pace)
        calls = next((calls for calls in TURNS if calls[0][1] > len(results)), [])
        return [call(name, step=step) for name, step in calls] or "done"

    tools = [tool(name="charge")(pay), tool(name="refund", approval=True)(pay)]
    return Agent(ScriptedModel(turn, repeat=True), tools=tools, middleware=[ledger], store=store)


def fork(function, *args):
    process = FORK.Process(target=lambda: asyncio.run(function(*args)), daemon=True)
    process.start()
    return process


def join(*processes):
    for process in processes:
        process.join()
        assert process.exitcode == 0, f"a process ended with {process.exitcode}"


async def finish(agent, ledger, runs, address=None):
    """Take runs to their end as an application would: ask again with the same id, and approve what waits."""
    if address:
        from handspan.temporal import connect

        client = await connect(agent, address)

    async def answer(waiting):
        return await (await waiting).result() if address else await waiting

    async def one(run):
        start, resume = (client.start, client.resume) if address else (agent.run, agent.resume)
        result = await answer(start(run, run_id=run, user="ann", conversation=run))
        while result.pending:
            result = await answer(resume(run, user="ann", approve=[each.id for each in result.pending]))
        calls = [[each.arguments["step"], each.status, each.result] for each in result.tool_calls]
        ledger.note("result", run, result.output, calls)

    await asyncio.gather(*map(one, runs))


async def work(agent, address):
    from handspan.temporal import connect, make_worker

    await make_worker(await connect(agent, address), build_id="crashes").run()  # spares hashing every module


def kill_runs(store, folder, wanted, seed=0, address=None):
    """Kill workers until `wanted` runs have been cut off, let the last worker finish, and count."""
    ledger, chance = Ledger(folder), random.Random(seed)
    agent = make_agent(store, ledger, pace=PACE if address else 0.005)
    runs, cut_off, clients, kills = [], Counter(), [], 0
    while len(cut_off) < wanted:
        done = {run for _, event, run, *_ in ledger.lines() if event == "result"}
        left = [run for run in runs if run not in done]
        size = ledger.path.stat().st_size
        if len(left) <= AT_ONCE:  # a long backlog would have every kill come at a run's start
            new = [f"run-{len(runs) + number}" for number in range(AT_ONCE)]
            runs, left = runs + new, left + new
            clients += [fork(finish, agent, ledger, new, address)] if address else []
        worker = fork(work, agent, address) if address else fork(finish, agent, ledger, left)
        # Counting bytes, not seconds, spreads the kills over a run's life (700 bytes) at any speed.
        size += chance.randrange(1, 700 * len(left))
        while ledger.path.stat().st_size < size and any(each.is_alive() for each in clients or [worker]):
            time.sleep(0.002)
        time.sleep(chance.random() * 0.003)
        worker.kill()
        worker.join()
        assert worker.exitcode <= 0, "a worker failed"
        kills += worker.exitcode < 0
        cut_off.update(ledger.in_flight(worker.pid))
    last = fork(work, agent, address) if address else None
    try:
        join(*clients)
    finally:
        if last:
            last.kill()
    for start in range(0, len(runs), 500):  # on Temporal this only reads the results back
        join(fork(finish, agent, ledger, runs[start : start + 500]))
    return {"runs": len(runs), "runs killed": len(cut_off), "kills": kills} | audit(ledger.lines(), runs)


def audit(lines, runs):
    events = defaultdict(list)
    for _, event, run, *rest in lines:
        events[run].append((event, rest))
    counts = Counter(dict.fromkeys(("paid", "unknown", "ran twice", "results lost", "turns repeated"), 0))
    for run in runs:
        paid = [rest for event, rest in events[run] if event == "paid"]
        output, calls = [rest for event, rest in events[run] if event == "result"][-1]
        assert output == "done" and [step for step, *_ in calls] == [1, 2, 3, 4], (run, output, calls)
        assert all(status == "unknown" or [step, result] in paid for step, status, result in calls), run
        results = [result for *_, result in calls]
        counts["paid"] += len(paid)
        counts["unknown"] += sum(status == "unknown" for _, status, _ in calls)
        counts["ran twice"] += len(paid) - len({step for step, _ in paid})
        furthest = 0
        for event, rest in events[run]:
            if event == "paid":
                furthest = max(furthest, rest[0])
            elif event == "asked":  # what the model was told must stand, and a turn acted on is never redone
                counts["results lost"] += rest[0] != results[: len(rest[0])]
                counts["turns repeated"] += len(rest[0]) < furthest
            elif event == "result":
                counts["results lost"] += rest != [output, calls]
    return dict(counts)


def approve_together(store, folder, rounds, processes=16):
    """Pause runs at a refund, and have every process approve each one at the same moment."""
    ledger = Ledger(folder)
    agent, runs = make_agent(store, ledger), [f"race-{number}" for number in range(rounds)]
    barrier = FORK.Barrier(processes, timeout=100)

    async def race():
        for run in runs:
            barrier.wait()
            await agent.run(run, run_id=run, user="ann")
            barrier.wait()
            result = await agent.resume(run, user="ann", approve=["call_3"])
            calls = [[each.arguments["step"], each.status, each.result] for each in result.tool_calls]
            ledger.note("result", run, result.output, calls)

    join(*[fork(race) for _ in range(processes)])
    return {"runs": rounds, "approvals": rounds * processes} | audit(ledger.lines(), runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=["sqlite", "postgres", "temporal"])
    parser.add_argument("--runs", type=int, help="runs to kill: by default 1,000, and 200 on Temporal")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for kind in options.kinds:
        with contextlib.ExitStack() as stack:
            killed, raced = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
            if kind == "sqlite":
                stores = [f"sqlite:///{folder}/runs.db" for folder in (killed, raced)]
            else:
                server = stack.enter_context(running_postgres())
                stores = [new_schema(server), new_schema(server)]
            address = None
            if kind == "temporal":
                import handspan.temporal  # noqa: F401  (once, before the forks)

                address = stack.enter_context(running_temporal())
            wanted = options.runs or (200 if address else 1000)
            found = [kill_runs(stores[0], killed, wanted, options.seed, address)]
            found += [] if address else [approve_together(stores[1], raced, rounds=50)]
            for counts in found:
                print(kind, counts, flush=True)
                assert not counts["ran twice"] + counts["results lost"] + counts["turns repeated"]


if __name__ == "__main__":
    main()
