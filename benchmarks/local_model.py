"""How often the embedded model makes the right calls and answers with their results, and how fast.

python benchmarks/local_model.py [--tuning] [--model local:REPO]
"""

import argparse
import re
import statistics
import time
from collections import defaultdict

from local_model_prompts import HELD_OUT, TOOLSETS, TUNING, Case

from handspan import Agent, Limits, Result, RunError

KINDS = ("no tool", "one call", "several calls")


def holds(text: str, wanted: str) -> bool:
    """Numbers must match whole: 3 is not in 13."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    text = re.sub(r"(\.\d*[1-9])0+\b", r"\1", text)  # 10.20 is 10.2
    pattern = (
        rf"(?<![\d.]){re.escape(wanted)}(?!\.?\d*[1-9]|\d)" if wanted[:1].isdigit() else re.escape(wanted)
    )
    return bool(re.search(pattern, text, re.IGNORECASE))


def is_right(case: Case, result: Result[str]) -> bool:
    """Every expected call succeeded, no other call was made, and the answer holds the results."""
    made = [
        (call.name, f"{call.arguments} {call.result}") for call in result.tool_calls if call.status == "ok"
    ]
    expected = [call.partition(" ")[::2] for call in case.calls]
    return (
        result.status == "completed"
        and len(result.tool_calls) == len(expected)
        and all(any(name == tool and holds(text, part) for name, text in made) for tool, part in expected)
        and all(holds(result.output, part) for part in case.answer)
    )


def run(model: str, case: Case) -> Result[str]:
    agent = Agent(model, tools=TOOLSETS[case.toolset], limits=Limits(steps=5), settings={"max_tokens": 300})
    try:
        history = agent.run_sync(case.before).messages if case.before else []
        return agent.run_sync(case.prompt, history=history)
    except RunError as error:
        return error.result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument(
        "--tuning", action="store_true", help="use the questions that the prompts were tuned on"
    )
    options = parser.parse_args()
    scores, times = defaultdict(list), []
    for case in TUNING if options.tuning else HELD_OUT:
        wall, cpu = time.perf_counter(), time.process_time()
        result = run(options.model, case)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        scores[KINDS[min(len(case.calls), 2)]].append(right := is_right(case, result))
        calls = [(call.name, call.arguments) for call in result.tool_calls]
        print("right" if right else "WRONG", case.prompt, calls, repr(result.output), flush=True)
    for kind in KINDS:
        print(f"{kind}: {sum(scores[kind])} of {len(scores[kind])}")
    print("first answer, with loading: {:.1f} s, {:.1f} s of CPU".format(*times[0]))
    print(
        "median after that: {:.1f} s, {:.1f} s of CPU".format(
            *map(statistics.median, zip(*times[1:], strict=True))
        )
    )


if __name__ == "__main__":
    main()
