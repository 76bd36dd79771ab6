"""What ten times the size costs, in CPU and in memory, through each way of calling an agent.

python -m benchmarks.growth
"""

import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc

from benchmarks import workloads
from benchmarks.frameworks import BareLoop, Handspan
from benchmarks.model_server import model_server
from benchmarks.peers import children_ms, event_loop, repeat


class Streamed(Handspan):
    async def run(self, prompt):
        async with self.agent.stream(prompt) as run:
            async for _ in run:
                pass
            return (await run.result()).output

    typed = run


class Blocking(Handspan):
    async def run(self, prompt):
        return self.blocking(prompt)

    typed = run

    async def stream(self, prompt):
        with self.agent.stream_sync(prompt) as run:
            return list(run)[:-1]


EVERY_WAY = {"async": Handspan, "stream": Streamed, "sync": Blocking}
JOBS = {
    "Steps": (workloads.calls, 50, EVERY_WAY | {"bare loop": BareLoop}),
    "Tools": (lambda count: workloads.calls(1, tools=count), 12, EVERY_WAY),
    "Rows of arguments": (workloads.nested_arguments, 2000, EVERY_WAY),
    "Rows of typed output": (workloads.typed, 2000, EVERY_WAY),
    "Characters of result": (lambda chars: workloads.calls(1, chars=chars), 1_000_000, EVERY_WAY),
    "Deltas": (workloads.stream, 2000, {"stream": Handspan, "sync": Blocking}),
    "Turns of history": (workloads.history, 1000, {"async": Handspan}),
    "Runs at once": (workloads.at_once, 300, {"async": Handspan, "stream": Streamed, "bare loop": BareLoop}),
}


def cost(set_up, way, url):
    job = set_up(functools.partial(way, url))
    repeat(job)
    milliseconds = min(repeat(job) for _ in range(3))
    tracemalloc.start()
    event_loop().run_until_complete(job())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return milliseconds, peak


def start_up_ms(*arguments):
    def once():
        subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, stdin=subprocess.DEVNULL
        )

    return min(children_ms(once) for _ in range(5))


def main():
    with model_server() as url, tempfile.TemporaryDirectory() as folder:
        print("| Job | Size | Way | CPU ms | CPU at 10 times | Memory at 10 times |\n" + "| --- " * 6 + "|")
        for name, (make, size, ways) in JOBS.items():
            for label, way in ways.items():
                (ms, peak), (more_ms, more_peak) = (cost(make(n), way, url) for n in (size, 10 * size))
                growth = f"{more_ms / ms:.1f}× | {more_peak / peak:.1f}×"
                print(f"| {name} | {size:,} | {label} | {ms:.2f} | {growth} |")
        os.environ.update(
            OPENAI_BASE_URL=url, OPENAI_API_KEY="none", HANDSPAN_STORE=f"sqlite:///{folder}/runs.db"
        )
        print("\n| New process | CPU ms |\n| --- | --- |")
        for name, arguments in {
            "python -c pass": ["-c", "pass"],
            "import handspan": ["-c", "import handspan"],
            "from handspan import Agent": ["-c", "from handspan import Agent"],
            "handspan --help": ["-m", "handspan", "--help"],
            "handspan run": ["-m", "handspan", "run", "-m", "openai-chat:m", "-t", "calculator", "words 20"],
        }.items():
            print(f"| `{name}` | {start_up_ms(*arguments):.0f} |")


if __name__ == "__main__":
    main()
