"""Runs an eval file's cases on one agent."""

import asyncio
import copy
import functools
import inspect
import os
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from handspan.agent import Agent
from handspan.core.driver import Driver
from handspan.core.inputs import new_run_id, user_message
from handspan.core.loop import Run
from handspan.core.result import Result
from handspan.core.transcript import PAGING_TOOL
from handspan.evals import judge
from handspan.evals.report import Trial
from handspan.evals.standins import DONE, Descriptions, stubbed
from handspan.evals.suite import Case, Suite
from handspan.lint.inventory import take_inventory
from handspan.runtime import threads
from handspan.runtime.nodes import suggest
from handspan.runtime.secrets import redact
from handspan.sources.search import SearchTool
from handspan.stores import MemoryStore
from handspan.tools.values import as_data
from handspan.types.calls import ToolCall
from handspan.types.errors import Blocked, ConfigError, ModelError, RunError
from handspan.types.store import RunKey


class Runner:
    def __init__(
        self,
        suite: Suite,
        agent: Agent[Any],
        wording: str | os.PathLike[str] | None,
        user: str | None,
        deps: Any,
        run_writes: bool,
    ) -> None:
        self._suite, self._user, self._deps, self._run_writes = suite, user, deps, run_writes
        descriptions = Descriptions(wording) if wording else None
        self._setup = descriptions.applied(agent._setup) if descriptions else agent._setup
        self._mentions = suite.mentions + (descriptions.mentions if descriptions else [])
        self._ignored = frozenset([PAGING_TOOL])

    async def check_names(self) -> None:
        """Before any tokens are spent. A misspelt stub would also let the real tool run."""
        known = {PAGING_TOOL: None}
        for case in {(case.user, case.conversation): case for case in self._suite.cases}.values():
            inventory = await take_inventory(self._setup, *await self._identity(case))
            known |= {tool.name: None for _, each in inventory.walk() for tool in each.tools}
            self._ignored |= {tool.name for tool in inventory.listed if isinstance(tool, SearchTool)}
        for name, node in self._mentions:
            if name not in known:
                del known[PAGING_TOOL]
                hint = suggest(name, known) if known else "It has no tools at all."
                raise node.error(f"the agent has no tool {name[:80]!r}. {hint:.500}")

    async def run(
        self, repeats: int, concurrency: int, done: Callable[[Trial], object] | None
    ) -> list[Trial]:
        waiting = (position for _ in range(repeats) for position in range(len(self._suite.cases)))
        trials: list[Trial] = []

        async def work() -> None:
            for position in waiting:
                trials.append(trial := await self._trial(position))
                if done:
                    done(trial)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(concurrency):
                    workers.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return sorted(trials, key=lambda trial: trial.case)

    async def _identity(self, case: Case) -> tuple[str | None, Any]:
        user = case.user or self._user
        deps = case.deps if self._deps is None else self._deps
        if self._deps is None and not callable(deps):
            return user, copy.deepcopy(deps)
        if self._deps is not None and not (inspect.isroutine(deps) or isinstance(deps, functools.partial)):
            return user, deps
        try:
            return user, await threads.call(deps, user, case.conversation)
        except Exception as error:
            raise ConfigError(
                redact(f"The deps function failed with {type(error).__name__}: {error}")
            ) from error

    async def _trial(self, position: int) -> Trial:
        case = self._suite.cases[position]
        user, deps = await self._identity(case)
        setup = replace(stubbed(self._setup, case.stubs, self._run_writes), store=MemoryStore())
        run = Run(setup, RunKey(user, new_run_id(), case.conversation), deps)
        began, error = time.perf_counter(), None
        try:
            result = await Driver(run, user_message(case.prompt), case.history).drive()
        except RunError as failure:
            refused_key = isinstance(failure, ModelError) and failure.status == 401
            if refused_key or isinstance(failure, ConfigError):  # every other run would end the same way
                raise
            result, error = failure.result, failure
        return self._judged(position, result, error, time.perf_counter() - began)

    def _judged(self, position: int, result: Result[Any], error: RunError | None, seconds: float) -> Trial:
        case = self._suite.cases[position]
        calls = result.tool_calls + _waiting(result)
        answer = None if result.status == "paused" else as_data(result.output)
        if isinstance(error, Blocked):  # a guard at work, which a case may expect
            answer, error = str(error), None
        problems, confused = [f"the run failed: {error}"] if error else [], []
        if case.calls is not None and not error:
            counted = judge.counted(case, calls, self._ignored)
            problems += judge.call_problems(case, counted)
            confused = judge.confusions(case.calls, counted)
        if case.answer and result.pending:
            problems.append(f"no answer, as {result.pending[0].name} waits for approval; give it a stub")
        elif case.answer and not error and (problem := case.answer(answer)):
            problems.append(f"the answer {problem}")
            blank = dict.fromkeys(call.name for call in calls if call.result == DONE)
            problems += [f"{name} gave only {DONE!r}; to set its result, add a stub" for name in blank]
        usage = result.usage
        return Trial(
            position,
            case.name,
            case.line,
            problems,
            None if error is None else str(error),
            confused,
            [
                call.name
                for call in calls
                if call.status in ("error", "unknown") and call.name not in case.stubs
            ],
            [{"name": call.name, "arguments": call.arguments, "status": call.status} for call in calls],
            answer,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost,
            seconds,
        )


def _waiting(result: Result[Any]) -> list[ToolCall]:
    """The calls that a pause holds up. The model chose them, and that is what is measured."""
    return [
        ToolCall.of(call, "It waits for approval.") for call in result._state.open_calls() if result.pending
    ]
