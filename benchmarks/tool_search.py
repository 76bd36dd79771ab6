"""Recall, speed and token savings of tool search, on the Berkeley Function Calling Leaderboard's data.

    pip download --no-deps bfcl-eval==2026.3.23 -d wheels
    python benchmarks/tool_search.py wheels/bfcl_eval-2026.3.23-py3-none-any.whl

The data is read from the wheel. The ranking was tuned on the default queries alone, which leaves those of
live_simple and live_multiple as a check.
"""

import argparse
import json
import statistics
import time
import zipfile

from handspan import Agent, Tool
from handspan.sources import searchable
from handspan.testing import ScriptedModel, call

POOLED = ("simple_python", "multiple", "live_simple", "live_multiple")
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}


class Listed(Tool):
    def __init__(self, function):
        self.name, self.description = function["name"], function["description"]
        self.schema = json_schema(function["parameters"])

    async def invoke(self, ctx):
        raise NotImplementedError("These tools are only searched for.")


def json_schema(node):
    """The data names types as Python does."""
    schema = {key: value for key, value in node.items() if key != "type"}
    if kind := TYPES.get(node.get("type"), node.get("type")):
        schema["type"] = kind
    if "properties" in node:
        schema["properties"] = {name: json_schema(each) for name, each in node["properties"].items()}
    if "items" in node:
        schema["items"] = json_schema(node["items"])
    return schema


def rows(wheel, category, folder=""):
    return map(json.loads, wheel.read(f"bfcl_eval/data/{folder}BFCL_v4_{category}.json").splitlines())


def pooled_tools(wheel):
    """One tool for each name: the first that has it."""
    functions = {}
    for category in POOLED:
        for row in rows(wheel, category):
            for function in row["function"]:
                functions.setdefault(function["name"], function)
    return [Listed(function) for function in functions.values()]


def labelled_queries(wheel, categories):
    for category in categories:
        answers = {row["id"]: row["ground_truth"] for row in rows(wheel, category, "possible_answer/")}
        for row in rows(wheel, category):
            said = " ".join(turn["content"] for turn in row["question"][0] if turn["role"] == "user")
            if row["id"] in answers:
                yield said, next(iter(answers[row["id"]][0]))


def measure_recall(label, source, queries):
    began = time.process_time()
    source.search("start")
    indexing = time.process_time() - began
    found = [[tool.name for tool in source.search(query, 10)] for query, _ in queries]
    recalls = {
        depth: statistics.mean(name in names[:depth] for (_, name), names in zip(queries, found, strict=True))
        for depth in (1, 5, 10)
    }
    shown = ", ".join(f"{recall:.1%} at {depth}" for depth, recall in recalls.items())
    print(f"{label}: recall {shown}; loaded and indexed in {indexing:.1f} s of CPU")


def measure_speed(label, source, queries):
    source.search("start")
    times = []
    for query, _ in queries:
        began = time.process_time()
        source.search(query)
        times.append((time.process_time() - began) * 1000)
    slow = statistics.quantiles(times, n=100)[98]
    print(f"{label}: {statistics.median(times):.1f} ms of CPU a search, {slow:.1f} at the 99th percentile")


def measure_savings(source, tools, queries):
    def size(specs):
        return len(
            json.dumps(
                [{"name": s.name, "description": s.description, "parameters": s.schema} for s in specs]
            )
        )

    whole, sizes = size(tool.spec for tool in tools), []
    for query, _ in queries:
        model = ScriptedModel(call("search_tools", query=query), "ok")
        Agent(model, tools=[source]).run_sync(query)
        sizes.append([size(request.tools) for request in model.requests])
    before, after = zip(*sizes, strict=True)
    print(
        f"Characters of tool definitions: {whole:,} for all {len(tools)}; "
        f"{1 - before[0] / whole:.1%} fewer before a search, {1 - statistics.mean(after) / whole:.1%} "
        f"after one, {1 - max(after) / whole:.1%} at worst"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=zipfile.ZipFile)
    parser.add_argument("--queries", nargs="+", choices=POOLED, default=POOLED[:2])
    parser.add_argument("--vectors", help="A file that keeps the embeddings between runs.")
    options = parser.parse_args()
    tools, queries = pooled_tools(options.wheel), list(labelled_queries(options.wheel, options.queries))
    print(f"{len(tools)} tools, {len(queries)} queries")
    for label, embeddings in (("BM25", False), ("BM25 and embeddings", True)):
        measure_recall(label, searchable(tools, embeddings=embeddings, vectors=options.vectors), queries)
        some = searchable(tools[:500], embeddings=embeddings, vectors=options.vectors)
        measure_speed(f"{label}, 500 tools", some, queries)
    measure_savings(some, tools[:500], queries[:200])


if __name__ == "__main__":
    main()
