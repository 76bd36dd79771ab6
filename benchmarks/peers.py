"""CPU a run, beside other frameworks, against a scripted model on loopback. `benchmarks/run` installs them.

    python -m benchmarks.peers [--rounds N] [--only WORDS] [--chart FILE.svg]

Each framework has a process of its own. They take turns within each round, and the median is shown.
"""

import argparse
import asyncio
import functools
import gc
import inspect
import logging
import multiprocessing
import os
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.workloads import WORKLOADS

COLD = "New process to first answer"
SAMPLE_SECONDS = 0.4
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


@functools.cache
def event_loop():
    logging.getLogger("asyncio").disabled = True  # the peers' clients are never closed
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def repeat(job):
    """Mean CPU milliseconds of all threads. A blocking job runs outside any event loop, as in a script."""

    def more():
        return not count or time.perf_counter() < ends

    async def repeat_async():
        nonlocal count
        while more():
            await job()
            count += 1

    gc.collect()
    count, began, ends = 0, time.process_time(), time.perf_counter() + SAMPLE_SECONDS
    if inspect.iscoroutinefunction(job):
        event_loop().run_until_complete(repeat_async())
    while more():
        job()
        count += 1
    return (time.process_time() - began) * 1000 / count


def children_ms(job):
    """CPU milliseconds of the processes that `job` starts and waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def set_up(name, workload, url):
    async def inside_the_loop():
        return WORKLOADS[workload][1](functools.partial(FRAMEWORKS[name], url))

    return event_loop().run_until_complete(inside_the_loop())


@functools.cache
def warmed(name, workload, url):
    repeat(job := set_up(name, workload, url))
    return job


def sample(name, workload, url):
    if workload != COLD:
        return repeat(warmed(name, workload, url))
    event_loop().run_until_complete(set_up(name, "One call", url)())
    return time.process_time() * 1000


def measure(workload, workers, url, rounds):
    def one(name):
        if workload != COLD:
            return workers[name].submit(sample, name, workload, url).result()
        with new_worker() as fresh:
            return fresh.submit(sample, name, workload, url).result()

    names = [
        name for name in workers if workload == COLD or hasattr(FRAMEWORKS[name], WORKLOADS[workload][0])
    ]
    samples = [[one(name) for name in names] for _ in range(rounds)]
    return dict(zip(names, map(statistics.median, zip(*samples, strict=True)), strict=True))


def new_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def chart(ratios):
    scale, height = 380 / max(ratios.values()), 26 * len(ratios) + 50
    bars = "".join(
        f'<text x="230" y="{56 + 26 * row}" text-anchor="end">{name}</text>'
        f'<rect x="240" y="{43 + 26 * row}" width="{ratio * scale:.0f}" height="17" rx="3" fill="#2f6fde"/>'
        f'<text x="{246 + ratio * scale:.0f}" y="{56 + 26 * row}">{ratio:.1f}×</text>\n'
        for row, (name, ratio) in enumerate(ratios.items())
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{height}" font-family="sans-serif" '
        f'font-size="13" fill="#222">\n<rect width="690" height="{height}" rx="8" fill="#fff"/>\n'
        f'<text x="20" y="25" font-weight="bold">Times less CPU than the best peer on each job</text>\n'
        f"{bars}</svg>\n"
    )


def main():
    from benchmarks.model_server import model_server

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run the jobs whose names hold this text")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    workers, ratios = {name: new_worker() for name in FRAMEWORKS}, {}
    print(
        f"| CPU ms | {' | '.join(FRAMEWORKS)} | Best peer ÷ handspan |\n|{' --- |' * (len(FRAMEWORKS) + 2)}"
    )
    with model_server() as url:
        for workload in (name for name in (COLD, *WORKLOADS) if options.only.lower() in name.lower()):
            times = measure(workload, workers, url, options.rounds)
            best = min(ms for name, ms in times.items() if name not in ("handspan", "Bare loop"))
            ratios[workload] = best / times["handspan"]
            cells = [
                f"{times[name]:,.{2 * (times[name] < 100)}f}" if name in times else "" for name in FRAMEWORKS
            ]
            print(f"| {workload} | {' | '.join(cells)} | {ratios[workload]:.1f} |", flush=True)
    for worker in workers.values():  # a clean exit would have each peer complain of its open connections
        worker.submit(os._exit, 0).exception()
    if options.chart:
        options.chart.write_text(chart(ratios))


if __name__ == "__main__":
    main()
