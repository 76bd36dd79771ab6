"""Measures how well an agent picks tools and answers, on a YAML file of cases."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, Unpack

from handspan.agent import Agent
from handspan.evals.comparison import Comparison, compare
from handspan.evals.report import Report, Trial
from handspan.evals.runner import Runner
from handspan.evals.suite import Suite, read_count, read_threshold
from handspan.models import ModelSpec
from handspan.sync import wait

__all__ = ["Comparison", "Report", "Suite", "Trial", "compare", "evaluate", "evaluate_sync"]

FilePath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    model: ModelSpec | None
    descriptions: FilePath | None
    user: str | None
    deps: Any
    repeats: int | None
    concurrency: int
    threshold: float | str | None
    run_writes: bool
    label: str | None
    progress: Callable[[Trial], object] | None


async def evaluate(
    cases: FilePath | Suite,
    agent: Agent[Any] | None = None,
    *,
    model: ModelSpec | None = None,
    descriptions: FilePath | None = None,
    user: str | None = None,
    deps: Any = None,
    repeats: int | None = None,
    concurrency: int = 4,
    threshold: float | str | None = None,
    run_writes: bool = False,
    label: str | None = None,
    progress: Callable[[Trial], object] | None = None,
) -> Report:
    """Run every case. Only `read` tools really run, unless `run_writes`, and nothing is stored.

    `deps` is a function `(user, conversation) -> deps`, or the value itself. `user` is for cases without one.
    """
    suite = cases if isinstance(cases, Suite) else Suite(cases)
    agent = agent or suite.load_agent()
    agent = agent if model is None else agent.replace(model=model)
    repeats = read_count("repeats", (suite.repeats or 1) if repeats is None else repeats)
    threshold = suite.threshold if threshold is None else read_threshold(threshold)
    runner = Runner(suite, agent, descriptions, user, deps, run_writes)
    await runner.check_names()
    trials = await runner.run(repeats, read_count("concurrency", concurrency), progress)
    wording = f" with {Path(descriptions).name}" if descriptions else ""
    return Report((label or agent.model.name) + wording, trials, threshold)


def evaluate_sync(
    cases: FilePath | Suite, agent: Agent[Any] | None = None, **options: Unpack[Options]
) -> Report:
    return wait(evaluate(cases, agent, **options))
