"""The server under load, in a process of its own and on SQLite. The model is a stand-in with no network.

python benchmarks/server.py streams [500]     streams at once, each checked word by word
python benchmarks/server.py memory [50000]    resident memory as runs go by
python benchmarks/server.py viewer [100000]   the viewer's pages in Chromium, over that many stored runs
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading

import aiohttp
import psutil

from handspan import Agent, tool
from handspan.types.messages import AssistantMessage, Call, UserMessage
from handspan.types.model import Model, Reply, Usage

WORDS = 40


@tool(effect="read")
async def look_up(key: str) -> str:
    """Look a key up."""
    return key


class Echo(Model):
    """Calls a tool, then numbers the prompt word by word. No answer ends until `together` have begun."""

    name = "echo"
    free = True

    def __init__(self, together=1):
        self.missing = together
        self.all_here = asyncio.Event()

    async def respond(self, request):
        last = request.messages[-1]
        if isinstance(last, UserMessage) and request.tools:
            return Reply(
                AssistantMessage("", (Call("", "look_up", {"key": last.content}),)), Usage(50, 9, cost=0.0)
            )
        self.missing -= 1
        if self.missing <= 0:
            self.all_here.set()
        words = expected(last.content)
        for number, word in enumerate(words if request.sink else ()):
            request.sink.text(word)
            await (self.all_here.wait() if number == WORDS // 2 else asyncio.sleep(0))
        return Reply(AssistantMessage("".join(words)), Usage(60, WORDS, cost=0.0))


def expected(prompt):
    return [f"{prompt}:{number} " for number in range(WORDS)]


def who(request):
    return request.headers.get("x-user")


agent = Agent(Echo(), tools=[look_up])
crowd = Agent(Echo(together=int(os.environ.get("STREAMS", 1))), tools=[look_up])


async def one_stream(session, number, drop_after=None):
    """Whether exactly this run's words came, in order, even if the connection is dropped on the way."""
    prompt, headers, seen = f"run {number}", {"x-user": f"user-{number % 50}"}, []
    body = {"prompt": prompt, "stream": True, "conversation": f"c{number}" if number % 2 else None}
    request = session.post("/runs", json=body, headers=headers)
    for stop in (drop_after, None) if drop_after else (None,):
        async with request as response:
            response.raise_for_status()
            async for line in response.content:
                if line.startswith(b"id: "):
                    headers["Last-Event-ID"] = line[4:].strip().decode()
                elif line.startswith(b"data: "):
                    seen.append(json.loads(line[6:]))
                    if len(seen) == stop:
                        response.close()
                        break
        if stop:
            request = session.get(f"/runs/{seen[0]['run_id']}/events", headers=headers)
    words = [event["text"] for event in seen if event["type"] == "text_delta"]
    return words == expected(prompt) and seen[-1]["result"]["output"] == "".join(words)


def connect(url):
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))


async def many_streams(url, count):
    """Return how many came whole. Every third drops its connection once."""
    async with connect(url) as session:
        streams = [one_stream(session, n, None if n % 3 else 1 + n % (WORDS // 2)) for n in range(count)]
        return sum(await asyncio.gather(*streams))


async def in_parallel(numbers, work, width=50):
    remaining = iter(numbers)

    async def worker():
        for number in remaining:
            await work(number)

    await asyncio.gather(*[worker() for _ in range(width)])


@contextlib.contextmanager
def running(*arguments, **variables):
    command = [sys.executable, "-m", "handspan", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stderr.readline())[0]
            threading.Thread(
                target=shutil.copyfileobj, args=(process.stderr, sys.stderr), daemon=True
            ).start()
            yield psutil.Process(process.pid), url
        finally:
            process.terminate()
            process.wait()


def serving(name, store, **variables):
    return running(
        "serve", "-a", f"{__file__}:{name}", "--auth", f"{__file__}:who", "--store", store, **variables
    )


def megabytes(process):
    return process.memory_info().rss / 1e6


def streams(store, count=500):
    with serving("crowd", store, STREAMS=str(count)) as (process, url):
        whole = asyncio.run(many_streams(url, count))
        print(f"{whole} of {count} streams came whole; the server holds {megabytes(process):.0f} MB")
    return whole == count


def memory(store, count=50_000):
    async def load(process, url):
        async def run(number):
            assert await one_stream(session, number)

        sizes, step = [], count // 10
        async with connect(url) as session:
            for first in range(0, count, step):
                before = sum(process.cpu_times()[:2])
                await in_parallel(range(first, first + step), run)
                sizes.append(megabytes(process))
                each = (sum(process.cpu_times()[:2]) - before) / step * 1000
                print(f"{first + step:>7,} runs  {sizes[-1]:6.1f} MB  {each:.2f} ms of CPU a run", flush=True)
        return sizes[-1] < sizes[1] * 1.05

    with serving("agent", store) as (process, url):
        return asyncio.run(load(process, url))


def viewer(store, count=100_000):
    from playwright.sync_api import sync_playwright

    stored = agent.replace(store=store)
    asyncio.run(
        in_parallel(range(count), lambda n: stored.run(f"order {n}.", user=f"user-{n % 50}", run_id=f"r{n}"))
    )
    pages = {
        "the list of runs": ("runs", "tbody tr"),
        "one user's runs": ("runs?user=user-7", "tbody tr"),
        "a search for the oldest run": ("runs?search=order+0.", "tbody tr"),
        "a filter that matches nothing": ("runs?status=failed", ".empty"),
        "a run": ("run?id=r0&user=user-0", ".step"),
        "the charts": ("tools", ".charts"),
    }
    with running("ui", "--no-open", "--store", store) as (_, url), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.wait_for_selector("tbody tr")
        for name, (address, drawn) in pages.items():
            times = [page.evaluate(TIME_A_PAGE, [f"#/{address}", drawn]) for _ in range(7)]
            print(f"{statistics.median(times):6.0f} ms  {name}")
    return True


# From a change of address until the frame after the page is drawn.
TIME_A_PAGE = """async ([address, drawn]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const open = async (address, drawn) => {
    document.querySelector("main").replaceChildren();
    location.hash = address;
    do await frame(); while (!document.querySelector(drawn));
    await frame();
  };
  await open("#/chat", ".empty");
  const began = performance.now();
  await open(address, drawn);
  return performance.now() - began;
}"""

if __name__ == "__main__":
    measures = {"streams": streams, "memory": memory, "viewer": viewer}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        passed = measures[sys.argv[1]](f"sqlite:///{folder}/runs.db", *map(int, sys.argv[2:]))
    sys.exit(not passed)
